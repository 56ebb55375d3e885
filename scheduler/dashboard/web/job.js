// The page of one job.

/** A job whose arguments have more bytes than this is not fetched at every refresh. */
const LARGE_ARGUMENTS = 1 << 20;
const LARGE_JOB_REFRESH_MS = 30000;

/** @param {string} id */
function jobView(id) {
  if (!/^[0-9a-f]{32}$/.test(id)) return [heading("Job"), notice("warn", `“${id}” is not a job's id, which has 32 hexadecimal digits.`)];
  const path = `v1/jobs/${id}`;
  /** @type {JobDetail | HTTPError | undefined} */
  const job = read(path, (before) => loadJob(path, before).catch(returnIfBadURL));
  if (!job || job instanceof HTTPError) return [heading("Job"), job && notice("warn", job.message)];
  /** @type {[string, string | undefined][]} */
  const times = [["Submitted", job.submitted], ["Due", job.due], ["Ended", job.ended], ["Kept until", job.expires]];
  const mayRetry = job.arguments_kept && (job.state === "failed" || job.state === "cancelled");
  return [
    heading("Job", badge(job.state), h("a.aside.related", { href: linkToJobs({ of: job.function }) }, `All jobs of ${job.function}`)),
    retryControl(`ids=${id}`, mayRetry && "Retry this job"),
    h("div.halves", {},
      card("Details", false, facts([
        ["Id", h("code", {}, job.id)],
        ["Function", [functionLink(job.function), job.method && `/${job.method}`]],
        ["Attempts", whole(job.attempts) + (job.scheduler && `, now on ${job.scheduler}`)],
        ...times.flatMap(([term, time]) => (time ? [/** @type {[string, View]} */ ([term, moment(time)])] : [])),
      ])),
      card("Arguments", false, argumentsOf(job))),
    job.error && card("Error", badge(job.code, job.state === "failed" ? "bad" : undefined),
      h("pre.result", {}, [job.error, job.traceback].filter(Boolean).join("\n\n"))),
  ];
}

/** @type {(path: string, before?: JobDetail & {fetched: number} | HTTPError) => Promise<JobDetail & {fetched: number}>} */
async function loadJob(path, before) {
  if (before && !(before instanceof HTTPError) && sum(before.arguments.map((argument) => argument.size)) > LARGE_ARGUMENTS) {
    if (before.fetched > Math.max(Date.now() - LARGE_JOB_REFRESH_MS, lastRetry.ended)) return before;
  }
  return { fetched: Date.now(), ...(await getJSON(path)) };
}

/** @param {JobDetail} job */
function argumentsOf(job) {
  if (!job.arguments_kept) return note("They are no longer stored.");
  if (!job.arguments.length) return note("It has none.");
  return h("div.scrolls", { tabindex: 0 }, facts(job.arguments.map(({ keyword, text }, i) => [keyword || String(i + 1), h("samp", {}, text)])));
}
