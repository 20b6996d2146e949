// The small parts that every view is made of.

import { fill, h } from "./dom.js";
import { inWords } from "./format.js";
import { icon } from "./icons.js";

/** @typedef {import("./dom.js").Child} Child */

const TONES = {
  good: ["ALLOW", "EXECUTED", "READY", "COMPLETED"],
  warn: ["APPROVAL_REQUIRED", "PENDING", "INPUT_REQUIRED", "THROTTLED", "UNKNOWN", "SUSPENDED", "TIMEOUT", "STALLED"],
  bad: ["BLOCK", "BLOCKED", "DENIED", "FAILED", "DOWN", "ERROR"],
  busy: ["APPROVED", "RUNNING", "STARTING", "POLLING"],
};

/** @param {string} state */
export const toneOf = (state) =>
  Object.entries(TONES).find(([, states]) => states.includes(state.toUpperCase()))?.[0] ?? "plain";

/** A status, state or decision. @param {string} state */
export const badge = (state) => h("span", `badge ${toneOf(state)}`, inWords(state));

/** @param {number} risk */
export function riskMeter(risk) {
  const [level, tone] = risk >= 0.7 ? ["High", "bad"] : risk >= 0.35 ? ["Medium", "warn"] : ["Low", "good"];
  const bars = h("span", "bars", h("i"), h("i"), h("i"));
  return h("span", `risk ${tone}`, bars, level, h("span", "muted", Number(risk.toFixed(2))));
}

/** @param {Child[]} children */
export const muted = (...children) => h("span", "muted", ...children);

/** @param {string} title @param {Child} note @param {Child[]} content */
export const section = (title, note, ...content) =>
  h("section", "block", h("header", "", h("h3", "", title), note && muted(note)), ...content);

/** Labelled values; those that are missing are left out. @param {Record<string, Child>} values */
export const facts = (values) =>
  h(
    "dl",
    "facts",
    Object.entries(values)
      .filter(([, value]) => value || value === 0)
      .map(([label, value]) => h("div", "", h("dt", "", label), h("dd", "", value))),
  );

/** @param {string} tone @param {Child[]} content */
export const notice = (tone, ...content) => h("div", `notice ${tone}`, ...content);

/** @type {(picture: import("./icons.js").IconName, title: string, advice: Child, example?: string) => Element} */
export const empty = (picture, title, advice, example) =>
  h("div", "empty", icon(picture), h("h2", "", title), h("p", "", advice), example && h("code", "example", example));

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => h("label", "field", h("span", "", label), control);

/** @param {string} label @param {[value: string, text: string][]} options */
export const menu = (label, options) =>
  h(
    "select",
    { "aria-label": label },
    options.map(([value, text]) => h("option", { value }, text)),
  );

/** @param {string} message */
export function toast(message, tone = "plain") {
  const shown = h("div", `toast ${tone}`, message);
  fill(document.getElementById("toasts") ?? h("div"), shown);
  setTimeout(() => shown.remove(), tone === "bad" ? 10_000 : 4000);
}
