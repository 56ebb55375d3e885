// The current page, with its filters. All of that is in the URL's fragment, so it survives a link, a reload and the Back button.

/** @param {string} name */
function param(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name) ?? "";
}

/** @param {Record<string, string>} settings */
function linkTo(settings) {
  return `#${new URLSearchParams(Object.entries(settings).filter(([, value]) => value))}`;
}

/** @param {Record<string, string>} changes These are applied to the present URL, with no new entry in the history. */
function updateParams(changes) {
  history.replaceState(null, "", linkTo({ ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes }));
  redraw();
}
