// Shortcuts. An element with `data-key` is focused or clicked by that key; with `data-chooses` it is only told of it.

import { h } from "./dom.js";

const HELP = [
  ["1 – 6", "Go to a page"],
  ["J K", "Open the next or the previous row"],
  ["A", "Approve: add a note if you like, then Enter"],
  ["D", "Deny: add a note if you like, then Enter"],
  ["/", "Filter the activity, or try a call"],
  ["P", "Pause or resume the activity"],
  ["Esc", "Leave a field, or close the details"],
  ["?", "Show these keys"],
];

export function helpDialog() {
  /** @param {string} names */
  const keys = (names) => names.split(" ").map((key) => (key === "–" ? key : h("kbd", "", key)));
  const rows = HELP.map(([names, effect]) => h("div", "", h("dt", "", keys(names)), h("dd", "", effect)));
  const dialog = h("dialog", { "aria-label": "Keyboard" }, h("h2", "", "Keyboard"), h("dl", "keys", rows));
  dialog.append(h("button", { type: "button", onclick: () => dialog.close() }, "Close"));
  return dialog;
}

/** @param {number} step */
function openNeighbour(step) {
  const rows = [...document.querySelectorAll("a.row")];
  const current = rows.findIndex((row) => row.ariaCurrent);
  // From a call that has been decided, the next is the first that still waits.
  const waiting = document.querySelector(".waiting a.row");
  const target =
    waiting && step > 0 && !rows[current]?.closest(".waiting") ? waiting : rows[current < 0 ? 0 : current + step];
  if (!(target instanceof HTMLAnchorElement)) return;
  location.replace(target.href);
  target.scrollIntoView({ block: "nearest" });
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !event.key || document.querySelector("dialog[open]")) return;
  const { target } = event;
  const key = event.key.toLowerCase();
  if (target instanceof HTMLElement && target.matches("input, textarea, select")) {
    if (key === "escape") target.blur();
    return;
  }
  const owner = [...document.querySelectorAll("[data-key]")].find(
    (element) => element.getAttribute("data-key") === key,
  );
  if (key === "j" || key === "k") openNeighbour(key === "j" ? 1 : -1);
  else if (key === "escape") /** @type {HTMLElement?} */ (document.querySelector("a.back"))?.click();
  else if (!(owner instanceof HTMLElement)) return;
  else if (owner.matches("input")) owner.focus();
  else if (owner.hasAttribute("data-chooses")) owner.dispatchEvent(new Event("choose"));
  else owner.click();
  event.preventDefault();
}
