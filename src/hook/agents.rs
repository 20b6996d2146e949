//! What differs between the coding agents: their settings files, events, tool names and answers.

use serde_json::{Value, json};

use Tool::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Agent {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
    /// Gemini CLI
    Gemini,
    /// Cursor
    Cursor,
    /// Copilot CLI, and Copilot in VS Code
    Copilot,
    /// OpenCode
    Opencode,
}

/// The tools that policy sees, without `agent.`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tool {
    Shell,
    Read,
    Write,
    Edit,
    Patch,
    Delete,
    Search,
    Fetch,
    WebSearch,
    Internal,
}

/// How a settings file lists its hooks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    /// Each event has groups, and each group has `hooks`.
    Groups,
    /// Each event has its hooks, and the file has a `version`.
    List,
    /// The file is a program.
    Plugin,
}

pub(super) struct Adapter {
    pub name: &'static str,
    pub title: &'static str,
    /// The user's folder of settings, and a variable that can name another.
    pub folder: (&'static str, Option<&'static str>),
    /// The file in that folder, and the file in a project.
    pub files: [&'static str; 2],
    /// A file beside either of those that can turn hooks off.
    pub other_settings: Option<&'static str>,
    pub format: Format,
    /// The events that ask whether a tool may run, and then the others.
    pub events: [&'static [&'static str]; 2],
    /// The time-out in the agent's own unit.
    pub timeout: u32,
    /// The setting, as JSON, that makes the agent block when the hook fails.
    pub fail_closed: Option<(&'static str, &'static str)>,
    pub tools: &'static [&'static [(Tool, &'static str)]],
    /// The arguments that name the folder of a command, and the folder of a search.
    pub folder_keys: [&'static [&'static str]; 2],
    /// What a tool of the MCP server `sentinel` has before its own name, where the agent names no server.
    pub own_prefixes: &'static [&'static str],
    /// What the user must still do or know after installing.
    pub advice: &'static str,
}

#[rustfmt::skip]
const CLAUDE_TOOLS: &[(Tool, &str)] = &[
    (Shell, "Bash PowerShell Monitor"), (Read, "Read"), (Write, "Write"), (Edit, "Edit MultiEdit NotebookEdit"),
    (Search, "Grep Glob"), (Fetch, "WebFetch"), (WebSearch, "WebSearch"),
    (Internal, "Agent Task TodoWrite TaskCreate TaskGet TaskList TaskUpdate TaskOutput TaskStop AskUserQuestion \
        EnterPlanMode ExitPlanMode ToolSearch Skill"),
];
#[rustfmt::skip]
const CODEX_TOOLS: &[(Tool, &str)] = &[
    (Shell, "Bash"), (Read, "view_image"), (Patch, "apply_patch"),
    (Internal, "update_plan request_user_input spawn_agent send_input wait_agent close_agent resume_agent tool_search"),
];
#[rustfmt::skip]
const GEMINI_TOOLS: &[(Tool, &str)] = &[
    (Shell, "run_shell_command"), (Read, "read_file"), (Write, "write_file"), (Edit, "replace"),
    (Search, "grep_search search_file_content glob list_directory read_many_files"), (Fetch, "web_fetch"),
    (WebSearch, "google_web_search"),
    (Internal, "write_todos ask_user enter_plan_mode exit_plan_mode activate_skill invoke_agent complete_task update_topic"),
];
#[rustfmt::skip]
const CURSOR_TOOLS: &[(Tool, &str)] = &[
    (Shell, "Shell"), (Read, "Read"), (Write, "Write"), (Delete, "Delete"), (Search, "Grep"), (Internal, "Task TodoWrite"),
];
#[rustfmt::skip]
const VS_CODE_TOOLS: &[(Tool, &str)] = &[
    (Shell, "run_in_terminal send_to_terminal"), (Read, "read_file"), (Write, "create_file"),
    (Edit, "replace_string_in_file"), (Patch, "apply_patch"), (Search, "grep_search file_search list_dir"),
    (Fetch, "fetch_webpage"), (Internal, "manage_todo_list runSubagent report_intent ask_user"),
];
#[rustfmt::skip]
const OPENCODE_TOOLS: &[(Tool, &str)] = &[
    (Shell, "bash"), (Read, "read"), (Write, "write"), (Edit, "edit"), (Patch, "apply_patch"), (Search, "grep glob list"),
    (Fetch, "webfetch"), (WebSearch, "websearch"), (Internal, "todowrite todoread task question skill plan_enter plan_exit invalid"),
];

const CLAUDE: Adapter = Adapter {
    name: "claude",
    title: "Claude Code",
    folder: (".claude", Some("CLAUDE_CONFIG_DIR")),
    files: ["settings.json", ".claude/settings.json"],
    other_settings: Some("settings.local.json"),
    format: Format::Groups,
    events: [&["PreToolUse"], &["PostToolUse", "PostToolUseFailure", "UserPromptSubmit"]],
    timeout: 600,
    fail_closed: Some(("onFailure", r#""block""#)),
    tools: &[CLAUDE_TOOLS],
    folder_keys: [&[], &["path"]],
    own_prefixes: &[],
    advice: "Start Claude Code again. It runs no hooks with --bare.",
};
const CODEX: Adapter = Adapter {
    name: "codex",
    title: "Codex",
    folder: (".codex", Some("CODEX_HOME")),
    files: ["hooks.json", ".codex/hooks.json"],
    other_settings: Some("config.toml"),
    events: [&["PreToolUse"], &["PostToolUse", "UserPromptSubmit"]],
    fail_closed: None,
    tools: &[CODEX_TOOLS],
    advice: "Codex skips a new or changed hook until you trust it: start Codex, type /hooks, and trust Sentinel's three.",
    ..CLAUDE
};
const GEMINI: Adapter = Adapter {
    name: "gemini",
    title: "Gemini CLI",
    folder: (".gemini", None),
    files: ["settings.json", ".gemini/settings.json"],
    other_settings: None,
    events: [&["BeforeTool"], &["AfterTool", "BeforeAgent"]],
    timeout: 600_000,
    fail_closed: None,
    tools: &[GEMINI_TOOLS],
    folder_keys: [&["dir_path"], &["dir_path"]],
    advice: "Start Gemini CLI again. It runs hooks only in a folder that you have told it to trust.",
    ..CLAUDE
};
const CURSOR: Adapter = Adapter {
    name: "cursor",
    title: "Cursor",
    folder: (".cursor", None),
    files: ["hooks.json", ".cursor/hooks.json"],
    other_settings: None,
    format: Format::List,
    events: [
        &["preToolUse", "beforeMCPExecution"],
        &["postToolUse", "postToolUseFailure", "afterMCPExecution", "beforeSubmitPrompt"],
    ],
    fail_closed: Some(("failClosed", "true")),
    tools: &[CURSOR_TOOLS, CLAUDE_TOOLS],
    folder_keys: [&["working_directory", "cwd"], &["path", "file_path"]],
    advice: "Start Cursor again.",
    ..CLAUDE
};
const COPILOT: Adapter = Adapter {
    name: "copilot",
    title: "Copilot",
    folder: (".copilot", Some("COPILOT_HOME")),
    files: ["hooks/sentinel.json", ".github/hooks/sentinel.json"],
    other_settings: None,
    format: Format::List,
    fail_closed: None,
    tools: &[CLAUDE_TOOLS, VS_CODE_TOOLS],
    own_prefixes: &["sentinel-", "mcp_sentinel_"],
    advice: "Start Copilot again. Copilot's cloud agent also loads a project's hooks, and has every call denied there.",
    ..CLAUDE
};
const OPENCODE: Adapter = Adapter {
    name: "opencode",
    title: "OpenCode",
    folder: (".config/opencode", Some("OPENCODE_CONFIG_DIR")),
    files: ["plugins/sentinel.js", ".opencode/plugins/sentinel.js"],
    other_settings: None,
    format: Format::Plugin,
    tools: &[OPENCODE_TOOLS],
    folder_keys: [&["workdir"], &["path"]],
    own_prefixes: &["sentinel_"],
    advice: "Start OpenCode again. It loads no plugins with --pure.",
    ..CLAUDE
};

impl Agent {
    pub const ALL: [Self; 6] = [Self::Claude, Self::Codex, Self::Gemini, Self::Cursor, Self::Copilot, Self::Opencode];

    pub(super) fn adapter(self) -> &'static Adapter {
        [&CLAUDE, &CODEX, &GEMINI, &CURSOR, &COPILOT, &OPENCODE][self as usize]
    }

    pub fn name(self) -> &'static str {
        self.adapter().name
    }

    pub fn title(self) -> &'static str {
        self.adapter().title
    }

    pub fn advice(self) -> &'static str {
        self.adapter().advice
    }

    /// Whether it also runs the hooks in Claude Code's files.
    pub fn reads_claudes_hooks(self) -> bool {
        matches!(self, Self::Cursor | Self::Copilot)
    }

    /// The agent that has really sent an event to this agent's hook.
    pub(super) fn sender_of(self, event: &Value) -> Self {
        match self {
            Self::Claude if event.get("cursor_version").is_some() => Self::Cursor,
            Self::Claude if event.get("timestamp").is_some() => Self::Copilot,
            _ => self,
        }
    }

    /// Where it can, this says nothing, so that the agent's own permission prompts stay in force.
    pub fn pass(self) -> Value {
        if self == Self::Cursor { json!({"permission": "allow"}) } else { json!({}) }
    }

    pub fn accept_prompt(self) -> Value {
        if self == Self::Cursor { json!({"continue": true}) } else { json!({}) }
    }

    pub fn deny(self, reason: &str) -> Value {
        let specific =
            json!({"hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": reason});
        match self {
            Self::Claude | Self::Codex => json!({"hookSpecificOutput": specific}),
            Self::Copilot => {
                json!({"permissionDecision": "deny", "permissionDecisionReason": reason, "hookSpecificOutput": specific})
            }
            Self::Gemini | Self::Opencode => json!({"decision": "deny", "reason": reason}),
            Self::Cursor => json!({"permission": "deny", "user_message": reason, "agent_message": reason}),
        }
    }
}
