// The GraphQL explorer: sends what is typed, and shows the answer as text.

/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

async function run() {
  const key = field("key").value.trim();
  try {
    const response = await fetch(new URL("../graphql", import.meta.url), {
      method: "POST",
      headers: { "content-type": "application/json", ...(key ? { authorization: `Bearer ${key}` } : {}) },
      // The variables go as typed, so that big numbers keep their digits.
      body: `{"query":${JSON.stringify(field("query").value)},"variables":${field("variables").value.trim() || "{}"}}`,
    });
    field("result").textContent = JSON.stringify(await response.json(), null, 2);
  } catch (error) {
    field("result").textContent = String(error);
  }
}

field("run").addEventListener("click", run);
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run();
});
field("schema").textContent = await (await fetch(new URL("schema.graphql", import.meta.url))).text();
