// The changes to what is allowed: of the config, grants, and tools' definitions.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { clockTime } from "./format.js";
import { pageOf, pager } from "./pager.js";
import { empty, muted } from "./widgets.js";

/** @typedef {{id: string, createdAt: string, kind: string, by: string?, summary: string, details: string[]}} Change */

const QUERY = `query($after: String, $limit: Int!) {
  changes(after: $after, limit: $limit) { id createdAt kind by summary details } }`;

/** @param {Change} change */
const draw = ({ createdAt, kind, by, summary, details }) =>
  h(
    "div",
    `change-entry ${kind === "config_refused" ? "bad" : "plain"}`,
    h("div", "", h("strong", "", summary), by && muted(` · by ${by}`)),
    muted(clockTime(createdAt)),
    details.map((line) => h("code", "", line)),
  );

/** @param {import("./types.js").Visit} visit @returns {import("./types.js").View} */
export function changes({ signal }) {
  const list = pager(signal, {
    fetch: async (after, limit) => pageOf(/** @type {Change[]} */ ((await ask(QUERY, { after, limit })).changes), limit),
    draw,
    whenEmpty: () => empty("changes", "No changes yet", "Edits of the config, grants and accepted tools appear here."),
    when: { everyMs: 3000 },
  });
  return { element: h("div", "split", h("div", "list-pane", h("header", "bar", h("h1", "", "Changes")), list.element)) };
}
