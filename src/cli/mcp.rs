//! `sentinel mcp`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use futures_util::FutureExt;

use sentinel_actors::internal::{Access, Lifespan, SoleClient, route};

use super::signal::stop_signal;
use super::{Global, harness};
use crate::config::{Config, Search, locate, variable};
use crate::node::Node;
use crate::{reload, stdio};

pub async fn run(global: Global, options: harness::Options) -> Result<ExitCode> {
    if let Some(url) = global.url {
        let endpoint =
            variable("SENTINEL_KEY").iter().try_fold(route(&url, "mcp")?, |endpoint, key| endpoint.bearer(key));
        stdio::bridge::run(endpoint.map_err(anyhow::Error::msg)?, stop_signal()?.map(drop)).await;
        return Ok(ExitCode::SUCCESS);
    }
    let path = locate(global.config, Search::SkipWorkingFolder);
    super::serve::log_config_path(path.as_deref());
    if path.is_none() && std::path::Path::new("sentinel.toml").exists() {
        log::warn!("`sentinel mcp` does not read ./sentinel.toml unless --config names it");
    }
    let found = harness::servers(options).await?;
    serve(move || Config::load_with(path.as_deref(), &found)).await.map(|_| ExitCode::SUCCESS)
}

/// Runs a node whose only front end is standard input and output.
pub async fn serve(load: impl Fn() -> Result<Config> + 'static) -> Result<stdio::server::ExitReason> {
    // The client may kill this node at any time, so the node must not take over agent runs that need a model.
    let load = move || {
        load().map(|mut config| {
            config.setup.runs.model = None;
            config
        })
    };
    let (stop, mut config) = (stop_signal()?, load()?);
    config.setup.sole_client = Some(SoleClient::default());
    let key = variable("SENTINEL_KEY");
    let identify = move |access: &Access| match &key {
        Some(key) => access.holder_of(key).context("SENTINEL_KEY is none of the keys in the config"),
        None => access
            .keyless_local()
            .context("the config has [keys], so set SENTINEL_KEY to one of them in the client's entry for Sentinel"),
    };
    let principal = identify(&config.setup.access)?;
    let files = reload::Loaded::of(&config);
    let node = Node::start(config, Lifespan::Long).await?;
    reload::follow(node.clone(), files, load)?;
    Ok(stdio::server::serve(&node, principal, identify, stop).await)
}
