// A sandbox session: the script, and what it would do to the machine.

import { h } from "./dom.js";
import { counted } from "./format.js";
import { diffBlock, textBlock } from "./values.js";
import { muted, section } from "./widgets.js";

/**
 * @typedef {object} Operation
 * @property {string} kind
 * @property {string} [path]
 * @property {string} [to]
 * @property {number} [mode]
 * @property {string} [line]
 * @property {string} [folder]
 * @property {string} [input]
 * @property {string} [diff]
 */

/** @param {Operation} operation */
function drawOperation({ kind, path, to, mode, line, folder, input, diff }) {
  const heading = [
    h("span", "badge plain", kind),
    kind === "chmod" && h("code", "", mode?.toString(8)),
    folder && [muted("in"), h("code", "", folder)],
    path && h("code", "", path),
    to && [muted("to"), h("code", "", to)],
  ];
  return h(
    "li",
    "",
    h("header", "", ...heading),
    line && textBlock(line, "code command"),
    input && [h("header", "muted", "with the input"), textBlock(input)],
    diff && diffBlock(diff),
  );
}

/** @param {{name?: string, script?: string, operations: Operation[]}} session @param {string} exactness */
export const sessionSections = ({ name, script, operations }, exactness) => [
  section(
    "Changes to the machine",
    `${counted(operations.length, "operation")}, ${exactness}`,
    h("ol", "operations", operations.map(drawOperation)),
  ),
  section("Script", name, textBlock(script ?? "")),
];
