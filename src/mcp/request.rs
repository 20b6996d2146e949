//! A client's request, and the outbox for its answer.

use std::sync::Arc;

use sentinel_actors::internal::Requester;
use sentinel_actors::internal::telemetry::Span;
use sentinel_actors::json::{Object, Raw, RawValue};
use sentinel_actors::mcp::{Client, Era, RpcError, code};
use sentinel_actors::{Error, Principal, Runtime};
use tokio_util::sync::CancellationToken;

use super::Outbox;
use super::session::{Session, SessionEntry};
use crate::node::Node;

pub struct Request {
    pub(super) node: Node,
    pub(super) principal: Principal,
    pub(super) client: Arc<Client>,
    pub(super) id: Raw,
    pub(super) outbox: Outbox,
    pub cancel: CancellationToken,
    pub param_headers: Vec<(String, String)>,
    pub(super) span: Span,
    session_entry: Option<SessionEntry>,
}

impl Request {
    pub fn new(node: &Node, principal: Principal, client: Arc<Client>, id: &RawValue, outbox: Outbox) -> Self {
        Self {
            node: node.clone(),
            principal,
            client,
            id: id.to_owned(),
            outbox,
            cancel: CancellationToken::new(),
            param_headers: Vec::new(),
            span: Span::default(),
            session_entry: None,
        }
    }

    pub(super) fn in_session(self, session: &Arc<Session>) -> Self {
        Self { session_entry: Some(session.enter(&self.id, &self.cancel)), ..self }
    }

    pub(super) fn runtime(&self) -> &Runtime {
        &self.node.runtime
    }

    pub(super) fn era(&self) -> Era {
        self.client.revision.era()
    }

    pub(super) fn session(&self) -> Option<&Arc<Session>> {
        self.session_entry.as_ref().map(|entry| &entry.session)
    }

    /// Completes when the request's session ends, so that waits for that client can stop. Never completes for a request
    /// without a session.
    pub(super) async fn session_ended(&self) {
        match self.session() {
            Some(session) => session.closed.cancelled().await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn requester(&self) -> Requester {
        Requester { principal: self.principal.clone(), client: self.client.clone() }
    }
}

pub(super) fn required(params: &Object, member: &str) -> Result<String, RpcError> {
    params.read(member).ok_or_else(|| RpcError::invalid_params(format!("params.{member} must be a string")))
}

pub(super) fn rpc_error(error: Error) -> RpcError {
    let is_callers_fault = matches!(error, Error::Invalid(_) | Error::NotFound(_) | Error::Conflict(_));
    RpcError::new(if is_callers_fault { code::INVALID_PARAMS } else { code::NOT_CARRIED_OUT }, error.to_string())
}
