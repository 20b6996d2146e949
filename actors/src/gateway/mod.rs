//! Clients for upstream MCP servers: supervised stdio children, and servers reached over HTTP.
//!
//! A [`link::Link`] is one connection in one protocol revision, over any transport. [`McpServer`] hides both, and
//! makes every server behave like a 2026-07-28 one. That revision is the "modern" era; earlier ones are "legacy".

mod confine;
mod error;
mod exchange;
mod handshake;
mod http;
mod instances;
mod link;
mod listing;
mod oauth;
mod pacing;
mod pending;
mod plain;
mod questions;
mod read_budget;
mod runner;
mod server;
mod side_lists;
mod sole_client;
mod stdio;
mod task_guard;
mod tasks;
mod watching;

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::broadcast;

pub(crate) use confine::Jailer;
pub use confine::{ENTER_JAIL, HostPattern, enter_jail};
pub(crate) use instances::Instances;
pub use instances::{CALLER_NAME, InstanceSettings, Sharing};
pub use oauth::{AccountKind, CALLBACK_PATH, CLIENT_DOCUMENT_PATH, GrantType, OAuthSettings, client_document};
pub(crate) use oauth::{OAuth, OAuthServices, PendingLogin};
pub(crate) use plain::PlainServer;
pub(crate) use runner::RunnerServer;
pub(crate) use server::{Address, McpServer};
pub use sole_client::SoleClient;
pub(crate) use stdio::supervisor::Gateways;

use crate::protocol::mcp::{Client, Revision};
use crate::redact::Secrets;
use crate::types::tool::ServerEvent;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UpstreamSettings {
    pub max_message_size: usize,
    /// The timeout of a call.
    pub timeout: Duration,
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
    /// How often the server has said that its lists may have changed.
    list_changes: AtomicU64,
    sole_client: Option<SoleClient>,
    pacer: pacing::Pacer,
    read_budget: read_budget::ReadBudget,
    /// The account that its HTTP requests are made as.
    account: Option<Arc<oauth::Account>>,
    /// Set for a confined server.
    jailer: Option<Arc<Jailer>>,
}

impl Upstream {
    pub fn new(name: &str, settings: UpstreamSettings, secrets: Secrets, sole_client: Option<SoleClient>) -> Self {
        Self {
            name: name.into(),
            settings,
            secrets,
            events: broadcast::Sender::new(256),
            list_changes: AtomicU64::new(0),
            sole_client,
            pacer: pacing::Pacer::default(),
            read_budget: read_budget::ReadBudget::default(),
            account: None,
            jailer: None,
        }
    }

    pub fn confined_by(self, jailer: Option<Arc<Jailer>>) -> Self {
        Self { jailer, ..self }
    }

    fn refused_hosts(&self) -> Vec<String> {
        self.jailer.as_ref().map(|jailer| jailer.refused_hosts()).unwrap_or_default()
    }

    /// Signs its requests in as the account of this principal, or as the shared one.
    pub fn signed_in(self, oauth: Option<&Arc<OAuth>>, principal: Option<&str>) -> Arc<Self> {
        Arc::new(Self { account: oauth.map(|oauth| oauth.account(principal)), ..self })
    }

    fn without_tokens<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.account.as_ref().map_or(text.into(), |account| account.without_tokens(text))
    }

    fn client(&self) -> Option<Arc<Client>> {
        self.sole_client.as_ref()?.get()
    }

    async fn wait_for_client(&self) {
        if let Some(client) = &self.sole_client {
            client.wait().await;
        }
    }

    fn emit(&self, event: ServerEvent) {
        if matches!(event, ServerEvent::ListChanged(_) | ServerEvent::Connected) {
            self.list_changes.fetch_add(1, Relaxed);
        }
        let _ = self.events.send(event);
    }

    /// Prepares text from the server for a log or an error: truncates it, and removes secrets and control characters.
    fn sanitize(&self, text: &[u8]) -> String {
        let text = self.without_tokens(&text[..text.len().min(64 * 1024)]);
        let text = String::from_utf8_lossy(&text[..text.len().min(8192)]);
        self.secrets.excerpt(text.trim(), 400).replace(char::is_control, " ")
    }
}
