// Samples over time. The charts of a page share one cursor, which the pointer and the arrow keys move.

/** @typedef {{name: string, colour: string, of: (sample: Sample) => number | undefined}} Series */
/** @typedef {{title: string, series: Series[], format: (value: number) => string, minTop: number}} Chart */

/** The time of the sample that the reader is looking at, or "" for the latest. */
let chartCursor = "";

/** @param {Sample | undefined} sample */
function pointAt(sample) {
  chartCursor = sample?.time ?? "";
  redraw();
}

/**
 * Returns the values to mark on an axis: from zero, by a round step, to at least the highest.
 * @param {number} highest
 */
function roundTicks(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 4));
  const step = power * ([1, 2, 5].find((multiple) => 4 * multiple * power >= highest) ?? 10);
  return Array.from({ length: Math.ceil(highest / step - 1e-9) + 1 }, (_, i) => i * step);
}

/**
 * Returns a time axis that ends at the last sample. Positions on it are percentages.
 * @param {Sample[]} samples
 */
function timeAxis(samples) {
  const end = Date.parse(samples[samples.length - 1].time);
  const span = Math.max(end - Date.parse(samples[0].time), 60e3);
  const step = [20e3, 30e3, 60e3, 120e3].find((step) => span / step <= 4) ?? 180e3;
  const placeOf = (/** @type {number} */ time) => 100 - (100 * (end - time)) / span;
  const ticks = [0, 1, 2, 3, 4].map((back) => (Math.floor(end / step) - back) * step).filter((time) => placeOf(time) > 4 && placeOf(time) < 94);
  return { places: samples.map((sample) => placeOf(Date.parse(sample.time))), ticks, placeOf };
}

/**
 * Draws a line that breaks where a value is missing, in a box that stretches to its parent.
 * @param {number[]} places
 * @param {(number | undefined)[]} values
 * @param {number} top
 * @param {string} colour
 */
function curve(places, values, top, colour) {
  const points = values.map((value, i) => {
    if (value === undefined) return "";
    const point = `${places[i].toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`;
    if (values[i - 1] !== undefined) return `L${point}`;
    return values[i + 1] === undefined ? `M${point}m-0.5 0h1` : `M${point}`; // A lone value is a dash.
  });
  const line = points.join("");
  return h("svg.curve", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "data-colour": colour },
    !values.includes(undefined) && h("path.area", { d: `${line}V100H${places[0].toFixed(2)}Z` }),
    h("path.line", { d: line }));
}

/** @param {(number | undefined)[]} values Runs of zero are left out, so that no red line is drawn while there are no errors. */
function withoutZeroRuns(values) {
  return values.map((value, i) => (value || values[i - 1] || values[i + 1] ? value : undefined));
}

/** @param {Sample[]} samples Drawn as a small curve of a function's rate, with no axes. */
function sparkline(samples) {
  const rates = samples.map((sample) => sample.calls_per_second);
  return h("svg.sparkline", { "aria-hidden": "true" }, rates.length > 0 && curve(timeAxis(samples).places, rates, Math.max(1, ...rates), "first"));
}

/** @type {(chart: Chart, samples: Sample[]) => Tag} */
function chartView({ title, series, format, minTop }, samples) {
  if (!samples.length) return card(title, false, note("Waiting for the first sample."));
  const { places, ticks, placeOf } = timeAxis(samples);
  const values = series.map((one) => samples.map(one.of));
  const marks = roundTicks(Math.max(minTop, ...values.flat().map((value) => value ?? 0)));
  const top = marks[marks.length - 1];
  const heightOf = (/** @type {number} */ value) => `${100 - (100 * value) / top}%`;
  const pointed = samples.findIndex((sample) => sample.time === chartCursor);
  const at = pointed < 0 ? samples.length - 1 : pointed;
  const readings = values.map((all) => all[at]).map((value) => (value === undefined ? NONE : format(value)));

  const drawing = h("svg", { "aria-hidden": "true" },
    marks.map((value) => [
      h("line.grid", { x2: "100%", y1: heightOf(value), y2: heightOf(value) }),
      h("text.value", { x: -8, y: heightOf(value) }, format(value)),
    ]),
    ticks.map((time) => h("text.time", { x: `${placeOf(time)}%`, y: "100%", dy: 18 }, clock(time))),
    series.map((one, i) => curve(places, i ? withoutZeroRuns(values[i]) : values[i], top, one.colour)),
    pointed >= 0 && h("line.cursor", { x1: `${places[at]}%`, x2: `${places[at]}%`, y2: "100%" }),
    pointed >= 0 && series.map(({ colour, of }) => {
      const value = of(samples[at]);
      return value !== undefined && h("circle", { "data-colour": colour, cx: `${places[at]}%`, cy: heightOf(value), r: 3.5 });
    }));

  return card(title, h("span.aside", {}, pointed < 0 ? "latest" : clock(samples[at].time)),
    h("p.legend", {}, series.map((one, i) => h("span", { "data-colour": one.colour }, h("b", {}, readings[i]), ` ${one.name}`))),
    h("div.plot", {
      role: "slider", tabindex: 0, "aria-label": `${title} over time`, "aria-valuemin": 0, "aria-valuemax": samples.length - 1, "aria-valuenow": at,
      "aria-valuetext": `${clock(samples[at].time)}: ${series.map((one, i) => `${readings[i]} ${one.name}`).join(", ")}`,
      ...cursorHandlers(samples, places, at),
    }, drawing));
}

/** @type {(samples: Sample[], places: number[], at: number) => Attributes} */
function cursorHandlers(samples, places, at) {
  const release = () => pointAt(undefined);
  return {
    onblur: release,
    onpointerleave: release,
    onpointermove: (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      const distances = places.map((place) => Math.abs(place - (100 * (event.clientX - box.left)) / box.width));
      pointAt(samples[distances.indexOf(Math.min(...distances))]);
    },
    onkeydown: (event) => {
      const to = new Map([["ArrowLeft", at - 1], ["ArrowRight", at + 1], ["Home", 0], ["End", samples.length]]).get(event.key);
      if (to === undefined || event.altKey) return;
      event.preventDefault();
      pointAt(samples[Math.max(to, 0)]);
    },
  };
}
