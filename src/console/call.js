// One call: who asks for what, what policy said, and what came of it.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { clockTime, counted, duration, inWords, relativeTime } from "./format.js";
import { rulingForm } from "./ruling.js";
import { sessionSections } from "./script.js";
import { address, detailHeader, liveDetail } from "./split.js";
import { argumentTable, resultBlock, summary } from "./values.js";
import { badge, facts, muted, notice, riskMeter, section, toneOf } from "./widgets.js";

/** @typedef {import("./types.js").Call} Call */

export const CALL_IN_LIST = "id toolName principal door status argsRedacted createdAt decision { risk }";
const CALL = `id toolName serverName principal door agentRole runId argsRedacted status detail result
  createdAt expiresAt decision { decision reason risk target policyCitations controlRefs incidentRefs }
  masked { kind count } timeline { at status by note detail late }`;

/** @type {Record<string, string>} */
const DOORS = { mcp: "MCP", graphql: "GraphQL", poll: "a poll task", run: "an agent run", sandbox: "the sandbox" };

/** @type {Record<string, string>} */
const VERDICTS = { ALLOW: "Allowed by policy", APPROVAL_REQUIRED: "Held by policy", BLOCK: "Blocked by policy" };

/** @param {Call} call */
export function callSummary({ door, argsRedacted }) {
  if (door !== "sandbox" || !Array.isArray(argsRedacted?.operations)) return summary(argsRedacted);
  return `${argsRedacted.name || "A script"} · ${counted(argsRedacted.operations.length, "operation")}`;
}

/** @param {Call} call */
function timeline({ timeline, createdAt }) {
  const moments = timeline.map(({ at, status, by, note, detail, late }, index) => {
    const who = by && (index === 0 ? muted(` · asked by ${by}`) : ` by ${by}`);
    const what = h("div", "", h("strong", "", inWords(status)), who, late && " (reported late)");
    const passed = index > 0 && `+${duration(Math.max(0, Date.parse(at) - Date.parse(createdAt)))} · `;
    const remarks = [note && h("q", "", note), detail && h("p", "muted", detail)];
    return h("li", toneOf(status), what, muted(passed, clockTime(at)), remarks);
  });
  return section("Timeline", null, h("ol", "timeline", moments));
}

/** @param {Call} call @param {import("./types.js").Viewer} viewer */
function draw(call, viewer) {
  const { decision } = call;
  const isWaiting = call.status === "PENDING";
  const args = call.args ?? call.argsRedacted;
  const exactness = call.args ? "exact" : "as recorded, with secrets redacted";
  const isSession = call.door === "sandbox" && Array.isArray(args?.operations);
  const isSettled = !isWaiting && decision.decision !== "BLOCK";
  const verdict = isWaiting ? "Approval required" : VERDICTS[decision.decision];
  const door = DOORS[call.door] ?? call.door;
  return [
    detailHeader(h("code", "", call.toolName), badge(call.status)),
    notice(
      isSettled ? "plain" : toneOf(decision.decision),
      h("strong", "", `${verdict}: `),
      decision.reason,
      decision.target && h("p", "", muted("Because of the "), h("code", "", decision.target)),
    ),
    facts({
      "Asked by": [h("strong", "", call.principal), call.agentRole && ` as ${call.agentRole}`],
      Risk: riskMeter(decision.risk),
      Rule: decision.policyCitations.join(", "),
      Server: call.serverName,
      Through: call.door === "run" && call.runId ? h("a", { href: address("runs", call.runId) }, door) : door,
      Asked: relativeTime(call.createdAt),
      Expires: isWaiting && call.expiresAt && relativeTime(call.expiresAt),
      Controls: decision.controlRefs.join(", "),
      Incidents: decision.incidentRefs.join(", "),
      Masked: call.masked.map(({ kind, count }) => counted(count, kind)).join(", "),
    }),
    call.detail && notice(toneOf(call.status), call.detail),
    call.result ? section("Result", "its start, with secrets redacted", resultBlock(call.result)) : null,
    ...(isSession ? sessionSections(args, exactness) : [section("Arguments", exactness, argumentTable(args))]),
    timeline(call),
    h("p", "muted identifier", "Call ", h("code", "", call.id)),
    isWaiting && viewer.role !== "agent" && rulingForm(call.id),
  ];
}

/** @param {string} id @param {import("./types.js").Visit} visit */
export function callDetail(id, { viewer, signal }) {
  const query = `query($id: String!) { toolCall(id: $id) { ${CALL} ${viewer.role === "agent" ? "" : "args"} } }`;
  return liveDetail(signal, {
    noun: "call",
    load: async () => /** @type {Call?} */ ((await ask(query, { id })).toolCall),
    draw: (call) => draw(call, viewer),
    on: (call) => call.id === id,
  });
}
