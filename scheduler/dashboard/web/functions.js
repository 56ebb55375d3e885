// The table of functions.

/** @typedef {Column<Fn> & {sort?: string, rank?: (f: Fn) => number}} FunctionColumn The highest rank comes first. */

const collator = new Intl.Collator(undefined, { numeric: true });

/** @param {Fn} f */
function isDag(f) {
  return f.steps.length > 0;
}

/** @param {Fn} f */
function rateOf(f) {
  return f.recent?.calls_per_second ?? 0;
}

/** @returns {FunctionColumn[]} */
function functionColumns() {
  /** @type {(title: string, sort: string, style: string, rank: (f: Fn) => number, format: (value: number, f: Fn) => View) => FunctionColumn} */
  const figure = (title, sort, style, rank, format) => ({
    title, sort, rank, style: `figure ${style}`, cell: (f) => (rank(f) ? format(rank(f), f) : h("span.faint", {}, NONE)),
  });
  return [
    { title: "Function", sort: "name", cell: (f) => [functionLink(f.name), isDag(f) && h("span.kind", {}, "DAG"), f.split.length > 0 && h("span.kind", {}, "canary")] },
    { title: "State", sort: "state", rank: (f) => ["idle", "ready", "failed"].indexOf(f.state), cell: (f) => badge(f.state) },
    figure("Calls/s", "calls", "", rateOf, amount),
    figure("Errors/s", "errors", "extra", (f) => f.recent?.errors_per_second ?? 0, (rate) => h("span.alarm", {}, amount(rate))),
    figure("p50", "p50", "extra", (f) => f.recent?.p50_seconds ?? 0, duration),
    figure("p99", "p99", "extra", (f) => f.recent?.p99_seconds ?? 0, duration),
    figure("Queued", "queued", "extra", (f) => f.queued, (queued, f) => [whole(queued), h("div.aside", {}, oldestJob([f]))]),
    figure("Replicas", "replicas", "", (f) => f.replicas.length, whole),
  ];
}

/** @param {Status} status */
function functionsView({ functions }) {
  if (!functions.length) return [heading("Functions"), firstSteps()];
  const columns = functionColumns();
  const { sort, rank } = columns.find((column) => column.sort === param("sort")) ?? columns[0];
  const matches = filtered(functions, (f) => [f.name, f.state, isDag(f) ? "DAG" : ""]);
  matches.sort((a, b) => (rank ? rank(b) - rank(a) : 0) || collator.compare(a.name, b.name));
  const reversed = param("reverse") !== "";
  if (reversed) matches.reverse();

  /** @param {FunctionColumn} column */
  const head = (column) => {
    const isSorted = column.sort === sort;
    const onclick = () => updateParams({ sort: column.sort ?? "", reverse: isSorted && !reversed ? "1" : "", page: "" });
    const direction = Boolean(rank) === reversed ? "ascending" : "descending";
    return h("th", { class: column.style, "aria-sort": isSorted && direction }, h("button", { onclick }, column.title));
  };
  return [
    heading("Functions", h("span.aside", {}, whole(functions.length)), filterBox("Filter by name or state")),
    h("div.card", {}, paged(matches, 50, (some) => table(columns, some, (f) => f.name, head))),
  ];
}

function firstSteps() {
  return h("section.card.empty", {},
    h("h2", {}, "No function is deployed"),
    note("Deploy any Python function, and it appears here with its calls and replicas."),
    h("pre", {}, `echo 'def greet(name): return f"Hello, {name}"' > hello.py\nhotpin deploy hello.py:greet\nhotpin call greet world`));
}
