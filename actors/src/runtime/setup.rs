//! A runtime's whole configuration as one value, which is how the front ends give it.

use std::path::PathBuf;
use std::time::Duration;

use super::server::add_registered;
use super::{Server, StdioGateway};
use crate::gateway::SoleClient;
use crate::orchestrator::RunSettings;
use crate::policy::{Access, ApprovalSettings, Policy, Settings};
use crate::poll::PollSettings;
use crate::protocol::mcp::MAX_MESSAGE_SIZE;
use crate::throttle::Limit;

/// The settings that can be changed while Sentinel runs.
pub struct Setup {
    pub servers: Vec<Server>,
    pub stdio_gateway: Option<StdioGateway>,
    pub policy: Policy,
    pub access: Access,
    pub approvals_expire: Duration,
    pub max_grant: Duration,
    pub hold: Duration,
    pub limits: Vec<Limit>,
    /// How many held calls each principal may have.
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
    /// Further files that the config depends on. Like the hidden ones, a tool needs approval to touch them.
    pub inputs: Vec<PathBuf>,
    /// Data that no tool may touch, besides this runtime's own.
    pub other_data: Vec<PathBuf>,
    /// Set if the process serves one client. It is read only at start-up.
    pub sole_client: Option<SoleClient>,
    /// How long a list request waits for servers that are starting.
    pub startup_wait: Duration,
    /// Where people reach the console, without a final slash.
    pub public_url: Option<String>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            stdio_gateway: None,
            policy: Policy::default(),
            access: Access::default(),
            approvals_expire: ApprovalSettings::default().expire,
            max_grant: ApprovalSettings::default().max_grant,
            hold: ApprovalSettings::default().hold,
            limits: Vec::new(),
            max_held: ApprovalSettings::default().max_held,
            polls: PollSettings::default(),
            runs: RunSettings::default(),
            max_message_size: MAX_MESSAGE_SIZE,
            registrable_hosts: Vec::new(),
            takes_registered: true,
            hidden: Vec::new(),
            inputs: Vec::new(),
            other_data: Vec::new(),
            sole_client: None,
            public_url: None,
            startup_wait: crate::catalog::DEFAULT_STARTUP_WAIT,
        }
    }
}

impl Setup {
    /// Adds servers that were registered through the API.
    pub fn take_in(&mut self, registered: Vec<Server>) {
        add_registered(&mut self.servers, registered);
    }

    /// Moves out the parts that the Policy actor owns.
    pub(super) fn take_settings(&mut self) -> Settings {
        Settings {
            policy: std::mem::take(&mut self.policy),
            access: std::mem::take(&mut self.access),
            limits: std::mem::take(&mut self.limits),
            approvals: ApprovalSettings {
                expire: self.approvals_expire,
                max_held: self.max_held,
                max_grant: self.max_grant,
                hold: self.hold,
                serves_one_client: self.sole_client.is_some(),
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifespan {
    Long,
    /// The node serves one command. Its servers start only when needed, and it adopts no other node's work.
    Short,
}
