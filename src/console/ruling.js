// Approving and denying. No single key decides: A or D chooses, and Enter confirms.

import { ask, messageOf } from "./api.js";
import { fill, h } from "./dom.js";
import { refreshAll } from "./live.js";
import { toast } from "./widgets.js";

const LONGEST_NOTE = 2000;
const HINT = "The note is recorded. That of a denial also goes to the agent.";

/** @param {string} id */
export function rulingForm(id) {
  /** @type {"approve" | "deny" | null} */
  let chosen = null;
  const hint = h("p", { class: "muted hint", "aria-live": "polite" }, HINT);
  const note = h("input", {
    "aria-label": "Note",
    placeholder: "Add a note (optional)",
    maxlength: LONGEST_NOTE,
    autocomplete: "off",
    onblur: () => choose(null),
    onkeydown(/** @type {KeyboardEvent} */ event) {
      if (event.key === "Enter" && !event.isComposing && chosen) rule(chosen);
    },
  });

  /** @param {typeof chosen} verb */
  function choose(verb) {
    chosen = verb;
    form.dataset.chosen = verb ?? "";
    fill(hint, verb ? [h("kbd", "", "Enter"), ` to ${verb}, `, h("kbd", "", "Esc"), " to think again"] : HINT);
    if (verb) note.focus();
  }

  /** @param {"approve" | "deny"} verb */
  async function rule(verb) {
    note.blur();
    form.disabled = true;
    try {
      const { ruled } = await ask(
        `mutation($id: String!, $note: String) {
          ruled: ${verb}ToolCall(toolCallId: $id, note: $note) { finalStatus reason } }`,
        { id, note: note.value.trim() || null },
      );
      const { finalStatus, reason } = ruled;
      if (finalStatus === "DENIED") toast("Denied. The call did not run.");
      else if (finalStatus === "EXECUTED") toast("Approved. The call has run.");
      else toast(reason, ["APPROVED", "RUNNING", "INPUT_REQUIRED"].includes(finalStatus) ? "plain" : "bad");
    } catch (error) {
      toast(messageOf(error), "bad");
      form.disabled = false;
    }
    refreshAll();
  }

  /** @param {"approve" | "deny"} verb @param {string} label @param {string} kind */
  const button = (verb, label, kind) =>
    h(
      "button",
      {
        class: `${verb} ${kind}`,
        "data-key": verb[0],
        "data-chooses": true,
        onchoose: () => choose(verb),
        onclick: () => rule(verb),
      },
      label,
      h("kbd", { "aria-hidden": "true" }, label[0]),
    );

  const buttons = [button("deny", "Deny", "danger"), button("approve", "Approve", "primary")];
  const form = h("fieldset", { class: "ruling", "aria-label": "Decision" }, note, buttons, hint);
  return form;
}
