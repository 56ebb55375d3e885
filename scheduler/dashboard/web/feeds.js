// Live data. A view reads the paths that it needs as it is drawn. Each path is polled for as long as some view reads it.

const POLL_MS = 2000;
const SLOW_MS = 5000;
const REQUEST_TIMEOUT_MS = 30000;

/** @typedef {{load: (before: any) => Promise<unknown>, value?: unknown, wanted: boolean, asked: boolean}} Feed */

/** @type {Map<string, Feed>} */
const feeds = new Map();

/** `at` is when every feed was last fetched, `error` why fetching has failed since, and `paused` true if the tab has been hidden since. */
const freshness = { at: 0, error: "", paused: false };

const polling = { round: 0, timer: 0, slowTimer: 0 };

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
  setTimeout(() => abort.abort(), REQUEST_TIMEOUT_MS);
  return (await request(path, { signal: abort.signal })).json();
}

/** Drops the feeds that the last drawing did not read, and fetches at once if it read any new one. */
function syncFeeds() {
  for (const [path, feed] of feeds) {
    if (!feed.wanted) feeds.delete(path);
    feed.wanted = false;
  }
  if ([...feeds.values()].some((feed) => !feed.asked)) poll();
}

function clearFeeds() {
  feeds.clear();
  stopPolling();
  Object.assign(freshness, { at: 0, error: "" });
}

/** Stops the timers, and makes the round in progress discard its answers. */
function stopPolling() {
  polling.round++;
  clearTimeout(polling.timer);
  clearTimeout(polling.slowTimer);
}

async function poll() {
  stopPolling();
  freshness.paused ||= document.hidden;
  if (document.hidden || !session.credential) return;
  const { round } = polling;
  const began = Date.now();
  polling.slowTimer = setTimeout(() => {
    freshness.error ||= "The cluster is slow to answer.";
    redraw();
  }, SLOW_MS);
  const failure = await Promise.all([...feeds.values()].map((feed) => refresh(feed, round))).then(() => undefined, (error) => error);
  if (round !== polling.round) return;
  stopPolling();
  if (failure instanceof HTTPError && [401, 403].includes(failure.status)) {
    signOutFor(failure);
    return;
  }
  const message = failure instanceof HTTPError ? `The cluster cannot answer: ${failure.message}.` : "The scheduler cannot be reached.";
  Object.assign(freshness, { paused: false }, failure ? { error: message } : { at: Date.now(), error: "" });
  // Answers that take long are asked for less often, so that the dashboard adds little load to a slow cluster.
  polling.timer = setTimeout(poll, Math.min(Math.max(POLL_MS, 2 * (Date.now() - began)), SLOW_MS));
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
    if (!(error instanceof HTTPError && error.problem.code === "not_found")) throw error;
  }
}
