//! `sentinel pins`.

use std::process::ExitCode;

use anyhow::Result;
use sentinel_actors::json::{self, Object};

use super::api::Api;
use super::output::{print_json, text_at};
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the tools that are withheld because their definitions have changed, with each diff
    List,
    /// Accept a tool's new definition
    Accept {
        server: String,
        tool: String,
        /// Accept only the definition with this hash, as `sentinel pins` printed it
        #[arg(long, value_name = "HASH")]
        pin: Option<String>,
    },
}

pub async fn run(api: &Api, action: Action) -> Result<ExitCode> {
    match action {
        Action::List => list(api).await?,
        Action::Accept { server, tool, pin } => {
            let accept = "mutation($server: String!, $tool: String!, $pin: String) { acceptToolChange(serverName: $server, toolName: $tool, pin: $pin) }";
            let accepted =
                api.ask(accept, Object::new().with("server", &server).with("tool", &tool).with("pin", &pin)).await?;
            if api.wants_json {
                print_json(&accepted)
            } else {
                terminal::print(&format!("Accepted the new definition of {tool} on {server}."))
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(api: &Api) -> Result<()> {
    // Waits for the servers to be listed first, since one that has not been listed yet may have changes too.
    api.ask("{ mcpServers(settle: true) { name } }", Object::new()).await?;
    let answer = api.ask("{ toolChanges { serverName toolName pin seenAt diff } }", Object::new()).await?;
    let changes: Vec<Object> = json::read(&answer).unwrap_or_default();
    if api.wants_json || changes.is_empty() {
        api.print_table(&answer, &[], "Every tool is as it was pinned.");
        return Ok(());
    }
    for change in changes {
        let [server, tool, pin, seen, diff] =
            ["serverName", "toolName", "pin", "seenAt", "diff"].map(|field| text_at(&change, field));
        terminal::print(&terminal::visible(&format!("{tool} on {server} changed at {seen}:")));
        diff.lines().for_each(|line| terminal::print(&format!("    {line}")));
        let words = shlex::try_join([&*server, &tool]).unwrap_or_default();
        terminal::print(&format!("To accept it: sentinel pins accept {} --pin {pin}\n", terminal::visible(&words)));
    }
    Ok(())
}
