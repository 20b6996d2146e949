//! The pipeline that every call passes through. Nothing reaches a tool another way.
//!
//! `pipeline.rs` tells a call's whole life. Each stage that it names has a file of its own.

mod approvals;
mod cases;
mod context;
mod decide;
mod edits;
mod explain;
mod filter;
mod grant;
mod grants;
mod inspect;
mod limit;
mod lookup;
mod outcome;
mod pipeline;
mod preview;
mod proposal;
mod questions;
mod recall;
mod record;
mod release;
mod remember;
mod replay;
mod resolve;
mod review;
mod ruling;
mod send;
mod services;
mod stored;
mod ticket;
mod tracing;
mod unrecorded;
mod waiters;

use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use tokio_util::sync::CancellationToken;

use approvals::Approvals;
pub use cases::TestResult;
pub(crate) use context::CallRequest;
pub use edits::FileDiff;
pub use explain::Explanation;
pub use grant::{Grant, GrantRequest};
pub use outcome::Outcome;
pub use preview::Preview;
pub use proposal::{CallOptions, CallSource, Detach, Proposal};
pub use questions::Answers;
pub use release::{AgentCall, Release};
pub use remember::ContextInfo;
pub(crate) use replay::replay;
pub use replay::{Replay, Replayed};
pub use ruling::Ruling;
pub(crate) use services::Pipeline;
pub use unrecorded::Subscription;

use crate::catalog::Catalog;
use crate::ledger::{Frontend, Ledger};
use crate::policy::PolicyHandle;
use crate::telemetry::Span;
use crate::types::error::Result;
use crate::types::principal::Role;
use crate::util::boxed;

/// The handle through which calls are proposed, decided by a person, and waited for.
#[derive(Clone)]
pub(crate) struct Calls {
    pub pipeline: Arc<Pipeline>,
    approvals: Approvals,
    adopts: bool,
}

impl Calls {
    /// `adopts` is false on a short-lived node, which takes over only the calls that it approves itself.
    pub fn start(
        arbiter: &ArbiterHandle,
        catalog: Catalog,
        policy: PolicyHandle,
        ledger: Ledger,
        adopts: bool,
    ) -> Self {
        let pipeline = Arc::new(Pipeline::new(arbiter, catalog, policy, ledger));
        Self { approvals: Approvals::start(arbiter, pipeline.clone(), adopts), pipeline, adopts }
    }

    /// Returns when the call has ended, is held, has a question, or has been detached.
    pub async fn submit(&self, proposal: Proposal) -> Result<Outcome> {
        proposal.request.principal.require(Role::Agent, "call a tool")?;
        let (pipeline, mode) = (self.pipeline.clone(), proposal.options.task_mode());
        let owner = proposal.request.principal.shared_name();
        // An MCP request and a poll have a span already.
        let has_span = matches!(proposal.request.origin.frontend, Frontend::Mcp | Frontend::Poll);
        let span = if has_span { Span::current() } else { Span::execute_tool(&Span::current()) };
        let outcome = self
            .pipeline
            .run_to_completion(owner, mode, |early| boxed(|| span.scope(pipeline.new_call(proposal, early))))
            .await;
        match &outcome {
            Ok(outcome) => outcome.describe_in(&span),
            Err(_) => span.set_error(Some("failed"), false),
        }
        outcome
    }

    /// Continues a call with its caller's answers to the tool's question.
    pub async fn answer(&self, answers: Answers) -> Result<Outcome> {
        let (pipeline, mode) = (self.pipeline.clone(), answers.options.task_mode());
        let owner = answers.principal.shared_name();
        self.pipeline
            .run_to_completion(owner, mode, |early| {
                Box::pin(Span::current().scope(pipeline.answered_call(answers, early)))
            })
            .await
    }

    pub fn is_long_lived(&self) -> bool {
        self.adopts
    }

    pub fn stopping(&self) -> &CancellationToken {
        &self.pipeline.stopping
    }

    /// Refuses new calls, and waits for those in flight. Returns how many were still running after `timeout`.
    pub async fn drain(&self, timeout: Duration) -> usize {
        self.pipeline.stopping.cancel();
        self.pipeline.tasks.close();
        let _ = tokio::time::timeout(timeout, self.pipeline.tasks.wait()).await;
        self.pipeline.tasks.len()
    }
}
