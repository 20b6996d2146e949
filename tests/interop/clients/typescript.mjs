// The tour, with either TypeScript SDK: node typescript.mjs sdk|legacy|auto SERVER_AS_JSON
import { createRequire } from "node:module";

import TOUR from "./tour.json" with { type: "json" };

const installed = createRequire(`${process.env.INTEROP_NODE_FOLDER}/`);
const [mode, server] = [process.argv[2], JSON.parse(process.argv[3])];
const info = { name: "tour", version: "1" };
const capabilities = { sampling: {}, elicitation: { form: {} } };

function firstSdk() {
  const part = (path) => installed(`@modelcontextprotocol/sdk/${path}.js`);
  const types = part("types");
  const client = new (part("client/index").Client)(info, { capabilities });
  return {
    client,
    Http: part("client/streamableHttp").StreamableHTTPClientTransport,
    Stdio: part("client/stdio").StdioClientTransport,
    keys: {
      sampling: types.CreateMessageRequestSchema,
      elicitation: types.ElicitRequestSchema,
      log: types.LoggingMessageNotificationSchema,
      update: types.ResourceUpdatedNotificationSchema,
    },
    call: (params, options) => client.callTool(params, undefined, options),
    async research(seen) {
      for await (const message of client.experimental.tasks.callToolStream(TOUR.research)) {
        if (message.type === "taskCreated") seen.task = message.task;
        if (message.type === "error") throw message.error;
        if (message.type === "result") return message.result;
      }
    },
  };
}

function secondSdk() {
  const { Client, StreamableHTTPClientTransport } = installed("@modelcontextprotocol/client");
  const client = new Client(info, { capabilities, versionNegotiation: { mode } });
  return {
    client,
    Http: StreamableHTTPClientTransport,
    Stdio: installed("@modelcontextprotocol/client/stdio").StdioClientTransport,
    keys: {
      sampling: "sampling/createMessage",
      elicitation: "elicitation/create",
      log: "notifications/message",
      update: "notifications/resources/updated",
    },
    call: (params, options) => client.callTool(params, options),
    research: () => client.callTool(TOUR.research),
  };
}

const { client, Http, Stdio, keys, call, research } = mode === "sdk" ? firstSdk() : secondSdk();
const seen = { progress: [], samplingRequests: [], forms: [] };
const first = (key) => new Promise((resolve) => client.setNotificationHandler(key, ({ params }) => resolve(params)));
const [log, update] = [first(keys.log), first(keys.update)];
client.setRequestHandler(keys.sampling, ({ params }) => {
  seen.samplingRequests.push(params);
  return TOUR.sampled;
});
client.setRequestHandler(keys.elicitation, ({ params }) => {
  seen.forms.push(params);
  const content = Object.fromEntries(params.requestedSchema.required.map((field) => [field, TOUR.filledIn[field]]));
  return { action: "accept", content };
});

const transport = server.url ? new Http(new URL(server.url)) : new Stdio(server);
// The first SDK tells only its transport which revision was agreed.
if (mode === "sdk") {
  const tell = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (revision) => {
    seen.revision = revision;
    tell?.(revision);
  };
}
await client.connect(transport);
try {
  seen.revision ??= client.getNegotiatedProtocolVersion();
  seen.tools = (await client.listTools()).tools;
  seen.prompts = (await client.listPrompts()).prompts;
  seen.resources = (await client.listResources()).resources;
  seen.templates = (await client.listResourceTemplates()).resourceTemplates;
  for (const step of ["echo", "structured", "image", "sampling", "elicitation"]) seen[step] = await call(TOUR[step]);
  seen.research = await research(seen);
  seen.slow = await call(TOUR.slow, { onprogress: ({ progress, total }) => seen.progress.push([progress, total]) });
  for (const step of ["document", "templated"]) seen[step] = await client.readResource({ uri: TOUR[step] });
  seen.prompt = await client.getPrompt(TOUR.prompt);
  seen.completion = await client.complete(TOUR.completion);

  if (mode === "auto") {
    await call({ ...TOUR.logging, _meta: { "io.modelcontextprotocol/logLevel": "debug" } });
  } else {
    await client.setLoggingLevel("debug");
    await call(TOUR.logging);
  }
  seen.log = await log;

  if (mode === "auto") await client.listen({ resourceSubscriptions: [TOUR.document] });
  else await client.subscribeResource({ uri: TOUR.document });
  await call(TOUR.updates);
  seen.updated = (await update).uri;
} finally {
  await client.close();
}
process.stdout.write(JSON.stringify(seen));
