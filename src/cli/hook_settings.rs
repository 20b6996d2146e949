//! `sentinel hook install` and `uninstall`, and what `init` and `check` say about hooks.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use sentinel_actors::internal::route;

use super::Global;
use crate::config::{self, Search, locate};
use crate::hook::{Agent, HOOK_PROGRAM, Installation, Scope, sentinel_beside};
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Add Sentinel's hook to an agent's settings, with any --config or --url given here
    Install(Place),
    /// Remove Sentinel's hook from an agent's settings
    Uninstall(Place),
}

#[derive(clap::Args)]
pub struct Place {
    agent: Agent,
    /// Use the settings of the project in this folder, not those in your home folder
    #[arg(long)]
    project: bool,
}

pub fn run(global: &Global, action: Action) -> Result<ExitCode> {
    let (Action::Install(Place { agent, project }) | Action::Uninstall(Place { agent, project })) = action;
    let scope = if project { Scope::Project } else { Scope::User };
    if matches!(action, Action::Install(_)) {
        install(agent, scope, global.config.as_deref(), global.url.as_deref())?;
    } else {
        let settings = Installation::of(agent, scope)?;
        let done = if settings.uninstall()? { "Removed Sentinel's hook from" } else { "Sentinel's hook is not in" };
        terminal::print(&format!("{done} {}.", settings.file.display()));
    }
    Ok(ExitCode::SUCCESS)
}

pub fn install(agent: Agent, scope: Scope, config: Option<&Path>, url: Option<&str>) -> Result<()> {
    let config = config.map(std::path::absolute).transpose()?;
    if let Some(file) = &config {
        ensure!(file.is_file(), "{} does not exist; `sentinel init` writes one", file.display());
    }
    url.map(|url| route(url, "")).transpose()?;
    let flags = config
        .iter()
        .map(|file| ["--config".into(), file.display().to_string()])
        .chain(url.map(|url| ["--url", url].map(Into::into)));
    let settings = Installation::of(agent, scope)?;
    let done = if settings.install(&Vec::from_iter(flags.flatten()))? {
        "Added Sentinel's hook to"
    } else {
        "Sentinel's hook is already in"
    };
    terminal::print(&format!("{done} {}.", settings.file.display()));
    let command = settings.command()?.unwrap_or_default();
    problem(agent, &settings, &command).into_iter().for_each(|problem| terminal::print(&format!("warning: {problem}")));
    let is_hooked = |other| {
        [Scope::User, Scope::Project]
            .iter()
            .any(|scope| Installation::of(other, *scope).and_then(|it| it.command()).is_ok_and(|it| it.is_some()))
    };
    let is_involved = |other: &Agent| other.reads_claudes_hooks() && [*other, Agent::Claude].contains(&agent);
    for other in
        Agent::ALL.into_iter().filter(|other| is_involved(other) && is_hooked(*other) && is_hooked(Agent::Claude))
    {
        let (title, name) = (other.title(), other.name());
        terminal::print(&format!(
            "warning: {title} also runs Claude Code's hooks, so its calls are judged twice. `sentinel hook uninstall {name}` ends that."
        ));
    }
    terminal::print(agent.advice());
    Ok(())
}

/// Why an installed hook would not run, or would deny every call.
fn problem(agent: Agent, settings: &Installation, command: &[String]) -> Option<String> {
    let flag = |name: &str| command.iter().skip_while(|word| *word != name).nth(1);
    let switch_in = |scope| Installation::of(agent, scope).ok()?.switched_off_by();
    if let Some((switch, file)) = switch_in(Scope::Project).or_else(|| switch_in(Scope::User)) {
        return Some(format!("`{switch}` in {} turns all hooks off; remove it", file.display()));
    }
    if !settings.is_complete() {
        let file = settings.file.display();
        return Some(format!("its entries in {file} were edited, so it may miss calls; install the hook again"));
    }
    if let Some(program) = command.first().filter(|program| program.contains('/') && !Path::new(program).exists()) {
        return Some(format!("its program {program} is gone, so every call is denied; install the hook again"));
    }
    let fallback =
        command.first().map(Path::new).filter(|program| program.is_absolute() && program.ends_with(HOOK_PROGRAM));
    if let Some(gone) = fallback.map(sentinel_beside).filter(|program| flag("--url").is_none() && !program.exists()) {
        return Some(format!(
            "{} is gone, so calls are denied unless a `serve` runs; install the hook again",
            gone.display()
        ));
    }
    let denied = "every call is denied until";
    match locate(flag("--config").map(PathBuf::from), Search::SkipWorkingFolder) {
        _ if flag("--url").is_some() => None,
        Some(file) if config::has_hooks_on(&file) => None,
        Some(file) => {
            Some(format!("{denied} {} has `hooks = true` under [builtins], and rules for agent.*", file.display()))
        }
        None => Some(format!(
            "{denied} there is a config with `hooks = true` under [builtins]. The hook never reads ./sentinel.toml by \
             itself, so run `sentinel init` and install again with --config sentinel.toml"
        )),
    }
}

/// What `sentinel check` reports of one agent.
#[derive(serde::Serialize)]
pub struct HookStatus {
    pub agent: &'static str,
    /// The file that has the hook.
    pub file: Option<PathBuf>,
    pub problem: Option<String>,
    #[serde(skip)]
    pub is_in_use: bool,
}

impl HookStatus {
    pub fn of(agent: Agent) -> Self {
        let all = Vec::from_iter(
            [Scope::Project, Scope::User].into_iter().filter_map(|scope| Installation::of(agent, scope).ok()),
        );
        let found = all.iter().find_map(|settings| Some((settings, settings.command().transpose()?)));
        let (file, problem) = match found {
            Some((settings, Ok(command))) => (Some(settings.file.clone()), problem(agent, settings, &command)),
            Some((_, Err(error))) => (None, Some(format!("{error:#}"))),
            None => (None, None),
        };
        Self {
            agent: agent.name(),
            is_in_use: file.is_some() || all.iter().any(Installation::is_agent_in_use),
            file,
            problem,
        }
    }

    pub fn line(&self) -> String {
        let agent = self.agent;
        terminal::visible(&match (&self.problem, &self.file) {
            (Some(problem), _) => format!("warning hook for {agent}: {problem}"),
            (None, Some(file)) => format!("ok      hook for {agent}: in {}", file.display()),
            (None, None) => format!("off     hook for {agent}: not installed; `sentinel hook install {agent}` adds it"),
        })
    }
}
