//! Runs a config's servers with a temporary ledger, so that the real one is not touched.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use sentinel_actors::Runtime;
use sentinel_actors::internal::{Item, Lifespan, ServerInfo, Setup};
use tempfile::TempDir;

use super::output::counted;
use crate::config::Config;
use crate::terminal;

#[derive(clap::Args)]
pub struct TimeoutOption {
    /// How long each server may take to start
    #[arg(long, default_value = "60s", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
}

pub struct ServerProbe {
    pub server: String,
    pub tools: Result<Vec<std::sync::Arc<Item>>, String>,
    /// It asks for a token. Logins are in the real ledger, so the probe has none.
    pub needs_login: bool,
}

impl ServerProbe {
    pub fn line(&self) -> String {
        terminal::visible(&match &self.tools {
            Ok(tools) => format!("ok      {}: {}", self.server, counted(tools.len(), "tool")),
            Err(_) if self.needs_login => {
                format!("login   {0}: it uses OAuth; run `sentinel login {0}` unless you have", self.server)
            }
            Err(why) => format!("FAILED  {}: {why}", self.server),
        })
    }
}

pub struct Scratch {
    pub runtime: Runtime,
    _folder: TempDir,
}

impl Scratch {
    pub async fn start(setup: Setup) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self {
            runtime: Runtime::builder(folder.path()).setup(setup, Lifespan::Short).start().await?,
            _folder: folder,
        })
    }

    /// The real data folder stays protected, so that calls are judged as they would be by `serve`.
    pub async fn of(Config { mut setup, storage, .. }: Config) -> Result<Self> {
        setup.other_data.extend(storage.files());
        Self::start(setup).await
    }

    /// Starts every server, and lists its tools.
    pub async fn probe(&self, TimeoutOption { timeout }: &TimeoutOption) -> Vec<ServerProbe> {
        let runtime = &self.runtime;
        let probes = runtime.catalog().servers().into_iter().map(async |server| {
            let tools = match tokio::time::timeout(*timeout, runtime.sync(&server.name)).await {
                Ok(Ok(_)) => Ok(runtime.catalog().tools_of(&server.name).await),
                Ok(Err(error)) => Err(error
                    .to_string()
                    .split_once("could not be listed: ")
                    .map_or_else(|| error.to_string(), |(_, why)| why.into())),
                Err(_) => Err(format!("it did not answer within {} (--timeout)", humantime::format_duration(*timeout))),
            };
            let is_waiting = |now: &ServerInfo| now.name == server.name && now.needs_login && now.is_challenged;
            ServerProbe { needs_login: runtime.catalog().servers().iter().any(is_waiting), server: server.name, tools }
        });
        join_all(probes).await
    }

    pub async fn close(self) {
        self.runtime.shutdown().await;
    }
}
