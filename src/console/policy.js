// The rules in the order that they are tried, and a box to try a call against them.

import { ask, messageOf } from "./api.js";
import { drawer, fill, h, lines, listDrawer } from "./dom.js";
import { counted, inWords } from "./format.js";
import { keepFresh } from "./live.js";
import { badge, field, menu, muted, notice, riskMeter, section, toneOf } from "./widgets.js";

/** @typedef {{key: string, patterns: string[]}} Matcher */
/** @typedef {{label: string, covers: string[], matchers: Matcher[], when: string?, decision: string}} RuleHead */
/** @typedef {{number: number, id: string?, key: string, serverName: string?}} RulePlace */
/** @typedef {{approvers: string[], quorum: number}} RuleTerms */
/** @typedef {RuleHead & RulePlace & RuleTerms & {risk: number, reason: string, hits: number, warning: string?}} Rule */
/** @typedef {RuleHead & {decides: boolean, why: string}} Trial */
/** @typedef {{kind: string, argument: string, text: string, readAs: string[], problem: string?}} Found */
/** @typedef {Found & {indirect: boolean, decides: boolean}} Target */
/** @typedef {{toolName: string, decision: string, reason: string, risk: number}} Outcome */
/** @typedef {Outcome & {trials: Trial[], targets: Target[]}} Explanation */

const RULES = `{ blockedBeforeRules configStatus { version error } policyRules {
  number id key serverName covers matchers { key patterns } when decision risk reason approvers quorum hits warning } }`;
const EXPLAIN = `query($tool: String!, $args: JSON!, $principal: String, $agentRole: String, $kind: String) {
  explainToolCall(tool: $tool, args: $args, principal: $principal, agentRole: $agentRole, kind: $kind) {
    toolName decision reason risk trials { label covers when decision decides why }
    targets { kind argument text readAs problem indirect decides } } }`;

/** @type {Record<string, string>} */
const PLACEHOLDERS = { tool: "fs.read_file", prompt: "docs.summarize", resource: "file:///srv/docs/notes.txt" };

/** @param {RuleHead} rule */
const coverage = ({ covers }) => h("code", "", covers.join(", "));

/** @param {Rule} rule */
const drawRule = (rule) =>
  h(
    "li",
    { class: "rule", "data-rule": rule.key },
    h("span", "number muted", rule.number || ""),
    h(
      "div",
      "",
      h("div", "", coverage(rule), " ", muted(rule.id)),
      rule.matchers.map(({ key, patterns }) => h("pre", "when", muted(`${key} `), patterns.join(", "))),
      rule.when && h("pre", "when", muted("when "), lines(rule.when)),
      rule.approvers.length > 0 && h("pre", "when", muted("approvers "), rule.approvers.join(", ")),
      rule.quorum > 1 && h("pre", "when", muted("quorum "), rule.quorum),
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
  const tool = h("input", { ...plain, required: true, list: "tools", placeholder: PLACEHOLDERS.tool, "data-key": "/" });
  const args = h("textarea", { ...plain, rows: 4, placeholder: '{"path": "/sandbox/notes.txt"}' });
  const [principal, agentRole] = [0, 1].map(() => h("input", { ...plain, placeholder: "optional" }));
  const kind = menu("Kind", [
    ["tool", "Tool"],
    ["prompt", "Prompt"],
    ["resource", "Resource"],
  ]);
  const [toolField, argsField] = [field("Tool", tool), field("Arguments, as JSON", args)];
  kind.addEventListener("change", () => {
    toolField.firstChild?.replaceWith(h("span", "", kind.value === "resource" ? "URI" : inWords(kind.value)));
    tool.placeholder = PLACEHOLDERS[kind.value];
    argsField.hidden = kind.value === "resource";
  });
  const names = h("datalist", { id: "tools" });
  const outcome = h("div", { class: "stack outcome", "aria-live": "polite" });

  /** @param {Event} event */
  async function explain(event) {
    event.preventDefault();
    try {
      const { explainToolCall } = await ask(EXPLAIN, {
        tool: tool.value.trim(),
        kind: kind.value,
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
    kind,
    toolField,
    argsField,
    h("div", "pair", field("Caller", principal), field("Agent role", agentRole)),
    h("button", "primary", "Explain"),
    names,
  );
  const heading = h("header", "", h("h2", "", "Try a call"), h("p", "muted", "Nothing runs, and nothing is recorded."));
  const outdate = () => outcome.firstChild && fill(outcome, notice("plain", "The config has changed. Explain again."));
  return { element: h("aside", "trial stack", heading, form, outcome), outdate };
}

/** @param {import("./types.js").Visit} visit @returns {import("./types.js").View} */
export function policy({ signal }) {
  const [rules, status, unruled, trial] = [h("ol", "rules"), h("div", "refusal"), h("p", "muted total"), trialBox()];
  const show = listDrawer(rules, drawEntry);
  const showStatus = drawer(status, (/** @type {string?} */ error) => {
    return error && notice("bad", h("strong", "", "The newest config was refused, so these rules stay: "), error);
  });
  let [version, linked, isScrolled] = [0, "", true];

  function markLinked() {
    for (const rule of rules.children) {
      rule.ariaCurrent = rule.getAttribute("data-rule") === linked ? "true" : null;
      if (!rule.ariaCurrent || isScrolled) continue;
      rule.scrollIntoView({ block: "center" });
      isScrolled = true;
    }
  }
  async function load() {
    const { policyRules, configStatus, blockedBeforeRules } = await ask(RULES);
    show(grouped(policyRules));
    markLinked();
    showStatus(configStatus.error);
    const before = `${counted(blockedBeforeRules, "call")} blocked before any rule was tried, as for an unknown tool.`;
    unruled.textContent = blockedBeforeRules ? before : "";
    if (version && configStatus.version !== version) trial.outdate();
    version = configStatus.version;
  }
  keepFresh(signal, load, { everyMs: 3000 });
  const heading = h("header", "bar", h("h1", "", "Policy"), muted("The first rule that matches decides."));
  return {
    element: h("div", "policy", h("div", "", heading, status, rules, unruled), trial.element),
    open(key) {
      [linked, isScrolled] = [key, false];
      markLinked();
    },
  };
}
