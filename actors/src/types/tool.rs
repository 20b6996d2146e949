//! The trait behind every tool, remote or built in, and the values that cross it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

use crate::protocol::json::{Object, Raw};
use crate::protocol::mcp::{Answer, Client, RpcError, content};
use crate::types::arguments::Arguments;
use crate::types::principal::Principal;

/// What a call asks for. All three are governed alike.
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
#[strum(parse_err_ty = crate::types::error::Error, parse_err_fn = crate::types::error::unknown_word)]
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

    /// The member that names one, in a request and in a definition.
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
}

/// Everything that the caller sends. A held call keeps it, encrypted, until it runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Payload {
    pub arguments: Arguments,
    /// The other members of an MCP request's `params`, passed on unread.
    pub extra: Option<Raw>,
    /// `None` for a caller that does not speak MCP, and so cannot be asked anything.
    pub client: Option<Arc<Client>>,
    pub wants_progress: bool,
}

/// What a tool reports while it works.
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
    /// Set when the call goes on after a [`Question`].
    pub round: Option<Round>,
    pub observer: Option<Observer>,
}

#[derive(Clone, Default)]
pub(crate) struct Round {
    pub state: Option<String>,
    /// By the keys of [`Question::requests`].
    pub answers: Option<Raw>,
}

/// In place of an answer: the key under which a client's refusal to answer travels.
pub const REFUSAL: &str = "sentinel/error";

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
    /// To be handed back with the answers.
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

/// Why there is no reply. The difference is what lets a call run at most once.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The tool provably did not get the call.
    #[error("{0}")]
    NotSent(String),
    /// The tool may have got it.
    #[error("{0}")]
    Lost(String),
}

/// News from a server that belongs to no call.
#[derive(Clone, Debug)]
pub(crate) enum ServerEvent {
    ListChanged(Kind),
    /// It came up, or came back, and may offer other things now.
    Connected,
    ResourceUpdated(String),
    /// A log message that can only be about this principal's work.
    Log(Arc<str>, Raw),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ServerState {
    /// Not needed yet.
    #[default]
    Idle,
    Starting,
    Ready,
    /// It failed, and will be tried again.
    Down,
    Stopped,
}

/// How a server's process is doing.
#[derive(Clone, Debug, Default)]
pub struct Health {
    pub state: ServerState,
    pub error: Option<String>,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub exit_code: Option<i32>,
    pub stderr_tail: String,
}

/// Who is asking, for the requests that are not calls.
#[derive(Clone)]
pub struct Requester {
    pub principal: Principal,
    pub client: Arc<Client>,
}

/// Dropping a future that one of these methods returned cancels the work, as far as the server allows.
pub(crate) trait ToolServer: Send + Sync {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>>;

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>>;

    /// The [`Question`] with this state will never be answered.
    fn abandon(&self, _state: &str) {}

    /// Answers `completion/complete`; `None` if the server has no completions.
    fn complete<'a>(&'a self, _params: Object<'a>, _asker: Requester) -> BoxFuture<'a, Option<Answer>> {
        Box::pin(async { None })
    }

    /// Starts reporting changes to a resource, until the matching [`ToolServer::unwatch`].
    fn watch(&self, _uri: String, _asker: Requester) -> BoxFuture<'_, Result<(), RpcError>> {
        Box::pin(async { Ok(()) })
    }

    fn unwatch(&self, _uri: &str) {}

    fn events(&self) -> Option<broadcast::Receiver<ServerEvent>> {
        None
    }

    /// It is no longer one of the servers.
    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// A call ran out of time, so the server may be hung.
    fn suspect(&self) {}

    /// `None` for a server with no process of its own.
    fn health(&self) -> Option<Health> {
        None
    }
}
