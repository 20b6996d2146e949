//! `sentinel key`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use sentinel_actors::internal::{KEY_PREFIX, KeyHash, NamedKey, random_token};
use sentinel_actors::{Role, Timestamp, json};

use super::Global;
use super::output::print_json;
use crate::config::{self, Search, locate};
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Make a key, and print it with the lines that go into sentinel.toml. Nothing is stored
    New {
        /// What the ledger and the rules will call its holder
        name: String,
        /// agent (the default), viewer, approver or admin
        #[arg(long, value_parser = |role: &str| role.to_lowercase().parse::<Role>().map_err(|_| "use viewer, agent, approver or admin"))]
        role: Option<Role>,
        /// A group that its holder is in; may be given several times
        #[arg(long, value_name = "NAME")]
        group: Vec<String>,
        /// When it stops working: a date such as 2031-06-30, or a length of time such as 90d
        #[arg(long, value_name = "WHEN", value_parser = parse_expiry)]
        expires: Option<Timestamp>,
        /// Make a second secret for a key that the config has; both work until you delete the old hash
        #[arg(long)]
        rotate: bool,
    },
}

fn parse_expiry(text: &str) -> Result<Timestamp, String> {
    let time = config::parse_expiry(text).or_else(|advice| {
        humantime::parse_duration(text)
            .map(|span| Timestamp::now() + span)
            .map_err(|_| format!("{advice}, or a length such as 90d"))
    })?;
    if time > Timestamp::now() { Ok(time) } else { Err("that time has passed".into()) }
}

/// The key that is rotated. A new key's name must be free, since a second table of that name would spoil the config.
fn present_key(global: &Global, name: &str, rotate: bool) -> Result<Option<NamedKey>> {
    let path = locate(global.config.clone(), Search::Everywhere).filter(|path| path.exists());
    let found = path.map(|path| config::find_key(&path, name)).transpose().map(Option::flatten);
    match (found, rotate) {
        (Ok(Some(_)), false) => {
            bail!("the config has a key named {name} already; choose another name, or use --rotate")
        }
        (Ok(None), true) => bail!("the config has no key named {name} to rotate"),
        (Ok(Some(key)), true) if key.hashes.is_empty() => {
            bail!("the secret of {name} is in a variable or file that is missing here")
        }
        (Err(error), false) => {
            eprintln!("Whether the name is free is not known, because the config does not load: {error:#}");
            Ok(None)
        }
        (found, _) => found,
    }
}

pub fn run(global: &Global, Action::New { name, role, group, expires, rotate }: Action) -> Result<ExitCode> {
    config::check_key_name(&name).map_err(anyhow::Error::msg)?;
    let old = present_key(global, &name, rotate)?;
    let key = format!("{KEY_PREFIX}{}", random_token());
    let hash = hex::encode(KeyHash::of(&key).0);
    let role = role.or(old.as_ref().map(|old| old.principal.role())).unwrap_or(Role::Agent);
    let groups = if group.is_empty() { old.iter().flat_map(|old| old.groups.clone()).collect() } else { group };
    let expires = expires.or(old.as_ref().and_then(|old| old.expires_at));
    if expires.is_some_and(|time| time <= Timestamp::now()) {
        bail!("the key {name} has expired; give it a new time with --expires, and leave its old hash out");
    }
    let hashes = old.iter().flat_map(|old| &old.hashes).map(|old| hex::encode(old.0)).chain([hash.clone()]);
    let lines = [
        Some(format!("[keys.{}]\nrole = \"{role}\"", config::toml_key(&name))),
        (!groups.is_empty()).then(|| format!("groups = {}", toml::Value::from(groups))),
        expires.map(|time| format!("expires = \"{time}\"")),
        Some(format!(
            "sha256 = {}",
            if rotate { toml::Value::from(Vec::from_iter(hashes)) } else { hash.clone().into() }
        )),
    ];
    let table = Vec::from_iter(lines.into_iter().flatten()).join("\n");
    if global.json {
        print_json(&json::raw(
            &serde_json::json!({"name": name, "role": role, "key": key, "sha256": hash, "config": table}),
        ));
    } else {
        let advice = match rotate {
            true => {
                "Put these lines in place of the key's table in sentinel.toml. Delete the old hash once its holder has changed over."
            }
            false => "Add these lines to sentinel.toml. Once it has any key, every caller needs one.",
        };
        // The key goes to standard error, so that `>> sentinel.toml` appends only the table.
        eprintln!("The key, which is shown only now: {key}\n{advice}");
        terminal::print(&format!("\n{table}"));
    }
    Ok(ExitCode::SUCCESS)
}
