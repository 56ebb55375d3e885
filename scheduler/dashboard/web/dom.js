// Views describe the page, and this file makes the document match. It changes only what differs, so
// focus, selections, scrolling and typed text survive an update. A string only ever becomes a text node.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes */
/** @typedef {{tag: string, attributes: Attributes, children: View[]}} Tag */
/** @typedef {Tag | string | false | undefined | Views} View */
/** @typedef {View[]} Views */

/** @type {WeakMap<Node, {key: string, view: Tag | string}>} What each node was last made to show. */
const shown = new WeakMap();

/**
 * Describes an element. A "key" attribute tells it from its siblings if they may come, go or move.
 * @param {string} selector A tag's name and any classes, as in "p.note".
 * @param {Attributes} attributes
 * @param {View[]} children
 * @returns {Tag}
 */
function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, attributes: classes.length ? { class: classes.join(" "), ...attributes } : attributes, children };
}

/**
 * Makes an element's children match views.
 * @param {Element} parent
 * @param {View[]} views
 */
function patch(parent, views) {
  const wanted = keyed(views, "", new Map());
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = shown.get(node)?.key ?? "";
    if (wanted.has(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  for (const [key, view] of wanted) {
    const node = kept.get(key) ?? createNode(parent, view);
    updateNode(node, view);
    shown.set(node, { key, view });
    if (node !== next && !node.contains(document.activeElement)) {
      parent.insertBefore(node, next);
    } else {
      next = node.nextSibling; // Moving a node would take its focus away, so the nodes before it move instead.
    }
  }
}

/**
 * Flattens views. A view with no key is identified by its index, which does not shift when a sibling is left out.
 * @param {View[]} views
 * @param {string} path
 * @param {Map<string, Tag | string>} into
 */
function keyed(views, path, into) {
  views.forEach((view, place) => {
    if (Array.isArray(view)) keyed(view, `${path}${place}/`, into);
    else if (typeof view === "object") into.set(`${path}${view.tag}:${view.attributes.key ?? place}`, view);
    else if (view) into.set(`${path}${place}`, view);
  });
  return into;
}

/** @type {(parent: Element, view: Tag | string) => ChildNode} */
function createNode(parent, view) {
  if (typeof view === "string") return document.createTextNode("");
  const isDrawing = view.tag === "svg" || parent instanceof SVGElement;
  return isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", view.tag) : document.createElement(view.tag);
}

/** @type {(node: ChildNode, view: Tag | string) => void} */
function updateNode(node, view) {
  const before = shown.get(node)?.view;
  if (typeof view === "string") {
    if (view !== before) node.nodeValue = view;
    return;
  }
  const element = /** @type {HTMLElement} */ (node);
  const had = typeof before === "object" ? before.attributes : {};
  for (const name in { ...had, ...view.attributes }) {
    if (name !== "key" && view.attributes[name] !== had[name]) setAttribute(element, name, view.attributes[name]);
  }
  patch(element, view.children);
}

/** @type {(element: HTMLElement, name: string, value: Attributes[string]) => void} */
function setAttribute(element, name, value) {
  // A handler's result is dropped, because false would cancel its event.
  if (typeof value === "function") Reflect.set(element, name, (/** @type {Event} */ event) => void value(event));
  else if (name.startsWith("on") || name === "value" || name === "selected") Reflect.set(element, name, value);
  else if (name === "autofocus") queueMicrotask(() => element.focus()); // The attribute works only once in a document.
  else if (name === "style") element.style.cssText = String(value ?? ""); // The page's policy forbids the attribute.
  else if (value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : String(value));
}
