// The one owner of keyboard focus and of shortcuts. An element with `data-key` is focused or clicked by that key; with
// `data-chooses` it is only told of it.
//
// A key is a shortcut only if the person cannot have meant it as text. So once they have begun a note, their keys stay
// text until they end it, even if its field never appeared or has gone.

import { h } from "./dom.js";
import { toast } from "./widgets.js";

const TEXT_FIELDS = "input:not([type=checkbox]), textarea, select";
const NOTE_KEYS = ["a", "d"];
/** A letter that is no shortcut shows that somebody is typing words. They have stopped after this long without a key. */
const TYPING_PAUSE_MS = 1000;
/** An A that another letter follows sooner than this began a word, as in "absolutely not". */
const WORD_GAP_MS = 400;
/** How far each key scrolls, in heights of the pane. @type {Record<string, number>} */
const SCROLLS = { arrowdown: 0.1, arrowup: -0.1, pagedown: 0.8, pageup: -0.8, " ": 0.8, end: 1e6, home: -1e6 };
const LOST_TYPING = "There is no field for what you type, so it is ignored. Press Esc to use the shortcuts again.";

/** The field that keys are meant for. It is `document.body` for a note that found no field. @type {Element | null} */
let meantField = null;
let typingUntil = 0;
let approveChosenAt = -Infinity;

/** @param {HTMLElement | null} element */
export const focus = (element) => element?.focus();

/** Gives the keys back to the shortcuts, when the person has finished with a field. */
export function releaseFocus() {
  [meantField, typingUntil] = [null, 0];
  if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
}

const HELP = [
  ["1 – 7", "Go to a page"],
  ["J K", "Open the next or the previous row"],
  ["A", "Approve: Enter; or pause, add a note, then Enter"],
  ["D", "Deny: add a note if you like, then Enter"],
  ["X", "Select the open call, to decide several at once"],
  ["↑ ↓", "Scroll the details; so do Space, Page Up and Page Down"],
  ["/", "Filter the activity, or try a call"],
  ["P", "Pause or resume the activity"],
  ["Esc", "Leave a field, close the details, or clear the filters"],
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

/** @param {string} key */
const ownerOf = (key) =>
  [...document.querySelectorAll("[data-key]")].find((element) => element.getAttribute("data-key") === key);

/** @param {string} key @param {HTMLElement} target @returns {boolean} whether the key is a shortcut */
function runShortcut(key, target) {
  const pane = document.querySelector(".has-detail .detail-pane");
  const owner = key === "escape" ? (document.querySelector("a.back") ?? ownerOf(key)) : ownerOf(key);
  if (key === "j" || key === "k") openNeighbour(key === "j" ? 1 : -1);
  else if (pane && key in SCROLLS && !(key === " " && target.matches("button, input, summary"))) {
    pane.scrollBy(0, SCROLLS[key] * pane.clientHeight);
  } else if (!(owner instanceof HTMLElement)) return false;
  else if (owner.matches(TEXT_FIELDS)) focus(owner);
  else if (owner.hasAttribute("data-chooses")) owner.dispatchEvent(new Event("choose"));
  else owner.click();
  return true;
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { target, timeStamp } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || !event.key || !(target instanceof HTMLElement)) return;
  if (document.querySelector("dialog[open]")) return;
  const key = event.key.toLowerCase();
  if (key === "tab") [meantField, typingUntil] = [null, 0];
  else if (target.matches(TEXT_FIELDS)) {
    meantField = target;
    if (key.length === 1 && timeStamp - approveChosenAt < WORD_GAP_MS) target.dispatchEvent(new Event("unchoose"));
    if (key !== "escape") return;
    releaseFocus();
    target.dispatchEvent(new Event("escape", { bubbles: true }));
  } else if (meantField) {
    event.preventDefault();
    if (key === "escape") releaseFocus();
    else toast(LOST_TYPING);
  } else if (key.length === 1 && timeStamp < typingUntil) {
    event.preventDefault();
    typingUntil = timeStamp + TYPING_PAUSE_MS;
  } else if (runShortcut(key, target)) {
    event.preventDefault();
    approveChosenAt = key === "a" ? timeStamp : -Infinity;
  } else if (NOTE_KEYS.includes(key)) meantField = document.body;
  else if (/^\p{L}$/u.test(key)) typingUntil = timeStamp + TYPING_PAUSE_MS;
}

/** @param {AbortSignal} signal */
export function ownKeyboard(signal) {
  meantField = null;
  addEventListener("keydown", onKey, { signal });
  addEventListener("pointerdown", () => ([meantField, typingUntil] = [null, 0]), { signal, capture: true });
  addEventListener(
    "focusin",
    ({ target }) => (meantField = target instanceof Element && target.matches(TEXT_FIELDS) ? target : null),
    { signal },
  );
}
