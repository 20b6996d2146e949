// The calls that wait for a person.

import { ask } from "./api.js";
import { CALL_IN_LIST, callDetail, callSummary } from "./call.js";
import { h, listDrawer } from "./dom.js";
import { relativeTime } from "./format.js";
import { keepFresh, wasHeld } from "./live.js";
import { pager } from "./pager.js";
import { address, row, split } from "./split.js";
import { badge, empty, riskMeter } from "./widgets.js";

/** @typedef {import("./types.js").Call} Call */

const MOST_DECIDED = 10;
const WAITING = `query($after: String, $limit: Int!) {
  toolCalls(status: "PENDING", after: $after, limit: $limit) { next items: calls { ${CALL_IN_LIST} } }
}`;
const HELD = `{ toolCalls(decision: "APPROVAL_REQUIRED", limit: ${3 * MOST_DECIDED}) { calls { ${CALL_IN_LIST} } } }`;
const EXAMPLE = `sentinel call fs.write_file '{"path": "hello.txt", "content": "Hello"}'`;

/** @param {Call} call */
const drawRow = (call) =>
  row(
    address("approvals", call.id),
    h("code", "", call.toolName),
    call.status === "PENDING" ? riskMeter(call.decision.risk) : badge(call.status),
    [h("b", "", call.principal), callSummary(call)],
    relativeTime(call.createdAt),
  );

/** @param {import("./types.js").Visit} visit @returns {import("./types.js").View} */
export function approvals({ viewer, signal }) {
  const decidedRows = h("div", "rows");
  const decidedHeading = h("h3", { class: "group", hidden: true }, "Recently decided");
  const showDecided = listDrawer(decidedRows, drawRow);
  const advice = "A call that policy holds for a person appears here at once. With the default setup, try:";
  const waiting = pager(signal, {
    fetch: async (after, limit) => (await ask(WAITING, { after, limit })).toolCalls,
    draw: drawRow,
    whenEmpty: () => empty("approvals", "Nothing is waiting", advice, EXAMPLE),
    onLoad: (calls) => view.openIfIdle(calls[0]?.id),
    when: { on: wasHeld },
  });
  waiting.element.querySelector(".rows")?.classList.add("waiting");
  const view = split({
    page: "approvals",
    signal,
    list: [h("header", "bar", h("h1", "", "Approvals")), waiting.element, decidedHeading, decidedRows],
    detail: (id, signal) => callDetail(id, { viewer, signal }),
  });

  // On its own, because it searches history and must not hold up the calls that wait.
  async function loadDecided() {
    /** @type {Call[]} */
    const held = (await ask(HELD)).toolCalls.calls;
    const decided = held.filter((call) => call.status !== "PENDING").slice(0, MOST_DECIDED);
    showDecided(decided);
    decidedHeading.hidden = !decided.length;
  }
  keepFresh(signal, loadDecided, { on: (call) => wasHeld(call) && call.status !== "PENDING", everyMs: 60_000 });
  return view;
}
