// The form that calls a function, and what comes back.

const MAX_SHOWN_ITEMS = 200;
const MAX_SHOWN_CHARACTERS = 20000;

/** @typedef {{text: string, saved?: string}} Item A result. `saved` is a URL of the whole result, if `text` shows only part of it. */
/** @typedef {{abort: AbortController, items: Item[], count: number, streams?: boolean, seconds?: number, problem?: Problem}} Call */
/** @typedef {{text: string, file?: File, call?: Call}} Draft */

/** @type {Map<string, Draft>} Drafts are kept by function, so that each survives a visit to another page. */
const drafts = new Map();

/** @param {string} name */
function callCard(name) {
  const draft = drafts.get(name) ?? { text: "" };
  drafts.set(name, draft);
  const { call, file } = draft;
  const isRunning = call !== undefined && call.seconds === undefined;
  /** @param {File | undefined} chosen */
  const choose = (chosen) => {
    draft.file = chosen;
    redraw();
  };
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    if (!draft.call || draft.call.seconds !== undefined) makeCall(name, draft);
  };
  return card("Call", false,
    h("form.call", { onsubmit },
      h("label", { for: "argument" }, file ? `Argument: the ${size(file.size)} of ${file.name}` : "Argument, as JSON. Leave it empty for none."),
      h("textarea", {
        id: "argument", rows: 3, spellcheck: "false", placeholder: '"world"', value: draft.text, hidden: Boolean(file),
        oninput: (event) => (draft.text = event.target.value),
        onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && onsubmit(event),
      }),
      h("input", { type: "file", hidden: true, key: String(Boolean(file)), onchange: (event) => choose(event.target.files[0]) }),
      h("div.actions", {},
        h("button.primary", { "aria-disabled": String(isRunning) }, "Call"),
        h("button", { type: "button", onclick: (event) => (file ? choose(undefined) : event.target.form.querySelector("[type=file]").click()) },
          file ? "Use JSON" : "Use a file…"),
        isRunning && h("button.cancel", { type: "button", onclick: () => call.abort.abort() }, "Cancel"))),
    h("p.outcome", { role: "status" }, call && outcomeOf(call)),
    call && resultOf(call));
}

/** @type {(call: Call) => View} */
function outcomeOf({ seconds, problem, streams, count }) {
  const items = streams ? `${plural(count, "item")}${count > MAX_SHOWN_ITEMS ? `, the last ${MAX_SHOWN_ITEMS} shown` : ""}` : "";
  if (seconds === undefined) return [badge("running"), items];
  const details = [problem?.step && `in step ${problem.step}`, items, duration(seconds)];
  return [problem ? badge(problem.code, "bad") : badge("ok", "good"), details.filter(Boolean).join(" · ")];
}

/** @type {(call: Call) => View} */
function resultOf({ items, count, problem }) {
  const rows = items.map(({ text, saved }, i) => h("li", { key: count - items.length + i },
    h("samp", {}, text), saved && h("a", { href: saved, download: "result" }, "Download")));
  const failure = problem && h("li", { key: "failure" }, h("samp", {}, [problem.detail, problem.exception?.traceback].filter(Boolean).join("\n\n")));
  return (rows.length > 0 || failure) && h("ol.result.scrolls", { tabindex: 0, "aria-label": "Result" }, rows, failure);
}

/** @type {(name: string, draft: Draft) => Promise<void>} */
async function makeCall(name, draft) {
  draft.call?.items.forEach(discardItem);
  /** @type {Call} */
  const call = { abort: new AbortController(), items: [], count: 0 };
  draft.call = call;
  redraw();
  const began = performance.now();
  try {
    // JSON is sent and shown as text, because parsing it here would round large integers.
    const headers = { "Content-Type": draft.file ? "application/octet-stream" : "application/json" };
    const body = draft.file ?? draft.text.trim();
    const response = await request(`v1/call/${encodeURIComponent(name)}`, { method: "POST", headers, body, signal: call.abort.signal });
    const type = response.headers.get("Content-Type");
    if (type === "text/event-stream" && response.body) await readStream(call, response.body);
    else addItem(call, type === "application/json" ? textItem(await response.text()) : bytesItem(await response.blob()));
  } catch (error) {
    if (error instanceof HTTPError) call.problem = error.problem;
    else if (call.abort.signal.aborted) call.problem = { code: "cancelled", detail: "You cancelled the call." };
    else call.problem = { code: "unavailable", detail: "The connection to the scheduler failed. The call may have run." };
  }
  call.seconds = (performance.now() - began) / 1000;
  redraw();
}

/**
 * Reads server-sent events. EventSource will not do, since it cannot POST or send a credential.
 * @param {Call} call
 * @param {ReadableStream<Uint8Array>} body
 */
async function readStream(call, body) {
  call.streams = true;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (unfinished + part.value).split("\n\n");
    unfinished = events.pop() ?? "";
    for (const event of events) {
      const [, kind, data] = event.match(/^(?:event: (\w+)\n)?data: (.*)$/s) ?? [];
      if (data === undefined) continue; // A keep-alive, or the end.
      if (kind === "error") call.problem = JSON.parse(data);
      else addItem(call, kind === "bytes" ? bytesItem(new Blob([Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0))])) : textItem(data));
    }
    redraw();
  }
}

/** @type {(call: Call, item: Item) => void} */
function addItem(call, item) {
  call.count++;
  call.items.push(item);
  call.items.splice(0, call.items.length - MAX_SHOWN_ITEMS).forEach(discardItem);
}

/** @param {Item} item */
function discardItem({ saved }) {
  if (saved) URL.revokeObjectURL(saved);
}

/** @type {(text: string) => Item} */
function textItem(text) {
  return text.length <= MAX_SHOWN_CHARACTERS ? { text } : { ...bytesItem(new Blob([text])), text: `${text.slice(0, MAX_SHOWN_CHARACTERS)}…` };
}

/** @type {(blob: Blob) => Item} The blob's type makes a browser save it, and never show it as a page of this origin. */
function bytesItem(blob) {
  return { text: plural(blob.size, "byte"), saved: URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" })) };
}
