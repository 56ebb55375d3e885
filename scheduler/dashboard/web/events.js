// What the monitor decided and saw.

/**
 * @param {Record<string, string>} query
 * @returns {(ClusterEvent & {key: string})[] | undefined} The latest first.
 */
function readEvents(query = {}) {
  const path = `v1/events?${new URLSearchParams(query)}`;
  return read(path, async () => {
    /** @type {{events: ClusterEvent[]}} */
    const { events } = await getJSON(path);
    let sameTime = 0;
    return events.map((event, i) => {
      sameTime = event.time === events[i - 1]?.time ? sameTime + 1 : 0;
      return { ...event, key: `${event.time}/${sameTime}` };
    }).reverse();
  });
}

/** @param {(ClusterEvent & {key: string})[]} events */
function eventList(events) {
  return h("ol.timeline", {}, events.map((event) => h("li", { key: event.key },
    moment(event.time),
    badge(event.kind),
    h("div", {},
      event.function && functionLink(event.function),
      event.function && event.member && " on ",
      event.member && memberLink(event.member),
      h("span.reason", {}, event.reason),
      event.acked_by.length > 0 && h("div.faint", {}, `Acknowledged by ${event.acked_by.join(", ")}`)))));
}

function eventsView() {
  const events = readEvents();
  const kind = param("kind");
  const kinds = [...new Set([kind, ...(events ?? []).map((event) => event.kind)])].filter(Boolean).sort();
  const matches = events && filtered(events, (e) => [e.kind, e.function, e.member, e.reason]).filter((e) => !kind || e.kind === kind);
  return [
    heading("Events", h("span.aside", {}, "decisions and departures"), filterBox("Filter events"),
      h("select", { "aria-label": "Kind", onchange: (event) => updateParams({ kind: event.target.value, page: "" }) },
        ["", ...kinds].map((value) => h("option", { key: value, value, selected: value === kind }, value.replaceAll("_", " ") || "All kinds")))),
    matches && h("div.card", {}, paged(matches, 50, eventList)),
  ];
}

/** @param {string} name A function's name, or empty for all events. */
function latestEventsCard(name) {
  const events = readEvents({ function: name, limit: "6" });
  return card("Latest events", h("a.aside", { href: linkTo({ view: "events", filter: name }) }, "All events"),
    events && (events.length ? eventList(events) : note("The monitor remembers none.")));
}
