use tokio_util::sync::CancellationToken;

use crate::ledger::Origin;
use crate::types::arguments::Arguments;
use crate::types::principal::Principal;
use crate::types::tool::{Kind, Observer, Payload};

/// A call that somebody would like to make.
#[must_use]
pub struct Proposal {
    pub(super) principal: Principal,
    pub(super) name: String,
    pub(super) payload: Payload,
    pub(super) idempotency_key: Option<String>,
    pub(super) source: CallSource,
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
        Self { principal, name, payload, idempotency_key: None, source }
    }
}

/// What a door knows about a proposal.
#[derive(Default)]
pub struct CallSource {
    pub kind: Kind,
    pub origin: Origin,
    /// The same request, while this one is held or uncollected, is the same call.
    pub joins_retries: bool,
    /// The arguments could not be read, for this reason. The call is recorded as blocked.
    pub flaw: Option<String>,
    pub options: CallOptions,
}

/// How the caller follows a running call.
#[derive(Clone, Default)]
pub struct CallOptions {
    pub observer: Option<Observer>,
    pub cancel: Option<CancellationToken>,
    pub detach: Detach,
    /// The caller is a task that nothing stops before the call returns, so the call needs none of its own.
    pub stays: bool,
}

/// When the caller would rather be told that the call is running, and collect its outcome later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detach {
    #[default]
    Never,
    /// If the server makes a task of it.
    IfSlow,
    AtOnce,
}

/// Where a call runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TaskMode {
    /// In its caller's task.
    InPlace,
    /// In a task of its own.
    Apart,
    /// In a task of its own, which may answer the caller before it ends.
    Detachable,
}

impl CallOptions {
    pub(super) fn task_mode(&self) -> TaskMode {
        match self.detach {
            Detach::Never if self.stays => TaskMode::InPlace,
            Detach::Never => TaskMode::Apart,
            Detach::IfSlow | Detach::AtOnce => TaskMode::Detachable,
        }
    }
}
