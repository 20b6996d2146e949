//! The trait that every tool server implements, remote or built in, and the types that it uses.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::protocol::json::{Object, Raw};
use crate::protocol::mcp::{Answer, Client, RpcError, content};
use crate::types::arguments::Arguments;
use crate::types::principal::Principal;

/// What a call asks for. Policy applies to all three kinds in the same way.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[strum(parse_err_ty = crate::types::error::Error, parse_err_fn = crate::types::error::unknown_variant)]
#[non_exhaustive]
pub enum Kind {
    /// Calling a tool.
    #[default]
    Tool,
    /// Getting a prompt.
    Prompt,
    /// Reading a resource.
    Resource,
}

impl Kind {
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::Tool, Self::Prompt, Self::Resource];

    #[doc(hidden)]
    pub fn method(self) -> &'static str {
        match self {
            Self::Tool => "tools/call",
            Self::Prompt => "prompts/get",
            Self::Resource => "resources/read",
        }
    }

    /// The JSON member that names an item of this kind, in both requests and definitions.
    #[doc(hidden)]
    pub fn name_member(self) -> &'static str {
        if self == Self::Resource { "uri" } else { "name" }
    }
}

/// What a server offers, each definition as the server wrote it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub tools: Vec<Raw>,
    pub prompts: Vec<Raw>,
    pub resources: Vec<Raw>,
    pub templates: Vec<Raw>,
    pub instructions: Option<String>,
    /// The server takes `resources/read`, perhaps for URIs that it does not list.
    pub serves_resources: bool,
    /// The tools are complete, but another list is still to come.
    pub is_partial: bool,
    /// `None` if the listing holds until the server reports a change.
    pub lifetime: Option<Lifetime>,
}

/// How long a listing may be used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lifetime {
    /// For answering list requests, and for names that it lacks.
    pub for_lists: Duration,
    /// For calls to what it lists.
    pub for_calls: Duration,
}

/// Everything that the caller sends. A held call keeps it, encrypted, until it runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Payload {
    pub arguments: Arguments,
    /// The other members of an MCP request's `params`, forwarded without being interpreted.
    pub extra: Option<Raw>,
    /// `None` for a caller that does not speak MCP, and so cannot be asked anything.
    pub client: Option<Arc<Client>>,
    pub wants_progress: bool,
    /// The `Mcp-Param-*` headers of a modern request, decoded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub param_headers: Vec<(String, String)>,
}

impl Payload {
    pub(crate) fn size(&self) -> usize {
        self.arguments.as_str().len() + self.extra.as_ref().map_or(0, |extra| extra.get().len())
    }
}

/// A notification that a tool sends during a call.
#[derive(Clone, Debug)]
pub enum Report {
    /// The `params` of a progress notification, with the server's token still in them.
    Progress(Raw),
    /// The `params` of a log message.
    Log(Raw),
    /// The server turned the call into a task, so it may take long.
    Detached,
}

pub type Observer = Arc<dyn Fn(Report) + Send + Sync>;

pub(crate) struct Request {
    pub kind: Kind,
    /// The server's own name for the tool or prompt, or the resource's URI.
    pub name: Arc<str>,
    pub principal: Principal,
    pub payload: Payload,
    /// Set when the call resumes after a [`Question`].
    pub round: Option<Round>,
    pub observer: Option<Observer>,
}

#[derive(Clone, Default)]
pub(crate) struct Round {
    pub state: Option<String>,
    /// The answers, under the same keys as [`Question::requests`].
    pub answers: Option<Raw>,
}

/// The key of the error that replaces an answer when a client refuses to answer a question.
pub const REFUSAL_KEY: &str = "sentinel/error";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Result(Raw),
    Error(RpcError),
    Question(Question),
}

/// How long a tool's question waits for its answer.
pub const QUESTION_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(600);

/// A tool needs something from its caller before it can finish.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    /// MCP's `inputRequests`.
    pub requests: Raw,
    /// Opaque state that must be returned with the answers.
    pub state: Option<String>,
}

impl Reply {
    pub(crate) fn text(text: &str) -> Self {
        Self::Result(content::text_result(text).to_raw())
    }

    pub(crate) fn tool_error(text: &str) -> Self {
        Self::Result(content::error_result(text).to_raw())
    }
}

/// Why a call has no reply. Sentinel relies on this distinction to run a call at most once.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The tool definitely did not receive the call.
    #[error("{0}")]
    NotSent(String),
    /// The tool may have received the call.
    #[error("{0}")]
    Lost(String),
}

/// A server event that is not tied to a call.
#[derive(Clone, Debug)]
pub(crate) enum ServerEvent {
    ListChanged(Kind),
    /// The server connected or reconnected, so its listing may have changed.
    Connected,
    /// `only_for` names the principal whose own instance reported it.
    ResourceUpdated {
        uri: String,
        only_for: Option<Arc<str>>,
    },
    /// A log message that can only be about this principal's work.
    Log(Arc<str>, Raw),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ServerState {
    /// The server has not been needed yet.
    #[default]
    Idle,
    Starting,
    Ready,
    /// The server failed and will be retried.
    Down,
    Stopped,
}

/// The state of a server's process.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub state: ServerState,
    pub error: Option<String>,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub exit_code: Option<i32>,
    pub stderr_tail: String,
    /// The copies of the server that run for one principal or session each.
    pub instances: Vec<InstanceHealth>,
    /// The hosts that a confined server has asked for, and may not reach.
    pub refused_hosts: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct InstanceHealth {
    pub principal: String,
    pub session: Option<String>,
    pub health: Health,
}

/// The sender of a request that is not a call.
#[derive(Clone)]
pub struct Requester {
    pub principal: Principal,
    pub client: Arc<Client>,
}

/// Dropping a future that one of these methods returned cancels the work, as far as the server allows.
pub(crate) trait ToolServer: Send + Sync {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>>;

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>>;

    /// Tells the server that the [`Question`] with this state will never be answered.
    fn abandon(&self, _state: &str) {}

    /// Answers `completion/complete`; `None` if the server has no completions.
    fn complete<'a>(&'a self, _params: Object<'a>, _requester: Requester) -> BoxFuture<'a, Option<Answer>> {
        Box::pin(async { None })
    }

    /// Starts reporting changes to a resource, until the matching [`ToolServer::unwatch`].
    fn watch(&self, _uri: String, _requester: Requester) -> BoxFuture<'_, Result<(), RpcError>> {
        Box::pin(async { Ok(()) })
    }

    fn unwatch(&self, _uri: &str, _principal: &str) {}

    fn events(&self) -> Option<broadcast::Receiver<ServerEvent>> {
        None
    }

    /// Shuts the server down after it has been removed.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Says that this principal waits for the server's first listing.
    fn wanted_by(&self, _principal: &Principal) {}

    /// Reports that one of this principal's calls timed out, so the server may be hung.
    fn request_health_check(&self, _principal: &Principal) {}

    /// Brings [`ToolServer::health`] up to date, for a server that nothing watches.
    fn check(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// Returns the server's state, or `None` if nothing is known beyond its last listing.
    fn health(&self) -> Option<Health> {
        None
    }
}
