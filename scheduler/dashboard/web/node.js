// One node: its threads, cores and GPUs, and what is pinned on each.

/** @typedef {Replica & {function: string}} Pin */
/** @typedef {Member & {pins: Pin[]}} Executor */

/** @type {(status: Status) => Executor[]} */
function executorsOf({ members, functions }) {
  /** @type {Map<string, Executor>} */
  const named = new Map(members.filter((m) => m.tier === "executor").map((m) => [m.name, { ...m, pins: [] }]));
  for (const f of functions) {
    for (const replica of f.replicas) named.get(replica.node)?.pins.push({ ...replica, function: f.name });
  }
  return [...named.values()].sort((a, b) => collator.compare(a.name, b.name));
}

/** @param {Executor[]} nodes */
function nodeCards(nodes) {
  return h("div.nodes", {}, nodes.map((node) => {
    const { resources } = node;
    const extent = resources && [plural(resources.cpus, "CPU"), resources.memory_bytes > 0 && size(resources.memory_bytes)];
    return card(node.name, [badge(node.state), h("span.aside", {}, extent?.filter(Boolean).join(" · "))],
      slotGroup("Threads", `${node.pins.length} of ${node.threads.length} pinned`, threadSlots(node)),
      resources && slotGroup("Cores", `${sum(node.pins.map((pin) => pin.cpus.length))} dedicated`, coreSlots(node.pins, resources)),
      resources?.gpus.map((gpu) => gpuGroup(gpu, node.pins.filter((pin) => pin.gpus.includes(gpu.id)))));
  }));
}

/** @type {(title: string, summary: View, slots: View) => Tag} */
function slotGroup(title, summary, slots) {
  return h("div.group", { role: "group", "aria-label": title }, h("header", {}, h("h3", {}, title), h("span.aside", {}, summary)), h("div.slots", {}, slots));
}

/** @type {(pin: Pin, where: string, detail: string, share?: number) => Tag} */
function pinnedSlot(pin, where, detail, share = undefined) {
  return h("a.slot", { key: pin.thread, href: linkTo({ function: pin.function }), title: pin.function, style: colourOf(pin.function) },
    h("b", {}, pin.function), h("small", {}, h("span", {}, where), h("span", {}, detail)), share !== undefined && meter(share));
}

/** @type {(title: string, where: string) => Tag} */
function openSlot(title, where) {
  return h("span.slot.open", { key: title }, h("b", {}, title), h("small", {}, where));
}

/** @param {Executor} node */
function threadSlots({ threads, pins }) {
  const pinOn = new Map(pins.map((pin) => [pin.thread, pin]));
  const pinned = threads.map(({ id, utilization }) => {
    const pin = pinOn.get(id);
    return pin && pinnedSlot(pin, `#${id}`, pin.state === "ready" ? `${percent(utilization)} busy` : pin.state, utilization);
  });
  const free = ["cpu", "gpu"].map((kind) => {
    const ids = threads.filter((thread) => thread.kind === kind && !pinOn.has(thread.id)).map((thread) => thread.id);
    return ids.length > 0 && openSlot(`${ids.length} free${kind === "gpu" ? " for GPUs" : ""}`, `#${ranges(ids)}`);
  });
  return [pinned, free];
}

/** @type {(pins: Pin[], resources: Resources) => View} */
function coreSlots(pins, { shared_cpus: shared, window: lent }) {
  const cores = (/** @type {number[]} */ ids) => `${ids.length > 1 ? "cores" : "core"} ${ranges(ids)}`;
  return [
    pins.filter((pin) => pin.cpus.length).map((pin) => pinnedSlot(pin, cores(pin.cpus), "")),
    shared.length > 0 && openSlot("shared", cores(shared)),
    lent && lent.cpus.length > 0 && openSlot("lent", cores(lent.cpus)),
  ];
}

/** @type {(gpu: Gpu, pins: Pin[]) => Tag} */
function gpuGroup(gpu, pins) {
  const used = gpu.memory_used_bytes === undefined ? "" : `${size(gpu.memory_used_bytes)} of `;
  const readings = [gpu.model, gpu.utilization !== undefined && `${percent(gpu.utilization)} busy`, gpu.memory_bytes > 0 && used + size(gpu.memory_bytes)];
  const left = 1 - sum(pins.map((pin) => pin.gpu_share));
  return slotGroup(`GPU ${gpu.id}`, gpu.state === "up" ? readings.filter(Boolean).join(" · ") : badge(gpu.state), [
    pins.map((pin) => pinnedSlot(pin, `#${pin.thread}`, `${percent(pin.gpu_share)} share`)),
    gpu.state === "up" && left >= 0.005 && openSlot("free", `${percent(left)} share`),
  ]);
}
