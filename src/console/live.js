// Keeps views current. The WebSocket only says what has changed; views then ask again, so a missed message costs time
// and never correctness.

import { access, credentials, messageOf, storedKey } from "./api.js";

/** @typedef {import("./types.js").CallNews} CallNews */

const SHORTEST_PAUSE_MS = 700;
const LONGEST_PAUSE_MS = 3000;
const LONGEST_RETRY_MS = 10_000;
const SUBSCRIPTIONS = ["approvalRequested", "toolCallUpdated"];

/** @typedef {"call" | "connection" | "trouble" | "change"} Topic */

const news = new EventTarget();

/** @param {Topic} kind @param {unknown} [detail] */
const tell = (kind, detail) => news.dispatchEvent(new CustomEvent(kind, { detail }));

/** @param {Topic} kind @param {AbortSignal} signal @param {(detail: any) => void} hear */
export function listen(kind, signal, hear) {
  news.addEventListener(kind, (event) => hear(/** @type {CustomEvent} */ (event).detail), { signal });
}

/** Has everything on the screen load again, after the person has changed something. */
export const refreshAll = () => tell("change");

/** @param {CallNews} call */
export const wasHeld = (call) => call.decision.decision === "APPROVAL_REQUIRED";

/** Stays connected until `signal` aborts. @param {AbortSignal} signal */
export function connect(signal, retryMs = 500) {
  if (signal.aborted) return;
  const socket = new WebSocket(new URL("graphql", location.href).href.replace(/^http/, "ws"), "graphql-transport-ws");
  const send = (/** @type {object} */ message) => socket.send(JSON.stringify(message));
  const close = () => socket.close();
  signal.addEventListener("abort", close);
  socket.onopen = () => send({ type: "connection_init", payload: credentials(storedKey()) });
  socket.onmessage = ({ data }) => {
    const { type, id, payload } = JSON.parse(data);
    if (type === "next" && payload.data) tell("call", payload.data[id]);
    if (type === "error" || type === "complete") close();
    if (type !== "connection_ack") return;
    for (const id of SUBSCRIPTIONS) {
      send({ type: "subscribe", id, payload: { query: `subscription { ${id} { id status decision { decision } } }` } });
    }
    retryMs = 500;
    tell("connection", true);
    refreshAll();
  };
  socket.onclose = ({ code }) => {
    signal.removeEventListener("abort", close);
    if (signal.aborted) return;
    if (code === 4403) access.dispatchEvent(new Event("doubted"));
    tell("connection", false);
    setTimeout(() => connect(signal, Math.min(retryMs * 2, LONGEST_RETRY_MS)), retryMs);
  };
}

/** @type {Map<unknown, string>} */
const troubles = new Map();

/** @param {unknown} source @param {string} [problem] none, once it is over */
function report(source, problem) {
  if (problem) troubles.set(source, problem);
  else troubles.delete(source);
  tell("trouble", [...troubles.values()][0]);
}

/**
 * Runs `load` now, every so often, and after news of a call that passes `on`. Runs never overlap, and a burst of news
 * makes one run.
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} load
 * @param {{everyMs?: number, on?: (call: CallNews) => boolean, whileHidden?: boolean}} [options]
 */
export function keepFresh(signal, load, { everyMs = 10_000, on, whileHidden = false } = {}) {
  let [isBusy, isStale] = [false, false];
  async function run() {
    isStale = true;
    if (isBusy) return;
    isBusy = true;
    while (isStale && !signal.aborted) {
      isStale = false;
      const started = performance.now();
      const problem = await load().then(() => undefined, messageOf);
      if (!signal.aborted) report(load, problem);
      // A costly query is repeated less often, so that an open console never keeps the ledger busy.
      const pause = Math.min(Math.max(SHORTEST_PAUSE_MS, 4 * (performance.now() - started)), LONGEST_PAUSE_MS);
      await new Promise((resume) => setTimeout(resume, pause));
    }
    isBusy = false;
  }
  const runIfSeen = () => (whileHidden || !document.hidden) && run();
  const timer = setInterval(runIfSeen, everyMs);
  signal.addEventListener("abort", () => {
    clearInterval(timer);
    report(load);
  });
  document.addEventListener("visibilitychange", runIfSeen, { signal });
  listen("change", signal, run);
  if (on) listen("call", signal, (call) => on(call) && runIfSeen());
  run();
}

/** Gives a function whose every call aborts the signal that the call before it gave. @param {AbortSignal} parent */
export function succession(parent) {
  let current = new AbortController();
  parent.addEventListener("abort", () => current.abort());
  return () => {
    current.abort();
    current = new AbortController();
    if (parent.aborted) current.abort();
    return current.signal;
  };
}
