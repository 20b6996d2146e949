//! A client for a Sentinel that runs elsewhere.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::protocol::json::{self, Object, RawValue};
use crate::types::arguments::Arguments;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::status::CallStatus;
use crate::util::net::{self, Endpoint};

const OUTCOME_FIELDS: &str = "{ id: toolCallId status: finalStatus reason result }";
const MAX_RESPONSE_BYTES: usize = 1 << 30;

/// A running `sentinel serve`, reached over GraphQL.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let sentinel = sentinel_actors::Remote::new("http://127.0.0.1:8000")?;
/// let outcome = sentinel.propose("fs.list_dir", &Default::default()).await?;
/// println!("{}: {:?}", outcome.status, outcome.result);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Remote(Endpoint);

/// The current outcome of a call on a [`Remote`].
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct RemoteOutcome {
    /// The call's id.
    pub id: CallId,
    /// The call's status.
    pub status: CallStatus,
    /// A sentence that explains the status.
    pub reason: String,
    /// The tool's text, or JSON text where it returned a structure.
    pub result: Option<String>,
}

/// A call that is waiting for approval on a [`Remote`].
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct RemoteHeldCall {
    /// The call's id.
    pub id: CallId,
    /// The name of the tool.
    pub tool: String,
    /// The principal that made the call.
    pub principal: String,
    /// The call's arguments, redacted.
    pub arguments: Arguments,
}

/// Returns the endpoint for `route` on the Sentinel at `url`, ignoring a trailing `/graphql` or `/mcp` in `url`.
#[doc(hidden)]
pub fn route(url: &str, route: &str) -> Result<Endpoint> {
    let url = url.trim().trim_end_matches('/');
    let base = url.strip_suffix("/graphql").or_else(|| url.strip_suffix("/mcp")).unwrap_or(url);
    Endpoint::new(base, [])
        .and_then(|base| base.join(route))
        .map_err(|problem| Error::Invalid(format!("Sentinel's URL: {problem}")))
}

/// Returns the value of the only field in a GraphQL response, or the response's first error.
#[doc(hidden)]
pub fn only_field<T: DeserializeOwned>(answer: &RawValue) -> Result<T> {
    let answer = Object::open_or_empty(Some(answer));
    if let Some(error) = answer.read::<Vec<Object>>("errors").unwrap_or_default().first() {
        let kind = match error.child("extensions").string("code").as_deref() {
            Some("INVALID") => Error::Invalid,
            Some("NOT_FOUND") => Error::NotFound,
            Some("FORBIDDEN") => Error::Forbidden,
            Some("CONFLICT") => Error::Conflict,
            Some("THROTTLED") => Error::Throttled,
            _ => Error::Unavailable,
        };
        return Err(kind(error.read("message").unwrap_or_default()));
    }
    let value = answer.child("data").iter().next().and_then(|(_, value)| json::read(value));
    value.ok_or_else(|| {
        Error::Unavailable("Sentinel's answer is not what was asked for; check that its version matches".into())
    })
}

impl Remote {
    /// Creates a client for the Sentinel at this URL, without connecting.
    pub fn new(url: &str) -> Result<Self> {
        route(url, "graphql").map(Self)
    }

    /// Sends this key with every request.
    pub fn key(self, key: &str) -> Result<Self> {
        self.0.bearer(key).map(Self).map_err(Error::Invalid)
    }

    /// Submits a call for policy evaluation, and runs it if it is allowed.
    pub async fn propose(&self, tool: &str, arguments: &Arguments) -> Result<RemoteOutcome> {
        let query = format!(
            "mutation($tool: String!, $args: JSON!) {{ proposeToolCall(tool: $tool, args: $args) {OUTCOME_FIELDS} }}"
        );
        self.ask(&query, &Object::new().with("tool", tool).with("args", arguments)).await
    }

    /// Waits until a held call has been decided and, if it was approved, has run.
    pub async fn wait(&self, call: CallId) -> Result<RemoteOutcome> {
        loop {
            let query = format!("query($id: String!) {{ awaitToolCall(toolCallId: $id) {OUTCOME_FIELDS} }}");
            let outcome: RemoteOutcome = self.ask(&query, &Object::new().with("id", &call)).await?;
            if !outcome.status.is_in_progress() {
                return Ok(outcome);
            }
        }
    }

    /// Returns the held calls that this key may see, newest first.
    pub async fn pending(&self, limit: u16) -> Result<Vec<RemoteHeldCall>> {
        let query = "query($limit: Int!) { pendingApprovals(limit: $limit) { id tool: toolName principal arguments: argsRedacted } }";
        self.ask(query, &Object::new().with("limit", &limit)).await
    }

    /// Approves a held call, and waits for it to run.
    pub async fn approve(&self, call: CallId, note: Option<&str>) -> Result<RemoteOutcome> {
        self.decide("approveToolCall", call, note).await
    }

    /// Denies a held call. The note goes to its caller.
    pub async fn deny(&self, call: CallId, note: Option<&str>) -> Result<RemoteOutcome> {
        self.decide("denyToolCall", call, note).await
    }

    async fn decide(&self, mutation: &str, call: CallId, note: Option<&str>) -> Result<RemoteOutcome> {
        let query = format!(
            "mutation($id: String!, $note: String) {{ {mutation}(toolCallId: $id, note: $note) {OUTCOME_FIELDS} }}"
        );
        let answer: json::Raw = self.ask(&query, &Object::new().with("id", &call).with("note", &note)).await?;
        // If there was no pending call to decide, the response has a reason but no status.
        json::read(&answer)
            .ok_or_else(|| Error::Conflict(Object::open_or_empty(Some(&answer)).read("reason").unwrap_or_default()))
    }

    /// Runs any GraphQL operation that has one top-level field, and returns that field's value.
    pub async fn ask<T: DeserializeOwned>(&self, query: &str, variables: &impl serde::Serialize) -> Result<T> {
        let request = json::text(
            &Object::new()
                .with("query", query)
                .with("variables", &Arguments::new(variables).map_err(|error| Error::Invalid(error.to_string()))?),
        );
        let (response, url) =
            (async { net::read_body(self.0.post(request).await?, MAX_RESPONSE_BYTES).await }, self.0.shown());
        let body = response.await.map_err(|error| {
            Error::Unavailable(format!("no answer from {url}; is `sentinel serve` running there?: {error}"))
        })?;
        only_field(
            serde_json::from_slice(&body)
                .map_err(|_| Error::Unavailable(format!("{url} did not answer with GraphQL; check the URL")))?,
        )
    }
}
