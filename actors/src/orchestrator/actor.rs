//! The actor that drives one run. It executes and commits one move at a time. A suspended run keeps no steps in memory.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFutureExt, ArbiterHandle, AsyncContext, Context, WrapFuture};
use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;

use super::moves::Next;
use super::record::{Plan, Run, State, Strategy};
use super::step::{ToolRequest, exchanges};
use super::{Move, Orchestrator, RunSettings, RunStatus, RunStep, StepKind, Style, Turn, calling, thinking};
use crate::call::Calls;
use crate::lease::jobs::JobRegistry;
use crate::ledger::Progress;
use crate::redact::Secrets;
use crate::telemetry::Span;
use crate::types::error::Result;
use crate::types::ids::CallId;
use crate::types::principal::Principal;
use crate::types::time::Timestamp;
use crate::util::supervise::{Supervised, panic_text};

const LEDGER_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_CONSECUTIVE_INVALID: usize = 3;
const NO_CALL_WARNING: &str = "The model called no tool, so it may have made this answer up. If the task needs tools, check \
    that the model's server passes them on: its chat template must support tools, and llama-server needs --jinja";

pub(super) struct Shared {
    pub calls: Calls,
    pub jobs: JobRegistry,
    pub settings: ArcSwap<RunSettings>,
    pub arbiter: ArbiterHandle,
}

impl Shared {
    pub async fn journal(&self, id: &str, steps: u64) -> Result<Vec<RunStep>> {
        let (_, entries) = self.calls.pipeline.ledger.job_log::<Run>(id, Some(0), steps as usize, usize::MAX).await?;
        Ok(entries.into_iter().map(|(_, step)| step).collect())
    }

    /// Cancels the held calls. A call that has been decided in the meantime is left unchanged.
    pub async fn cancel_held(&self, by: &Principal, held: &[CallId]) {
        for call in held {
            let _ = self.calls.cancel(by, *call).await;
        }
    }
}

/// The data that stays constant for the lifetime of a run.
struct RunContext {
    shared: Arc<Shared>,
    id: Arc<str>,
    plan: Plan,
    stop: CancellationToken,
    span: Span,
}

struct RunActor<O: ?Sized> {
    run: Arc<RunContext>,
    orchestrator: Arc<O>,
}

type GraphOrchestrator = RunActor<super::Graph>;
type CrewOrchestrator = RunActor<super::Crew>;
type ChatOrchestrator = RunActor<super::Chat>;

pub(super) fn start(shared: &Arc<Shared>, mut plan: Plan) {
    match std::mem::replace(&mut plan.strategy, Strategy::Custom) {
        Strategy::Style(Style::Graph(graph)) => {
            GraphOrchestrator::launch("GraphOrchestrator", shared, plan, graph.into())
        }
        Strategy::Style(Style::Crew(crew)) => CrewOrchestrator::launch("CrewOrchestrator", shared, plan, crew.into()),
        Strategy::Style(Style::Chat(chat)) => ChatOrchestrator::launch("ChatOrchestrator", shared, plan, chat.into()),
        Strategy::Direct(direct) => RunActor::launch("Orchestrator", shared, plan, Arc::new(direct)),
        Strategy::Custom => match shared.settings.load().custom.get(&plan.orchestrator) {
            Some(custom) => RunActor::launch("Orchestrator", shared, plan, custom.clone()),
            None => log::error!("run {} cannot go on without its orchestrator {}", plan.id, plan.orchestrator),
        },
    }
}

/// What a run does after a move.
enum NextState {
    Work(Box<Journal>),
    Wait(Vec<CallId>),
    /// A ledger operation failed, so the committed state must be read again.
    Reload,
    Stop,
}

struct Journal {
    state: State,
    steps: Vec<RunStep>,
}

impl<O: Orchestrator + ?Sized> Actor for RunActor<O> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.advance(NextState::Wait(Vec::new()), context);
    }
}

impl<O: Orchestrator + ?Sized> RunActor<O> {
    fn launch(name: &'static str, shared: &Arc<Shared>, plan: Plan, orchestrator: Arc<O>) {
        let id: Arc<str> = plan.id.to_string().into();
        let span = Span::invoke_agent(&plan.orchestrator, &Span::stored(&plan.trace));
        let run = Arc::new(RunContext { stop: shared.jobs.register(&id), shared: shared.clone(), id, plan, span });
        Supervised::start(name, &shared.arbiter, move || Self { run: run.clone(), orchestrator: orchestrator.clone() });
    }

    fn advance(&mut self, next_state: NextState, context: &mut Context<Self>) {
        let run = self.run.clone();
        match next_state {
            _ if run.stop.is_cancelled() => context.stop(),
            NextState::Work(journal) => {
                let next = self.next_move(&journal);
                self.advance_after(async move { run.span.scope(run.execute(next, journal)).await }, context);
            }
            NextState::Wait(held) => self.advance_after(
                async move { run.stop.run_until_cancelled(run.resume(held)).await.unwrap_or(Ok(NextState::Stop)) },
                context,
            ),
            NextState::Reload => {
                _ = context
                    .run_later(LEDGER_RETRY_DELAY, |this, context| this.advance(NextState::Wait(Vec::new()), context))
            }
            NextState::Stop => {
                run.shared.jobs.unregister(&run.id, &run.stop);
                run.span.end();
                context.stop();
            }
        }
    }

    fn advance_after(&mut self, work: impl Future<Output = Result<NextState>> + 'static, context: &mut Context<Self>) {
        context.spawn(
            work.into_actor(self)
                .map(|next_state, this, context| this.advance(next_state.unwrap_or(NextState::Reload), context)),
        );
    }

    fn next_move(&self, Journal { state, steps }: &Journal) -> Next {
        if let Err(revoked) = self.run.shared.calls.pipeline.policy.snapshot().access.may_call(&self.run.plan.principal)
        {
            return Next::Fail(format!("The run was stopped, because {revoked}"));
        }
        let last = exchanges(steps).next_back().filter(|last| last.has_unanswered());
        // Calls that have already started, or that came from `Move::call`, finish without asking the orchestrator.
        if let Some(last) = last.filter(|last| last.message.message.is_none() || !last.follow_ups.is_empty()) {
            return Next::UseTools { stage: last.follow_ups.first().map(|step| step.stage.clone()) };
        }
        let asked = std::panic::catch_unwind(AssertUnwindSafe(|| self.orchestrator.next(&self.run.plan.task, steps)));
        match asked.unwrap_or_else(|panic| Move::fail(format!("The orchestrator panicked: {}", panic_text(&*panic)))).0
        {
            Next::UseTools { .. } if last.is_none() => {
                Next::Fail("The orchestrator chose use_tools, but no call was asked for".into())
            }
            next @ (Next::Ask(_) | Next::Call { .. }) => match (exceeded_limit(&self.run.plan, state, steps), next) {
                (None, next) => next,
                (Some(why), Next::Ask(Turn { answer_so_far: Some(answer), .. })) => Next::Finish {
                    answer,
                    warning: Some(format!("This is the last draft, which the chat had not agreed on. {why}")),
                },
                (Some(why), _) => Next::Fail(why),
            },
            Next::Fail(why) if state.worked >= self.run.plan.budget.time => {
                Next::Fail(format!("{}. {why}", timeout_message(&self.run.plan)))
            }
            next => next,
        }
    }
}

fn timeout_message(plan: &Plan) -> String {
    format!("The run used up its {} of work (runs.timeout)", humantime::format_duration(plan.budget.time))
}

fn exceeded_limit(plan: &Plan, state: &State, steps: &[RunStep]) -> Option<String> {
    let is_invalid = |message: &&RunStep| {
        !message.requests.is_empty() && message.requests.iter().all(|request| request.flaw.is_some())
    };
    let invalid: Vec<_> = exchanges(steps).rev().map(|exchange| exchange.message).take_while(is_invalid).collect();
    if invalid.len() >= MAX_CONSECUTIVE_INVALID {
        return Some(format!(
            "The model asked {} times in a row for calls that could not be made. {}",
            invalid.len(),
            invalid[0].requests[0].flaw.as_ref()?
        ));
    }
    if exchanges(steps).count() as u64 >= plan.budget.steps {
        return Some(format!("The run used up its {} steps without an answer (runs.max_steps)", plan.budget.steps));
    }
    if state.input_tokens.saturating_add(state.output_tokens) >= plan.budget.tokens {
        return Some(format!("The run used up its {} tokens without an answer (runs.max_tokens)", plan.budget.tokens));
    }
    (state.worked >= plan.budget.time).then(|| timeout_message(plan))
}

impl RunContext {
    async fn resume(&self, held: Vec<CallId>) -> Result<NextState> {
        for call in held {
            self.shared.calls.pipeline.wait_until(call, None, |status| !status.is_in_progress()).await?;
        }
        let job = self.shared.calls.pipeline.ledger.job::<Run>(&self.id).await?;
        let Some((job, _)) = job.filter(|(job, _)| job.ended_at.is_none()) else { return Ok(NextState::Stop) };
        Ok(NextState::Work(Box::new(Journal {
            steps: self.shared.journal(&self.id, job.state.steps).await?,
            state: job.state,
        })))
    }

    async fn execute(&self, next: Next, mut journal: Box<Journal>) -> Result<NextState> {
        let (Journal { state, steps }, began) = (&mut *journal, Instant::now());
        let (shared, plan, time_left) = (&self.shared, &self.plan, self.plan.budget.time.saturating_sub(state.worked));
        let new_steps = match next {
            Next::Finish { answer, warning } => {
                let is_unfounded = state.was_offered_tools && steps.iter().all(|step| step.requests.is_empty());
                (state.answer, state.warning) =
                    (Some(answer), warning.or(is_unfounded.then(|| NO_CALL_WARNING.into())));
                Ok(Vec::new())
            }
            Next::Fail(why) => Err(why),
            Next::Call { role, tool, arguments } => {
                let requests = vec![ToolRequest { id: String::new(), tool, arguments, flaw: None }];
                Ok(vec![RunStep { stage: role.clone(), role, requests, ..RunStep::default() }])
            }
            Next::Ask(turn) => {
                let settings = shared.settings.load_full();
                let asking = thinking::ask(
                    &shared.calls.pipeline,
                    settings.model.as_ref(),
                    &plan.principal,
                    turn,
                    state,
                    time_left,
                );
                let Some(asked) =
                    self.stop.run_until_cancelled(tokio::time::timeout(time_left, Box::pin(asking))).await
                else {
                    return Ok(NextState::Stop);
                };
                asked.unwrap_or_else(|_| Err(timeout_message(plan))).map(|step| vec![step])
            }
            Next::UseTools { stage } => {
                Ok(Box::pin(calling::use_tools(&shared.calls, plan, steps, stage, &self.stop, time_left)).await?)
            }
        };
        let known = steps.len();
        match new_steps {
            Ok(new_steps) => steps.extend((known as u64 + 1..).zip(new_steps).map(|(number, step)| RunStep {
                number,
                at: Timestamp::now(),
                ..step
            })),
            Err(why) => state.error = Some(Secrets::default().redact_answer(&why)),
        }
        state.held = calling::still_held(steps);
        (state.steps, state.worked) = (steps.len() as u64, state.worked + began.elapsed());
        state.last_call = steps.iter().rev().find_map(RunStep::call);
        state.status = match (&state.answer, &state.error) {
            (Some(_), _) => RunStatus::Completed,
            (_, Some(_)) => RunStatus::Failed,
            _ if state.held.is_empty() => RunStatus::Running,
            _ => RunStatus::Suspended,
        };
        self.span.set_error(state.error.is_some().then_some("failed"), false);
        if !self.commit(state, &steps[known..]).await? {
            return Ok(NextState::Stop);
        }
        Ok(match state.status {
            RunStatus::Running => NextState::Work(journal),
            RunStatus::Suspended => NextState::Wait(journal.state.held),
            _ => NextState::Stop,
        })
    }

    /// Saves the state and the new steps. Returns `false` if the run was cancelled or another node now owns it.
    async fn commit(&self, state: &State, new: &[RunStep]) -> Result<bool> {
        let ending = state.status.is_final().then(|| state.status.into());
        let entries = new.iter().map(|step| (step.number, step)).collect();
        let is_saved = self
            .shared
            .jobs
            .save(&self.id, Progress::<Run> { state, entries, delete_through: 0, ending, by: None })
            .await?;
        // The request that cancelled the run could not see the calls that were just held, so cancel them here.
        if !is_saved && new.iter().any(|step| step.kind == StepKind::Held) {
            let job = self.shared.calls.pipeline.ledger.job::<Run>(&self.id).await?;
            if job.is_some_and(|(job, _)| job.ended_at.is_some()) {
                self.shared.cancel_held(&self.plan.principal, &state.held).await;
            }
        }
        Ok(is_saved)
    }
}
