// Starts the console: finds out who is there, and shows either the sign-in page or the views.

import { Refused, access, finishSignOn, forgetKey, holderOf, messageOf, redeem, storeKey, storedKey } from "./api.js";
import { fill } from "./dom.js";
import { focus } from "./keyboard.js";
import { succession } from "./live.js";
import { applyTheme, shell } from "./shell.js";
import { signInPage } from "./signin.js";

const SPENT_LINK = "That link has been used, or has expired. Sign in with a key.";
const SPENT_KEY = "Your key has expired, or is no longer known. Sign in again.";

const nextSession = succession(new AbortController().signal);

/** Whom the page is drawn for. @type {import("./types.js").Viewer | null} */
let shownViewer = null;

function showSignIn(problem = "") {
  shownViewer = null;
  nextSession();
  document.title = "Sign in to Sentinel";
  focus(fill(document.body, signInPage(problem, start)).querySelector("input"));
}

function signOut(problem = "") {
  forgetKey();
  showSignIn(problem);
}

/** @returns {Promise<string>} what went wrong, if anything did */
async function redeemLink() {
  const token = location.hash.match(/^#login=(.*)/)?.[1];
  if (token === undefined) return "";
  history.replaceState(null, "", location.pathname);
  try {
    // The key outlives the tab, so that a link to an approval opens signed in.
    storeKey(await redeem(token), true);
    return "";
  } catch (error) {
    return error instanceof Refused ? SPENT_LINK : messageOf(error);
  }
}

/** @returns {Promise<string>} what went wrong, if anything did */
async function returnFromIssuer() {
  try {
    const key = await finishSignOn();
    if (key) storeKey(key, true);
    return "";
  } catch (error) {
    return messageOf(error);
  }
}

async function start() {
  const signal = nextSession();
  shownViewer = null;
  const problem = (await redeemLink()) || (await returnFromIssuer());
  const key = storedKey();
  try {
    const viewer = await holderOf(key);
    if (signal.aborted) return;
    // Without a key this is the agent `local`, unless authentication is off.
    if (!key && viewer.role === "agent") return showSignIn(problem);
    document.title = "Sentinel";
    shownViewer = viewer;
    fill(
      document.body,
      shell({ viewer, signal }, () => signOut()),
    );
  } catch (error) {
    if (error instanceof Refused) signOut(problem || (key ? SPENT_KEY : ""));
    else showSignIn(messageOf(error));
  }
}

/** A key whose name or role has changed gets the page anew, with only what it may now see. */
async function checkKey() {
  const shown = shownViewer;
  if (!shown) return;
  const now = await holderOf(storedKey()).catch((error) => (error instanceof Refused ? null : shown));
  if (shown !== shownViewer) return;
  if (!now) signOut(SPENT_KEY);
  else if (now.name !== shown.name || now.role !== shown.role) start();
}

access.addEventListener("doubted", checkKey);
addEventListener("hashchange", () => location.hash.startsWith("#login=") && start());
applyTheme();
start();
