//! Discovery: the server's capabilities and its lists of tools, prompts and resources.

use std::sync::Arc;
use std::time::Duration;

use sentinel_actors::Kind;
use sentinel_actors::internal::Item;
use sentinel_actors::json::{Object, Raw};
use sentinel_actors::mcp::{self, Answer, Era, Revision, RpcError, meta};
use serde_json::json;

use super::{Request, held, render, search};

/// Some clients give up on a slow handshake. It waits for starting servers only to pass on their instructions.
const MAX_HANDSHAKE_WAIT: Duration = Duration::from_millis(900);

/// Builds the result of `initialize` or `server/discover`.
pub(super) async fn describe_server(request: &Request) -> Raw {
    let mut capabilities = json!({
        "tools": {"listChanged": true},
        "prompts": {"listChanged": true},
        "resources": {"listChanged": true, "subscribe": true},
        "completions": {},
        "logging": {},
    });
    let revision = request.client.revision;
    match revision {
        Revision::V2025_11_25 => {
            capabilities["tasks"] = json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}})
        }
        Revision::V2026_07_28 => capabilities["extensions"] = json!({meta::TASKS_EXTENSION: {}}),
        _ => {}
    }
    if request.client.abilities.views {
        capabilities["extensions"][meta::UI_EXTENSION] = json!({});
    }
    let mut result = match revision.era() {
        Era::Legacy => Object::new().with("protocolVersion", &revision).with("serverInfo", &mcp::implementation()),
        Era::Modern => Object::new().with("supportedVersions", &Revision::NEWEST_FIRST),
    };
    result.set("capabilities", &capabilities);
    if let Some(instructions) = instructions(request).await {
        result.set("instructions", &instructions);
    }
    result.to_raw()
}

/// Joins the instructions of the servers whose tools this caller can use.
async fn instructions(request: &Request) -> Option<String> {
    let tools = request.runtime().catalog().offered_within(&request.principal, MAX_HANDSHAKE_WAIT).await;
    let sections = request.runtime().catalog().servers().into_iter().filter_map(|server| {
        let text = server.instructions.filter(|_| tools.iter().any(|tool| tool.server() == server.name))?;
        Some(if server.prefix.is_empty() { text } else { format!("About the tools of {}:\n{text}", server.name) })
    });
    sections.reduce(|all, next| format!("{all}\n\n{next}"))
}

/// Answers a list request in a single page, because some clients never ask for a second.
pub(super) async fn list(request: &Request, method: &str, params: &Object<'_>) -> Answer {
    if params.get("cursor").is_some_and(|cursor| cursor.get() != "null") {
        return Err(RpcError::invalid_params("Invalid cursor: Sentinel's lists have one page"));
    }
    let (runtime, principal) = (request.runtime(), &request.principal);
    let renamed = |items: Vec<Arc<Item>>, member| {
        items.iter().map(|item| render::exposed(item, member).to_raw()).collect::<Vec<_>>()
    };
    let (member, definitions) = match method {
        "tools/list" => ("tools", tools(request).await),
        "prompts/list" => ("prompts", renamed(runtime.catalog().offered(principal, Kind::Prompt).await, "name")),
        "resources/list" => ("resources", renamed(runtime.catalog().offered(principal, Kind::Resource).await, "uri")),
        _ => ("resourceTemplates", renamed(runtime.catalog().offered_templates(principal).await, "uriTemplate")),
    };
    Ok(Object::new().with(member, &definitions).to_raw())
}

async fn tools(request: &Request) -> Vec<Raw> {
    let offered = request.runtime().catalog().offered(&request.principal, Kind::Tool).await;
    if request.node.settings.load().tools_by_search {
        let mut servers: Vec<_> = offered.iter().map(|tool| tool.server().to_owned()).collect();
        servers.dedup();
        return search::definitions(&servers);
    }
    let own = offered.iter().filter(|tool| &*tool.exposed != held::AWAIT);
    own.map(|tool| render::tool_definition(request, tool))
        .chain(request.node.settings.load().lists_await_tool.then(held::await_definition))
        .collect()
}
