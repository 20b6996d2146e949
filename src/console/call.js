// One call: who asks for what, what policy said, and what came of it.

import { ask, mayDecide } from "./api.js";
import { SOURCES, sourceList } from "./contexts.js";
import { drawer, h } from "./dom.js";
import { clockTime, counted, duration, inWords, relativeTime } from "./format.js";
import { keepFresh } from "./live.js";
import { EXACT, requestSections } from "./request.js";
import { rulingForm } from "./ruling.js";
import { address, detailHeader, missing } from "./split.js";
import { resultBlock, summary } from "./values.js";
import { badge, facts, muted, notice, riskMeter, section, toneOf } from "./widgets.js";

/** @typedef {import("./types.js").Call} Call */

export const CALL_IN_LIST = "id toolName principal client session door status argsRedacted createdAt decision { risk }";
const CALL = `id toolName serverName principal client session door agentRole runId argsRedacted status detail result
  reviewer approvals grantId createdAt expiresAt masked { kind count } timeline { at status by label note detail late }
  decision { decision reason risk target approvers quorum ruleKey policyCitations controlRefs incidentRefs }
  context { labels ${SOURCES} }`;
const EARLIER = `query($id: String!, $principal: String!, $session: String!, $since: DateTime!) {
  toolCalls(after: $id, principal: $principal, session: $session, since: $since, limit: 5) { calls { ${CALL_IN_LIST} } } }`;
const EARLIER_MS = 3_600_000;

/** @type {Record<string, string>} */
const DOORS = {
  mcp: "MCP",
  graphql: "GraphQL",
  poll: "a poll task",
  run: "an agent run",
  sandbox: "the sandbox",
  hook: "a coding agent's hook",
};

/** @type {Record<string, string>} */
const VERDICTS = { ALLOW: "Allowed by policy", APPROVAL_REQUIRED: "Held by policy", BLOCK: "Blocked by policy" };

/** @param {Call} call */
export function callSummary({ door, argsRedacted }) {
  if (door !== "sandbox" || !Array.isArray(argsRedacted?.operations)) return summary(argsRedacted);
  return `${argsRedacted.name || "A script"} · ${counted(argsRedacted.operations.length, "operation")}`;
}

/** @param {Call} call */
function timeline({ timeline, createdAt }) {
  const moments = timeline.map(({ at, status, by, label, note, detail, late }, index) => {
    const who = by && (index === 0 ? muted(` · asked by ${by}`) : ` by ${by}`);
    const step = h("strong", "", status === "PENDING" && index > 0 ? "One approval" : inWords(status));
    const what = h("div", "", step, who, label && muted(` (as ${label})`), late && " (reported late)");
    const passed = index > 0 && `+${duration(Math.max(0, Date.parse(at) - Date.parse(createdAt)))} · `;
    const remarks = [note && h("q", "", note), detail && h("p", "muted", detail)];
    return h("li", toneOf(status), what, muted(passed, clockTime(at)), remarks);
  });
  return section("Timeline", null, h("ol", "timeline", moments));
}

/** Who has decided, for somebody who had the call open meanwhile. @param {Call} call */
function rulingNotice({ status, reviewer, approvals, grantId, timeline }) {
  if (!reviewer) return null;
  if (status === "DENIED") return notice("bad", "This call was ", h("strong", "", `denied by ${reviewer}`), ".");
  const wasHeld = timeline[0].status === "PENDING";
  const how = grantId && (wasHeld ? ", with a grant" : ", through a grant");
  return notice("good", "This call was ", h("strong", "", `approved by ${approvals.join(" and ")}`), how, ".");
}

/** @param {Call} call @param {import("./types.js").Viewer} viewer */
function drawHead(call, viewer) {
  const { decision } = call;
  const isWaiting = call.status === "PENDING";
  const isSettled = !isWaiting && decision.decision !== "BLOCK";
  const verdict = isWaiting ? "Approval required" : VERDICTS[decision.decision];
  const door = DOORS[call.door] ?? call.door;
  const rule = decision.policyCitations.join(", ") || (decision.ruleKey === "default" ? "the default" : "see the rule");
  const hasRulePage = decision.ruleKey && viewer.role !== "agent" && rule !== "protect-self";
  const session = call.session && `${address("activity")}?${new URLSearchParams({ session: call.session })}`;
  return [
    detailHeader(h("code", "", call.toolName), badge(call.status), muted(`from ${call.principal}`)),
    rulingNotice(call),
    notice(
      isSettled ? "plain" : toneOf(decision.decision),
      h("strong", "", `${verdict}: `),
      decision.reason,
      decision.target && h("p", "", muted("Because of the "), h("code", "", decision.target)),
    ),
    facts({
      "Asked by": [h("strong", "", call.principal), call.agentRole && ` as ${call.agentRole}`],
      Client: call.client,
      Session: session && h("a", { href: session }, call.session),
      Risk: riskMeter(decision.risk),
      Rule: hasRulePage
        ? h("a", { href: address("policy", decision.ruleKey ?? "") }, rule)
        : decision.policyCitations.join(", "),
      "Had read": call.context?.sources.length ? sourceList(call.context.sources) : call.context?.labels.join(", "),
      Approvers: decision.approvers.join(", "),
      Approvals: decision.quorum > 1 && `${call.approvals.length} of ${decision.quorum}`,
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
  ];
}

/** What the same session did in the hour before. @param {Call} call */
async function earlierCalls({ id, principal, session, createdAt }) {
  const since = new Date(Date.parse(createdAt) - EARLIER_MS).toJSON();
  /** @type {Call[]} */
  const calls = (await ask(EARLIER, { id, principal, session: session ?? "", since })).toolCalls.calls;
  const step = (/** @type {Call} */ call) =>
    h(
      "li",
      toneOf(call.status),
      h("div", "", h("a", { href: address("activity", call.id) }, h("code", "", call.toolName))),
      muted(`${inWords(call.status)} · `, clockTime(call.createdAt)),
      h("p", "muted", callSummary(call)),
    );
  const whose = session ? "in this session" : "by this caller";
  return calls.length ? [section("Just before", `${whose}, newest first`, h("ol", "timeline", calls.map(step)))] : [];
}

/** @param {string} id @param {import("./types.js").Visit} visit */
export function callDetail(id, { viewer, signal }) {
  const [head, request, earlier, tail] = ["", "", "later", "later"].map((kind) => h("div", `parts ${kind}`));
  const element = h("article", "detail", head, request, earlier, tail);
  const showHead = drawer(head, (/** @type {Call?} */ call) => (call ? drawHead(call, viewer) : missing("call")));
  const showTail = drawer(tail, (/** @type {Call} */ call) => [
    timeline(call),
    h("p", "muted identifier", "Call ", h("code", "", call.id)),
  ]);
  /** @type {HTMLElement | null} */
  let form = null;
  /** What the request was last drawn for. It is drawn once while the call waits, so that it cannot change under a decision. */
  let drawnFor = "";

  async function load() {
    const exact = mayDecide(viewer) && drawnFor === "" ? EXACT : "";
    /** @type {(Call & import("./types.js").Exact) | null} */
    const call = (await ask(`query($id: String!) { toolCall(id: $id) { ${CALL} ${exact} } }`, { id })).toolCall;
    if (signal.aborted) return;
    const stage = call?.status === "PENDING" ? "waiting" : "decided";
    if (stage === "decided") form?.remove();
    if (call?.approvals.includes(viewer.name)) form?.querySelectorAll(".approve, .grant-picker").forEach((it) => it.remove());
    const record = call && { ...call, args: undefined, preview: undefined };
    showHead(record);
    if (!call || !record) return;
    showTail(record);
    if (drawnFor === stage) return;
    drawnFor = stage;
    request.replaceChildren(h("div", "parts", requestSections(call, exact ? call : null)));
    if (stage === "decided") return;
    form = call.preview ? element.appendChild(rulingForm([call], [call.preview])) : null;
    earlier.replaceChildren(...(await earlierCalls(call)));
  }
  keepFresh(signal, load, { on: (call) => call.id === id });
  return element;
}
