// What agents and tools wrote: arguments, results and diffs.

import { ExactNumber, parse } from "./api.js";
import { h, lines } from "./dom.js";
import { counted } from "./format.js";

// A call may carry megabytes, which would freeze the page if they were laid out at once.
const CHARACTERS_AT_ONCE = 20_000;
const MOST_NAMED_ARGUMENTS = 100;
const SUMMARY_LENGTH = 160;

/** @param {unknown} value @returns {value is Record<string, unknown>} */
const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof ExactNumber);

/** JSON; on one line if `margin` is null. @param {unknown} value @param {string | null} [margin] @returns {string} */
export function jsonText(value, margin = "\n") {
  if (value instanceof ExactNumber) return value.digits;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const inner = margin && `${margin}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const parts = Object.entries(value).map(
    ([name, part]) => (Array.isArray(value) ? "" : `${JSON.stringify(name)}: `) + jsonText(part, inner),
  );
  if (!inner || !parts.length) return open + parts.join(", ") + close;
  return open + inner + parts.join(`,${inner}`) + margin + close;
}

/** @param {string} text @param {string} [kind] @param {(piece: string) => Node[]} [draw] */
export function textBlock(text, kind = "code", draw = (piece) => [lines(piece)]) {
  const block = h("pre", kind);
  const more = h("button", { class: "more warn", type: "button", onclick: showMore });
  let shown = 0;
  function showMore() {
    // Each piece is as long as all before it, and ends with a line where it can.
    const limit = shown + Math.max(CHARACTERS_AT_ONCE, shown);
    const lineEnd = text.lastIndexOf("\n", limit) + 1;
    const end = limit < text.length && lineEnd > (shown + limit) / 2 ? lineEnd : limit;
    for (const node of draw(text.slice(shown, end))) block.insertBefore(node, more);
    shown = end;
    more.textContent = `Show more (${counted(text.length - shown, "character")} not shown)`;
    if (shown >= text.length) more.remove();
  }
  block.append(more);
  showMore();
  return block;
}

/** @param {string} diff in the unified format */
export function diffBlock(diff) {
  let isInHunk = false;
  /** @param {string} line */
  function kindOf(line) {
    // Inside a hunk, "--- x" is a removed line and not a file's name.
    isInHunk ||= line.startsWith("@@");
    if (line.startsWith("\\")) return "remark";
    if (line.startsWith("@@") || (!isInHunk && /^(---|\+\+\+) /.test(line))) return "heading";
    return { "+": "added", "-": "removed" }[line[0]] ?? "";
  }
  return textBlock(diff, "code diff", (piece) => {
    const all = piece.split(/(?<=\n)/);
    const kinds = all.map(kindOf);
    /** The line that this one replaces or is replaced by, where it is one for one. @param {number} at */
    function counterpart(at) {
      const first = kinds[at] === "removed" ? at : at - 1;
      const isPair = kinds[first] === "removed" && kinds[first + 1] === "added";
      return isPair && kinds[first - 1] !== "removed" && kinds[first + 2] !== "added" && all[at === first ? at + 1 : first];
    }
    return all.map((line, at) => h("span", `line ${kinds[at]}`, withChangeMarked(line, counterpart(at))));
  });
}

/** Marks the words in which a line differs from another, which are hard to find in a long one. @param {string} line @param {string | false} other */
function withChangeMarked(line, other) {
  if (!other) return lines(line);
  const [own, others] = [line, other].map((text) => text.slice(1).split(/(?<=\s)/));
  const most = Math.min(own.length, others.length);
  let [start, end] = [0, 0];
  while (start < most && own[start] === others[start]) start += 1;
  while (start + end < most && own.at(-1 - end) === others.at(-1 - end)) end += 1;
  const part = (/** @type {number} */ from, /** @type {number} */ to) => lines(own.slice(from, to).join(""));
  if (start + end === 0) return lines(line);
  return [line[0], part(0, start), h("mark", "", part(start, own.length - end)), part(own.length - end, own.length)];
}

/** @param {string} text @returns {unknown} undefined unless it is JSON */
function parsed(text) {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}

/** A tool's answer, indented if it is JSON. @param {unknown} result */
export function resultBlock(result) {
  if (typeof result !== "string") return textBlock(jsonText(result));
  const structure = /^[[{]/.test(result) ? parsed(result) : undefined;
  return textBlock(structure ? jsonText(structure) : result);
}

/** A string is shown bare, unless it could then be taken for something else. @param {unknown} value */
function argumentBlock(value) {
  const isBare = typeof value === "string" && /^\S/.test(value) && !value.endsWith(" ") && parsed(value) === undefined;
  return isBare ? textBlock(value, "value") : textBlock(jsonText(value), "value literal");
}

/** @param {unknown} args */
export function argumentTable(args) {
  if (!isObject(args) || Object.keys(args).length > MOST_NAMED_ARGUMENTS) return textBlock(jsonText(args));
  const rows = Object.entries(args).map(([name, value]) =>
    h("div", "", h("dt", "", name), h("dd", "", argumentBlock(value))),
  );
  return rows.length ? h("dl", "arguments", rows) : h("p", "muted", "None.");
}

/** One line for a list. @param {unknown} args */
export function summary(args) {
  const shown = (/** @type {unknown} */ value) => (typeof value === "string" ? value : jsonText(value, null));
  const parts = isObject(args)
    ? Object.entries(args).map(([name, value]) => `${name}: ${shown(value)}`)
    : [shown(args)];
  return parts
    .join(" · ")
    .slice(0, SUMMARY_LENGTH)
    .replace(/[\n\t ]+/g, " ");
}
