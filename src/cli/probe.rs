//! Probes servers with a temporary ledger, so that the real one is not touched.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use sentinel_actors::Runtime;
use sentinel_actors::internal::{Item, Lifespan, Setup};

use super::output::counted;
use crate::terminal;

#[derive(clap::Args)]
pub struct TimeoutOption {
    /// How long each server may take to start
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub struct ServerProbe {
    pub server: String,
    pub tools: Result<Vec<std::sync::Arc<Item>>, String>,
}

impl ServerProbe {
    pub fn line(&self) -> String {
        terminal::visible(&match &self.tools {
            Ok(tools) => format!("ok      {}: {}", self.server, counted(tools.len(), "tool")),
            Err(why) => format!("FAILED  {}: {why}", self.server),
        })
    }
}

/// Starts every server, lists its tools, and stops it.
pub async fn probe_servers(setup: Setup, TimeoutOption { timeout }: &TimeoutOption) -> Result<Vec<ServerProbe>> {
    let scratch = tempfile::tempdir()?;
    let runtime = Runtime::builder(scratch.path()).setup(setup, Lifespan::Short).start().await?;
    let probes = runtime.catalog().servers().into_iter().map(async |server| {
        let tools = match tokio::time::timeout(*timeout, runtime.sync(&server.name)).await {
            Ok(Ok(_)) => Ok(runtime.catalog().tools_of(&server.name).await),
            Ok(Err(error)) => Err(error
                .to_string()
                .split_once("could not be listed: ")
                .map_or_else(|| error.to_string(), |(_, why)| why.into())),
            Err(_) => Err(format!("it did not answer within {} (--timeout)", humantime::format_duration(*timeout))),
        };
        ServerProbe { server: server.name, tools }
    });
    let probes = join_all(probes).await;
    runtime.shutdown().await;
    Ok(probes)
}
