// The form that approves or denies the calls that are shown. No single key decides: A or D chooses, and Enter confirms.

import { decisionButton, send } from "./decide.js";
import { fill, h } from "./dom.js";
import { counted } from "./format.js";
import { grantPicker } from "./grants.js";
import { focus } from "./keyboard.js";
import { summary } from "./values.js";

/** @typedef {import("./types.js").Call} Call */
/** @typedef {"approve" | "deny"} Verb */
/** @typedef {{finalStatus: string?, reason: string, grantId: string?}} Ruled */

const MAX_NOTE_LENGTH = 2000;
const HINT = "The note is recorded. That of a denial also goes to the agent.";
const GRANTED = " So do the calls that the grant covers, also those that were waiting.";
const RULED = "{ finalStatus reason grantId }";
const UNDER_WAY = ["PENDING", "APPROVED", "RUNNING", "INPUT_REQUIRED"];

/** @param {Ruled} ruled @returns {[string, string?]} */
function reportOne({ finalStatus, reason, grantId }) {
  if (finalStatus === "DENIED") return ["Denied. The call did not run."];
  if (finalStatus === "EXECUTED") return [`Approved. The call has run.${grantId ? GRANTED : ""}`];
  return [reason, UNDER_WAY.includes(finalStatus ?? "") ? "plain" : "bad"];
}

/** @param {Verb} verb @param {Ruled[]} all @returns {[string, string?]} */
function reportSeveral(verb, all) {
  const refused = all.filter((ruled) => !ruled.finalStatus);
  const waiting = all.filter((ruled) => ruled.finalStatus === "PENDING").length;
  const still = waiting ? ` ${waiting} of them still wait for another approver.` : "";
  const words = `${all.length - refused.length} ${verb === "deny" ? "denied" : "approved"}.${still}`;
  return refused.length ? [`${words} ${refused.length} not: ${refused[0].reason}`, "bad"] : [words];
}

/** @param {Verb} verb @param {Call[]} calls @param {object} more @returns {import("./decide.js").Decision} */
function decisionOn(verb, calls, more) {
  if (calls.length > 1) {
    return {
      subject: counted(calls.length, "call"),
      mutation: `mutation($ids: [String!]!, $note: String) {
        result: ${verb}ToolCalls(toolCallIds: $ids, note: $note) ${RULED} }`,
      variables: { ids: calls.map((call) => call.id), ...more },
      report: (all) => reportSeveral(verb, all),
    };
  }
  const [{ id, toolName, principal, argsRedacted }] = calls;
  const [declared, passed] =
    verb === "approve" ? ["$seconds: Int, $scope: JSON", "grantSeconds: $seconds, grantScope: $scope"] : ["", ""];
  return {
    subject: `${principal}'s ${toolName} (${summary(argsRedacted).slice(0, 48)})`,
    mutation: `mutation($id: String!, $note: String, ${declared}) {
      result: ${verb}ToolCall(toolCallId: $id, note: $note, ${passed}) ${RULED} }`,
    variables: { id, ...more },
    report: reportOne,
  };
}

/**
 * It is made once for what is shown, so that a refresh can neither take away a note nor change what is decided.
 * @param {Call[]} calls
 * @param {import("./types.js").Preview[]} previews one for each call
 */
export function rulingForm(calls, previews) {
  const mayApprove = previews.some((preview) => !preview.refusal);
  const mayDeny = previews.some((preview) => preview.mayDeny);
  const idleHint = mayApprove ? HINT : h("strong", "", previews[0].refusal);
  const grant = mayApprove && calls.length === 1 ? grantPicker(calls[0], previews[0]) : null;
  /** @type {Verb | null} */
  let chosen = null;
  const hint = h("p", { class: "muted hint", "aria-live": "polite" }, idleHint);
  const note = h("input", {
    "aria-label": "Note",
    placeholder: "Add a note (optional)",
    maxlength: MAX_NOTE_LENGTH,
    autocomplete: "off",
    onblur: () => choose(null),
    onunchoose: () => choose(null),
    onkeydown(/** @type {KeyboardEvent} */ event) {
      if (event.key !== "Enter" || event.isComposing || event.repeat || !chosen) return;
      // The shortcuts must not see a key that has been used.
      event.stopPropagation();
      send(decision(chosen));
    },
  });

  /** @param {Verb} verb */
  const decision = (verb) =>
    decisionOn(verb, calls, { note: note.value.trim() || null, ...(verb === "approve" && grant?.request()) });

  /** @param {Verb | null} verb */
  function choose(verb) {
    chosen = verb;
    form.dataset.chosen = verb ?? "";
    fill(hint, verb ? [h("kbd", "", "Enter"), ` to ${verb}, `, h("kbd", "", "Esc"), " to think again"] : idleHint);
    if (verb) focus(note);
  }

  /** @param {Verb} verb @param {string} label @param {string} kind */
  const button = (verb, label, kind) =>
    decisionButton(
      [label, calls.length > 1 && ` all ${calls.length}`, h("kbd", { "aria-hidden": "true" }, label[0])],
      { class: `${verb} ${kind}`, "data-key": verb[0], "data-chooses": true, onchoose: () => choose(verb) },
      () => decision(verb),
    );

  const controls = [
    grant?.element,
    (mayApprove || mayDeny) && note,
    mayDeny && button("deny", "Deny", "danger"),
    mayApprove && button("approve", "Approve", "primary"),
  ];
  const form = h("fieldset", { class: "ruling", "aria-label": "Decision" }, controls, hint);
  return form;
}
