// The GraphQL explorer: sends what is typed, and shows the answer as text.

import { parse } from "./api.js";
import { jsonText } from "./values.js";

/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

async function run() {
  // A mutation must not be sent twice by an impatient second click.
  if (field("run").disabled) return;
  const key = field("key").value.trim();
  field("run").disabled = true;
  field("result").textContent = "Running…";
  try {
    const response = await fetch(new URL("../graphql", import.meta.url), {
      method: "POST",
      headers: { "content-type": "application/json", ...(key ? { authorization: `Bearer ${key}` } : {}) },
      // The variables go as typed, so that big numbers keep their digits.
      body: `{"query":${JSON.stringify(field("query").value)},"variables":${field("variables").value.trim() || "{}"}}`,
    });
    field("result").textContent = jsonText(parse(await response.text()));
  } catch (error) {
    field("result").textContent = String(error);
  }
  field("run").disabled = false;
}

field("run").addEventListener("click", run);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
});
field("schema").textContent = await (await fetch(new URL("schema.graphql", import.meta.url))).text();
