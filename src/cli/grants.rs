//! `sentinel grants`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use sentinel_actors::json::{self, Object};

use super::output::print_json;
use super::{Api, ids};
use crate::terminal;

const GRANTS: &str = "{ grants { id principal toolName rule scope { paths hosts commands sql summary } grantedBy toolCallId createdAt expiresAt } }";

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the grants that hold
    List,
    /// End a grant
    Revoke {
        /// Any unique part of its id
        id: String,
    },
}

pub async fn run(api: &Api, action: Action) -> Result<ExitCode> {
    let grants = api.ask(GRANTS, Object::new()).await?;
    let Action::Revoke { id: part } = action else {
        let columns = [
            ("ID", "id"),
            ("WHO", "principal"),
            ("TOOL", "toolName"),
            ("BY", "grantedBy"),
            ("UNTIL", "expiresAt"),
            ("COVERS", "scope.summary"),
        ];
        api.print_table(
            &grants,
            &columns,
            "There are no grants. Give one with `sentinel approvals approve ID --for 1h`.",
        );
        return Ok(ExitCode::SUCCESS);
    };
    let all = json::read::<Vec<Object>>(&grants).into_iter().flatten().filter_map(|grant| grant.read::<String>("id"));
    let matches = all.filter(|id| id.contains(&part.trim().to_lowercase())).collect();
    let id = ids::only(&part, "grant", matches, "`sentinel grants list` shows those that hold")?;
    let revoked = api.ask("mutation($id: String!) { revokeGrant(id: $id) }", Object::new().with("id", &id)).await?;
    ensure!(revoked.get() == "true", "the grant {id} has ended already");
    if api.wants_json {
        print_json(&Object::new().with("id", &id).with("revoked", &true).to_raw());
    } else {
        terminal::print(&format!("Revoked the grant {id}."));
    }
    Ok(ExitCode::SUCCESS)
}
