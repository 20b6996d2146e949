use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::{Selection, names};
use crate::gateway::OAuth;
use crate::ledger::StoredServer;
use crate::policy::{FileSystem, RuleSet};
use crate::redact::Secrets;
use crate::types::tool::ToolServer;

/// A live server and its catalogue settings. Once removed, it stops when the last call that holds it ends.
pub(crate) struct Mount {
    pub name: Arc<str>,
    /// The prefix added to its tools' names, such as `files.`. It may be empty.
    pub prefix: String,
    /// Whether a name that already starts with the prefix is left as it is, rather than prefixed twice.
    pub dedups_prefix: bool,
    /// Other prefixes under which its tools may be called.
    pub aliases: Vec<String>,
    pub server: Arc<dyn ToolServer>,
    /// The server's URL or a placeholder. It is safe to display.
    pub location: String,
    /// Equal on two nodes exactly when they would reach the same server.
    pub fingerprint: String,
    pub stored: StoredServer,
    pub start: StartMode,
    pub selection: Selection,
    /// Whether Sentinel itself defines its tools. A new release may reword them without changing what they do.
    pub is_built_in: bool,
    /// Whether its command starts Docker's MCP gateway.
    pub is_docker_gateway: bool,
    /// Whether the server also receives calls to names that it does not list.
    pub accepts_unlisted: bool,
    pub timeout: Duration,
    /// Its held calls expire after this long, if that is shorter than the general approval expiry.
    pub max_wait: Option<Duration>,
    pub is_pollable: bool,
    /// Its tools are a coding agent's own, which only a hook proposes and which the agent runs.
    pub is_run_by_caller: bool,
    /// Whether its tools are withheld when their definitions change.
    pub pins: bool,
    /// A hint to show if the server lists no tools.
    pub empty_hint: Option<String>,
    /// A hidden tool that only the server itself proposes, and that always needs approval.
    pub internal_tool: Option<&'static str>,
    pub max_in_flight: usize,
    pub slots: Arc<Semaphore>,
    pub default_rules: Option<RuleSet>,
    pub base_folder: Option<&'static str>,
    pub files: FileSystem,
    pub secrets: Secrets,
    /// Set for an HTTP server that may ask for a login.
    pub oauth: Option<Arc<OAuth>>,
    /// The version of the config that it first appeared in. Older rules were not written for it.
    pub config_version: u64,
}

/// When a server is first listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartMode {
    Eager,
    OnDemand,
    /// Only by an explicit sync.
    OnSync,
}

impl Mount {
    /// Whether it has no prefix, and could offer any name. The built-in tools have fixed names.
    pub(super) fn is_catch_all(&self) -> bool {
        self.prefix.is_empty() && self.accepts_unlisted
    }

    /// Strips this server's prefix from a name. Aliases and the exposed form of the prefix are accepted too.
    pub(super) fn strip_prefix<'a>(&self, name: &'a str) -> Option<&'a str> {
        if self.prefix.is_empty() {
            return None;
        }
        let mut prefixes = std::iter::once(&self.prefix).chain(&self.aliases);
        prefixes
            .find_map(|prefix| name.strip_prefix(prefix))
            .or_else(|| name.strip_prefix(&names::exposed_stem(&self.prefix)))
    }
}
