//! What the doors say of a runtime as a whole, in place of the builder's single settings.

use std::path::PathBuf;
use std::time::Duration;

use super::{Server, StdioGateway};
use crate::call::CallSettings;
use crate::orchestrator::RunSettings;
use crate::policy::Policy;
use crate::poll::PollSettings;
use crate::protocol::mcp::MAX_MESSAGE_SIZE;
use crate::throttle::Limit;

/// What can be changed while Sentinel runs.
pub struct Setup {
    pub servers: Vec<Server>,
    pub stdio_gateway: Option<StdioGateway>,
    pub policy: Policy,
    pub approvals_expire: Duration,
    pub limits: Vec<Limit>,
    /// For each principal.
    pub max_held: usize,
    pub polls: PollSettings,
    pub runs: RunSettings,
    pub max_message_size: usize,
    /// Hosts that `registerMcpServer` accepts, besides loopback and dotless names.
    pub registrable_hosts: Vec<String>,
    /// Whether the servers that were added through the API are mounted.
    pub takes_registered: bool,
    /// Files that the built-in tools must not reach, besides the data folder and the database.
    pub hidden: Vec<PathBuf>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            stdio_gateway: None,
            policy: Policy::default(),
            approvals_expire: Duration::from_secs(24 * 3600),
            limits: Vec::new(),
            max_held: 2_000,
            polls: PollSettings::default(),
            runs: RunSettings::default(),
            max_message_size: MAX_MESSAGE_SIZE,
            registrable_hosts: Vec::new(),
            takes_registered: true,
            hidden: Vec::new(),
        }
    }
}

impl Setup {
    pub(super) fn call_settings(&self) -> CallSettings {
        CallSettings { expire: self.approvals_expire, max_held: self.max_held }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifespan {
    Long,
    /// One command: servers start only when needed, and nobody else's work is adopted.
    Short,
}
