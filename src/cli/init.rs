//! `sentinel init`: writes a first config from the servers configured in the user's MCP clients.

use std::collections::BTreeSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use sentinel_actors::internal::Setup;
use sentinel_actors::{Runtime, json};
use serde_json::json;

use super::first_policy;
use super::hook_settings::{self, HookStatus};
use super::output::counted;
use super::probe::{Scratch, ServerProbe, TimeoutOption};
use crate::config::import::{self, Entry};
use crate::config::{self, variable};
use crate::hook::{Agent, Scope};
use crate::terminal;

const HEADING: &str = "\
# Sentinel's config. `sentinel check` validates it, and changes take effect without a restart.
# ${NAME} is taken from the environment that Sentinel runs in.
";

#[derive(clap::Args)]
pub struct Options {
    /// The clients' config files [default: those found in this folder and your home folder]
    files: Vec<PathBuf>,
    /// Also install the hook of this coding agent, so that its own tools follow the policy; may be repeated
    #[arg(long = "hook", value_name = "AGENT")]
    hooks: Vec<Agent>,
    #[command(flatten)]
    timeout: TimeoutOption,
}

pub async fn run(target: Option<PathBuf>, Options { files, hooks, timeout }: Options) -> Result<ExitCode> {
    let target = std::path::absolute(
        target.or_else(|| variable("SENTINEL_CONFIG").map(Into::into)).unwrap_or_else(|| "sentinel.toml".into()),
    )?;
    if target.symlink_metadata().is_ok() {
        bail!(
            "{} exists already, and init overwrites nothing; move it away, or name another file with --config",
            target.display()
        );
    }
    let entries = collect_entries(files, &target)?;
    let servers = entries.iter().filter(|entry| entry.is_enabled).map(config::imported_server).collect();
    let scratch = Scratch::start(Setup { servers, ..Setup::default() }).await?;
    let probes = scratch.probe(&timeout).await;
    let policy = policy_section(&entries, &probes, &scratch.runtime);
    scratch.close().await;
    probes.iter().for_each(|probe| terminal::print(&probe.line()));
    for entry in entries.iter().filter(|entry| !entry.is_enabled) {
        terminal::print(&format!("off     {}: switched off in its client", terminal::visible(&entry.name)));
    }

    let mut text = format!("{HEADING}{}", search_path());
    text += &format!(
        "\n# Every command that reads this file then finds the same calls.\n{}",
        config::ledger::table_for_environment()?
    );
    text.extend(entries.iter().map(server_section));
    text += &policy;
    target.parent().into_iter().try_for_each(std::fs::create_dir_all)?;
    // Only the owner may read the file, because plain-text secrets are copied from the clients' files.
    let written = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&target)
        .and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", target.display()))?;
    terminal::print(&next_steps(&target, &entries)?);
    if hooks.is_empty() {
        terminal::print(&hook_offer(&target));
    }
    for agent in hooks {
        terminal::print("");
        hook_settings::install(agent, Scope::User, Some(&target), None)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Collects the servers of the clients' files. A server that several clients share is kept once, and a different server
/// with the same name gets a numeric suffix.
fn collect_entries(named: Vec<PathBuf>, target: &Path) -> Result<Vec<Entry>> {
    let are_named = !named.is_empty();
    let mut entries: Vec<Entry> = Vec::new();
    let files = if are_named { named } else { import::discover()? };
    for file in &files {
        let found = match import::read(file, &files, Some(target)) {
            Ok(found) => found.entries,
            Err(error) if are_named => return Err(error),
            Err(error) => {
                terminal::print(&format!("skipped {error:#}"));
                continue;
            }
        };
        terminal::print(&format!("found   {}: {}", file.display(), counted(found.len(), "server")));
        for mut entry in found {
            let without_cwd = |entry: &Entry| entry.table.clone().map(|mut table| (table.remove("cwd"), table).1);
            if let Some(same) =
                entries.iter_mut().find(|known| known.name == entry.name && without_cwd(known) == without_cwd(&entry))
            {
                same.is_enabled |= entry.is_enabled;
                continue;
            }
            let mut names =
                std::iter::once(entry.name.clone()).chain((2..).map(|number| format!("{}-{number}", entry.name)));
            entry.name = names.find(|name| entries.iter().all(|known| known.name != *name)).unwrap_or_default();
            entries.push(entry);
        }
    }
    Ok(entries)
}

fn search_path() -> String {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut seen = BTreeSet::new();
    let folders = std::env::split_paths(&path)
        .filter(|folder| folder.is_absolute() && folder.is_dir() && seen.insert(folder.clone()));
    let lines: String =
        folders.map(|folder| format!("    {},\n", json::text(&config::escape(&folder.to_string_lossy())))).collect();
    format!(
        "\n# Where servers' programs are looked for first. A desktop client has a shorter PATH than your shell.\nsearch_path = [\n{lines}]\n"
    )
}

fn server_section(entry: &Entry) -> String {
    let origin = terminal::visible(&entry.file.display().to_string());
    match (entry.to_toml(), config::import_problem(entry)) {
        (Err(why), _) => format!(
            "\n# The server {} of {origin} was left out: {}\n",
            terminal::visible(&entry.name),
            terminal::visible(&why)
        ),
        (Ok(table), _) if !entry.is_enabled => {
            format!("\n# From {origin}, where it is switched off.\n{table}enabled = false\n")
        }
        (Ok(table), Some(why)) => format!(
            "\n# From {origin}.\n# Switched off until this is mended: {}\n{table}enabled = false\n",
            terminal::visible(&why)
        ),
        (Ok(table), None) => format!("\n# From {origin}.\n{table}"),
    }
}

fn policy_section(entries: &[Entry], probes: &[ServerProbe], runtime: &Runtime) -> String {
    let tools_of = |server: &str| {
        let listed =
            probes.iter().filter(|probe| probe.server == server).flat_map(|probe| probe.tools.iter().flatten());
        listed.map(|item| first_policy::Tool { item, targets: runtime.policy().target_arguments(item) }).collect()
    };
    let servers = entries.iter().filter(|entry| entry.table.is_ok()).map(|entry| (&*entry.name, tools_of(&entry.name)));
    first_policy::write(&Vec::from_iter(servers))
}

/// Returns the environment variables that the servers refer to, except those that every client passes on.
fn variables(entries: &[Entry]) -> BTreeSet<String> {
    let tables: String = entries.iter().filter(|entry| entry.is_enabled).flat_map(Entry::to_toml).collect();
    let references = tables.match_indices("${").filter(|(at, _)| !tables[..*at].ends_with('$'));
    let insides = references.filter_map(|(at, _)| Some(tables[at + 2..].split_once('}')?.0));
    let names = insides.map(|inside| inside.split_once(":-").map_or(inside, |(name, _)| name).trim_end_matches('?'));
    names
        .filter(|name| !name.contains([':', '$']) && !["HOME", "PATH", "USER"].contains(name))
        .map(str::to_owned)
        .collect()
}

fn hook_offer(target: &Path) -> String {
    let in_use = Agent::ALL.into_iter().filter(|agent| HookStatus::of(*agent).is_in_use).map(Agent::name);
    let mut names = Vec::from_iter(in_use);
    let others = if names.is_empty() {
        format!("\n\nAGENT is one of {}.", Agent::ALL.map(Agent::name).join(", "))
    } else {
        String::new()
    };
    names.extend(names.is_empty().then_some("AGENT"));
    let config = shell_quote(&target.display().to_string());
    let commands =
        String::from_iter(names.iter().map(|name| format!("\n  sentinel hook install {name} --config {config}")));
    format!("\nTo put a coding agent's own shell, file and web tools under the same policy:\n{commands}{others}")
}

fn shell_quote(text: &str) -> String {
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

fn next_steps(target: &Path, entries: &[Entry]) -> Result<String> {
    let target = target.display().to_string();
    let (program, args) = (json!(std::env::current_exe()?.to_string_lossy()), json!(["mcp", "--config", target]));
    let snippet =
        serde_json::to_string_pretty(&json!({"mcpServers": {"sentinel": {"command": program, "args": args}}}))?;
    let (note, step) = if entries.is_empty() {
        ("No servers were found, so add yours under [servers].", "add this entry")
    } else {
        ("Secrets that your clients' files hold in clear are in it too.", "replace those servers with this entry")
    };
    let mut text = format!(
        "\nWrote {target}. {note}\n\nIn your client's config, {step}:\n\n{snippet}\n\n\
         VS Code calls the outer key \"servers\". For Codex:\n\n[mcp_servers.sentinel]\ncommand = {program}\nargs = {args}\n\
         # Codex then waits for Sentinel, and leaves the decision on each call to Sentinel's policy alone.\n\
         required = true\ndefault_tools_approval_mode = \"approve\"\n"
    );
    let needed = Vec::from_iter(variables(entries));
    if !needed.is_empty() {
        text += &format!(
            "env_vars = {}\n\nThe servers use {}. If your client does not pass its environment on, set that in the entry's \"env\".\n",
            json!(needed),
            needed.join(", ")
        );
    }
    Ok(format!("{text}\n`sentinel approvals --config {}` shows the calls that wait for you.", shell_quote(&target)))
}
