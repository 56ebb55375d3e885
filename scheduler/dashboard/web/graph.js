// A DAG as boxes and arrows, from its call to its result.

const BOX = { width: 144, height: 52, margin: 4, letters: 16 };

/**
 * The direction in which a graph runs. A box's length is along that direction, and its breadth across it.
 * `column` and `row` are the distances from one box to the next.
 * @typedef {{length: number, breadth: number, column: number, row: number, point: (along: number, across: number) => number[]}} Flow
 */

/** @type {Flow} */
const RIGHTWARD = { length: BOX.width, breadth: BOX.height, column: 200, row: 72, point: (along, across) => [along, across] };

/** @type {Flow} */
const DOWNWARD = { length: BOX.height, breadth: BOX.width, column: 92, row: 152, point: (along, across) => [across, along] };

const narrowScreen = matchMedia("(max-width: 760px)");

/** @typedef {{step?: Step, inputs: Vertex[], column: number, row: number, reach: number}} Vertex */

/**
 * Gives each step a column after all its inputs, and a row near them. A step keeps its row clear
 * up to the last column that uses it, so that no arrow passes behind a box.
 * @param {Dag} dag
 */
function layOut(dag) {
  const steps = new Map(dag.steps.map((step) => [step.name, step]));
  /** @type {Map<string, Vertex>} The vertex of the call itself has the empty name. */
  const vertices = new Map([["", { inputs: [], column: 0, row: 0, reach: 0 }]]);
  /** @type {(name: string) => Vertex} */
  const vertexOf = (name) => {
    const known = vertices.get(name);
    if (known) return known;
    const step = steps.get(name);
    const sources = step?.inputs.flatMap((input) => input.step ?? (input.argument === undefined ? [] : ""));
    const inputs = [...new Set(sources)].map(vertexOf);
    const column = 1 + Math.max(0, ...inputs.map((input) => input.column));
    for (const input of inputs) input.reach = Math.max(input.reach, column - 1);
    const vertex = { step, inputs, column, row: 0, reach: column };
    vertices.set(name, vertex);
    return vertex;
  };
  dag.steps.forEach((step) => vertexOf(step.name));

  /** @type {number[]} The last column that is taken in each row. */
  const taken = [];
  const ordered = [...vertices.values()].sort((a, b) => a.column - b.column);
  for (const vertex of ordered) {
    const near = sum(vertex.inputs.map((input) => input.row)) / (vertex.inputs.length || 1);
    const free = [...taken.keys(), taken.length].filter((row) => (taken[row] ?? -1) < vertex.column);
    vertex.row = free.reduce((best, row) => (Math.abs(row - near) < Math.abs(best - near) ? row : best));
    taken[vertex.row] = vertex.reach;
  }
  return { vertices: ordered, columns: 1 + Math.max(...taken), rows: taken.length };
}

/** @type {(dag: Dag, functions: Fn[]) => Tag} */
function graphView(dag, functions) {
  const { vertices, columns, rows } = layOut(dag);
  const named = new Map(functions.map((f) => [f.name, f]));
  const flow = narrowScreen.matches ? DOWNWARD : RIGHTWARD;
  const [width, height] = flow.point((columns - 1) * flow.column + flow.length, (rows - 1) * flow.row + flow.breadth).map((n) => n + 2 * BOX.margin);
  return h("div.graph", {}, h("svg", { width, height, viewBox: `${-BOX.margin} ${-BOX.margin} ${width} ${height}` },
    vertices.map((to) => to.inputs.map((from) => arrow(from, to, flow))),
    vertices.map(({ step, inputs, column, row }) => {
      const transform = `translate(${flow.point(column * flow.column, row * flow.row)})`;
      if (!step) return h("g.source", { transform }, box("call", "its arguments"));
      const [name] = step.function.split("/");
      const f = named.get(name);
      const load = `${plural(f?.replicas.length ?? 0, "replica")} · ${amount(f?.recent?.calls_per_second ?? 0)}/s`;
      const after = inputs.map((input) => input.step?.name ?? "the call").join(", ");
      return h("a.step", { transform, href: linkTo({ function: name }), "data-tone": TONES[f?.state ?? ""] },
        h("title", {}, `${step.name} runs ${step.function}${after && ` after ${after}`}${step.name === dag.result ? ", and gives the result" : ""}`),
        box(step.name === step.function ? step.name : `${step.name}: ${step.function}`, f?.state === "failed" ? "failed" : load));
    })));
}

/** @type {(name: string, detail: string) => View} */
function box(name, detail) {
  const letters = [...name];
  return [
    h("rect", { width: BOX.width, height: BOX.height, rx: 8 }),
    h("text.label", { x: 12, y: 22 }, letters.length > BOX.letters ? `${letters.slice(0, BOX.letters - 1).join("")}…` : name),
    h("text.detail", { x: 12, y: 40 }, detail),
  ];
}

/** @type {(from: Vertex, to: Vertex, flow: Flow) => Tag} An arrow stays in its source's row, and bends in the last gap. */
function arrow(from, to, { length, breadth, column, row, point }) {
  const [out, into] = [from, to].map((vertex) => vertex.row * row + breadth / 2);
  const tip = to.column * column - 2;
  const bend = (to.column - 1) * column + length;
  const middle = (bend + tip - 8) / 2;
  return h("path.arrow", { d: [
    "M", point(from.column * column + length, out), "L", point(bend, out),
    "C", point(middle, out), point(middle, into), point(tip - 8, into), "L", point(tip, into),
    "M", point(tip - 5, into - 4), "L", point(tip, into), point(tip - 5, into + 4),
  ].join(" ") });
}
