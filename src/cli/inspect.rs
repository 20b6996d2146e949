//! `sentinel tools` and `sentinel servers`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use anyhow::Result;
use sentinel_actors::json::{self, Object};

use super::Api;
use super::output::text_at;
use crate::terminal;

const SERVERS: &str = "{ mcpServers(settle: true) { name state baseUrl toolPrefix toolCount pid restarts exitCode error stderrTail refusedHosts \
     instances { principal session state pid restarts exitCode error stderrTail } } }";

pub async fn tools(api: &Api, server: Option<String>) -> Result<ExitCode> {
    let fields = "{ name mcpName serverName description inputSchema annotations targetArguments { kind name } }";
    let if_none = match &server {
        Some(server) => {
            format!("No tools from a server named {server}. `sentinel servers` shows each one's name and state.")
        }
        None => "No tools. `sentinel servers` shows why.".into(),
    };
    let tools = match server {
        Some(server) => {
            api.ask(
                &format!("query($server: String!) {{ mcpTools(serverName: $server) {fields} }}"),
                Object::new().with("server", &server),
            )
            .await?
        }
        None => api.ask(&format!("{{ tools(all: true) {fields} }}"), Object::new()).await?,
    };
    let mut rows: Vec<Object> = json::read(&tools).unwrap_or_default();
    for row in rows.iter_mut().filter(|_| !api.wants_json) {
        row.set("targets", &targets_of(row));
    }
    let columns = [("TOOL", "name"), ("OVER MCP", "mcpName"), ("TARGETS", "targets"), ("DESCRIPTION", "description")];
    api.print_table(&json::raw(&rows), &columns, &if_none);
    Ok(ExitCode::SUCCESS)
}

/// Such as `path: source, destination`.
fn targets_of(tool: &Object) -> String {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for argument in tool.read::<Vec<Object>>("targetArguments").unwrap_or_default() {
        by_kind.entry(text_at(&argument, "kind")).or_default().push(text_at(&argument, "name"));
    }
    Vec::from_iter(by_kind.iter().map(|(kind, names)| format!("{kind}: {}", names.join(", ")))).join("; ")
}

pub async fn servers(api: &Api) -> Result<ExitCode> {
    let servers = api.ask(SERVERS, Object::new()).await?;
    let columns = [
        ("SERVER", "name"),
        ("STATE", "state"),
        ("TOOLS", "toolCount"),
        ("RESTARTS", "restarts"),
        ("PID", "pid"),
        ("WHERE", "baseUrl"),
    ];
    api.print_table(&servers, &columns, "No servers. Add one under [servers] in sentinel.toml.");
    for server in json::read::<Vec<Object>>(&servers).unwrap_or_default().iter().filter(|_| !api.wants_json) {
        server.string("error").inspect(|error| terminal::print(&format!("\n{}: {error}", text_at(server, "name"))));
        if let Some(hosts) = server.read::<Vec<String>>("refusedHosts").filter(|hosts| !hosts.is_empty()) {
            terminal::print(&format!("\n{} was refused these hosts: {}", text_at(server, "name"), hosts.join(", ")));
        }
        if let Some(instances) = server.get("instances").filter(|instances| instances.get() != "[]") {
            terminal::print(&format!("\nInstances of {}:", terminal::visible(&text_at(server, "name"))));
            let columns =
                [("FOR", "principal"), ("SESSION", "session"), columns[1], columns[3], columns[4], ("ERROR", "error")];
            api.print_table(instances, &columns, "");
        }
    }
    Ok(ExitCode::SUCCESS)
}
