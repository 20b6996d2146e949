// The servers, their tools, and definitions that have changed since they were pinned.

import { ask, mayDecide } from "./api.js";
import { decisionButton } from "./decide.js";
import { drawer, h, lines, listDrawer } from "./dom.js";
import { counted, relativeTime } from "./format.js";
import { keepFresh, refreshAll } from "./live.js";
import { accountLine } from "./login.js";
import { address, detailHeader, row, split } from "./split.js";
import { diffBlock, jsonText, textBlock } from "./values.js";
import { badge, empty, facts, muted, notice, section } from "./widgets.js";

/**
 * @typedef {object} Server
 * @property {string} name
 * @property {string} baseUrl
 * @property {string} toolPrefix
 * @property {string} state
 * @property {string?} error
 * @property {number} toolCount
 * @property {number?} pid
 * @property {number} restarts
 * @property {number?} exitCode
 * @property {string} stderrTail
 * @property {boolean} takesLogins
 * @property {string[]} refusedHosts
 * @property {Instance[]} instances
 */
/** @typedef {{principal: string, session: string?, state: string, pid: number?, restarts: number, error: string?}} Instance */
/** @typedef {{serverName: string, toolName: string, pin: string, seenAt: string, diff: string}} Change */
/** @typedef {{name: string, description: string?, inputSchema: unknown, annotations: Record<string, unknown>?}} Tool */

const EVERY_MS = 3000;
const LIST = "{ mcpServers { name baseUrl state toolCount restarts } toolChanges { serverName } }";
const DETAIL = `{ mcpServers { name baseUrl toolPrefix state error toolCount pid restarts exitCode stderrTail takesLogins
  refusedHosts instances { principal session state pid restarts error } }
  toolChanges { serverName toolName pin seenAt diff } }`;
const TOOLS = "query($name: String!) { mcpTools(serverName: $name) { name description inputSchema annotations } }";
const LOGIN = "query($name: String!) { login(serverName: $name) { serverName perPrincipal signedIn } }";
const SYNC = "mutation($name: String!) { result: syncMcpTools(serverName: $name) { toolCount } }";
const ACCEPT = `mutation($serverName: String!, $toolName: String!, $pin: String!) {
  result: acceptToolChange(serverName: $serverName, toolName: $toolName, pin: $pin) }`;

/** @param {Server & {changed: number}} server */
const drawRow = ({ name, baseUrl, state, toolCount, restarts, changed }) =>
  row(
    address("servers", name),
    h("strong", "", name),
    [changed > 0 && h("span", "badge warn", `${changed} changed`), badge(state)],
    baseUrl,
    [restarts > 0 && `${counted(restarts, "restart")} · `, counted(toolCount, "tool")],
  );

/** @param {Change} change @param {import("./dom.js").Child} action */
function drawChange({ toolName, seenAt, diff }, action) {
  const words = [h("code", "", toolName), " changed ", relativeTime(seenAt), ", and is withheld from agents."];
  return h("section", "change", h("header", "warn", h("span", "", words), action), diffBlock(diff));
}

/** @param {Change} change */
const acceptButton = ({ serverName, toolName, pin }) =>
  decisionButton("Accept change", { class: "primary" }, () => ({
    subject: toolName,
    mutation: ACCEPT,
    variables: { serverName, toolName, pin },
    report: () => ["Accepted. Agents can use it again."],
  }));

/** A diff that is on the screen is never swapped for another until the person asks. @param {Element} list @param {boolean} mayAccept */
function changeDrawer(list, mayAccept) {
  /** The change that each tool's diff shows. @type {Map<string, Change>} */
  let shown = new Map();
  /** @param {string} toolName */
  function showNewest(toolName) {
    shown.delete(toolName);
    refreshAll();
  }
  const show = listDrawer(list, (/** @type {Change & {isOutdated: boolean}} */ change) => {
    const review = h("button", { type: "button", onclick: () => showNewest(change.toolName) }, "Show the new change");
    const outdated = [h("strong", { role: "alert" }, "It has changed again since this diff was shown."), review];
    return drawChange(change, change.isOutdated ? outdated : mayAccept && acceptButton(change));
  });
  return (/** @type {Change[]} */ changes) => {
    shown = new Map(changes.map((change) => [change.toolName, shown.get(change.toolName) ?? change]));
    show([...shown.values()].map((change, at) => ({ ...change, isOutdated: change.pin !== changes[at].pin })));
  };
}

/** @param {Instance} instance */
const drawInstance = ({ principal, session, state, pid, restarts, error }) => [
  facts({ For: principal, Session: session, State: badge(state), Process: pid, Restarts: restarts }),
  error && notice("bad", lines(error)),
];

/** @param {Tool} tool */
function drawTool({ name, description, inputSchema, annotations }) {
  const hint = annotations?.readOnlyHint ? "read-only" : annotations?.destructiveHint ? "destructive" : null;
  const gist = muted(description?.split("\n", 1)[0].slice(0, 200));
  const tool = h(
    "details",
    "tool",
    h("summary", "", h("code", "", name), gist, hint && h("span", "badge plain", hint)),
  );
  const expand = () =>
    tool.append(h("div", "", h("p", "prose", lines(description ?? "")), textBlock(jsonText(inputSchema))));
  tool.addEventListener("toggle", expand, { once: true });
  return tool;
}

/** @param {string} name @param {import("./types.js").Visit} visit */
function serverDetail(name, { viewer, signal }) {
  const [head, changes, output, tools] = [h("div", "stack"), h("div", "stack"), h("div", "stack"), h("div", "tools")];
  const account = h("div");
  const showAccount = drawer(account, (/** @type {any} */ login) => login && accountLine(login, viewer));
  const toolSection = section("Tools", "hints are the server's own claims", tools);
  const sync = decisionButton("Sync tools", {}, () => ({
    subject: name,
    mutation: SYNC,
    variables: { name },
    report: ({ toolCount }) => [`It has ${counted(toolCount, "tool")}.`],
  }));
  const showHead = drawer(head, (/** @type {Server | undefined} */ server) => {
    if (!server) return empty("search", "No such server", "It may have been taken out of the config.");
    return [
      detailHeader(name, badge(server.state), viewer.role === "admin" && sync),
      server.error && notice("bad", lines(server.error)),
      facts({
        Address: h("code", "", server.baseUrl),
        Prefix: server.toolPrefix && h("code", "", server.toolPrefix),
        Tools: server.toolCount,
        Process: server.pid,
        Restarts: server.restarts,
        "Last exit code": server.exitCode,
        "Refused hosts": server.refusedHosts.join(", "),
      }),
      server.instances.length > 0 &&
        section("Instances", "each serves one caller", h("div", "stack", server.instances.map(drawInstance))),
    ];
  });
  const showOutput = drawer(output, (/** @type {string} */ tail) => {
    return tail && section("Error output", "its end, with secrets redacted", textBlock(tail, "code log"));
  });
  const [showChanges, showTools] = [changeDrawer(changes, mayDecide(viewer)), listDrawer(tools, drawTool)];

  async function load() {
    /** @type {{mcpServers: Server[], toolChanges: Change[]}} */
    const { mcpServers, toolChanges } = await ask(DETAIL);
    const server = mcpServers.find((server) => server.name === name);
    showHead(server && { ...server, stderrTail: "" });
    showOutput(server?.stderrTail ?? "");
    showAccount(server?.takesLogins ? (await ask(LOGIN, { name })).login : null);
    showChanges(toolChanges.filter((change) => change.serverName === name));
    showTools(server?.toolCount ? (await ask(TOOLS, { name })).mcpTools : []);
    toolSection.hidden = !tools.childElementCount;
  }
  toolSection.hidden = true;
  keepFresh(signal, load, { everyMs: EVERY_MS });
  return h("article", "detail", head, account, changes, output, toolSection);
}

/** @param {import("./types.js").Visit} visit @returns {import("./types.js").View} */
export function servers({ viewer, signal }) {
  const [rows, remark] = [h("div", "rows"), h("div")];
  const showRows = listDrawer(rows, drawRow);
  const advice = "Add a [servers.NAME] table to sentinel.toml, or take over the servers that your clients have:";
  const showRemark = drawer(remark, (isEmpty) =>
    isEmpty ? empty("servers", "No servers", advice, "sentinel init") : null,
  );
  const view = split({
    page: "servers",
    signal,
    list: [h("header", "bar", h("h1", "", "Servers")), rows, remark],
    detail: (name, signal) => serverDetail(name, { viewer, signal }),
  });
  async function load() {
    /** @type {{mcpServers: Server[], toolChanges: Change[]}} */
    const { mcpServers, toolChanges } = await ask(LIST);
    const changesOf = (/** @type {string} */ name) => toolChanges.filter((change) => change.serverName === name).length;
    showRows(mcpServers.map((server) => ({ ...server, changed: changesOf(server.name) })));
    showRemark(!mcpServers.length);
    view.openIfIdle(toolChanges[0]?.serverName ?? mcpServers[0]?.name);
  }
  keepFresh(signal, load, { everyMs: EVERY_MS });
  return view;
}
