// Every call.

import { ask } from "./api.js";
import { CALL_IN_LIST, callDetail, callSummary } from "./call.js";
import { decisionChart } from "./chart.js";
import { h } from "./dom.js";
import { clockTime, inWords } from "./format.js";
import { listen, refreshAll } from "./live.js";
import { pager } from "./pager.js";
import { address, split } from "./split.js";
import { badge, empty, menu } from "./widgets.js";

/** @typedef {import("./types.js").Call} Call */

const DECISIONS = ["ALLOW", "APPROVAL_REQUIRED", "BLOCK"];
const STATUSES =
  "PENDING APPROVED RUNNING INPUT_REQUIRED EXECUTED FAILED UNKNOWN BLOCKED THROTTLED DENIED EXPIRED CANCELLED".split(
    " ",
  );
const TYPING_PAUSE_MS = 250;
const QUERY = `query($status: String, $decision: String, $principal: String, $toolName: String, $since: DateTime,
    $until: DateTime, $after: String, $limit: Int!) {
  toolCalls(status: $status, decision: $decision, principal: $principal, toolName: $toolName, since: $since,
    until: $until, after: $after, limit: $limit) { items: calls { ${CALL_IN_LIST} } next } }`;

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

/** @param {string} label @param {string[]} constants */
const choice = (label, constants) =>
  menu(label, [
    ["", `Any ${label.toLowerCase()}`],
    ...constants.map((constant) => /** @type {[string, string]} */ ([constant, inWords(constant)])),
  ]);

/** As a datetime-local input spells it. @param {number} time */
const localTime = (time) => new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

/** @param {import("./types.js").Viewer} viewer @param {() => void} onChange */
function filterBar(viewer, onChange) {
  const text = { type: "search", autocapitalize: "off", spellcheck: "false" };
  const tool = h("input", { ...text, "aria-label": "Tool", placeholder: "Tool, or a pattern: fs.*", "data-key": "/" });
  const who = h("input", { ...text, "aria-label": "Caller", placeholder: "Caller", hidden: viewer.role === "agent" });
  const [status, decision] = [choice("Status", STATUSES), choice("Decision", DECISIONS)];
  const [since, until] = [0, 1].map(() => h("input", { type: "datetime-local", step: 1 }));
  const times = h("div", { class: "times", hidden: true }, h("label", "", "From", since), h("label", "", "to", until));
  const showTimes = h("button", { type: "button", onclick: () => (times.hidden = !times.hidden) }, "Time…");
  const clear = h("button", { type: "button", class: "quiet", hidden: true, onclick: reset }, "Clear");
  const element = h("form", { class: "filters", role: "search" }, tool, who, status, decision, showTimes, clear, times);

  const instant = (/** @type {HTMLInputElement} */ input) => (input.value ? new Date(input.value).toJSON() : null);
  const read = () => ({
    // A part of a name is enough, unless the person writes a pattern.
    toolName: tool.value.trim().replace(/^[^*]+$/, "*$&*") || null,
    principal: who.value.trim() || null,
    status: status.value || null,
    decision: decision.value || null,
    since: instant(since),
    until: instant(until),
  });
  let values = read();
  const isSet = () => Object.values(values).some(Boolean);
  function apply() {
    values = read();
    clear.hidden = !isSet();
    onChange();
  }
  function reset() {
    element.reset();
    times.hidden = true;
    apply();
  }
  let typing = 0;
  element.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(apply, TYPING_PAUSE_MS);
  });
  element.addEventListener("submit", (event) => event.preventDefault());
  return {
    element,
    isSet,
    values: () => values,
    /** @param {number} start @param {number} end */
    setTimes(start, end) {
      [since.value, until.value, times.hidden] = [localTime(start), localTime(end), false];
      apply();
    },
  };
}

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

  const filters = filterBar(viewer, () => calls.restart());
  const calls = pager(signal, {
    fetch: async (after, limit) => (await ask(QUERY, { ...filters.values(), after, limit })).toolCalls,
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

  return split({
    page: "activity",
    signal,
    list: [
      h("header", "bar", h("h1", "", "Activity"), pause),
      viewer.role !== "agent" && decisionChart(signal, filters.setTimes),
      filters.element,
      calls.element,
    ],
    detail: (id, signal) => callDetail(id, { viewer, signal }),
  });
}
