// What a call asks for: its diffs, its commands and SQL, and its arguments.

import { h } from "./dom.js";
import { sessionSections } from "./script.js";
import { argumentTable, diffBlock, textBlock } from "./values.js";
import { muted, notice, section } from "./widgets.js";

export const EXACT = `args preview { diffs { path diff note } targets { kind argument text decides } refusal mayDeny
  maxGrantSeconds grantScope { paths hosts commands sql } }`;

/** @type {Record<string, string>} */
const NOUNS = { path: "Path", url: "URL", command: "Command", sql: "SQL" };

/** @param {import("./types.js").Preview} preview */
function previewSections({ diffs, targets }) {
  const files = diffs.map(({ path, diff, note }) =>
    h("li", "", h("header", "", h("code", "", path), muted(note)), diff && diffBlock(diff)),
  );
  const shown = targets
    .filter(({ kind, decides }) => decides || kind === "command" || kind === "sql")
    .filter(({ kind, text }) => kind !== "path" || !diffs.some(({ path }) => path === text));
  const steps = shown.map(({ kind, argument, text, decides }) =>
    h(
      "li",
      "",
      h("header", "", NOUNS[kind], muted(`in ${argument}`), decides && h("span", "badge warn", "Matched by the rule")),
      textBlock(text, `code ${kind}`),
    ),
  );
  return [
    files.length > 0 && section("Changes", null, h("ol", "operations", files)),
    steps.length > 0 && section("Targets", null, h("ol", "operations", steps)),
  ];
}

/** @param {import("./types.js").Call} call @param {import("./types.js").Exact | null} exact */
export function requestSections({ door, argsRedacted }, exact) {
  const args = exact?.args ?? argsRedacted;
  const exactness = exact?.args ? "exact" : "as recorded, with secrets redacted and long values cut";
  if (door === "sandbox" && Array.isArray(args?.operations)) return sessionSections(args, exactness);
  return [
    door === "sandbox" && notice("warn", "The script's changes are not shown: they were too large for the record."),
    ...(exact?.preview ? previewSections(exact.preview) : []),
    section("Arguments", exactness, argumentTable(args)),
  ];
}
