//! Clients for upstream MCP servers: supervised stdio children, and servers reached over HTTP.
//!
//! A [`link::Link`] is one connection in one protocol revision, over any transport. [`McpServer`] hides both, and
//! makes every server behave like a 2026-07-28 one. That revision is the "modern" era; earlier ones are "legacy".

mod error;
mod exchange;
mod handshake;
mod http;
mod link;
mod listing;
mod pacing;
mod pending;
mod plain;
mod questions;
mod read_budget;
mod runner;
mod server;
mod stdio;
mod task_guard;
mod tasks;
mod watching;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast;

pub(crate) use plain::PlainServer;
pub(crate) use runner::RunnerServer;
pub(crate) use server::McpServer;
pub(crate) use stdio::supervisor::Gateways;

use crate::protocol::mcp::Revision;
use crate::redact::Secrets;
use crate::types::tool::ServerEvent;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UpstreamSettings {
    pub max_message_size: usize,
    /// The timeout for the handshake, and for each page of a list.
    pub startup_timeout: Duration,
    /// How often an idle child gets a health check.
    pub health_interval: Duration,
    pub max_pages: usize,
    /// The configured revision. Setting it skips the detection of the server's era.
    pub revision: Option<Revision>,
}

/// The state shared by all connections to one server.
pub(crate) struct Upstream {
    name: Arc<str>,
    settings: UpstreamSettings,
    secrets: Secrets,
    events: broadcast::Sender<ServerEvent>,
    pacer: pacing::Pacer,
    read_budget: read_budget::ReadBudget,
}

impl Upstream {
    pub fn new(name: &str, settings: UpstreamSettings, secrets: Secrets) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            settings,
            secrets,
            events: broadcast::Sender::new(256),
            pacer: pacing::Pacer::default(),
            read_budget: read_budget::ReadBudget::default(),
        })
    }

    fn emit(&self, event: ServerEvent) {
        let _ = self.events.send(event);
    }

    /// Prepares text from the server for a log or an error: truncates it, and removes secrets and control characters.
    fn sanitize(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(&text[..text.len().min(8192)]);
        self.secrets.excerpt(text.trim(), 400).replace(char::is_control, " ")
    }
}
