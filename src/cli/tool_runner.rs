//! `sentinel tool-runner`.

use std::path::PathBuf;
use std::process::ExitCode;

use actix_web::web;
use anyhow::{Result, bail};
use sentinel_actors::internal::KeyHash;
use sentinel_actors::internal::ToolRunner;

use super::serve::bind;
use super::signal::stop_signal;
use crate::config::{self, Search, locate, variable};
use crate::http::runner::{self, Runner, RunnerAuth};

#[derive(clap::Args)]
pub struct Options {
    /// The address to listen on; beyond loopback, MCP_TOOL_RUNNER_TOKEN must be set
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, default_value_t = 8100)]
    port: u16,
}

pub async fn run(config: Option<PathBuf>, Options { host, port }: Options) -> Result<ExitCode> {
    let stop = stop_signal()?;
    let (gateway, max_message_size) = config::tool_runner(locate(config, Search::Everywhere).as_deref())?;
    let listener = bind(&host, port)?;
    let address = listener.local_addr()?;
    let auth = match variable("MCP_TOOL_RUNNER_TOKEN") {
        Some(token) => RunnerAuth::Token(KeyHash::of(token.trim())),
        None if address.ip().is_loopback() => RunnerAuth::Local,
        None if config::auth_is_off()? => {
            log::warn!("SENTINEL_AUTH=none: whoever can reach this runner can call its tools, past all policy");
            RunnerAuth::Open
        }
        None => bail!(
            "whoever can reach the tool runner can call its tools, so on {host} it needs MCP_TOOL_RUNNER_TOKEN; give `serve` the same one"
        ),
    };
    let runner = web::Data::new(Runner { tools: ToolRunner::start(gateway, max_message_size), auth, max_message_size });
    let server = runner::serve(runner.clone(), listener)?;
    let (handle, serving) = (server.handle(), actix_web::rt::spawn(server));
    log::info!("listening on http://{address} (the tool runner)");
    stop.await;
    handle.stop(true).await;
    runner.tools.stop().await;
    serving.await??;
    Ok(ExitCode::SUCCESS)
}
