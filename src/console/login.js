// Signing in to a server: leaving for its issuer, and coming back.

import { ask, messageOf } from "./api.js";
import { decisionButton } from "./decide.js";
import { fill, h } from "./dom.js";
import { counted } from "./format.js";
import { address } from "./split.js";
import { empty, muted, notice } from "./widgets.js";

const START = "mutation($name: String!) { startLogin(serverName: $name) }";
const FINISH = "mutation($redirect: String!) { finishLogin(redirect: $redirect) { serverName toolCount error } }";
const LOGOUT = "mutation($name: String!) { result: logout(serverName: $name) { wasSignedIn revoked } }";

/** @param {(id: string, query: URLSearchParams) => Promise<import("./dom.js").Child>} work */
function page(work) {
  const element = h("div", "list-pane");
  /** @param {string} id @param {URLSearchParams} query */
  async function open(id, query) {
    fill(element, empty("servers", "Signing in", "One moment."));
    const failed = (/** @type {unknown} */ error) => h("div", { role: "alert" }, notice("bad", messageOf(error)));
    fill(element, await work(id, query).catch((error) => empty("servers", "Not signed in", failed(error))));
  }
  return { element: h("div", "split", element), open };
}

/** `#/login/SERVER`. @returns {import("./types.js").View} */
export const login = () =>
  page(async (name) => {
    location.replace((await ask(START, { name })).startLogin);
    return empty("servers", `Signing in to ${name}`, "You are on the way to its issuer.");
  });

/** `#/callback?…`, where the issuer's redirect ends. @returns {import("./types.js").View} */
export const callback = () =>
  page(async (_, query) => {
    // The code must not stay in the browser's history.
    history.replaceState(null, "", "#/callback");
    const { serverName, toolCount, error } = (await ask(FINISH, { redirect: query.toString() })).finishLogin;
    const words = error ? notice("warn", error) : `It has ${counted(toolCount, "tool")}. Your agent can call again.`;
    return empty("servers", `Signed in to ${serverName}`, words);
  });

/** @param {{serverName: string, perPrincipal: boolean, signedIn: boolean}} account @param {import("./types.js").Viewer} viewer */
export function accountLine({ serverName: name, perPrincipal, signedIn }, { role }) {
  const signOut = decisionButton("Sign out", {}, () => ({
    subject: name,
    mutation: LOGOUT,
    variables: { name },
    report: ({ revoked }) => [revoked ? "Signed out." : "Signed out. The issuer did not confirm that it revoked the tokens."],
  }));
  const signIn = h("button", { type: "button", onclick: () => location.assign(address("login", name)) }, "Sign in");
  const mayChange = perPrincipal ? role !== "viewer" : role === "admin";
  const words = `${perPrincipal ? "Your account" : "The shared account"} is ${signedIn ? "" : "not "}signed in.`;
  return h("div", "account-line", muted(words), mayChange && [signIn, signedIn && signOut]);
}
