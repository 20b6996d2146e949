// The one place that sends a decision: an approval, a denial, an accepted change, a revocation or a cancellation.
//
// A decision is a value that names exactly what the person was shown. A click counts only once the controls have stood
// still for a moment, because before that it was meant for whatever was in their place.

import { ask, messageOf } from "./api.js";
import { h } from "./dom.js";
import { releaseFocus } from "./keyboard.js";
import { refreshAll } from "./live.js";
import { toast } from "./widgets.js";

const SETTLE_MS = 600;
const CONTROLS = "[data-decides]";

/**
 * @typedef {object} Decision
 * @property {string} subject what is decided, in words
 * @property {string} mutation its one field has the alias `result`
 * @property {object} variables
 * @property {(result: any) => [words: string, tone?: string]} report
 */

/** The decisions that are on their way. Each is sent once, however often it is asked for. */
const sending = new Set();
let settling = 0;

/** @param {boolean} isReady */
function setReady(isReady) {
  for (const control of document.querySelectorAll(CONTROLS)) control.ariaDisabled = String(!isReady);
}

function unsettle() {
  clearTimeout(settling);
  setReady(false);
  settling = setTimeout(() => setReady(true), SETTLE_MS);
}

/** @param {AbortSignal} signal */
export function guardDecisions(signal) {
  /** @param {Node} node */
  const hasControl = (node) => node instanceof Element && (node.matches(CONTROLS) || node.querySelector(CONTROLS));
  const observer = new MutationObserver((records) => {
    if (records.some((record) => [...record.addedNodes, ...record.removedNodes].some(hasControl))) unsettle();
  });
  observer.observe(document.body, { childList: true, subtree: true });
  signal.addEventListener("abort", () => observer.disconnect());
}

/** @param {Decision} decision */
export async function send({ subject, mutation, variables, report }) {
  const signature = JSON.stringify([mutation, variables]);
  releaseFocus();
  if (sending.has(signature)) return;
  sending.add(signature);
  unsettle();
  try {
    const [words, tone] = report((await ask(mutation, variables)).result);
    toast(`${subject}: ${words}`, tone);
  } catch (error) {
    toast(`${subject}: ${messageOf(error)}`, "bad");
  }
  sending.delete(signature);
  refreshAll();
}

/**
 * @param {import("./dom.js").Child} label
 * @param {import("./dom.js").Attributes} attributes
 * @param {() => Decision} decision
 */
export function decisionButton(label, attributes, decision) {
  const button = h("button", { ...attributes, type: "button", "data-decides": true, "aria-disabled": "true" }, label);
  // The second click of a double click is never a decision of its own.
  button.addEventListener("click", ({ detail }) => button.ariaDisabled === "false" && detail < 2 && send(decision()));
  return button;
}
