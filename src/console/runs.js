// Agent runs, and their steps.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { clockTime, counted, duration, relativeTime } from "./format.js";
import { JOB_REFRESH_MS, cancelButton, jobsView } from "./jobs.js";
import { address, detailHeader, liveDetail, row } from "./split.js";
import { resultBlock, summary, textBlock } from "./values.js";
import { badge, empty, facts, muted, notice, section, toneOf } from "./widgets.js";

/**
 * @typedef {object} Step
 * @property {string} at
 * @property {string} kind
 * @property {string} role
 * @property {string} stage
 * @property {string} text
 * @property {{toolName: string, argsRedacted: unknown}[]} requests
 * @property {string?} toolName
 * @property {string?} toolCallId
 * @property {string?} status
 */

/**
 * @typedef {object} Run
 * @property {string} id
 * @property {string} orchestrator
 * @property {string} principal
 * @property {string} status
 * @property {string?} task
 * @property {string?} answer
 * @property {string?} error
 * @property {string[]} heldCallIds
 * @property {number} inputTokens
 * @property {number} outputTokens
 * @property {number} stepCount
 * @property {string} createdAt
 * @property {string?} endedAt
 * @property {Step[]} steps
 * @property {{id: string, status: string}[]} toolCalls
 */

const IN_LIST = "orchestrator principal status task stepCount";
const DETAIL = `query($id: String!) { run(id: $id) {
  id ${IN_LIST} answer error heldCallIds inputTokens outputTokens createdAt endedAt toolCalls { id status }
  steps { at kind role stage text requests { toolName argsRedacted } toolName toolCallId status } } }`;

/** @param {Run} run */
const drawRow = (run) =>
  row(
    address("runs", run.id),
    h("strong", "", summary(run.task ?? "")),
    badge(run.status),
    [h("b", "", run.principal), `${run.orchestrator} · ${counted(run.stepCount, "step")}`],
    relativeTime(run.createdAt),
  );

/** @param {Step} step */
function drawStep({ at, kind, role, stage, text, requests, toolName, toolCallId, status }) {
  const tool = toolName && h("code", "", toolName);
  const heading = tool
    ? [toolCallId ? h("a", { href: address("activity", toolCallId) }, tool) : tool, " ", status && badge(status)]
    : [h("strong", "", role), stage !== role && muted(` · ${stage}`)];
  return h(
    "li",
    status ? toneOf(status) : "",
    h("div", "", heading),
    muted(clockTime(at)),
    text && (kind === "result" ? resultBlock(text) : textBlock(text, "prose")),
    requests.map((asked) =>
      h("p", "muted", "asks for ", h("code", "", asked.toolName), " ", summary(asked.argsRedacted)),
    ),
  );
}

/** @param {Run} run @param {import("./types.js").Viewer} viewer */
function draw(run, viewer) {
  // A step says where its call stood then, and the call may have moved on.
  const statuses = new Map(run.toolCalls.map(({ id, status }) => [id, status]));
  const steps = run.steps.map((step) => ({ ...step, status: statuses.get(step.toolCallId ?? "") ?? step.status }));
  const isLive = ["running", "suspended"].includes(run.status);
  const review = (/** @type {string} */ id) => h("a", { href: address("approvals", id) }, "Review it");
  const tokens = `${run.inputTokens.toLocaleString()} in, ${run.outputTokens.toLocaleString()} out`;
  return [
    detailHeader(
      `${run.orchestrator} run`,
      badge(run.status),
      isLive && cancelButton(viewer, run, "run"),
    ),
    run.error && notice("bad", textBlock(run.error, "prose")),
    ...run.heldCallIds.map((id) => isLive && notice("warn", "A call of this run waits for a person. ", review(id))),
    facts({
      Owner: h("strong", "", run.principal),
      Started: relativeTime(run.createdAt),
      Took: run.endedAt && duration(Date.parse(run.endedAt) - Date.parse(run.createdAt)),
      Tokens: run.inputTokens + run.outputTokens > 0 && tokens,
    }),
    run.task && section("Task", null, textBlock(run.task, "prose")),
    run.answer && section("Answer", null, textBlock(run.answer, "prose")),
    run.steps.length > 0 && section("Steps", "with secrets redacted", h("ol", "timeline", steps.map(drawStep))),
    h("p", "muted identifier", "Run ", h("code", "", run.id)),
  ];
}

/** @param {import("./types.js").Visit} visit */
export const runs = ({ viewer, signal }) =>
  jobsView(signal, {
    page: "runs",
    title: "Runs",
    list: "agentRuns",
    fields: IN_LIST,
    draw: drawRow,
    whenEmpty: () =>
      empty(
        "runs",
        "No agent runs",
        "Give Sentinel a task in words, and follow its steps here:",
        'sentinel run "list files"',
      ),
    detail: (id, signal) =>
      liveDetail(signal, {
        noun: "run",
        load: async () => /** @type {Run?} */ ((await ask(DETAIL, { id })).run),
        draw: (run) => draw(run, viewer),
        everyMs: JOB_REFRESH_MS,
      }),
  });
