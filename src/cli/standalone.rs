//! `sentinel sandbox` and `sentinel pets`: like `sentinel mcp`, but serving only one built-in server.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use sentinel_actors::Server;
use sentinel_actors::internal::PetSettings;

use super::mcp;
use crate::config::{Config, Search, locate};
use crate::stdio::server::ExitReason;

#[derive(clap::Args)]
pub struct SandboxOptions {
    /// A JSON file with auto_approve and always_deny; several stack
    #[arg(long = "profile", value_name = "PATH")]
    profiles: Vec<PathBuf>,
    /// Log each request's outcome
    #[arg(long)]
    pub verbose: bool,
}

#[derive(clap::Args)]
#[command(version, disable_version_flag = true)]
pub struct PetOptions {
    /// The pet to use [default: the app's own]
    #[arg(long, value_name = "ID")]
    pet: Option<String>,
    /// Print version
    #[arg(short = 'v', long, action = clap::ArgAction::Version)]
    version: (),
}

pub async fn sandbox(config: Option<PathBuf>, options: SandboxOptions) -> Result<ExitCode> {
    let path = locate(config, Search::SkipWorkingFolder);
    let load = move || {
        let config = Config::load(path.as_deref())?;
        let mut settings = config.sandbox.clone();
        settings.profiles.extend_from_slice(&options.profiles);
        Ok(config.only(Server::sandbox(settings)))
    };
    Ok(if mcp::serve(load).await? == ExitReason::InterruptedWhileBusy {
        ExitCode::from(130)
    } else {
        ExitCode::SUCCESS
    })
}

pub async fn pets(config: Option<PathBuf>, options: PetOptions) -> Result<ExitCode> {
    let (path, settings) =
        (locate(config, Search::SkipWorkingFolder), PetSettings::new(options.pet.as_deref(), false).context("--pet")?);
    mcp::serve(move || Ok(Config::load(path.as_deref())?.only(Server::pets(settings.clone()))))
        .await
        .map(|_| ExitCode::SUCCESS)
}
