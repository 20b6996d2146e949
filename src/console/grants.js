// Grants: asking for one with an approval, and those that hold.

import { ask } from "./api.js";
import { decisionButton } from "./decide.js";
import { fill, h, listDrawer } from "./dom.js";
import { duration, inWords, relativeTime } from "./format.js";
import { keepFresh, wasHeld } from "./live.js";
import { field, menu, muted, notice } from "./widgets.js";

/** @typedef {{id: string, principal: string, toolName: string, grantedBy: string[], expiresAt: string}} GrantHead */
/** @typedef {GrantHead & {scope: {summary: string}}} Grant */

const USUAL_SECONDS = [900, 3600, 4 * 3600, 8 * 3600];
const KINDS = /** @type {const} */ (["paths", "hosts", "commands"]);
const GRANTS = "{ grants { id principal toolName grantedBy expiresAt scope { summary } } }";

/** @param {import("./types.js").Call} call @param {import("./types.js").Preview} preview */
export function grantPicker({ principal, toolName }, { maxGrantSeconds, grantScope: own }) {
  if (!maxGrantSeconds || !own) return null;
  const lengths = [...USUAL_SECONDS.filter((seconds) => seconds < maxGrantSeconds), maxGrantSeconds];
  const length = menu("How long the approval lasts", [
    ["", "Approve only this call"],
    ...lengths.map(
      (seconds) => /** @type {[string, string]} */ ([`${seconds}`, `Also waiting and later calls, for ${duration(seconds * 1000)}`]),
    ),
  ]);
  const lists = KINDS.filter((kind) => own[kind].length).map((kind) => {
    const initial = own[kind].join("\n");
    const input = h("textarea", { rows: Math.min(own[kind].length, 3), spellcheck: "false", autocapitalize: "off" });
    input.value = initial;
    return { kind, input, initial };
  });
  function widen() {
    const folders = own?.paths.map((path) => `${path.slice(0, path.lastIndexOf("/"))}/**`);
    lists[0].input.value = [...new Set(folders)].join("\n");
  }
  const isInFolders = own.paths.length > 0 && own.paths.every((path) => /^\/.+\//.test(path));
  const covers = [h("strong", "", principal), " may then call ", h("code", "", toolName)];
  const scope = h("div", { class: "scope", hidden: true });
  if (lists.length || own.sql.length) {
    fill(
      scope,
      h("p", "", covers, own.sql.length ? " with exactly this SQL" : " with these", ", whatever the other arguments are."),
      lists.map(({ kind, input }) => field(`${inWords(kind)}, one pattern a line`, input)),
      isInFolders && h("button", { type: "button", onclick: widen }, "Cover the whole folder"),
    );
  } else fill(scope, notice("warn", covers, " with ", h("strong", "", "any arguments"), ", since it has no targets."));
  length.addEventListener("change", () => (scope.hidden = !length.value));

  /** A list that is left as it was is not sent, and so means the call's own targets. */
  function request() {
    const changed = lists.filter(({ input, initial }) => input.value !== initial);
    const patterns = changed.map(({ kind, input }) => [kind, input.value.split("\n").filter((line) => line.trim())]);
    return length.value ? { seconds: Number(length.value), scope: Object.fromEntries(patterns) } : {};
  }
  return { element: h("div", "grant-picker", length, scope), request };
}

/** @param {Grant} grant @param {boolean} mayRevoke */
function drawGrant({ id, principal, toolName, grantedBy, expiresAt, scope }, mayRevoke) {
  const revoke = decisionButton("Revoke", { class: "danger" }, () => ({
    subject: `${principal}'s grant for ${toolName}`,
    mutation: "mutation($id: String!) { result: revokeGrant(id: $id) }",
    variables: { id },
    report: (wasThere) => [wasThere ? "Revoked." : "It had ended already."],
  }));
  const words = [
    h("div", "", h("strong", "", principal), " ", h("code", "", toolName)),
    h("code", "", scope.summary),
    h("div", "", muted(`from ${grantedBy.join(", ")} · ends `, relativeTime(expiresAt))),
  ];
  return h("div", "grant", h("div", "", words), mayRevoke && revoke);
}

/** @param {AbortSignal} signal @param {boolean} mayRevoke */
export function grantList(signal, mayRevoke) {
  const rows = h("div");
  const element = h("section", { class: "grants", hidden: true }, h("h3", "group", "Grants"), rows);
  const show = listDrawer(rows, (/** @type {Grant} */ grant) => drawGrant(grant, mayRevoke));
  async function load() {
    const { grants } = await ask(GRANTS);
    show(grants);
    element.hidden = !grants.length;
  }
  keepFresh(signal, load, { on: (call) => wasHeld(call) && call.status !== "PENDING", everyMs: 5000 });
  return element;
}
