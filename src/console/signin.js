// Signing in, with a key or through the issuer.

import { Refused, beginSignOn, holderOf, messageOf, singleSignOn, storeKey } from "./api.js";
import { fill, h } from "./dom.js";
import { field, notice } from "./widgets.js";

/** @param {string} problem why the person is here, if something went wrong @param {() => void} onSignedIn */
export function signInPage(problem, onSignedIn) {
  const key = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const alert = h("div", { role: "alert" }, problem && notice("warn", problem));

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    const typed = key.value.trim();
    try {
      // A header can carry nothing else.
      if (!/^[ -~]+$/.test(typed)) throw new Refused();
      await holderOf(typed);
      storeKey(typed, remember.checked);
      onSignedIn();
    } catch (error) {
      fill(alert, notice("bad", error instanceof Refused ? "That key is not known." : messageOf(error)));
      key.select();
    }
  }

  const issuer = h("div", { class: "stack", hidden: true });
  /** @param {{offered: boolean, publicUrl: string}} answer */
  function offerIssuer({ offered, publicUrl }) {
    // The issuer sends the browser back to the public address, and only a page there would have the ticket.
    const isThere = new URL(publicUrl).origin === location.origin;
    const leave = () => beginSignOn().catch((error) => fill(alert, notice("bad", messageOf(error))));
    const onclick = isThere ? leave : () => location.assign(`${publicUrl}/${location.hash}`);
    if (offered) fill(issuer, h("button", { type: "button", class: "primary", onclick }, "Use single sign-on")).hidden = false;
  }
  singleSignOn().then(offerIssuer, () => {});

  const code = (/** @type {string} */ text) => h("code", "", text);
  const form = h(
    "form",
    { class: "stack", onsubmit: submit },
    h("img", { src: "assets/icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", "", "Sign in to Sentinel"),
    alert,
    issuer,
    field("Key", key),
    h("label", "check", remember, "Stay signed in on this device"),
    h("button", "primary", "Sign in"),
    h(
      "p",
      "muted",
      ["Open the link that ", code("sentinel serve"), " printed, or use a key from ", code("sentinel.toml")],
      [". The admin key is in ", code("admin.key"), " in Sentinel's data folder."],
    ),
  );
  return h("main", "signin", form);
}
