// The page of one function or DAG.

/** @type {Chart[]} A DAG has no replicas, so its page leaves out the last chart. */
const CHARTS = [
  { title: "Rate", format: (rate) => `${amount(rate)}/s`, minTop: 1, series: [
    { name: "calls", colour: "first", of: (s) => s.calls_per_second },
    { name: "errors", colour: "alarm", of: (s) => s.errors_per_second },
  ] },
  { title: "Latency", format: duration, minTop: 1e-4, series: [
    { name: "p50", colour: "first", of: (s) => s.p50_seconds || undefined },
    { name: "p99", colour: "second", of: (s) => s.p99_seconds || undefined },
  ] },
  { title: "Queue", format: amount, minTop: 4, series: [
    { name: "running", colour: "first", of: (s) => s.running },
    { name: "queued", colour: "second", of: (s) => s.queued },
  ] },
  { title: "Replicas", format: amount, minTop: 4, series: [{ name: "pinned", colour: "first", of: (s) => s.replicas }] },
];

const MAX_LOG_LINES = 500;

/** @type {(name: string) => Activity | undefined} */
function activityOf(name) {
  return read(`v1/activity/${encodeURIComponent(name)}`);
}

/** @type {(status: Status, name: string) => View} */
function functionView({ functions }, name) {
  const f = functions.find((f) => f.name === name);
  if (!f) return [heading(name), note("No function has this name. ", h("a", { href: linkTo({ view: "functions" }) }, "See those that are deployed."))];
  const activity = activityOf(name);
  const dags = functions.filter((other) => other.steps.includes(name));
  return [
    heading(name, badge(f.state), h("span.aside", {}, `${isDag(f) ? "DAG, " : ""}version ${f.version}`),
      h("a.aside", { href: linkToJobs({ of: name }) }, oldestJob([f]) ? `Jobs (${oldestJob([f])})` : "Jobs"),
      dags.length > 0 && h("span.aside.related", {}, "A step of ", dags.slice(0, 5).map((dag) => functionLink(dag.name)))),
    errorOf(f),
    f.split.length > 0 && canaryCard(f),
    activity?.dag ? card("Steps", false, graphView(activity.dag, functions)) : false,
    h("div.charts", {}, CHARTS.slice(0, isDag(f) ? -1 : undefined).map((chart) => chartView(chart, activity?.samples ?? []))),
    h("div.halves", {}, callCard(name), isDag(f) ? failuresCard(activity) : explanationCard(name)),
    !isDag(f) && [f.replicas.length > 0 && replicasCard(f), failuresCard(activity), logsCard(name)],
    latestEventsCard(name),
  ];
}

/** @type {(f: Fn) => View} */
function errorOf(f) {
  if (f.error) return notice("bad", functionLink(f.name), " has failed: ", h("samp", {}, f.error));
  return f.unmet > 0 && notice("warn", functionLink(f.name), ` needs ${plural(f.unmet, "more replica")}: ${f.limit}`);
}

/** @param {string} name */
function explanationCard(name) {
  /** @type {Explanation | undefined} */
  const why = read(`v1/explain/${encodeURIComponent(name)}`);
  return card("Scaling", why && h("span.aside", {}, `${why.policy} policy`), why && facts([
    ["Has", plural(why.replicas, "replica")],
    ["Wants", `${why.wanted}, because ${why.reason}`],
    ["Measured", why.measured.map((finding) => h("div", {}, finding))],
    ["Limit", why.limit || "none"],
    ["Next", why.next],
  ]));
}

/** @param {Fn} f */
function canaryCard(f) {
  /** @type {Column<VersionSummary>[]} */
  const columns = [
    { title: "Version", cell: (v) => [String(v.version), v.version !== f.version && h("span.kind", {}, "canary")] },
    { title: "Share", style: "figure", cell: (v) => `${amount(100 * v.share)}%` },
    { title: "Replicas", style: "figure extra", cell: (v) => whole(v.replicas) },
    { title: "Calls", style: "figure extra", cell: (v) => whole(v.calls) },
    { title: "Errors", style: "figure", cell: (v) => (v.calls ? `${whole(v.errors)} (${amount((100 * v.errors) / v.calls)}%)` : NONE) },
    { title: "p50", style: "figure", cell: (v) => (v.calls ? duration(v.p50_seconds) : NONE) },
    { title: "p99", style: "figure", cell: (v) => (v.calls ? duration(v.p99_seconds) : NONE) },
  ];
  return card("Canary", false, table(columns, f.split, (v) => String(v.version)));
}

/** @param {Fn} f */
function replicasCard(f) {
  /** @type {Column<Replica>[]} */
  const columns = [
    { title: "Node", cell: (r) => memberLink(r.node) },
    { title: "State", cell: (r) => badge(r.state) },
    { title: "Thread", style: "figure", cell: (r) => String(r.thread) },
    { title: "Version", style: "figure extra", cell: (r) => String(r.version) },
    { title: "PID", style: "figure extra", cell: (r) => String(r.pid || NONE) },
    { title: "Cores", style: "figure extra", cell: (r) => ranges(r.cpus) || "shared" },
    { title: "GPU", style: "figure extra", cell: (r) => (r.gpus.length ? `${percent(r.gpu_share)} of ${r.gpus.join(", ")}` : NONE) },
    { title: "Memory", style: "figure", cell: (r) => (r.memory_bytes ? size(r.memory_bytes) : NONE) },
  ];
  return card("Where it runs", false, paged(f.replicas, 10, (some) => table(columns, some, (r) => `${r.node}/${r.thread}`)));
}

/** @param {Activity | undefined} activity */
function failuresCard(activity) {
  const rows = activity?.failures.map(({ time, code, message }, i, all) =>
    h("li", { key: time === all[i - 1]?.time ? i : time }, moment(time), badge(code, "bad"), h("samp", {}, message)));
  return card("Recent errors", false, rows && (rows.length ? h("ol.timeline.scrolls", { tabindex: 0 }, rows.reverse()) : note("No call has failed lately.")));
}

/** @param {string} name */
function logsCard(name) {
  const path = `v1/logs/${encodeURIComponent(name)}`;
  /** @type {(before?: LogPage) => Promise<LogPage>} */
  const load = async (before) => {
    /** @type {LogPage} */
    const page = await getJSON(`${path}?after=${before?.cursor ?? 0}`);
    if (before && Number(page.cursor) < Number(before.cursor)) return load(); // A new leader numbers the lines afresh.
    return { cursor: page.cursor, lines: [...(before?.lines ?? []), ...page.lines].slice(-MAX_LOG_LINES) };
  };
  /** @type {LogPage | undefined} */
  const log = read(path, load);
  const rows = log?.lines.map((line, i) => h("li", { key: Number(log.cursor) - log.lines.length + i },
    moment(line.time), h("span.faint.extra", {}, `${line.node}/${line.thread}`), h("samp", {}, line.text)));
  return card("Logs", rows?.length === MAX_LOG_LINES && h("span.aside", {}, `the last ${MAX_LOG_LINES} lines`),
    rows && (rows.length ? h("div.log.scrolls", { tabindex: 0 }, h("ol", {}, rows)) : note("It has printed nothing.")));
}
