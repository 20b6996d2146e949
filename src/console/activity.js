// Every call.

import { ask } from "./api.js";
import { CALL_IN_LIST, callDetail, callSummary } from "./call.js";
import { decisionChart } from "./chart.js";
import { h } from "./dom.js";
import { filterBar } from "./filters.js";
import { clockTime, counted } from "./format.js";
import { keepFresh, listen, refreshAll, succession } from "./live.js";
import { pager } from "./pager.js";
import { address, split } from "./split.js";
import { badge, empty } from "./widgets.js";

/** @typedef {import("./types.js").Call} Call */

/** @param {string} selection */
const search = (selection) => `query($status: String, $decision: String, $principal: String, $toolName: String,
    $client: String, $session: String, $since: DateTime, $until: DateTime, $after: String, $limit: Int!) {
  toolCalls(status: $status, decision: $decision, principal: $principal, toolName: $toolName, client: $client,
    session: $session, since: $since, until: $until, after: $after, limit: $limit) { ${selection} } }`;
const PAGE = search(`items: calls { ${CALL_IN_LIST} } next`);
const TOTAL = search("total { count complete }");

/** @param {Call} call */
const drawRow = (call) =>
  h(
    "a",
    { class: "row call", href: address("activity", call.id) },
    h("span", "", h("code", "", call.toolName)),
    h("span", "", badge(call.status)),
    h("span", "", h("b", "", call.principal), h("span", "", callSummary(call))),
    h("span", "", clockTime(call.createdAt)),
  );

/** @param {import("./types.js").Visit} visit @returns {import("./types.js").View} */
export function activity({ viewer, signal }) {
  let isPaused = false;
  const pause = h("button", { type: "button", "data-key": "p", onclick: togglePause }, "Pause");
  function togglePause() {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume" : "Pause";
    pause.classList.toggle("primary", isPaused);
    if (!isPaused) refreshAll();
  }

  const total = h("p", { class: "muted total", role: "status" });
  const nextCount = succession(signal);
  function count() {
    const counting = nextCount();
    async function load() {
      const { count, complete } = (await ask(TOTAL, { ...filters.values(), limit: 0 })).toolCalls.total;
      const among = complete ? "" : " among the newest 100,000";
      if (!counting.aborted) total.textContent = `${counted(count, "call")} match${count === 1 ? "es" : ""}${among}`;
    }
    total.textContent = "";
    if (filters.isSet()) keepFresh(counting, load, { on: () => !isPaused });
  }
  function putFiltersInAddress() {
    const [path, query] = [location.hash.split("?")[0], filters.query()];
    if (!signal.aborted) history.replaceState(null, "", query.size ? `${path}?${query}` : path);
  }
  const filters = filterBar(viewer, () => {
    putFiltersInAddress();
    calls.restart();
    count();
  });
  const calls = pager(signal, {
    fetch: async (after, limit) => (await ask(PAGE, { ...filters.values(), after, limit })).toolCalls,
    draw: drawRow,
    whenEmpty: () =>
      filters.isSet()
        ? empty("search", "No call matches", "The whole history was searched. Loosen or clear the filters.")
        : empty("activity", "No calls yet", "Point an MCP client at this address:", new URL("mcp", location.href).href),
    isPaused: () => isPaused,
    when: { on: () => true },
  });
  // A refresh does not reach the rows that a long search found.
  listen("call", signal, ({ id, status }) => {
    const stillMatches = [null, status].includes(filters.values().status);
    calls.amend((rows) => rows.flatMap((call) => (call.id !== id ? call : stillMatches ? { ...call, status } : [])));
  });

  const view = split({
    page: "activity",
    signal,
    list: [
      h("header", "bar", h("h1", "", "Activity"), pause),
      viewer.role !== "agent" && decisionChart(signal, filters.setTimes),
      filters.element,
      total,
      calls.element,
    ],
    detail: (id, signal) => callDetail(id, { viewer, signal }),
  });
  return {
    element: view.element,
    // The links within the page name no filters, and keep those that are set.
    open(id, query) {
      if (query.size && `${query}` !== `${filters.query()}`) filters.set(query);
      putFiltersInAddress();
      view.open(id);
    },
  };
}
