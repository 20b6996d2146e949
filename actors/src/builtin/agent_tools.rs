//! The `agent.*` tools, which stand for a coding agent's own. Sentinel decides and records them, and the agent runs them.

use futures_util::future::BoxFuture;
use serde_json::{Map, json};

use crate::policy::Rule;
use crate::protocol::json::{self, Raw};
use crate::types::decision::Decision;
use crate::types::tool::{Failure, Listing, Reply, Request, ToolServer};

/// Each tool's name, description and arguments, and whether it only reads and whether it reaches the web.
#[rustfmt::skip]
const TOOLS: [(&str, &str, &[&str], bool, bool); 10] = [
    ("shell", "A coding agent runs a command line", &["command", "cwd"], false, true),
    ("read", "A coding agent reads a file", &["path", "paths"], true, false),
    ("write", "A coding agent creates or replaces a file", &["path", "paths", "content"], false, false),
    ("edit", "A coding agent changes files", &["path", "paths", "old", "new", "all", "edits", "patch", "delete"], false, false),
    ("search", "A coding agent lists or searches files", &["path", "paths", "pattern"], true, false),
    ("fetch", "A coding agent fetches a page", &["url", "urls"], true, true),
    ("web_search", "A coding agent searches the web", &["query"], true, true),
    ("internal", "A coding agent plans, asks a question or starts a subagent", &["name"], true, false),
    ("mcp", "A coding agent calls an MCP server that is not behind Sentinel", &["server", "tool", "args"], false, true),
    ("other", "A coding agent uses a tool that Sentinel does not know", &["name", "input"], false, true),
];

fn definitions() -> Vec<Raw> {
    let schema = |argument: &&str| {
        let schema = match *argument {
            "paths" | "urls" => json!({"type": "array", "items": {"type": "string"}}),
            "edits" => json!({"type": "array"}),
            "all" | "delete" => json!({"type": "boolean"}),
            "args" | "input" => json!({"type": "object"}),
            _ => json!({"type": "string"}),
        };
        (argument.to_string(), schema)
    };
    let tool = |(name, description, arguments, only_reads, is_open): &(&str, &str, &[&str], bool, bool)| {
        json::raw(&json!({
            "name": name,
            "description": description,
            "inputSchema": {"type": "object", "properties": Map::from_iter(arguments.iter().map(schema))},
            "annotations": {"readOnlyHint": only_reads, "destructiveHint": !only_reads, "openWorldHint": is_open},
        }))
    };
    TOOLS.iter().map(tool).collect()
}

pub(crate) fn default_rules() -> Vec<Rule> {
    vec![Rule::new(Decision::Allow).tool("agent.internal").reason("It changes nothing outside the agent")]
}

pub(crate) struct AgentTools;

impl ToolServer for AgentTools {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(async { Ok(Listing { tools: definitions(), ..Listing::default() }) })
    }

    fn call(&self, _: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async { Err(Failure::NotSent("only the coding agent can run its own tools".into())) })
    }
}
