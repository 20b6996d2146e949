// The key, and requests to Sentinel.

const STORED_KEY = "sentinel.key";

/** Fires "doubted" when Sentinel may no longer take the key, or may take it for another name or role. */
export const access = new EventTarget();

export class Refused extends Error {}

/** A number that JavaScript would round. An approver must see the digits that the tool will get. */
export class ExactNumber {
  /** @param {string} digits */
  constructor(digits) {
    this.digits = digits;
  }
}

/** @param {string} _name @param {unknown} value @param {{source?: string}} [context] */
function keepDigits(_name, value, context) {
  if (typeof value !== "number") return value;
  if (!context?.source) return Math.abs(value) > Number.MAX_SAFE_INTEGER ? new ExactNumber(`about ${value}`) : value;
  return context.source.replace(/\.0$/, "") === String(value) ? value : new ExactNumber(context.source);
}

/** @param {string} text */
export const parse = (text) => JSON.parse(text, keepDigits);

// Storage only says whom a tab starts as. Another tab may change it, and this one must go on acting as the name it shows.
let ownKey = sessionStorage.getItem(STORED_KEY) ?? localStorage.getItem(STORED_KEY);
if (ownKey) sessionStorage.setItem(STORED_KEY, ownKey);

export const storedKey = () => ownKey;

export function forgetKey() {
  if (localStorage.getItem(STORED_KEY) === ownKey) localStorage.removeItem(STORED_KEY);
  sessionStorage.removeItem(STORED_KEY);
  ownKey = null;
}

/** @param {string} key @param {boolean} outlivesTab */
export function storeKey(key, outlivesTab) {
  ownKey = key;
  sessionStorage.setItem(STORED_KEY, key);
  if (outlivesTab) localStorage.setItem(STORED_KEY, key);
}

/** @param {string | null} key @returns {Record<string, string>} */
export const credentials = (key) => (key ? { authorization: `Bearer ${key}` } : {});

/** @param {string} path @param {object} body @param {string | null} key */
async function post(path, body, key) {
  const headers = { "content-type": "application/json", ...credentials(key) };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("Sentinel cannot be reached.");
  });
  const isJson = response.headers.get("content-type")?.includes("json");
  const reply = isJson ? parse(await response.text()) : {};
  const problem = reply.errors?.[0]?.message ?? reply.detail ?? `Sentinel answered with HTTP ${response.status}.`;
  if (response.status === 401) throw new Refused(problem);
  if (!response.ok || reply.errors) throw new Error(problem);
  return reply;
}

/** @param {string} query @param {object} [variables] @returns {Promise<any>} */
export async function ask(query, variables = {}) {
  try {
    return (await post("graphql", { query, variables }, storedKey())).data;
  } catch (error) {
    if (error instanceof Refused) access.dispatchEvent(new Event("doubted"));
    throw error;
  }
}

/** @param {string | null} key @returns {Promise<import("./types.js").Viewer>} */
export const holderOf = async (key) => (await post("graphql", { query: "{ viewer { name role } }" }, key)).data.viewer;

/** Trades the token of a one-time link for a key. @param {string} token @returns {Promise<string>} */
export const redeem = async (token) => (await post("console/login", { token }, null)).key;

const STORED_TICKET = "sentinel.ticket";

/** @returns {Promise<{offered: boolean, publicUrl: string}>} */
export const singleSignOn = async () => (await fetch("console/sso")).json();

/** Leaves for the issuer. The ticket stays in this tab, so that no other browser can finish the sign-in. */
export async function beginSignOn() {
  const { url, ticket } = await post("console/sso", {}, null);
  sessionStorage.setItem(STORED_TICKET, JSON.stringify({ ticket, hash: location.hash, state: new URL(url).searchParams.get("state") }));
  location.assign(url);
}

/** If the page is back from the issuer, this gives the key, and returns to where the sign-in began. */
export async function finishSignOn() {
  const redirect = location.hash.match(/^#\/callback\?(.*)/)?.[1];
  const { ticket, hash, state } = JSON.parse(sessionStorage.getItem(STORED_TICKET) ?? "{}");
  if (!redirect || new URLSearchParams(redirect).get("state") !== state) return null;
  sessionStorage.removeItem(STORED_TICKET);
  history.replaceState(null, "", location.pathname + hash);
  return /** @type {string} */ ((await post("console/sso", { ticket, redirect }, null)).key);
}

/** @param {import("./types.js").Viewer} viewer */
export const mayDecide = ({ role }) => role === "approver" || role === "admin";

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));
