// Where the reader is. All of it is in the URL's fragment, so it can be linked to, reloaded and gone back to.

/** @param {string} name */
function setting(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name) ?? "";
}

/** @param {Record<string, string>} settings */
function linkTo(settings) {
  return `#${new URLSearchParams(Object.entries(settings).filter(([, value]) => value))}`;
}

/** @param {Record<string, string>} changes Made to the present view, with no new entry in the history. */
function adjust(changes) {
  history.replaceState(null, "", linkTo({ ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))), ...changes }));
  redraw();
}
