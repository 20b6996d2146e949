//! A runtime together with the settings that the front ends read. A reload replaces both.

use std::sync::Arc;

use anyhow::Result;
use arc_swap::ArcSwap;
use sentinel_actors::internal::{Lifespan, SoleClient};
use sentinel_actors::{Builder, Runtime};

use crate::config::{Config, Settings};

#[derive(Clone)]
pub struct Node {
    pub runtime: Runtime,
    pub settings: Arc<ArcSwap<Settings>>,
    /// Set if the process serves one client, whom its servers are then told of.
    pub sole_client: Option<SoleClient>,
}

impl Node {
    pub async fn start(config: Config, lifespan: Lifespan) -> Result<Self> {
        let Config { storage, setup, settings, .. } = config;
        let sole_client = setup.sole_client.clone();
        let mut builder =
            Runtime::builder(storage.folder).flush_every_commit(storage.flush_every_commit).setup(setup, lifespan);
        builder = storage.retain.into_iter().fold(storage.audit_outputs.add_to(builder), Builder::retain);
        if let Some(database) = storage.database {
            builder = builder.database(database);
        }
        if let Some(key) = storage.secret_key {
            builder = builder.secret_key(key);
        }
        let runtime = builder.start().await?;
        // A hook or a one-off command would have to wait for the collector before it exits.
        if lifespan == Lifespan::Long {
            runtime.node().start_telemetry();
        }
        Ok(Self { runtime, settings: Arc::new(ArcSwap::from_pointee(settings)), sole_client })
    }
}
