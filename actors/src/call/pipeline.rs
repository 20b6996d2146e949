//! A call's whole life.
//!
//! ```text
//! new:                resolve → inspect → recall → decide → limit → record ─┬→ send → filter → record → answer
//! approved:  verify → resolve → inspect → recall → decide → limit → record ─┤
//! answered:  verify → resolve → inspect → recall → decide → limit → record ─┘
//! ```
//!
//! A coding agent runs its own tools, so `release.rs` takes those through the same stages without `send`.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::context::{CallContext, CallRequest, RunningCall};
use super::decide::decide;
use super::filter::filter;
use super::inspect::inspect;
use super::limit::{CallPermit, limit};
use super::proposal::{EarlyReply, RetryKeys};
use super::recall::{ContextSource, recall};
use super::record::{self, Recorded};
use super::resolve::resolve;
use super::send::send;
use super::stored::WaitingCall;
use super::{Answers, CallOptions, Outcome, Pipeline, Proposal, questions, tracing};
use crate::ledger::Runner;
use crate::telemetry::{self, Span};
use crate::types::decision::{Decision, Verdict};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::status::CallStatus;
use crate::util::bulk;

/// A call is decided again if its principal's context changes, or its grant ends, before it is recorded.
const MAX_DECISIONS: usize = 10;

impl Pipeline {
    /// The stages that every request goes through, whether or not it is then recorded and sent.
    pub(super) async fn judge(&self, request: Box<CallRequest>) -> (Box<CallContext>, Arc<Verdict>) {
        bulk::move_if_large(request.payload.size()).await;
        let mut call = resolve(self, request).await;
        inspect(&mut call);
        recall(self, &mut call).await;
        let verdict = decide(&call);
        (call, verdict)
    }

    /// A call that has just been proposed, by a client, a poll task, an agent run or the sandbox.
    pub(super) async fn new_call(self: Arc<Self>, proposal: Proposal, early: EarlyReply) -> Result<Outcome> {
        let (request, retry, options) = proposal.into_parts();
        match self.admit(request, &retry).await? {
            Recorded::Running(running) => Ok(self.run(running, options, early).await),
            // It was refused, or it is held. An approval brings it back through `approved_call`.
            Recorded::NotRunning(outcome) => Ok(outcome),
            Recorded::Repeats(repeat) => Box::pin(self.first_outcome(repeat, options.detach)).await,
        }
    }

    /// Takes a new call as far as its first record.
    pub(super) async fn admit(self: &Arc<Self>, mut request: Box<CallRequest>, retry: &RetryKeys) -> Result<Recorded> {
        request.context = ContextSource::Cache;
        for attempt in 0..MAX_DECISIONS {
            let (mut call, verdict) = self.judge(request).await;
            tracing::describe_call(&Span::current(), &call);
            let action = match verdict.decision {
                Decision::ApprovalRequired => Box::pin(self.limit_with_grant(&mut call, &verdict, attempt == 0)).await,
                _ => limit(self, &call, &verdict),
            };
            match record::proposal(self, call, verdict, action, retry).await? {
                ControlFlow::Break(recorded) => return Ok(recorded),
                ControlFlow::Continue(outdated) => request = outdated.request,
            }
            request.context = ContextSource::Database;
        }
        Err(Error::Unavailable(
            "the caller's context or grants keep changing, so the call was not decided; try again".into(),
        ))
    }

    /// A held call that a person has approved. Every node may try this, and one conditional write picks the winner.
    /// An error leaves the call approved, to be tried again. `is_adopted` means that another node had held it.
    pub(super) async fn approved_call(self: &Arc<Self>, id: CallId, is_adopted: bool) -> Result<()> {
        self.wait_for_turn(id).await?;
        let Some(waiting) = WaitingCall::verify(self, id, CallStatus::Approved).await? else {
            return record::unverified_approval(self, id).await;
        };
        let (call, verdict) = self.judge(waiting.request().into()).await;
        let target = match waiting.check(&call, &verdict) {
            Ok(target) => target,
            // The server may be up on another node, and an approval should not be wasted.
            Err(refusal) if self.stopping.is_cancelled() || (is_adopted && refusal.status == CallStatus::Failed) => {
                return Err(Error::Unavailable(refusal.detail.unwrap_or_default()));
            }
            Err(refusal) => return record::leave_wait(self, &waiting, &call, *refusal, Runner::Node).await.map(drop),
        };
        // A call over a limit does not wait here, because it must be decided again when its turn comes.
        let permit = CallPermit::after_waiting(self, &call, &target).map_err(|full| Error::Unavailable(full.reason))?;
        if record::leave_wait(self, &waiting, &call, waiting.running(), Runner::Node).await? {
            tracing::approval_ended(&waiting, CallStatus::Approved);
            let span = Span::execute_tool(&Span::stored(&waiting.stored.trace));
            tracing::describe_call(&span, &call);
            let running = waiting.into_running(call, target, Some(permit), None);
            span.scope(self.run(running, CallOptions::default(), EarlyReply::default())).await.describe_in(&span);
        }
        Ok(())
    }

    /// A call whose tool asked a question, which its caller has now answered.
    pub(super) async fn answered_call(self: Arc<Self>, answers: Answers, early: EarlyReply) -> Result<Outcome> {
        let (waiting, round, options) = questions::verify(&self, answers).await?;
        let (call, verdict) = self.judge(waiting.request().into()).await;
        tracing::describe_call(&Span::current(), &call);
        let checked = waiting.check(&call, &verdict);
        let next = checked.as_ref().map_or_else(|refusal| (**refusal).clone(), |_| waiting.running());
        if !record::leave_wait(&self, &waiting, &call, next, Runner::Node).await? {
            return Err(questions::used_up());
        }
        let Ok(target) = checked else { return questions::refused(&self, &waiting.record).await };
        // The call has begun already, so a limit counts it but does not refuse it.
        let permit = CallPermit::after_waiting(&self, &call, &target).ok();
        Ok(self.run(waiting.into_running(call, target, permit, Some(round)), options, early).await)
    }

    /// A call that is recorded as running. It is sent once, and its outcome is recorded before the caller gets it.
    async fn run(self: &Arc<Self>, mut call: Box<RunningCall>, options: CallOptions, early: EarlyReply) -> Outcome {
        let id = call.outcome.id;
        let response = telemetry::for_call(id, send(self, &mut call, options, early)).await;
        let _backlog = bulk::Backlog::of(response.size());
        bulk::move_if_large(response.size()).await;
        let (event, reply) = filter(&self.catalog, &mut call, response);
        telemetry::for_call(id, record::outcome(self, call, event, reply)).await
    }
}
