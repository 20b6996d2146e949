//! Running a call that is recorded as running, and recording what came of it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::proposal::TaskMode;
use super::stored::StoredRequest;
use super::{CallOptions, Detach, Outcome, Pipeline, ticket};
use crate::catalog::Target;
use crate::ledger::{CallMoved, Slot, Transition, TransitionResult};
use crate::protocol::mcp::content::ResultView;
use crate::redact::Secrets;
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::{Failure, Observer, QUESTION_TIMEOUT, Reply, Report, Request, Round};
use crate::util::backoff::Backoff;
use crate::util::lock::Lock;
use crate::util::supervise::panic_text;

const MAX_ROUNDS: i32 = 32;
const MAX_DETAIL_BYTES: usize = 500;

/// Lets a call answer its caller before it has ended.
#[derive(Default)]
pub(super) struct EarlyReply(Option<oneshot::Sender<Outcome>>);

impl Pipeline {
    /// Runs `work` where a caller who goes away cannot leave it half done. It is boxed, since a call's state is some
    /// kilobytes, which would be copied at every turn.
    pub(super) async fn run_to_completion(
        &self,
        task_mode: TaskMode,
        work: impl FnOnce(EarlyReply) -> BoxFuture<'static, Result<Outcome>>,
    ) -> Result<Outcome> {
        if self.stopping.is_cancelled() {
            return Err(Error::Unavailable("Sentinel is shutting down; the call was not run".into()));
        }
        let (early, detached) = (task_mode == TaskMode::Detachable).then(oneshot::channel).unzip();
        let work = work(EarlyReply(early));
        let done = if task_mode == TaskMode::InPlace {
            AssertUnwindSafe(self.tasks.track_future(work)).catch_unwind().await.ok()
        } else {
            let task = self.tasks.spawn(work);
            if let Some(Ok(running)) = OptionFuture::from(detached).await {
                return Ok(running);
            }
            task.await.ok()
        };
        done.ok_or_else(|| {
            Error::Unavailable("Sentinel failed while it handled the call; see its log and the call's record".into())
        })?
    }

    /// Keeps trying a write that must not be lost. No call is admitted while writes fail, which bounds these.
    pub(super) fn record_eventually(self: &Arc<Self>, step: Transition) {
        let pipeline = self.clone();
        self.tasks.spawn(async move { pipeline.keep_trying(step).await });
    }

    async fn keep_trying(&self, step: Transition) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            tokio::time::sleep(backoff.next()).await;
            if self.ledger.step(step.clone()).await.is_ok() {
                return self.waiters.wake(step.data.call);
            }
        }
    }

    /// Moves a waiting call on. If a move to running may have been committed unseen, nothing is going to run
    /// the call, so its record is put right before anything else is tried.
    pub(super) async fn move_on(&self, step: Transition) -> Result<TransitionResult> {
        let undo = (step.data.status == CallStatus::Running).then(|| never_ran(step.data.call, step.round, true));
        let moved = self.ledger.step(step).await;
        if let (Err(Error::CommitInDoubt(_)), Some(undo)) = (&moved, undo) {
            self.keep_trying(undo).await;
        }
        moved
    }
}

pub(super) fn never_ran(call: CallId, round: i32, has_waited: bool) -> Transition {
    let data = CallMoved::new(call, CallStatus::Failed).because("it was not run, because recording it seemed to fail");
    Transition { has_waited, ..Transition::after_waiting(CallStatus::Running, round, data) }
}

pub(super) struct Execution {
    /// As it stands: running.
    pub outcome: Outcome,
    pub target: Target,
    pub request: StoredRequest,
    pub secrets: Secrets,
    pub round: i32,
    pub answers: Option<Round>,
    pub has_waited: bool,
}

enum Ending {
    Replied(Reply),
    Failed(Failure),
    Cancelled,
}

impl Execution {
    pub async fn run(mut self, pipeline: &Arc<Pipeline>, options: CallOptions, early: EarlyReply) -> Outcome {
        let id = self.outcome.id;
        let CallOptions { mut observer, mut cancel, detach, .. } = options;
        let mut detached = None;
        // A call that may outlast its request is cancelled by its id, and reports to whoever waits for it.
        if detach != Detach::Never || self.request.is_detached {
            let flag = detached.insert(Arc::new(AtomicBool::new(false))).clone();
            let token =
                cancel.insert(cancel.as_ref().map_or_else(CancellationToken::new, CancellationToken::child_token));
            pipeline.waiters.started(id, token.clone());
            let relay = self.relay(pipeline, observer, early, flag);
            if detach == Detach::AtOnce {
                relay(Report::Detached);
            }
            observer = Some(relay);
        }
        let began = Instant::now();
        let ending = self.invoke(observer, cancel).await;
        let took = began.elapsed();
        self.request.is_detached |= detached.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed));
        let (outcome, step) = self.conclude(pipeline, ending);
        pipeline.metrics.ran(outcome.status, took);
        if let Err(error) = pipeline.ledger.step(step.clone()).await {
            log::error!("the outcome of call {id} is not recorded yet, and will be tried again: {error}");
            pipeline.record_eventually(step);
        }
        if detached.is_some() || self.has_waited {
            pipeline.waiters.ended(id);
        }
        outcome
    }

    fn relay(
        &self,
        pipeline: &Arc<Pipeline>,
        caller: Option<Observer>,
        EarlyReply(early): EarlyReply,
        detached: Arc<AtomicBool>,
    ) -> Observer {
        let (pipeline, running, early) = (pipeline.clone(), self.outcome.clone(), Lock::new(early));
        Arc::new(move |report| match report {
            Report::Detached => {
                if let Some(early) = early.lock().take() {
                    detached.store(true, Ordering::Relaxed);
                    let _ = early.send(running.clone());
                }
            }
            report => {
                caller.iter().for_each(|caller| caller(report.clone()));
                pipeline.waiters.report(running.id, &report);
            }
        })
    }

    async fn invoke(&mut self, observer: Option<Observer>, cancel: Option<CancellationToken>) -> Ending {
        let Target { kind, own_name, mount, .. } = &self.target;
        let StoredRequest { principal, payload, .. } = &self.request;
        let request = Request {
            kind: *kind,
            name: own_name.clone(),
            principal: principal.clone(),
            payload: payload.clone(),
            round: self.answers.take(),
            observer,
        };
        let cancelled = async {
            match &cancel {
                Some(token) => token.cancelled().await,
                None => std::future::pending().await,
            }
        };
        let called = AssertUnwindSafe(async { mount.server.call(request).await }).catch_unwind();
        tokio::select! {
            biased;
            () = cancelled => Ending::Cancelled,
            called = tokio::time::timeout(mount.timeout, called) => match called {
                Ok(Ok(answered)) => answered.map_or_else(Ending::Failed, Ending::Replied),
                Ok(Err(panic)) => Ending::Failed(Failure::Lost(format!("it panicked: {}", panic_text(&*panic)))),
                Err(_) => {
                    mount.server.request_health_check();
                    Ending::Failed(Failure::Lost(format!("it did not answer within {} (timeout)", humantime::format_duration(mount.timeout))))
                }
            },
        }
    }

    fn conclude(&mut self, pipeline: &Pipeline, ending: Ending) -> (Outcome, Transition) {
        let id = self.outcome.id;
        let (data, mut reply) = self.classify(ending);
        let mut step = Transition {
            has_waited: self.has_waited,
            ..Transition::after_waiting(CallStatus::Running, self.round, data)
        };
        if let Some(Reply::Question(question)) = &mut reply {
            let deadline = Timestamp::now() + QUESTION_TIMEOUT;
            step.keep.push(pipeline.ledger.seal(id, Slot::Request, &self.request, None));
            step.keep.push(pipeline.ledger.seal(id, Slot::Reply, &Reply::Question(question.clone()), Some(deadline)));
            step.expires_at = Some(deadline);
            question.state = Some(ticket::issue(pipeline, id, self.round + 1));
        } else if self.request.is_detached {
            let until = Timestamp::now() + pipeline.settings.load().expire.max(Duration::from_secs(3600));
            step.keep.extend(reply.as_ref().map(|reply| pipeline.ledger.seal(id, Slot::Reply, reply, Some(until))));
            step.expires_at = Some(until);
        }
        (Outcome { status: step.data.status, detail: step.data.detail.clone(), reply, ..self.outcome.clone() }, step)
    }

    fn classify(&mut self, ending: Ending) -> (CallMoved, Option<Reply>) {
        let (id, server) = (self.outcome.id, &self.target.mount);
        let moved = |status| CallMoved::new(id, status);
        let brief = |secrets: &Secrets, text: &str| secrets.excerpt(text, MAX_DETAIL_BYTES).into_owned();
        match ending {
            Ending::Replied(Reply::Result(result)) => {
                let reading = ResultView::of(&result);
                let shown = self.secrets.redact_answer(&reading.summary(&result));
                let data = if reading.is_error() {
                    moved(CallStatus::Failed).because(brief(&self.secrets, &shown))
                } else {
                    moved(CallStatus::Executed)
                };
                // The poll tools quote other calls, whose secrets are not known here and which have records of their own.
                (CallMoved { result: server.is_pollable.then_some(shown), ..data }, Some(Reply::Result(result)))
            }
            Ending::Replied(Reply::Error(mut error)) => {
                error.message = server.secrets.scrub(&error.message).into_owned();
                (moved(CallStatus::Failed).because(brief(&self.secrets, &error.to_string())), Some(Reply::Error(error)))
            }
            Ending::Replied(Reply::Question(question))
                if self.request.payload.client.is_none() || self.round >= MAX_ROUNDS =>
            {
                question.state.iter().for_each(|state| server.server.abandon(state));
                let why = match self.round {
                    MAX_ROUNDS.. => format!("the tool asked more than {MAX_ROUNDS} questions"),
                    _ => "the tool asked a question, which only an MCP client can answer".into(),
                };
                (moved(CallStatus::Failed).because(why), None)
            }
            Ending::Replied(question) => (moved(CallStatus::InputRequired), Some(question)),
            Ending::Failed(Failure::NotSent(why)) => (
                moved(CallStatus::Failed).because(format!(
                    "the server {} could not be called: {}",
                    server.name,
                    brief(&self.secrets, &why)
                )),
                None,
            ),
            Ending::Failed(Failure::Lost(why)) => {
                let why = brief(&self.secrets, &why);
                let detail = format!(
                    "outcome unknown: no answer came from the server {}: {why}. The call may have run, so it was not sent again",
                    server.name
                );
                (moved(CallStatus::Unknown).because(detail), None)
            }
            Ending::Cancelled => {
                (moved(CallStatus::Cancelled).because("Cancelled while it was running; it may have had effects"), None)
            }
        }
    }
}
