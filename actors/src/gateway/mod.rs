//! MCP servers as tools: supervised stdio children, and servers reached over HTTP.
//!
//! A [`link::Link`] is one connection in one revision, over any transport. [`McpServer`] hides which,
//! and presents every server the way 2026-07-28 would.

mod error;
mod exchange;
mod handshake;
mod http;
mod link;
mod listing;
mod pending;
mod plain;
mod questions;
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
    /// For the handshake, and for each page of a list.
    pub startup_timeout: Duration,
    /// How often an idle child is checked for life.
    pub health_interval: Duration,
    pub max_pages: usize,
    /// Skips the probe that finds out which era the server speaks.
    pub revision: Option<Revision>,
}

/// What all the connections to one server share.
pub(crate) struct Upstream {
    name: Arc<str>,
    settings: UpstreamSettings,
    secrets: Secrets,
    events: broadcast::Sender<ServerEvent>,
}

impl Upstream {
    pub fn new(name: &str, settings: UpstreamSettings, secrets: Secrets) -> Arc<Self> {
        Arc::new(Self { name: name.into(), settings, secrets, events: broadcast::Sender::new(256) })
    }

    fn announce(&self, events: ServerEvent) {
        let _ = self.events.send(events);
    }

    /// Text from the server, made fit for a log or an error.
    fn quote(&self, text: &[u8]) -> String {
        let text = String::from_utf8_lossy(&text[..text.len().min(8192)]);
        self.secrets.excerpt(text.trim(), 400).replace(char::is_control, " ")
    }
}
