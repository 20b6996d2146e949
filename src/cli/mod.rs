//! The command line.

mod api;
mod approvals;
mod audit;
mod call;
mod check;
mod context;
mod first_flow;
mod first_policy;
mod global;
mod grants;
mod harness;
mod hook;
mod hook_answer;
pub mod hook_program;
mod hook_settings;
mod ids;
mod init;
mod inspect;
mod key;
mod login;
mod mcp;
mod output;
mod pins;
mod policy;
mod policy_test;
mod polls;
mod probe;
mod progress;
mod run;
mod runs;
mod serve;
mod served;
mod show_call;
mod signal;
mod standalone;
mod tool_runner;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};
use log::LevelFilter;

use crate::config::variable;
use crate::logging;
use api::Api;
use global::Global;

/// Sentinel stands between AI agents and their tools: it decides each call by policy, holds risky ones for a
/// person, records every call before it runs, and runs it at most once.
#[derive(Parser)]
#[command(name = "sentinel", version)]
pub struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

// Only the command that is chosen is built, so that it starts sooner.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Serve MCP, GraphQL, metrics and the console
    Serve(serve::Options),
    /// Serve MCP over standard input and output; with --url, as a bridge to a running Sentinel
    Mcp(harness::Options),
    /// Serve the script sandbox alone, over standard input and output
    Sandbox(standalone::SandboxOptions),
    /// Serve the desktop pet alone, over standard input and output
    Pets(standalone::PetOptions),
    /// Hold the stdio children of MCP_STDIO_CMD for a `serve` that runs elsewhere
    ToolRunner(tool_runner::Options),
    /// Put a coding agent's own tools to the policy: install its hook, or answer one of its events
    Hook(hook::Options),
    /// Write a first sentinel.toml from the servers in your MCP clients' config files
    Init(init::Options),
    /// Validate the config, and try every server
    Check(probe::TimeoutOption),
    #[command(flatten)]
    Client(ClientCommand),
    /// Make keys
    #[command(subcommand)]
    Key(key::Action),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// The commands that are GraphQL clients.
#[derive(Subcommand)]
#[command(defer = true)]
enum ClientCommand {
    /// Propose a tool call
    Call(call::Options),
    /// Give an agent a task, and show its steps as they are made
    Run(run::Options),
    /// List, show and cancel agent runs
    Runs {
        #[command(subcommand)]
        action: Option<runs::Action>,
    },
    /// List the tools
    Tools {
        /// Only this server's
        server: Option<String>,
    },
    /// List the servers and how they are doing
    Servers,
    /// Sign in to a server that uses OAuth
    Login(login::Options),
    /// Delete a login to a server, and revoke its tokens
    Logout(login::Account),
    /// List, show and cancel poll tasks
    Polls {
        #[command(subcommand)]
        action: Option<polls::Action>,
    },
    /// List, show, approve and deny held calls
    Approvals {
        #[command(subcommand)]
        action: Option<approvals::Action>,
    },
    /// List and revoke the approvals that cover later calls
    Grants {
        #[command(subcommand)]
        action: Option<grants::Action>,
    },
    /// Show and clear what agents have read, as flow rules know it
    Context {
        #[command(subcommand)]
        action: Option<context::Action>,
    },
    /// Review and accept the tools whose definitions have changed
    Pins {
        #[command(subcommand)]
        action: Option<pins::Action>,
    },
    /// List the rules, explain a decision, run the policy's tests, or try other rules on history
    Policy {
        #[command(subcommand)]
        action: Option<policy::Action>,
    },
    /// List, verify and export history
    #[command(subcommand)]
    Audit(audit::Action),
}

impl Cli {
    pub async fn run(self) -> Result<ExitCode> {
        let Self { global, command } = self;
        let default_level = match &command {
            Command::Client(_) | Command::Init(_) | Command::Check(_) | Command::Hook(_) => LevelFilter::Error,
            Command::Sandbox(options) if options.verbose => LevelFilter::Debug,
            _ => LevelFilter::Info,
        };
        let from_variable = || {
            variable("LOG_LEVEL").map_or(Ok(default_level), |level| logging::parse_level(&level)).context("LOG_LEVEL")
        };
        // An agent's own LOG_LEVEL reaches its hook, and a failure here would let the agent's tool run.
        let is_hook = matches!(&command, Command::Hook(options) if options.answers_an_event());
        logging::start(global.log_level.or(is_hook.then_some(default_level)).map_or_else(from_variable, Ok)?);
        command.run(global).await
    }
}

impl Command {
    async fn run(self, global: Global) -> Result<ExitCode> {
        match self {
            Self::Serve(options) => serve::run(global.config, options).await,
            Self::Mcp(options) => mcp::run(global, options).await,
            Self::Sandbox(options) => standalone::sandbox(global.config, options).await,
            Self::Pets(options) => standalone::pets(global.config, options).await,
            Self::Init(options) => init::run(global.config, options).await,
            Self::Check(timeout) => check::run(global, timeout).await,
            Self::ToolRunner(options) => tool_runner::run(global.config, options).await,
            Self::Hook(options) => hook::run(global, options).await,
            Self::Key(action) => key::run(&global, action),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "sentinel", &mut script);
                crate::terminal::print(&String::from_utf8_lossy(&script));
                Ok(ExitCode::SUCCESS)
            }
            Self::Client(ClientCommand::Policy { action: Some(policy::Action::Test(timeout)) }) => {
                policy_test::run(global, timeout).await
            }
            Self::Client(command) => {
                let api = match (&command, &global.config) {
                    (ClientCommand::Policy { action: Some(policy::Action::Explain(_)) }, Some(_)) => {
                        Api::of_config(&global).await?
                    }
                    (ClientCommand::Login(login::Options { account, .. }) | ClientCommand::Logout(account), _)
                        if account.local =>
                    {
                        Api::as_local(&global).await?
                    }
                    _ => Api::connect(&global, matches!(command, ClientCommand::Approvals { .. })).await?,
                };
                let outcome = command.run(&api).await;
                api.close().await;
                outcome
            }
        }
    }
}

impl ClientCommand {
    async fn run(self, api: &Api) -> Result<ExitCode> {
        match self {
            Self::Call(options) => call::run(api, options).await,
            Self::Run(options) => run::run(api, options).await,
            Self::Runs { action } => runs::run(api, action.unwrap_or(runs::Action::List)).await,
            Self::Tools { server } => inspect::tools(api, server).await,
            Self::Polls { action } => polls::run(api, action.unwrap_or(polls::Action::List)).await,
            Self::Grants { action } => grants::run(api, action.unwrap_or(grants::Action::List)).await,
            Self::Login(options) => login::login(api, options).await,
            Self::Logout(account) => login::logout(api, &account.server).await,
            Self::Context { action } => context::run(api, action.unwrap_or(context::Action::List)).await,
            Self::Servers => inspect::servers(api).await,
            Self::Pins { action } => pins::run(api, action.unwrap_or(pins::Action::List)).await,
            Self::Policy { action } => policy::run(api, action.unwrap_or(policy::Action::List)).await,
            Self::Audit(action) => audit::run(api, action).await,
            Self::Approvals { action } => approvals::run(api, action.unwrap_or(approvals::Action::List)).await,
        }
    }
}
