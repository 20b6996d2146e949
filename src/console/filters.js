// The filters of the activity, which are kept in the address.

import { h } from "./dom.js";
import { inWords } from "./format.js";
import { menu } from "./widgets.js";

const DECISIONS = ["ALLOW", "APPROVAL_REQUIRED", "BLOCK"];
const STATUSES =
  "PENDING APPROVED RUNNING INPUT_REQUIRED EXECUTED FAILED UNKNOWN BLOCKED THROTTLED DENIED EXPIRED CANCELLED".split(
    " ",
  );
const TYPING_PAUSE_MS = 250;

/** @param {string} label @param {string[]} constants */
const choice = (label, constants) =>
  menu(label, [
    ["", `Any ${label.toLowerCase()}`],
    ...constants.map((constant) => /** @type {[string, string]} */ ([constant, inWords(constant)])),
  ]);

/** The date and the time of day, as their inputs spell them. @param {number} time */
const localTime = (time) =>
  new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 19).split("T");

/** A date with no time stands for the whole of that day. @param {string} date @param {string} time @param {boolean} isEnd */
function instant(date, time, isEnd) {
  const moment = new Date(`${date}T${time || "00:00"}`);
  if (isEnd && !time) moment.setDate(moment.getDate() + 1);
  return moment.toJSON();
}

/** @param {import("./types.js").Viewer} viewer @param {() => void} onChange */
export function filterBar(viewer, onChange) {
  /** @param {string} label @param {import("./dom.js").Attributes} [more] */
  const search = (label, more) =>
    h("input", { type: "search", autocapitalize: "off", spellcheck: "false", "aria-label": label, placeholder: label, ...more });
  /** @param {string} type @param {string} label */
  const moment = (type, label) => h("input", { type, step: 1, "aria-label": label });
  const inputs = {
    tool: search("Tool", { placeholder: "Tool, or a pattern: fs.*", "data-key": "/" }),
    caller: search("Caller", { hidden: viewer.role === "agent" }),
    status: choice("Status", STATUSES),
    decision: choice("Decision", DECISIONS),
    client: search("Client"),
    session: search("Session"),
    from: moment("date", "From date"),
    fromTime: moment("time", "From time"),
    to: moment("date", "To date"),
    toTime: moment("time", "To time"),
  };
  const { tool, caller, status, decision, client, session, from, fromTime, to, toTime } = inputs;
  const times = [h("span", "", "From", from, fromTime), h("span", "", "to", to, toTime)];
  const more = h("div", { class: "times", hidden: true }, client, session, times);
  const showMore = h("button", { type: "button", onclick: () => (more.hidden = !more.hidden) }, "More…");
  const clear = h("button", { type: "button", class: "quiet", hidden: true, "data-key": "escape" }, "Clear");
  const controls = [tool, caller, status, decision, showMore, clear, more];
  const element = h("form", { class: "filters", role: "search" }, controls);

  const read = () => ({
    // A part of a name is enough, unless the person writes a pattern.
    toolName: tool.value.trim().replace(/^[^*]+$/, "*$&*") || null,
    principal: caller.value.trim() || null,
    status: status.value || null,
    decision: decision.value || null,
    client: client.value.trim() || null,
    session: session.value.trim() || null,
    since: instant(from.value, fromTime.value, false),
    until: instant(to.value, toTime.value, true),
  });
  const query = () =>
    new URLSearchParams(Object.entries(inputs).flatMap(([name, { value }]) => (value ? [[name, value]] : [])));
  let values = read();
  let typing = 0;
  function apply() {
    clearTimeout(typing);
    values = read();
    clear.hidden = !query().size;
    onChange();
  }
  /** @param {URLSearchParams} wanted */
  function set(wanted) {
    for (const [name, input] of Object.entries(inputs)) input.value = wanted.get(name) ?? "";
    more.hidden = ![client, session, from, to].some((input) => input.value);
    apply();
  }
  clear.addEventListener("click", () => set(new URLSearchParams()));
  element.addEventListener("escape", () => set(new URLSearchParams()));
  element.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(apply, TYPING_PAUSE_MS);
  });
  element.addEventListener("submit", (event) => event.preventDefault());
  return {
    element,
    query,
    set,
    isSet: () => Object.values(values).some(Boolean),
    values: () => values,
    /** @param {number} start @param {number} end */
    setTimes(start, end) {
      [from.value, fromTime.value] = localTime(start);
      [to.value, toTime.value] = localTime(end);
      set(query());
    },
  };
}
