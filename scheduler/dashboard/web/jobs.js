// The list of jobs, with their counts by state.

/** @type {JobState[]} */
const JOB_STATES = ["waiting", "running", "succeeded", "failed", "cancelled"];
const JOBS_PER_PAGE = 50;
/** The scheduler may answer with few jobs or none, and a cursor. This many such answers are joined to fill a page. */
const MAX_REQUESTS_PER_PAGE = 10;

/** @type {Map<string, string>} The cursor of the page before each one that the reader has turned to. */
const newerPages = new Map();

/** @param {Record<string, string>} settings "of" is a function's name, and "job" an id. */
function linkToJobs(settings) {
  return linkTo({ view: "jobs", ...settings });
}

/** @param {Status} status */
function jobsView({ functions }) {
  if (param("job")) return jobView(param("job"));
  const name = param("of");
  const state = JOB_STATES.find((known) => known === param("state")) ?? "";
  /** @type {{functions: JobCount[]} | undefined} */
  const counts = read("v1/jobs/counts");
  if (!counts) return heading("Jobs");
  if (!counts.functions.length) return [heading("Jobs"), noJobs()];
  const chosen = counts.functions.filter((count) => !name || count.function === name);
  const failed = sum(chosen.map((count) => count.failed));
  const backlogged = functions.filter((f) => (!name || f.name === name) && f.oldest_job_seconds > 0);
  const oldest = oldestJob(backlogged);
  return [
    heading("Jobs", oldest && h("span.aside", {}, `${whole(sum(backlogged.map((f) => f.queued)))} queued, ${oldest}`), functionChoice(counts.functions, name)),
    backlogged.map(errorOf).filter(Boolean).slice(0, 3),
    h("nav.states", { "aria-label": "States" }, JOB_STATES.map((each) => stateTile(each, sum(chosen.map((count) => count[each])), each === state))),
    name ? retryControl(`function=${encodeURIComponent(name)}`, failed > 0 && `Retry ${plural(failed, "failed job")}`) : failuresByFunction(chosen),
    h("div.card", {}, jobList(name, state)),
  ];
}

/** @param {Fn[]} functions The result says how long their oldest queued job has been due. It is empty if no job is due. */
function oldestJob(functions) {
  const seconds = functions.reduce((most, f) => Math.max(most, f.oldest_job_seconds), 0);
  return seconds >= 1 ? `oldest job ${age(seconds)}` : "";
}

/** @type {(counts: JobCount[], name: string) => Tag} */
function functionChoice(counts, name) {
  const names = new Set(["", ...counts.map((count) => count.function), name]);
  return h("select.filter", { "aria-label": "Function", onchange: (event) => updateParams({ of: event.target.value, cursor: "" }) },
    [...names].map((value) => h("option", { key: value, value, selected: value === name }, value || "All functions")));
}

/** @type {(state: JobState, count: number, isChosen: boolean) => Tag} Pressing the chosen tile again shows every state. */
function stateTile(state, count, isChosen) {
  return h("button.card", { "aria-pressed": String(isChosen), onclick: () => updateParams({ state: isChosen ? "" : state, cursor: "" }) },
    h("span.faint", {}, state), h(state === "failed" && count > 0 ? "span.total.alarm" : "span.total", {}, whole(count)));
}

/** @param {JobCount[]} counts The result links to the functions with the most failed jobs, where those can be retried. */
function failuresByFunction(counts) {
  const worst = counts.filter((count) => count.failed > 0).sort((a, b) => b.failed - a.failed);
  return worst.length > 0 && h("p.actions", {}, h("span.faint", {}, "Failed jobs to retry:"),
    worst.slice(0, 5).map((count) => h("a", { href: linkToJobs({ of: count.function, state: "failed" }) }, `${whole(count.failed)} of ${count.function}`)),
    worst.length > 5 && h("span.faint", {}, `and those of ${plural(worst.length - 5, "more function")}`));
}

/** @type {(name: string, state: string) => View} */
function jobList(name, state) {
  const cursor = param("cursor");
  const path = `v1/jobs?${new URLSearchParams({ function: name, state })}`;
  /** @type {JobPage | HTTPError | undefined} */
  const page = read(`${path}#${cursor}`, () => loadJobs(path, cursor).catch(returnIfBadURL));
  if (page instanceof HTTPError) return notice("warn", page.message);
  /** @type {Column<Job>[]} */
  const columns = [
    { title: "Job", style: "unbroken", cell: (job) => h("a", { href: linkToJobs({ job: job.id }) }, h("code", {}, job.id.slice(0, 8), h("span.extra", {}, job.id.slice(8)))) },
    { title: "Function", cell: (job) => [functionLink(job.function), job.method && `/${job.method}`] },
    { title: "State", cell: (job) => badge(job.state) },
    { title: "Attempts", style: "figure extra", cell: (job) => whole(job.attempts) },
    { title: "Submitted", style: "extra", cell: (job) => (job.submitted ? moment(job.submitted) : NONE) },
    { title: "Error", style: "clipped extra", cell: (job) => h("samp", { title: job.error }, job.error) },
  ];
  return page && [
    page.jobs.length ? table(columns, page.jobs, (job) => job.id) : note(page.cursor ? "None of these jobs matches, but an older one may." : "No job matches."),
    (cursor || page.cursor) && jobPages(cursor, page.cursor),
  ];
}

/** @type {(path: string, cursor: string) => Promise<JobPage>} */
async function loadJobs(path, cursor) {
  /** @type {JobPage} */
  const page = { jobs: [], cursor };
  for (let asked = 0; asked < MAX_REQUESTS_PER_PAGE; asked++) {
    /** @type {JobPage} */
    const answer = await getJSON(`${path}&${new URLSearchParams({ cursor: page.cursor, limit: String(JOBS_PER_PAGE - page.jobs.length) })}`);
    page.jobs.push(...answer.jobs);
    page.cursor = answer.cursor;
    if (!page.cursor || page.jobs.length >= JOBS_PER_PAGE) break;
  }
  return page;
}

/** @param {unknown} error An unknown name, id or cursor in the URL is returned, to be shown in place, since the cluster is healthy. */
function returnIfBadURL(error) {
  if (error instanceof HTTPError && ["not_found", "invalid"].includes(error.problem.code)) return error;
  throw error;
}

/** @type {(cursor: string, older: string) => Tag} */
function jobPages(cursor, older) {
  const turnToOlder = () => {
    if (!older) return;
    newerPages.set(older, cursor);
    updateParams({ cursor: older });
  };
  return h("nav.pages", { "aria-label": "Pages" }, h("span", {}, "Newest first"),
    h("button", { "aria-disabled": String(!cursor), onclick: () => updateParams({ cursor: newerPages.get(cursor) ?? "" }) }, "Newer"),
    h("button", { "aria-disabled": String(!older), onclick: turnToOlder }, "Older"));
}

function noJobs() {
  return h("section.card.empty", {},
    h("h2", {}, "No job is stored"),
    note("A job is a call that is on disk before it is acknowledged, and runs whether or not anybody waits for it."),
    h("pre", {}, "hotpin submit greet world"));
}
