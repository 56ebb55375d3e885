// Live data. A view reads what it needs as it is drawn, and exactly that is fetched until it stops.

const POLL_MS = 2000;
const LATE_MS = 5000;
const GIVE_UP_MS = 30000;

/** @typedef {{load: (before: any) => Promise<unknown>, value?: unknown, wanted: boolean, asked: boolean}} Feed */

/** @type {Map<string, Feed>} */
const feeds = new Map();

/** When all that is shown was last fetched, and what has kept it from being fetched since. */
const freshness = { at: 0, trouble: "", paused: false };

const polling = { round: 0, timer: 0, lateTimer: 0 };

/**
 * Returns the latest value at a path, or undefined until there is one.
 * @param {string} path
 * @param {Feed["load"]} load
 * @returns {any}
 */
function read(path, load = () => getJSON(path)) {
  const feed = feeds.get(path) ?? { load, wanted: true, asked: false };
  feed.wanted = true;
  feeds.set(path, feed);
  return feed.value;
}

/** @param {string} path */
async function getJSON(path) {
  const abort = new AbortController();
  setTimeout(() => abort.abort(), GIVE_UP_MS);
  return (await request(path, { signal: abort.signal })).json();
}

/** Drops the feeds that the last drawing did not read, and fetches at once if it read any new one. */
function settleFeeds() {
  for (const [path, feed] of feeds) {
    if (!feed.wanted) feeds.delete(path);
    feed.wanted = false;
  }
  if ([...feeds.values()].some((feed) => !feed.asked)) poll();
}

function forgetFeeds() {
  feeds.clear();
  stopPolling();
  Object.assign(freshness, { at: 0, trouble: "" });
}

/** Also disowns the round in progress. */
function stopPolling() {
  polling.round++;
  clearTimeout(polling.timer);
  clearTimeout(polling.lateTimer);
}

async function poll() {
  stopPolling();
  freshness.paused ||= document.hidden;
  if (document.hidden || !session.credential) return;
  const { round } = polling;
  const began = Date.now();
  polling.lateTimer = setTimeout(() => {
    freshness.trouble ||= "The cluster is slow to answer.";
    redraw();
  }, LATE_MS);
  const failure = await Promise.all([...feeds.values()].map((feed) => refresh(feed, round))).then(() => undefined, (error) => error);
  if (round !== polling.round) return;
  stopPolling();
  if (failure instanceof Refusal && [401, 403].includes(failure.status)) {
    signOutFor(failure);
    return;
  }
  const trouble = failure instanceof Refusal ? `The cluster cannot answer: ${failure.message}.` : "The scheduler cannot be reached.";
  Object.assign(freshness, { paused: false }, failure ? { trouble } : { at: Date.now(), trouble: "" });
  // Answers that take long are asked for less often, so that watching a cluster does not add to its troubles.
  polling.timer = setTimeout(poll, Math.min(Math.max(POLL_MS, 2 * (Date.now() - began)), LATE_MS));
  redraw();
}

/** @type {(feed: Feed, round: number) => Promise<void>} */
async function refresh(feed, round) {
  feed.asked = true;
  try {
    const value = await feed.load(feed.value);
    if (round === polling.round) feed.value = value;
  } catch (error) {
    // A function may be deleted between two requests, and the next status will say so.
    if (!(error instanceof Refusal && error.problem.code === "not_found")) throw error;
  }
}
