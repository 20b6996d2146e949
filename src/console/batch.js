// Several held calls, shown one below the other and decided at once.

import { ask } from "./api.js";
import { CALL_IN_LIST } from "./call.js";
import { fill, h } from "./dom.js";
import { counted } from "./format.js";
import { keepFresh } from "./live.js";
import { EXACT, requestSections } from "./request.js";
import { rulingForm } from "./ruling.js";
import { address, detailHeader, missing } from "./split.js";
import { badge, muted, notice } from "./widgets.js";

/** @typedef {import("./types.js").Call & import("./types.js").Exact} Call */

/** A query may select only so many fields. */
const CALLS_PER_QUERY = 10;
export const MAX_BATCH = 100;

/** @param {string[]} ids @param {string} fields @returns {Promise<Call[]>} */
async function fetchCalls(ids, fields) {
  const calls = [];
  for (let start = 0; start < ids.length; start += CALLS_PER_QUERY) {
    const some = ids.slice(start, start + CALLS_PER_QUERY);
    const query = `query(${some.map((_, at) => `$id${at}: String!`)}) {
      ${some.map((_, at) => `call${at}: toolCall(id: $id${at}) { ...call }`)} } fragment call on ToolCallType { ${fields} }`;
    calls.push(...Object.values(await ask(query, Object.fromEntries(some.map((id, at) => [`id${at}`, id])))));
  }
  return calls.filter(Boolean);
}

/** @param {Call} call @param {HTMLElement} state */
const drawCall = (call, state) =>
  h(
    "section",
    "stack member",
    h(
      "header",
      "",
      h("a", { href: address("approvals", call.id) }, h("code", "", call.toolName)),
      muted(`${call.principal} · ${call.decision.reason}`),
      state,
    ),
    call.preview?.refusal && notice("warn", call.preview.refusal),
    requestSections(call, call),
  );

/** The calls are those in the address, so none that arrives later can join them. @param {string[]} asked @param {AbortSignal} signal */
export function batchDetail(asked, signal) {
  const ids = [...new Set(asked)].slice(0, MAX_BATCH).sort();
  const element = h("article", "detail");
  /** @type {Map<string, HTMLElement>} */
  const states = new Map();

  async function draw() {
    const calls = await fetchCalls(ids, `${CALL_IN_LIST} decision { reason } ${EXACT}`);
    calls.forEach((call) => states.set(call.id, h("span")));
    const waiting = calls.filter((call) => call.preview);
    const previews = waiting.flatMap((call) => call.preview ?? []);
    fill(
      element,
      calls.length ? detailHeader(counted(calls.length, "call"), muted("oldest first, as they will run")) : missing("calls"),
      calls.map((call) => drawCall(call, states.get(call.id) ?? h("span"))),
      waiting.length > 0 && rulingForm(waiting, previews),
    );
  }

  async function load() {
    if (!element.firstChild) await draw();
    const calls = await fetchCalls(ids, "id status reviewer");
    for (const { id, status, reviewer } of calls) {
      const by = reviewer && muted(`${status === "DENIED" ? "denied" : "approved"} by ${reviewer} `);
      fill(states.get(id) ?? h("span"), by, badge(status));
    }
    if (calls.every((call) => call.status !== "PENDING")) element.querySelector(".ruling")?.remove();
  }
  keepFresh(signal, load, { on: (call) => ids.includes(call.id) });
  return element;
}
