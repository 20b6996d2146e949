// Poll tasks, and their results.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { clockTime, counted, duration, relativeTime } from "./format.js";
import { JOB_REFRESH_MS, cancelButton, jobsView } from "./jobs.js";
import { address, detailHeader, liveDetail, row } from "./split.js";
import { argumentTable, jsonText, resultBlock, textBlock } from "./values.js";
import { badge, empty, facts, muted, notice, section } from "./widgets.js";

/**
 * @typedef {object} Poll
 * @property {string} id
 * @property {string} status
 * @property {string} principal
 * @property {string} server
 * @property {string} tool
 * @property {boolean} stalled
 * @property {unknown} argsRedacted
 * @property {any} until
 * @property {number} interval
 * @property {number?} timeout
 * @property {number} pollCount
 * @property {string?} unmet
 * @property {string?} error
 * @property {string} createdAt
 * @property {string?} endedAt
 * @property {{number: number, at: string, result: unknown}[]} log
 */

const IN_LIST = "status stalled principal server tool until pollCount";
const DETAIL = `query($id: String!) { poll(id: $id) {
  id ${IN_LIST} argsRedacted interval timeout unmet error createdAt endedAt log(limit: 10) { number at result } } }`;

/** @type {Record<string, string>} */
const SIGNS = { eq: "=", ne: "≠", gt: ">", gte: "≥", lt: "<", lte: "≤", match: "matches" };

/** @param {any} condition @returns {string} */
function conditionText(condition) {
  const nested = (/** @type {any} */ part) => (part.is ? conditionText(part) : `(${conditionText(part)})`);
  if (condition.not) return `not (${conditionText(condition.not)})`;
  for (const word of ["and", "or"]) if (condition[word]) return condition[word].map(nested).join(` ${word} `);
  const { path, is, value } = condition;
  return `${path || "the result"} ${SIGNS[is] ?? is} ${value === undefined ? "" : jsonText(value, null)}`.trim();
}

/** @param {Poll} poll */
const drawRow = (poll) =>
  row(
    address("polls", poll.id),
    h("code", "", `${poll.server}.${poll.tool}`),
    badge(poll.stalled ? "stalled" : poll.status),
    [h("b", "", poll.principal), `until ${conditionText(poll.until).slice(0, 160)}`],
    counted(poll.pollCount, "poll"),
  );

/** @param {Poll} poll @param {import("./types.js").Viewer} viewer */
function draw(poll, viewer) {
  const isLive = poll.status === "polling";
  const results = poll.log.map(({ number, at, result }) =>
    h("li", "", h("div", "", h("strong", "", `Poll ${number}`)), muted(clockTime(at)), resultBlock(result)),
  );
  return [
    detailHeader(
      h("code", "", `${poll.server}.${poll.tool}`),
      badge(poll.stalled ? "stalled" : poll.status),
      isLive && cancelButton(viewer, poll, "task"),
    ),
    poll.stalled && notice("warn", "The Sentinel that ran this task is gone. It goes on when one with its server is up."),
    poll.error && notice("bad", poll.error),
    poll.unmet && poll.status !== "completed" && notice("plain", h("strong", "", "Not met: "), poll.unmet),
    facts({
      Owner: h("strong", "", poll.principal),
      Every: duration(poll.interval),
      "Time limit": poll.timeout ? duration(poll.timeout) : "none",
      Polls: poll.pollCount.toLocaleString(),
      Started: relativeTime(poll.createdAt),
      Ended: poll.endedAt && relativeTime(poll.endedAt),
    }),
    section("Arguments", "with secrets redacted", argumentTable(poll.argsRedacted)),
    section("Until", null, textBlock(conditionText(poll.until))),
    results.length > 0 && section("Latest results", "newest first", h("ol", "timeline", results.reverse())),
    h("p", "muted identifier", "Task ", h("code", "", poll.id)),
  ];
}

/** @param {import("./types.js").Visit} visit */
export const polls = ({ viewer, signal }) =>
  jobsView(signal, {
    page: "polls",
    title: "Polls",
    list: "polls",
    fields: IN_LIST,
    draw: drawRow,
    whenEmpty: () =>
      empty(
        "polls",
        "No poll tasks",
        "An agent that waits for a long job can leave the asking to Sentinel, with this tool:",
        "mcp_sentinel_poll",
      ),
    detail: (id, signal) =>
      liveDetail(signal, {
        noun: "poll task",
        load: async () => /** @type {Poll?} */ ((await ask(DETAIL, { id })).poll),
        draw: (poll) => draw(poll, viewer),
        everyMs: JOB_REFRESH_MS,
      }),
  });
