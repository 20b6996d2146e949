// The page that poll tasks and agent runs have in common.

import { ask } from "./api.js";
import { decisionButton } from "./decide.js";
import { h } from "./dom.js";
import { pageOf, pager } from "./pager.js";
import { split } from "./split.js";
import { empty, menu } from "./widgets.js";

export const JOB_REFRESH_MS = 2000;

/**
 * @param {import("./types.js").Viewer} viewer
 * @param {{id: string, principal: string}} job
 * @param {"task" | "run"} noun
 */
export const cancelButton = (viewer, { id, principal }, noun) =>
  (viewer.role === "admin" || viewer.name === principal) &&
  decisionButton(`Cancel ${noun}`, { class: "danger" }, () => ({
    subject: `${principal}'s ${noun}`,
    mutation: `mutation($id: String!) { result: ${noun === "run" ? "cancelRun" : "cancelPoll"}(id: $id) { status } }`,
    variables: { id },
    report: ({ status }) => [`It is ${status}.`],
  }));

/**
 * @template {{id: string, createdAt: string}} T
 * @param {AbortSignal} signal
 * @param {object} how
 * @param {"polls" | "runs"} how.page
 * @param {string} how.title
 * @param {string} how.list the query's field
 * @param {string} how.fields
 * @param {(job: T) => Element} how.draw
 * @param {() => Element} how.whenEmpty
 * @param {(id: string, signal: AbortSignal) => HTMLElement} how.detail
 * @returns {import("./types.js").View}
 */
export function jobsView(signal, { page, title, list, fields, draw, whenEmpty, detail }) {
  const query = `query($live: Boolean, $after: String, $limit: Int!) {
    jobs: ${list}(live: $live, after: $after, limit: $limit) { id createdAt ${fields} } }`;
  const which = menu("Which", [
    ["", "All"],
    ["live", "Live"],
    ["ended", "Ended"],
  ]);
  const jobs = pager(signal, {
    async fetch(after, limit) {
      const live = which.value ? which.value === "live" : null;
      return pageOf(/** @type {T[]} */ ((await ask(query, { live, after, limit })).jobs), limit);
    },
    draw,
    whenEmpty: () => (which.value ? empty(page, `No ${which.value} ${page}`, "Choose All for the rest.") : whenEmpty()),
    onLoad: ([first]) => view.openIfIdle(first?.id),
    when: { everyMs: JOB_REFRESH_MS },
  });
  which.addEventListener("change", jobs.restart);
  const view = split({ page, signal, list: [h("header", "bar", h("h1", "", title), which), jobs.element], detail });
  return view;
}
