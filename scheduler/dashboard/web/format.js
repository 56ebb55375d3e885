// Figures as people read them.

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dayAndMonth = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** Shown in place of a missing figure. */
const NONE = "–";

/** @param {number} value */
function amount(value) {
  return threeDigits.format(value);
}

/** @param {number} value */
function whole(value) {
  return value.toLocaleString("en");
}

/** @type {(count: number, noun: string) => string} */
function plural(count, noun) {
  return `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} share */
function percent(share) {
  return `${Math.round(100 * share)}%`;
}

/** @param {number} seconds */
function duration(seconds) {
  if (seconds === 0) return "0";
  if (seconds < 0.0009995) return `${amount(seconds * 1e6)} µs`;
  return seconds < 0.9995 ? `${amount(seconds * 1e3)} ms` : `${amount(seconds)} s`;
}

/** @param {number} seconds Written as one number of seconds, minutes, hours or days, rounded down. */
function age(seconds) {
  if (seconds >= 2 * 86400) return `${Math.floor(seconds / 86400)} d`;
  if (seconds >= 2 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return seconds >= 120 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds)} s`;
}

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string | number} time */
function clock(time) {
  return timeOfDay.format(new Date(time));
}

/** @param {string} time Shown with its day unless that is today. */
function moment(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${dayAndMonth.format(date)} `;
  return h("time", { datetime: time, title: time }, day + clock(time));
}

/** @param {number[]} ids Written as ranges, as in "0–3, 8". */
function ranges(ids) {
  const all = new Set(ids);
  return [...all].sort((a, b) => a - b).filter((id) => !all.has(id - 1)).map((first) => {
    let last = first;
    while (all.has(last + 1)) last++;
    return last > first ? `${first}–${last}` : String(first);
  }).join(", ");
}

/** @param {number[]} values */
function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
