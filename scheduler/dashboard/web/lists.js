// Tables, and the filter and pages that keep a long list short.

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => View} cell
 * @property {string} [style] "figure" to align it as one, and "extra" to leave it out on a narrow screen.
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 * @param {(column: any) => Tag} headOf
 */
function table(columns, rows, keyOf, headOf = plainHead) {
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map(headOf))),
    h("tbody", {}, rows.map((row) => h("tr", { key: keyOf(row) }, columns.map((column) => h("td", { class: column.style }, column.cell(row)))))));
}

/** @param {Column<any>} column */
function plainHead(column) {
  return h("th", { class: column.style }, column.title);
}

/** @param {string} label */
function filterBox(label) {
  return h("input.filter", {
    type: "search", "aria-label": label, placeholder: label, "aria-keyshortcuts": "/", spellcheck: "false", value: param("filter"),
    oninput: (event) => updateParams({ filter: event.target.value, page: "" }),
  });
}

/**
 * Returns the items whose text has each word of the filter.
 * @template Item
 * @param {Item[]} items
 * @param {(item: Item) => string[]} textOf
 */
function filtered(items, textOf) {
  const words = param("filter").toLowerCase().split(" ");
  return items.filter((item) => {
    const text = textOf(item).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

/**
 * Shows the page of items that the reader has turned to.
 * @template Item
 * @param {Item[]} items
 * @param {number} length
 * @param {(some: Item[]) => View} show
 * @returns {View}
 */
function paged(items, length, show) {
  if (!items.length) return note("Nothing matches.");
  const last = Math.ceil(items.length / length);
  const within = (/** @type {number} */ page) => Math.min(Math.max(page, 1), last);
  const page = within(parseInt(param("page")) || 1);
  const some = items.slice((page - 1) * length, page * length);
  /** @type {(label: string, to: number) => Tag} It uses aria-disabled, because a disabled button would lose the focus. */
  const turn = (label, to) => h("button", { "aria-disabled": String(within(to) === page), onclick: () => updateParams({ page: String(within(to)) }) }, label);
  const range = `${whole((page - 1) * length + 1)}–${whole((page - 1) * length + some.length)} of ${whole(items.length)}`;
  return [show(some), last > 1 && h("nav.pages", { "aria-label": "Pages" }, h("span", {}, range), turn("Previous", page - 1), turn("Next", page + 1))];
}
