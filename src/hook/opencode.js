// Written by `sentinel hook install opencode`. It puts each of OpenCode's tool calls to Sentinel's policy.
import { execFile } from "node:child_process";

/** @type {string[]} */
const COMMAND = [];
// OpenCode sets no time-out of its own.
const TIMEOUT_MS = 600_000;

/**
 * Rejects if the hook fails in any way.
 * @param {Record<string, unknown>} event
 * @returns {Promise<{decision?: string, reason?: string}>}
 */
async function send(event) {
  const output = await new Promise((resolve, reject) => {
    const child = execFile(COMMAND[0], COMMAND.slice(1), { timeout: TIMEOUT_MS }, (error, stdout, stderr) =>
      error ? reject(new Error(`Sentinel's hook failed, so the call is denied: ${stderr || error.message}`)) : resolve(stdout),
    );
    child.stdin?.on("error", () => {}).end(JSON.stringify(event));
  });
  return JSON.parse(output);
}

/** @type {import("@opencode-ai/plugin").Plugin} */
export const Sentinel = async ({ directory, client }) => {
  /** @type {(call: {tool: string, sessionID: string, callID: string}, args: unknown) => Record<string, unknown>} */
  const about = ({ tool, sessionID, callID }, args) => ({
    session_id: sessionID,
    tool_use_id: callID,
    cwd: directory,
    tool_name: tool,
    tool_input: args ?? {},
  });
  return {
    "tool.execute.before": async (call, { args }) => {
      const answer = await send({ hook_event_name: "PreToolUse", ...about(call, args) });
      if (answer.decision === "deny") throw new Error(answer.reason);
    },
    "tool.execute.after": async (call, result) => {
      const event = { hook_event_name: "PostToolUse", tool_response: result?.output ?? result, ...about(call, call.args) };
      await send(event).catch(() => {});
    },
    "chat.message": async ({ sessionID }, { parts }) => {
      // A session with a parent is a subagent's, and a synthetic part is a file's content. The user wrote neither.
      const session = await client.session.get({ path: { id: sessionID } }).catch(() => undefined);
      if (!session?.data || session.data.parentID) return;
      const prompt = parts.flatMap((part) => (part.type === "text" && !part.synthetic ? [part.text] : [])).join("\n");
      await send({ hook_event_name: "UserPromptSubmit", session_id: sessionID, prompt }).catch(() => {});
    },
  };
};
