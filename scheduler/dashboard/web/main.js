// The frame around every page, and the loop that draws it.

/** @type {Map<string, {title: string, view: (status: Status) => View}>} */
const PAGES = new Map([
  ["", { title: "Overview", view: overviewView }],
  ["functions", { title: "Functions", view: functionsView }],
  ["jobs", { title: "Jobs", view: jobsView }],
  ["nodes", { title: "Nodes", view: nodesView }],
  ["events", { title: "Events", view: eventsView }],
]);

let drawScheduled = false;

/** Draws the page before the next frame, once, however often it is called. */
function redraw() {
  if (!drawScheduled) requestAnimationFrame(draw);
  drawScheduled = true;
}

function draw() {
  drawScheduled = false;
  const name = param("function");
  const section = name ? "functions" : PAGES.has(param("view")) ? param("view") : "";
  const page = name ? { title: name, view: (/** @type {Status} */ status) => functionView(status, name) } : PAGES.get(section);
  const isSignedIn = session.credential !== "";
  /** @type {Status | undefined} */
  const status = isSignedIn ? read("v1/status") : undefined;
  document.title = `${isSignedIn ? page?.title : "Sign in"} · hotpin`;
  patch(/** @type {Element} */ (document.getElementById("app")), [
    h("header.bar", {}, h("div", {}, h("span.brand", {}, "hotpin"), isSignedIn && navigation(section))),
    h("div.banner", { role: "alert" }, freshness.error && staleNotice()),
    h("main", { tabindex: -1, "data-stale": freshness.error !== "" },
      isSignedIn ? h("div.page", { key: `${section}/${name}` }, status && page?.view(status)) : signInView()),
  ]);
  syncFeeds();
}

/** @param {string} current */
function navigation(current) {
  const [word, tone] = freshness.error ? ["Not live", "bad"] : freshness.at && !freshness.paused ? ["Live", "good"] : ["Connecting", undefined];
  return [
    h("nav", { "aria-label": "Sections" }, [...PAGES].map(([view, { title }]) =>
      h("a", { href: linkTo({ view }), "aria-current": view === current && "page" }, title))),
    h("span.pulse", { "data-tone": tone }, word),
    h("button.quiet", { onclick: signOut }, "Sign out"),
  ];
}

function staleNotice() {
  return notice("bad", h("b", {}, freshness.error), freshness.at > 0 && ` What you see is from ${clock(freshness.at)}.`, " Trying again.");
}

addEventListener("DOMContentLoaded", () => {
  takePass();
  redraw();
});

addEventListener("resize", redraw);

addEventListener("hashchange", () => {
  takePass();
  redraw();
  scrollTo(0, 0);
  document.querySelector("main")?.focus({ preventScroll: true }); // The link that had the focus may be gone.
});

addEventListener("keydown", (event) => {
  const filter = document.querySelector(".filter");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target === filter || !(filter instanceof HTMLElement)) return;
  event.preventDefault();
  filter.focus();
});

document.addEventListener("visibilitychange", () => {
  poll();
  redraw();
});
