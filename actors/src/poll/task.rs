//! The PollTask actor. It is always doing one thing (waiting, calling or saving), so its calls never overlap.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFutureExt, ArbiterHandle, AsyncContext, Context, WrapFuture};
use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;

use super::condition::Condition;
use super::record::{Plan, Poll, PollEntry, PollStatus, State};
use super::settings::PollSettings;
use super::tick::{self, Tick};
use crate::call::{CallOptions, CallSource, Calls, Proposal};
use crate::lease::jobs::JobRegistry;
use crate::ledger::{Frontend, Job, Progress};
use crate::telemetry::Span;
use crate::types::time::Timestamp;
use crate::types::tool::Payload;
use crate::util::supervise::Supervised;

/// The minimum timeout of a call made at the deadline. If its result meets the condition, the task still completes.
const MIN_CALL_TIMEOUT: Duration = Duration::from_millis(200);
/// Timers stop while the machine is suspended, so a long wait rechecks the wall clock at this interval.
const MAX_SLEEP: Duration = Duration::from_secs(60);

pub(super) struct Shared {
    pub calls: Calls,
    pub jobs: JobRegistry,
    pub settings: ArcSwap<PollSettings>,
    pub arbiter: ArbiterHandle,
}

/// The data that stays constant while a task runs.
struct TaskContext {
    shared: Arc<Shared>,
    id: Arc<str>,
    created_at: Timestamp,
    plan: Plan,
    condition: Condition,
    stop: CancellationToken,
}

pub(super) fn start(shared: &Arc<Shared>, Job { id, created_at, plan, state, .. }: Job<Poll>) {
    let condition = match Condition::from_until(&plan.until) {
        Ok(condition) => condition,
        Err(error) => return log::error!("poll {id} cannot go on: {error}"),
    };
    let id: Arc<str> = id.into();
    let task = Arc::new(TaskContext {
        stop: shared.jobs.register(&id),
        shared: shared.clone(),
        id,
        created_at,
        plan,
        condition,
    });
    let mut first = Some(state);
    Supervised::start("PollTask", &shared.arbiter, move || PollTask { task: task.clone(), state: first.take() });
}

struct PollTask {
    task: Arc<TaskContext>,
    /// `None` while a step runs, and after a panic until the state has been reloaded.
    state: Option<State>,
}

impl Actor for PollTask {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        let stopped = self.task.stop.clone().cancelled_owned().into_actor(self);
        context.spawn(stopped.map(|(), _, context| context.stop()));
        match &self.state {
            Some(state) if state.count == 0 && state.failures == 0 => {
                self.run_step(context, |task, state| task.call(state))
            }
            Some(_) => self.schedule_next(context),
            None => self.run_step(context, |task, _| task.reload()),
        }
    }
}

impl PollTask {
    /// Runs one step. The step returns the new state, or `None` if this node no longer owns the task.
    fn run_step<F: Future<Output = Option<State>> + 'static>(
        &mut self,
        context: &mut Context<Self>,
        step: impl FnOnce(Arc<TaskContext>, State) -> F,
    ) {
        let step = step(self.task.clone(), self.state.take().unwrap_or_default());
        context.spawn(step.into_actor(self).map(|state, this, context| {
            this.state = state.filter(|state| state.status == PollStatus::Polling);
            match this.state {
                Some(_) => this.schedule_next(context),
                None => this.task.shared.jobs.unregister(&this.task.id, &this.task.stop),
            }
        }));
    }

    fn schedule_next(&mut self, context: &mut Context<Self>) {
        let TaskContext { plan, created_at, .. } = &*self.task;
        let next_tick = tick::next_tick_at(
            plan,
            *created_at,
            self.state.as_ref().map_or(0, |state| state.failures),
            Timestamp::now(),
        );
        let deadline = tick::deadline(plan, *created_at).filter(|deadline| *deadline < next_tick);
        self.wake_at(deadline.unwrap_or(next_tick), deadline.is_some(), context);
    }

    fn wake_at(&mut self, time: Timestamp, is_deadline: bool, context: &mut Context<Self>) {
        match time.since(Timestamp::now()) {
            Duration::ZERO if is_deadline => {
                self.run_step(context, |task, state| async move { task.time_out(state).await })
            }
            Duration::ZERO => self.run_step(context, |task, state| task.call(state)),
            wait => {
                let task = self.task.clone();
                let revoked = async move {
                    let revoked = task.shared.calls.pipeline.policy.revoked(&task.plan.principal);
                    tokio::time::timeout(wait.min(MAX_SLEEP), revoked).await.is_ok()
                };
                // If the key is removed, the next call is made at once. It is blocked, which ends the task.
                context.spawn(revoked.into_actor(self).map(move |is_revoked, this, context| match is_revoked {
                    true => this.run_step(context, |task, state| task.call_after_revocation(state)),
                    false => this.wake_at(time, is_deadline, context),
                }));
            }
        }
    }
}

impl TaskContext {
    async fn call_after_revocation(self: Arc<Self>, state: State) -> Option<State> {
        let state = self.call(state).await?;
        // The call could not be recorded, so the task is still polling and must not try again at once.
        if state.status == PollStatus::Polling {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Some(state)
    }

    async fn call(self: Arc<Self>, mut state: State) -> Option<State> {
        let cancel = CancellationToken::new();
        let _cancel_if_dropped = cancel.clone().drop_guard();
        let options = CallOptions { cancel: Some(cancel), ..CallOptions::default() };
        let source = CallSource { origin: Frontend::Poll.into(), options, ..CallSource::default() };
        let payload = Payload { arguments: self.plan.arguments.clone(), ..Payload::default() };
        let calling = self.shared.calls.submit(Proposal::through(
            source,
            self.plan.principal.clone(),
            self.plan.name.clone(),
            payload,
        ));
        let timeout = tick::deadline(&self.plan, self.created_at)
            .map_or(Duration::MAX, |deadline| deadline.since(Timestamp::now()).max(MIN_CALL_TIMEOUT));
        let tick = match tokio::time::timeout(timeout, Span::poll(&Span::stored(&self.plan.trace)).scope(calling)).await
        {
            Err(_) => return self.time_out(state).await,
            Ok(Err(_)) => Tick::Skipped,
            Ok(Ok(outcome)) if self.condition.backtracks() => {
                let this = self.clone();
                tokio::task::spawn_blocking(move || Tick::of(&outcome, &this.condition)).await.unwrap_or(Tick::Skipped)
            }
            Ok(Ok(outcome)) => Tick::of(&outcome, &self.condition),
        };
        if matches!(tick, Tick::Skipped) {
            return Some(state);
        }
        let entry = tick.apply(&mut state);
        self.save(state, entry).await
    }

    /// Reloads the state, retrying while the database is down. No other node would take over a task that this node
    /// still owns.
    async fn reload(self: Arc<Self>) -> Option<State> {
        loop {
            match self.shared.jobs.pipeline.ledger.job::<Poll>(&self.id).await {
                Ok(found) => return Some(found?.0.state),
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    async fn time_out(&self, state: State) -> Option<State> {
        self.save(State { status: PollStatus::Timeout, ..state }, None).await
    }

    async fn save(&self, state: State, entry: Option<PollEntry>) -> Option<State> {
        let delete_through = state.count.saturating_sub(self.shared.settings.load().max_logged);
        let ending = (state.status != PollStatus::Polling).then(|| state.status.into());
        let entries = || entry.iter().map(|entry| (entry.number, entry)).collect();
        let progress = || Progress::<Poll> { state: &state, entries: entries(), delete_through, ending, by: None };
        self.shared.jobs.save_with_retry(&self.id, progress).await.then_some(state)
    }
}
