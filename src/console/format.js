// Times, counts and names in words.

import { h } from "./dom.js";

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
];

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const [unit, size] = UNITS.find(([, size]) => milliseconds >= size) ?? ["ms", 1];
  const amount = milliseconds / size;
  return `${amount < 10 ? Number(amount.toFixed(1)) : Math.round(amount)} ${unit}`;
}

/** @param {string} at */
function fromNow(at) {
  const passed = Date.now() - Date.parse(at);
  const [unit, size] = UNITS.find(([, size]) => Math.abs(passed) >= size) ?? ["s", 1000];
  if (Math.abs(passed) < 10_000) return "just now";
  const amount = `${Math.floor(Math.abs(passed) / size)} ${unit}`;
  return passed > 0 ? `${amount} ago` : `in ${amount}`;
}

/** Such as "3 min ago". @param {string} at */
export const relativeTime = (at) =>
  h("time", { class: "relative", datetime: at, title: new Date(at).toLocaleString() }, fromNow(at));

export function updateRelativeTimes() {
  for (const time of document.querySelectorAll("time.relative")) {
    time.textContent = fromNow(time.getAttribute("datetime") ?? "");
  }
}

/** The time of day, with the date unless that is today. @param {string | number} at */
export function clock(at, withSeconds = true) {
  const moment = new Date(at);
  const isToday = moment.toDateString() === new Date().toDateString();
  return moment.toLocaleString(undefined, {
    ...(isToday ? {} : { month: "short", day: "numeric" }),
    hour: "2-digit",
    minute: "2-digit",
    second: withSeconds ? "2-digit" : undefined,
    hourCycle: "h23",
  });
}

/** @param {string} at */
export const clockTime = (at) => h("time", { datetime: at, title: at }, clock(at));

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

/** INPUT_REQUIRED becomes "Input required". @param {string} constant */
export const inWords = (constant) => constant[0].toUpperCase() + constant.slice(1).toLowerCase().replaceAll("_", " ");
