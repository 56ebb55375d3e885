// The button that runs jobs again, and what came of pressing it.

/** The latest retry. `query` says which jobs it covered, and `ended` is zero while it is under way. */
const lastRetry = { query: "", ended: 0, changed: 0, skipped: 0, error: "" };

/**
 * @param {string} query Chooses the jobs, as the route takes it.
 * @param {string | false} label False if there is nothing to retry.
 * @returns {View}
 */
function retryControl(query, label) {
  const isUnderWay = lastRetry.query !== "" && !lastRetry.ended;
  const isOurs = lastRetry.query === query;
  return (label || isOurs) && h("div.actions", {},
    label && h("button.primary", { "aria-disabled": String(isUnderWay), onclick: () => isUnderWay || retryJobs(query) }, label),
    h("span.faint", { role: "status" }, isOurs && outcomeOfRetry()));
}

/** @returns {View} */
function outcomeOfRetry() {
  const { ended, changed, skipped, error } = lastRetry;
  return [
    ended ? `Retried ${plural(changed, "job")}.` : "Retrying…",
    skipped > 0 && ` Skipped ${whole(skipped)} whose arguments are no longer stored.`,
    error && h("span.alarm", {}, ` ${error}`),
  ];
}

/** @param {string} query */
async function retryJobs(query) {
  Object.assign(lastRetry, { query, ended: 0, changed: 0, skipped: 0, error: "" });
  redraw();
  try {
    let cursor = "";
    do {
      /** @type {JobsChanged} */
      const answer = await (await request(`v1/jobs/retry?${query}&cursor=${encodeURIComponent(cursor)}`, { method: "POST" })).json();
      lastRetry.changed += answer.changed;
      lastRetry.skipped += answer.skipped;
      cursor = answer.cursor;
    } while (cursor);
  } catch (error) {
    lastRetry.error = error instanceof HTTPError ? `The cluster refused: ${error.message}.` : "The connection failed, so more may have been retried.";
  }
  lastRetry.ended = Date.now();
  poll();
  redraw();
}
