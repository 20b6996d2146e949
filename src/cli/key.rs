//! `sentinel key`.

use std::process::ExitCode;

use anyhow::Result;
use sentinel_actors::internal::random_token;
use sentinel_actors::internal::{KEY_PREFIX, KeyHash};
use sentinel_actors::{Role, json};

use super::output::print_json;
use crate::{config, terminal};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Make a key, and print it with the lines that go into sentinel.toml. Nothing is stored
    New {
        /// What the ledger and the rules will call its holder
        name: String,
        /// agent, approver or admin
        #[arg(long, default_value = "agent", value_parser = |role: &str| role.to_lowercase().parse::<Role>().map_err(|_| "use agent, approver or admin"))]
        role: Role,
    },
}

pub fn run(Action::New { name, role }: Action, wants_json: bool) -> Result<ExitCode> {
    config::check_key_name(&name).map_err(anyhow::Error::msg)?;
    let key = format!("{KEY_PREFIX}{}", random_token());
    let hash = hex::encode(KeyHash::of(&key).0);
    let table = format!("[keys.{}]\nrole = \"{role}\"\nsha256 = \"{hash}\"", config::toml_key(&name));
    if wants_json {
        print_json(&json::raw(
            &serde_json::json!({"name": name, "role": role, "key": key, "sha256": hash, "config": table}),
        ));
    } else {
        // The key goes to standard error, so that `>> sentinel.toml` appends only the table.
        eprintln!(
            "The key, which is shown only now: {key}\nAdd these lines to sentinel.toml. Once it has any key, every caller needs one."
        );
        terminal::print(&format!("\n{table}"));
    }
    Ok(ExitCode::SUCCESS)
}
