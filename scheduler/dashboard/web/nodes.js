// The page of nodes, with the pools that they come from and the cluster's other members.

/** @param {Status} status */
function nodesView(status) {
  /** @type {Nodes | undefined} */
  const listing = read("v1/nodes");
  const nodes = executorsOf(status);
  const matches = filtered(nodes, (node) => [node.name, node.state, ...node.pins.map((pin) => pin.function)]);
  const others = filtered(status.members.filter((m) => m.tier !== "executor"), (m) => [m.name, m.state]);
  const machines = filtered(listing?.nodes ?? [], (machine) => [machine.name, machine.state]);
  return [
    heading("Nodes", h("span.aside", {}, whole(nodes.length)), filterBox("Filter by node or function")),
    warningsOf(status),
    nodes.length ? (matches.length > 0 || !others.length) && paged(matches, 12, nodeCards) : noNodes(),
    listing && listing.pools.length > 0 && poolsCard(listing.pools),
    machines.length > 0 && machinesCard(machines),
    others.length > 0 && membersCard(others),
  ];
}

function noNodes() {
  return h("section.card.empty", {}, h("h2", {}, "No node is up"), note("A pool adds one when a call needs it, or you can start ", h("code", {}, "hotpin executor"), "."));
}

/** @param {Status} status Each warning is given once, with the members that have it. */
function warningsOf({ members }) {
  return [...new Set(members.flatMap((m) => m.warnings))].map((warning) => {
    const [first, ...rest] = members.filter((m) => m.warnings.includes(warning));
    const others = rest.length > 0 && ` and ${plural(rest.length, "other")}`;
    return notice("warn", memberLink(first.name), others, ": ", warning.replace(`${first.name}: `, ""));
  });
}

/** @param {Pool[]} pools */
function poolsCard(pools) {
  return card("Pools", false, table([
    { title: "Pool", cell: (p) => [h("b", {}, p.name), h("div.faint", {}, p.reason)] },
    { title: "State", cell: (p) => badge(p.state) },
    { title: "Provider", style: "extra", cell: (p) => p.provider },
    { title: "Nodes", style: "figure", cell: (p) => `${p.nodes} of ${p.max_nodes}` },
    { title: "Booting", style: "figure extra", cell: (p) => whole(p.pending) },
    { title: "Cost an hour", style: "figure extra", cell: (p) => amount(p.spend) + (p.max_spend ? ` of ${amount(p.max_spend)}` : "") },
  ], pools, (p) => p.name));
}

/** @param {Machine[]} machines */
function machinesCard(machines) {
  return card("Machines of the pools", false, h("div.scrolls", { tabindex: 0 }, table([
    { title: "Machine", cell: (m) => [h("b", {}, m.name), h("div.faint", {}, m.reason)] },
    { title: "State", cell: (m) => badge(m.gone && m.state !== "failed" ? "gone" : m.state) },
    { title: "Size", style: "extra", cell: (m) => m.size },
    { title: "Since", style: "figure", cell: (m) => moment(m.since) },
  ], [...machines].reverse(), (m) => m.name)));
}

/** @param {Member[]} members */
function membersCard(members) {
  return card("Other members", false, table([
    { title: "Member", cell: (m) => [h("b", {}, m.name), m.leader && h("span.kind", {}, "leader")] },
    { title: "State", cell: (m) => badge(m.state) },
    { title: "Tier", cell: (m) => m.tier },
    { title: "Address", style: "extra", cell: (m) => m.address },
    { title: "PID", style: "figure extra", cell: (m) => String(m.pid) },
  ], members, (m) => m.name));
}
