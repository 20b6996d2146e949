// Contexts: what each agent has read, as flow rules know it.

import { ask } from "./api.js";
import { decisionButton } from "./decide.js";
import { h, listDrawer } from "./dom.js";
import { counted, relativeTime } from "./format.js";
import { keepFresh } from "./live.js";
import { address } from "./split.js";
import { muted } from "./widgets.js";

/** @typedef {import("./types.js").LabelSource} LabelSource */
/** @typedef {{principal: string, sources: LabelSource[], promptCount: number, vouchedCount: number, error: string?}} Context */

export const SOURCES = "sources { label toolName toolCallId at }";
const CONTEXTS = `{ contexts { principal promptCount vouchedCount error ${SOURCES} } }`;

/** Each links to the call that gave the label. @param {LabelSource[]} sources */
export const sourceList = (sources) =>
  sources.map(({ label, toolName, toolCallId, at }) =>
    h("div", "", h("a", { href: address("activity", toolCallId) }, toolName), ` (${label}) `, muted(relativeTime(at))),
  );

/** @param {Context} context @param {boolean} mayClear */
function drawContext({ principal, sources, promptCount, vouchedCount, error }, mayClear) {
  const clear = decisionButton("Clear", { class: "danger" }, () => ({
    subject: `the context of ${principal}`,
    mutation: "mutation($principal: String!) { result: clearContext(principal: $principal) }",
    variables: { principal },
    report: () => ["Cleared."],
  }));
  const counts = `${counted(promptCount, "prompt")} · ${counted(vouchedCount, "vouched value")}`;
  const words = [h("div", "", h("strong", "", principal)), ...sourceList(sources), h("div", "", muted(error ?? counts))];
  return h("div", "grant", h("div", "", words), mayClear && clear);
}

/** @param {AbortSignal} signal @param {boolean} mayClear */
export function contextList(signal, mayClear) {
  const rows = h("div");
  const element = h("section", { class: "contexts", hidden: true }, h("h3", "group", "What agents have read"), rows);
  const show = listDrawer(rows, (/** @type {Context} */ context) => drawContext(context, mayClear));
  async function load() {
    const { contexts } = await ask(CONTEXTS);
    show(contexts.map((/** @type {Context} */ context) => ({ id: context.principal, ...context })));
    element.hidden = !contexts.length;
  }
  keepFresh(signal, load, { everyMs: 5000 });
  return element;
}
