use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Outcome;
use super::context::{Approval, CallRequest};
use crate::ledger::{Origin, ReleaseKeys};
use crate::types::arguments::Arguments;
use crate::types::principal::Principal;
use crate::types::tool::{Kind, Observer, Payload};

/// A call that somebody would like to make.
#[must_use]
pub struct Proposal {
    pub(super) request: Box<CallRequest>,
    idempotency_key: Option<String>,
    joins_retries: bool,
    pub(super) options: CallOptions,
}

impl Proposal {
    /// A call of `tool`, under any of its names.
    pub fn new(principal: Principal, tool: impl Into<String>, arguments: Arguments) -> Self {
        Self::through(CallSource::default(), principal, tool.into(), Payload { arguments, ..Payload::default() })
    }

    /// Makes a repeat with the same key, by the same principal, return this call rather than start another.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }

    #[doc(hidden)]
    pub fn through(source: CallSource, principal: Principal, name: String, payload: Payload) -> Self {
        let CallSource { kind, origin, joins_retries, flaw, options } = source;
        let request = Box::new(CallRequest {
            kind,
            spelling: name,
            principal,
            approval: Approval::for_new_call(origin.frontend),
            origin,
            payload,
            flaw,
            is_hypothetical: false,
            is_explained: false,
            context: Default::default(),
        });
        Self { request, idempotency_key: None, joins_retries, options }
    }

    pub(super) fn into_parts(self) -> (Box<CallRequest>, RetryKeys, CallOptions) {
        let Self { request, idempotency_key, joins_retries, options } = self;
        (request, RetryKeys { idempotency_key, joins_held: joins_retries, release: None }, options)
    }
}

/// How a repeated request finds the call that it repeats.
pub(super) struct RetryKeys {
    pub idempotency_key: Option<String>,
    pub joins_held: bool,
    /// Set if the caller is to run the call itself.
    pub release: Option<ReleaseKeys>,
}

/// What a front end knows about a proposal.
#[derive(Default)]
pub struct CallSource {
    pub kind: Kind,
    pub origin: Origin,
    /// An identical request is the same call, for as long as this one is held or its outcome is uncollected.
    pub joins_retries: bool,
    /// Why the arguments could not be read. The call is then recorded as blocked.
    pub flaw: Option<String>,
    pub options: CallOptions,
}

/// How the caller follows a running call.
#[derive(Clone, Default)]
pub struct CallOptions {
    pub observer: Option<Observer>,
    pub cancel: Option<CancellationToken>,
    pub detach: Detach,
    /// Nothing stops the caller's task before the call returns, so the call needs no task of its own.
    pub stays: bool,
}

/// When the caller is told that the call is running, and collects its outcome later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detach {
    #[default]
    Never,
    /// When the server turns the call into a task.
    IfSlow,
    AtOnce,
}

/// Lets a detached call answer its caller before it has ended.
#[derive(Default)]
pub(super) struct EarlyReply(pub Option<oneshot::Sender<Outcome>>);

/// Which task a call runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TaskMode {
    /// The caller's task.
    InPlace,
    /// A task of its own.
    Spawned,
    /// A task of its own, which may answer the caller before it ends.
    Detachable,
}

impl CallOptions {
    pub(super) fn task_mode(&self) -> TaskMode {
        match self.detach {
            Detach::Never if self.stays => TaskMode::InPlace,
            Detach::Never => TaskMode::Spawned,
            Detach::IfSlow | Detach::AtOnce => TaskMode::Detachable,
        }
    }
}
