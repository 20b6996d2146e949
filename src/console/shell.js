// The frame around the views: navigation, what needs attention, and the state of the connection.

import { activity } from "./activity.js";
import { ask, storedKey } from "./api.js";
import { approvals } from "./approvals.js";
import { changes } from "./changes.js";
import { guardDecisions } from "./decide.js";
import { fill, h } from "./dom.js";
import { inWords, updateRelativeTimes } from "./format.js";
import { icon } from "./icons.js";
import { helpDialog, ownKeyboard } from "./keyboard.js";
import { connect, keepFresh, listen, succession, wasHeld } from "./live.js";
import { callback, login } from "./login.js";
import { policy } from "./policy.js";
import { polls } from "./polls.js";
import { runs } from "./runs.js";
import { servers } from "./servers.js";
import { address } from "./split.js";

/** @typedef {import("./types.js").View} View */
/** @typedef {import("./types.js").Visit} Visit */

const STORED_THEME = "sentinel.theme";

/** @type {{name: import("./icons.js").IconName, view: (visit: Visit) => View, isHiddenFromAgents?: boolean}[]} */
const PAGES = [
  { name: "approvals", view: approvals },
  { name: "activity", view: activity },
  { name: "servers", view: servers, isHiddenFromAgents: true },
  { name: "polls", view: polls },
  { name: "runs", view: runs },
  { name: "policy", view: policy, isHiddenFromAgents: true },
  { name: "changes", view: changes, isHiddenFromAgents: true },
];

/** The pages that have no link in the navigation. */
const UNLISTED = [
  { name: "login", view: login },
  { name: "callback", view: callback },
];

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(STORED_THEME) ?? "";
}

/** Switching back to the system's theme follows the system again. */
function switchTheme() {
  const other = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem(STORED_THEME) === other) localStorage.removeItem(STORED_THEME);
  else localStorage.setItem(STORED_THEME, other);
  applyTheme();
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @param {Visit} visit @param {() => void} signOut @param {HTMLDialogElement} help */
function account({ viewer, signal }, signOut, help) {
  const connection = h("span", { class: "connection plain", role: "status" }, "Connecting");
  listen("connection", signal, (isLive) => {
    fill(connection, isLive ? "Live" : "Reconnecting").className = `connection ${isLive ? "good" : "warn"}`;
  });
  /** @type {(name: import("./icons.js").IconName, label: string, onclick: () => void, key?: string) => Element} */
  const tool = (name, label, onclick, key) =>
    h("button", { class: `quiet ${name}`, title: label, "aria-label": label, "data-key": key, onclick }, icon(name));
  return h(
    "footer",
    "account",
    h("div", "who", h("strong", "", viewer.name), viewer.role !== viewer.name && h("span", "muted", viewer.role)),
    connection,
    h(
      "div",
      "tools",
      tool("theme", "Switch between light and dark", switchTheme),
      tool("keyboard", "Keyboard shortcuts", () => help.showModal(), "?"),
      storedKey() && tool("leave", "Sign out", signOut),
    ),
  );
}

/** Keeps the counts beside the pages' names, and in the tab's title. @param {Visit} visit @param {HTMLElement} nav */
function countWhatWaits({ viewer, signal }, nav) {
  /** @param {string} page @param {string} text */
  const show = (page, text) => nav.querySelector(`[href="${address(page)}"] .count`)?.replaceChildren(text);
  async function load() {
    const { toolCalls, toolChanges } = await ask(
      `{ toolCalls(status: "PENDING", limit: 0) { total { count } } ${viewer.role === "agent" ? "" : "toolChanges { pin }"} }`,
    );
    if (signal.aborted) return;
    const waiting = `${toolCalls.total.count || ""}`;
    show("approvals", waiting);
    show("servers", `${toolChanges?.length || ""}`);
    document.title = waiting ? `(${waiting}) Sentinel` : "Sentinel";
  }
  keepFresh(signal, load, { on: wasHeld, whileHidden: true });
}

/** Shows a failed request, or else a config that is not in force. @param {Visit} visit @param {HTMLElement} banner */
function warnOfTrouble({ viewer, signal }, banner) {
  let [request, config] = ["", ""];
  listen("trouble", signal, (problem) => {
    request = problem ? `${problem} What you see may be out of date.` : "";
    fill(banner, request || config);
  });
  async function load() {
    const { error } = (await ask("{ configStatus { error } }")).configStatus;
    config = error ? `The newest config is not in force: ${error}` : "";
  }
  if (viewer.role !== "agent") keepFresh(signal, load, { everyMs: 3000 });
}

/** @param {Visit} visit @param {() => void} signOut */
export function shell(visit, signOut) {
  const { viewer, signal } = visit;
  const pages = PAGES.filter((page) => !page.isHiddenFromAgents || viewer.role !== "agent");
  const links = pages.map(({ name }, index) =>
    h(
      "a",
      { href: address(name), "data-key": index + 1 },
      icon(name),
      h("span", "", inWords(name)),
      h("span", "count"),
    ),
  );
  const nav = h("nav", { "aria-label": "Pages" }, links);
  const [main, help] = [h("main"), helpDialog()];
  const trouble = h("div", { class: "trouble bad", role: "alert" });
  const nextView = succession(signal);
  /** @type {{name: string, view: View} | undefined} */
  let current;

  function route() {
    const [path, query] = location.hash.split("?");
    const [, name, id = ""] = path.split("/");
    const page = [...pages, ...UNLISTED].find((page) => page.name === name);
    if (!page) return location.hash.startsWith("#login=") || location.replace(address(pages[0].name));
    if (current?.name !== name) {
      current = { name, view: page.view({ viewer, signal: nextView() }) };
      fill(main, current.view.element);
      links.forEach((link, index) => (link.ariaCurrent = pages[index] === page ? "page" : null));
    }
    current.view.open?.(decoded(id), new URLSearchParams(query));
  }

  addEventListener("hashchange", route, { signal });
  ownKeyboard(signal);
  guardDecisions(signal);
  warnOfTrouble(visit, trouble);
  const ticker = setInterval(updateRelativeTimes, 5000);
  signal.addEventListener("abort", () => clearInterval(ticker));
  connect(signal);
  countWhatWaits(visit, nav);
  route();

  const brand = h("div", "brand", h("img", { src: "assets/icon.svg", alt: "", width: 24, height: 24 }), "Sentinel");
  const toasts = h("div", { id: "toasts", role: "status" });
  return h("div", "shell", brand, nav, account(visit, signOut, help), trouble, main, help, toasts);
}
