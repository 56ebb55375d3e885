// The first page: the cluster in a few figures, what is wrong, and a little of each other page.

/** @param {Status} status */
function overviewView(status) {
  const { functions } = status;
  const nodes = executorsOf(status);
  const troubled = functions.filter((f) => f.error || f.unmet > 0);
  return [
    h("h1.unseen", {}, "Overview"),
    totals(functions, nodes),
    warningsOf(status),
    troubled.slice(0, 3).map(errorOf),
    troubled.length > 3 && notice("warn", `${plural(troubled.length - 3, "more function")} failed or short of replicas.`),
    functions.length ? busiestCard(functions) : firstSteps(),
    nodes.length ? nodeCards(nodes.slice(0, 4)) : noNodes(),
    nodes.length > 4 && note(h("a", { href: linkTo({ view: "nodes" }) }, `All ${whole(nodes.length)} nodes`)),
    latestEventsCard(""),
  ];
}

/** @type {(functions: Fn[], nodes: Executor[]) => Tag} */
function totals(functions, nodes) {
  // A DAG's calls are counted as those of its steps.
  const total = (/** @type {(f: Fn) => number} */ of) => sum(functions.filter((f) => !isDag(f)).map(of));
  const errors = total((f) => f.recent?.errors_per_second ?? 0);
  const gpus = sum(nodes.map((node) => node.resources?.gpus.length ?? 0));
  /** @type {(label: string, figure: string, detail: View) => Tag} */
  const tile = (label, figure, detail) => h("div.card", {}, h("dt", {}, label), h("dd.total", {}, figure), h("dd.faint", {}, detail));
  return h("dl.totals", {},
    tile("Calls a second", amount(total(rateOf)), errors ? h("span.alarm", {}, `${amount(errors)} failing`) : "none failing"),
    tile("Running", whole(total((f) => f.running)), [`${whole(total((f) => f.queued))} queued`, oldestJob(functions)].filter(Boolean).join(", ")),
    tile("Replicas", whole(total((f) => f.replicas.length)), `on ${plural(sum(nodes.map((node) => node.threads.length)), "thread")}`),
    tile("Nodes", whole(nodes.length), plural(sum(nodes.map((node) => node.resources?.cpus ?? 0)), "CPU") + (gpus ? `, ${plural(gpus, "GPU")}` : "")));
}

/** @param {Fn[]} functions */
function busiestCard(functions) {
  const byName = (/** @type {Fn} */ a, /** @type {Fn} */ b) => collator.compare(a.name, b.name);
  const busiest = [...functions].sort((a, b) => rateOf(b) - rateOf(a) || b.replicas.length - a.replicas.length || byName(a, b)).slice(0, 6);
  const columns = functionColumns();
  columns.splice(2, 0, { title: "Recent rate", style: "extra", cell: (f) => sparkline(activityOf(f.name)?.samples ?? []) });
  return card("Busiest functions", h("a.aside", { href: linkTo({ view: "functions" }) }, `All ${whole(functions.length)}`),
    table(columns, busiest.sort(byName), (f) => f.name)); // By name, so that rows hold still as their rates change.
}
