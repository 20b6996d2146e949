// The rules in the order that they are tried, and a box to try a call against them.

import { ask, messageOf } from "./api.js";
import { fill, h, lines, listDrawer } from "./dom.js";
import { counted } from "./format.js";
import { keepFresh } from "./live.js";
import { badge, field, muted, notice, riskMeter, section, toneOf } from "./widgets.js";

/** @typedef {{key: string, patterns: string[]}} Matcher */
/** @typedef {{label: string, covers: string[], matchers: Matcher[], when: string?, decision: string}} RuleHead */
/** @typedef {{number: number, id: string?, serverName: string?}} RulePlace */
/** @typedef {RuleHead & RulePlace & {risk: number, reason: string, hits: number, warning: string?}} Rule */
/** @typedef {RuleHead & {decides: boolean, why: string}} Trial */
/** @typedef {{kind: string, argument: string, text: string, readAs: string[], problem: string?}} Found */
/** @typedef {Found & {indirect: boolean, decides: boolean}} Target */
/** @typedef {{toolName: string, decision: string, reason: string, risk: number}} Outcome */
/** @typedef {Outcome & {trials: Trial[], targets: Target[]}} Explanation */

const RULES = `{ policyRules {
  number id serverName covers matchers { key patterns } when decision risk reason hits warning } }`;
const EXPLAIN = `query($tool: String!, $args: JSON!, $principal: String, $agentRole: String) {
  explainToolCall(tool: $tool, args: $args, principal: $principal, agentRole: $agentRole) {
    toolName decision reason risk trials { label covers when decision decides why }
    targets { kind argument text readAs problem indirect decides } } }`;

/** @param {RuleHead} rule */
const coverage = ({ covers }) => h("code", "", covers.join(", "));

/** @param {Rule} rule */
const drawRule = (rule) =>
  h(
    "li",
    "rule",
    h("span", "number muted", rule.number || ""),
    h(
      "div",
      "",
      h("div", "", coverage(rule), " ", muted(rule.id)),
      rule.matchers.map(({ key, patterns }) => h("pre", "when", muted(`${key} `), patterns.join(", "))),
      rule.when && h("pre", "when", muted("when "), lines(rule.when)),
      h("p", "muted", rule.reason),
      rule.warning && notice("warn", h("strong", "", "Never decides: "), rule.warning),
    ),
    h("div", "verdict", badge(rule.decision), muted(`risk ${rule.risk} · ${counted(rule.hits, "hit")}`)),
  );

/** @param {Rule} rule */
function groupOf({ number, serverName }) {
  if (number === 0) return "When no rule matches";
  return serverName ? `Built in, for the server ${serverName} only` : "Your rules";
}

/** The rules, with a heading before each group. @param {Rule[]} rules */
const grouped = (rules) =>
  rules.flatMap((rule, index) => (index && groupOf(rules[index - 1]) === groupOf(rule) ? rule : [groupOf(rule), rule]));

/** @param {Rule | string} entry */
const drawEntry = (entry) => (typeof entry === "string" ? h("li", "group", entry) : drawRule(entry));

/** @param {Target} target @param {string} decision */
const drawTarget = ({ kind, argument, text, readAs, problem, indirect, decides }, decision) =>
  h(
    "li",
    `target ${decides ? toneOf(decision) : "plain"}`,
    h("div", "", h("code", "", text), " ", muted(`${kind} ${indirect ? "within" : "in"} ${argument}`)),
    decides ? h("strong", "", "decided") : muted(),
    problem && h("p", "muted", `Cannot be understood: ${problem}`),
    readAs.length > 0 && h("p", "muted", "Read as ", h("code", "", readAs.join(", "))),
  );

/** @param {Explanation} explanation */
function drawExplanation({ toolName, decision, reason, risk, trials, targets }) {
  const found = targets.map((target) => drawTarget(target, decision));
  const steps = trials.map((trial) =>
    h(
      "li",
      trial.decides ? toneOf(decision) : "passed",
      h("div", "", h("strong", "", trial.label), " ", coverage(trial)),
      trial.decides ? badge(decision) : muted("no match"),
      h("p", "muted", trial.why),
    ),
  );
  return [
    notice(toneOf(decision), h("header", "", h("code", "", toolName), badge(decision), riskMeter(risk)), reason),
    found.length > 0 && section("Targets", null, h("ol", "timeline", found)),
    steps.length > 0 && section("Rules tried", null, h("ol", "timeline", steps)),
  ];
}

function trialBox() {
  const plain = { autocapitalize: "off", autocomplete: "off", spellcheck: "false" };
  const tool = h("input", { ...plain, required: true, list: "tools", placeholder: "fs.read_file", "data-key": "/" });
  const args = h("textarea", { ...plain, rows: 4, placeholder: '{"path": "/sandbox/notes.txt"}' });
  const [principal, agentRole] = [0, 1].map(() => h("input", { ...plain, placeholder: "optional" }));
  const names = h("datalist", { id: "tools" });
  const outcome = h("div", { class: "stack outcome", "aria-live": "polite" });

  /** @param {Event} event */
  async function explain(event) {
    event.preventDefault();
    try {
      const { explainToolCall } = await ask(EXPLAIN, {
        tool: tool.value.trim(),
        // As typed, so that Sentinel judges the very digits and keys.
        args: args.value.trim() || "{}",
        principal: principal.value.trim() || null,
        agentRole: agentRole.value.trim() || null,
      });
      fill(outcome, drawExplanation(explainToolCall));
    } catch (error) {
      fill(outcome, notice("bad", messageOf(error)));
    }
  }
  async function suggestTools() {
    /** @type {{tools: {name: string}[]}} */
    const { tools } = await ask("{ tools(all: true) { name } }").catch(() => ({ tools: [] }));
    names.replaceChildren(...tools.map(({ name }) => h("option", { value: name })));
  }
  tool.addEventListener("focus", suggestTools, { once: true });
  args.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  });
  const form = h(
    "form",
    { class: "stack", onsubmit: explain },
    field("Tool", tool),
    field("Arguments, as JSON", args),
    h("div", "pair", field("Caller", principal), field("Agent role", agentRole)),
    h("button", "primary", "Explain"),
    names,
  );
  const heading = h("header", "", h("h2", "", "Try a call"), h("p", "muted", "Nothing runs, and nothing is recorded."));
  return h("aside", "trial stack", heading, form, outcome);
}

/** @param {import("./types.js").Visit} visit @returns {import("./types.js").View} */
export function policy({ signal }) {
  const rules = h("ol", "rules");
  const show = listDrawer(rules, drawEntry);
  keepFresh(signal, async () => show(grouped((await ask(RULES)).policyRules)), { everyMs: 3000 });
  const heading = h("header", "bar", h("h1", "", "Policy"), muted("The first rule that matches decides."));
  return { element: h("div", "policy", h("div", "", heading, rules), trialBox()) };
}
