// The calls that wait for a person, by caller and session.

import { ask, mayDecide } from "./api.js";
import { MAX_BATCH, batchDetail } from "./batch.js";
import { CALL_IN_LIST, callDetail, callSummary } from "./call.js";
import { contextList } from "./contexts.js";
import { drawer, h, listDrawer } from "./dom.js";
import { counted, relativeTime } from "./format.js";
import { grantList } from "./grants.js";
import { keepFresh, listen, wasHeld } from "./live.js";
import { pager } from "./pager.js";
import { address, row, split } from "./split.js";
import { badge, empty, muted, riskMeter } from "./widgets.js";

/** @typedef {import("./types.js").Call} Call */
/** @typedef {{principal: string, client: string?, session: string?}} Caller */
/** @typedef {Caller & {ids: string[]}} Group */

const WAITING = `query($principal: String, $session: String, $after: String, $limit: Int!) {
  toolCalls(status: "PENDING", principal: $principal, session: $session, after: $after, limit: $limit) {
    next items: calls { ${CALL_IN_LIST} } } }`;
const GROUPS = "{ heldGroups { principal client session count } }";
const DECIDED = `{ recentlyDecided(limit: 10) { ${CALL_IN_LIST} } }`;
const EXAMPLE = "sentinel call fs.write_file path=hello.txt content=Hello";

/** @param {Caller} caller */
const keyOf = ({ principal, session }) => JSON.stringify({ principal, session: session ?? "" });

/** @param {Caller} caller */
const nameOf = ({ principal, client, session }) => [principal, client, session].filter(Boolean).join(" · ");

/** The calls of one page, with a heading before those of each session. @param {Call[]} calls */
const grouped = (calls) =>
  [...Map.groupBy(calls, keyOf).values()].flatMap((members) => {
    const [{ principal, client, session }] = members;
    return [{ principal, client, session, ids: members.map((call) => call.id) }, ...members];
  });

/** @param {Call} call */
const drawRow = (call) =>
  row(
    address("approvals", call.id),
    h("code", "", call.toolName),
    call.status === "PENDING" ? riskMeter(call.decision.risk) : badge(call.status),
    [call.status !== "PENDING" && h("b", "", call.principal), callSummary(call)],
    relativeTime(call.createdAt),
  );

/** The calls that the person has ticked. Reviewing them opens an address that lists their ids. */
function selection() {
  /** @type {Set<string>} */
  const ids = new Set();
  const element = h("span");
  const show = drawer(element, (/** @type {string[]} */ all) => {
    const review = h("a", { href: address("approvals", all.join(",")) }, `Review ${all.length} selected`);
    return all.length > 0 && review;
  });
  /** @param {string} id @param {boolean} isSelected */
  function set(id, isSelected) {
    if (isSelected && ids.size < MAX_BATCH) ids.add(id);
    else ids.delete(id);
    show([...ids]);
    return ids.has(id);
  }
  /** @param {Call} call */
  function checkbox({ id, toolName }) {
    const box = h("input", { type: "checkbox", "aria-label": `Select ${toolName}`, checked: ids.has(id) });
    box.addEventListener("change", () => (box.checked = set(id, box.checked)));
    return h("label", "", box);
  }
  return { element, checkbox, drop: (/** @type {string} */ id) => set(id, false) };
}

/** With thousands of calls waiting, this is the quick way to those of one session. @param {AbortSignal} signal */
function sessionMenu(signal) {
  const element = h("select", { "aria-label": "Whose calls", class: "sessions", hidden: true });
  const show = listDrawer(element, (/** @type {string[]} */ [value, text]) => h("option", { value }, text));
  async function load() {
    /** @type {(Caller & {count: number})[]} */
    const groups = (await ask(GROUPS)).heldGroups;
    const chosen = element.value;
    const total = groups.reduce((sum, group) => sum + group.count, 0);
    show([["", `Everybody (${total})`], ...groups.map((group) => [keyOf(group), `${nameOf(group)} (${group.count})`])]);
    element.value = groups.some((group) => keyOf(group) === chosen) ? chosen : "";
    element.hidden = groups.length < 2;
    if (element.value !== chosen) element.dispatchEvent(new Event("change"));
  }
  keepFresh(signal, load, { on: wasHeld });
  return element;
}

/** @param {AbortSignal} signal */
function recentlyDecided(signal) {
  const rows = h("div", "rows");
  const element = h("section", { class: "decided", hidden: true }, h("h3", "group", "Recently decided"), rows);
  const show = listDrawer(rows, drawRow);
  async function load() {
    const { recentlyDecided } = await ask(DECIDED);
    show(recentlyDecided);
    element.hidden = !recentlyDecided.length;
  }
  keepFresh(signal, load, { on: (call) => wasHeld(call) && call.status !== "PENDING" });
  return element;
}

/** @param {import("./types.js").Visit} visit @returns {import("./types.js").View} */
export function approvals({ viewer, signal }) {
  const [selected, whose, isDecider] = [selection(), sessionMenu(signal), mayDecide(viewer)];

  /** @param {Call | Group} entry */
  function draw(entry) {
    if (!("ids" in entry)) return h("div", "selectable", isDecider && selected.checkbox(entry), drawRow(entry));
    const all = h("a", { href: address("approvals", entry.ids.join(",")) }, `Review all ${entry.ids.length}`);
    const count = isDecider && entry.ids.length > 1 ? all : muted(counted(entry.ids.length, "call"));
    return h("h3", "group session", h("span", "", nameOf(entry)), count);
  }
  const advice = "A call that policy holds for a person appears here at once. With the default setup, try:";
  const waiting = pager(signal, {
    fetch: async (after, limit) => (await ask(WAITING, { ...JSON.parse(whose.value || "{}"), after, limit })).toolCalls,
    arrange: grouped,
    draw,
    whenEmpty: () => empty("approvals", "Nothing is waiting", advice, EXAMPLE),
    onLoad: (calls) => view.openIfIdle(calls[0]?.id),
    when: { on: wasHeld },
  });
  waiting.element.querySelector(".rows")?.classList.add("waiting");
  whose.addEventListener("change", waiting.restart);
  listen("call", signal, ({ id, status }) => status !== "PENDING" && selected.drop(id));

  const selectOpenCall = h("button", {
    hidden: true,
    "data-key": "x",
    onclick: () => waiting.element.querySelector(".selectable:has([aria-current])")?.querySelector("input")?.click(),
  });
  const view = split({
    page: "approvals",
    signal,
    list: [
      h("header", "bar", h("h1", "", "Approvals"), selected.element, selectOpenCall),
      whose,
      waiting.element,
      grantList(signal, isDecider),
      contextList(signal, isDecider),
      recentlyDecided(signal),
    ],
    detail: (id, signal) =>
      isDecider && id.includes(",") ? batchDetail(id.split(","), signal) : callDetail(id, { viewer, signal }),
  });
  return view;
}
