// The calls that wait for a person.

import { ask } from "./api.js";
import { CALL_IN_LIST, callDetail, callSummary } from "./call.js";
import { drawer, h, listDrawer } from "./dom.js";
import { relativeTime } from "./format.js";
import { keepFresh, wasHeld } from "./live.js";
import { address, row, split } from "./split.js";
import { badge, empty, riskMeter } from "./widgets.js";

/** @typedef {import("./types.js").Call} Call */

export const MOST_WAITING = 200;
const MOST_DECIDED = 10;
const WAITING = `{ pendingApprovals(limit: ${MOST_WAITING}) { ${CALL_IN_LIST} } }`;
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
  const [waitingRows, decidedRows, remark] = [h("div", "rows waiting"), h("div", "rows"), h("div")];
  const decidedHeading = h("h3", { class: "group", hidden: true }, "Recently decided");
  const [showWaiting, showDecided] = [waitingRows, decidedRows].map((rows) => listDrawer(rows, drawRow));
  const showRemark = drawer(remark, (/** @type {number} */ count) => {
    if (count === MOST_WAITING) return h("p", "pager muted", `These are the newest ${count}. Activity has them all.`);
    const advice = "A call that policy holds for a person appears here at once. With the default setup, try:";
    return count === 0 && empty("approvals", "Nothing is waiting", advice, EXAMPLE);
  });
  const view = split({
    page: "approvals",
    signal,
    list: [h("header", "bar", h("h1", "", "Approvals")), waitingRows, remark, decidedHeading, decidedRows],
    detail: (id, signal) => callDetail(id, { viewer, signal }),
  });

  async function loadWaiting() {
    /** @type {Call[]} */
    const waiting = (await ask(WAITING)).pendingApprovals;
    showWaiting(waiting);
    showRemark(waiting.length);
    view.openIfIdle(waiting[0]?.id);
  }
  // On its own, because it searches history and must not hold up the calls that wait.
  async function loadDecided() {
    /** @type {Call[]} */
    const held = (await ask(HELD)).toolCalls.calls;
    const decided = held.filter((call) => call.status !== "PENDING").slice(0, MOST_DECIDED);
    showDecided(decided);
    decidedHeading.hidden = !decided.length;
  }
  keepFresh(signal, loadWaiting, { on: wasHeld });
  keepFresh(signal, loadDecided, { on: (call) => wasHeld(call) && call.status !== "PENDING", everyMs: 60_000 });
  return view;
}
