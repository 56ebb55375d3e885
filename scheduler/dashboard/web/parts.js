// The pieces that views are made of.

/** @type {Record<string, string>} The tone of each state and kind of event that has one. */
const TONES = {
  ready: "good", up: "good", active: "good", pin: "good", join: "good", succeeded: "good", deploy: "info", leader: "info",
  starting: "info", requested: "info", pending: "info", running: "info",
  draining: "warn", paused: "warn", stale: "warn", unconfigured: "warn", limit: "warn", drain: "warn", departure: "warn", gpu: "warn", withdrawal: "warn",
  failed: "bad", lost: "bad", crash: "bad", pin_failed: "bad",
};

/** @type {(word: string, tone?: string) => Tag} */
function badge(word, tone = TONES[word]) {
  return h("span.badge", { "data-tone": tone }, word.replaceAll("_", " "));
}

/** @type {(tone: string, ...text: View[]) => Tag} */
function notice(tone, ...text) {
  return h("p.notice", { "data-tone": tone }, text);
}

/** @type {(...text: View[]) => Tag} */
function note(...text) {
  return h("p.note", {}, text);
}

/** @type {(title: string, aside: View, ...body: View[]) => Tag} */
function card(title, aside, ...body) {
  return h("section.card", { key: title, "aria-label": title }, h("header", {}, h("h2", {}, title), aside), body);
}

/** @type {(title: string, ...aside: View[]) => Tag} */
function heading(title, ...aside) {
  return h("header.heading", {}, h("h1", {}, title), aside);
}

/** @param {number} share Drawn as a bar. Callers always show the same figure as text beside it. */
function meter(share) {
  return h("span.meter", { style: `--share: ${Math.min(share, 1)}` });
}

/** @param {string} name A function has the same colour wherever it is shown. */
function colourOf(name) {
  return `--hue: ${[...name].reduce((hash, letter) => (hash * 137 + letter.charCodeAt(0) * 47) % 360, 0)}`;
}

/** @param {string} name */
function functionLink(name) {
  return h("a.name", { href: linkTo({ function: name }), style: colourOf(name) }, name);
}

/** @param {string} name */
function memberLink(name) {
  return h("a", { href: linkTo({ view: "nodes", filter: name }) }, name);
}

/** @param {[string, View][]} pairs */
function facts(pairs) {
  return h("dl.facts", {}, pairs.map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]));
}
