//! The actor of one run. It makes a move and commits it, again and again; while it is suspended it holds no steps.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFutureExt, ArbiterHandle, AsyncContext, Context, WrapFuture};
use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;

use super::moves::Next;
use super::record::{Plan, Run, State, Strategy};
use super::step::{ToolRequest, exchanges};
use super::{Move, Orchestrator, RunSettings, RunStatus, RunStep, StepKind, Style, calling, thinking};
use crate::call::Calls;
use crate::lease::jobs::JobRegistry;
use crate::ledger::Progress;
use crate::redact::Secrets;
use crate::types::error::Result;
use crate::types::ids::CallId;
use crate::types::principal::Principal;
use crate::types::time::Timestamp;
use crate::util::supervise::{Supervised, panic_text};

const AFTER_LEDGER_FAILURE: Duration = Duration::from_secs(1);
const MAX_FLAWED_IN_A_ROW: usize = 3;

pub(super) struct Shared {
    pub calls: Calls,
    pub jobs: JobRegistry,
    pub settings: ArcSwap<RunSettings>,
    pub arbiter: ArbiterHandle,
}

impl Shared {
    pub async fn journal(&self, id: &str, steps: u64) -> Result<Vec<RunStep>> {
        let (_, entries) = self.calls.pipeline.ledger.job_log::<Run>(id, Some(0), steps as usize).await?;
        Ok(entries.into_iter().map(|(_, step)| step).collect())
    }

    /// A call that has been decided meanwhile is left as it is.
    pub async fn withdraw(&self, by: &Principal, held: &[CallId]) {
        for call in held {
            let _ = self.calls.cancel(by, *call).await;
        }
    }
}

/// What does not change while a run lasts.
struct RunContext {
    shared: Arc<Shared>,
    id: Arc<str>,
    plan: Plan,
    stop: CancellationToken,
}

struct RunActor<O: ?Sized> {
    fixed: Arc<RunContext>,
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
    /// The ledger failed, so what is committed must be read again.
    Reload,
    Leave,
}

struct Journal {
    state: State,
    steps: Vec<RunStep>,
}

impl<O: Orchestrator + ?Sized> Actor for RunActor<O> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.go_on(NextState::Wait(Vec::new()), context);
    }
}

impl<O: Orchestrator + ?Sized> RunActor<O> {
    fn launch(name: &'static str, shared: &Arc<Shared>, plan: Plan, orchestrator: Arc<O>) {
        let id: Arc<str> = plan.id.to_string().into();
        let fixed = Arc::new(RunContext { stop: shared.jobs.enter(&id), shared: shared.clone(), id, plan });
        Supervised::start(name, &shared.arbiter, move || Self {
            fixed: fixed.clone(),
            orchestrator: orchestrator.clone(),
        });
    }

    fn go_on(&mut self, then: NextState, context: &mut Context<Self>) {
        let fixed = self.fixed.clone();
        match then {
            _ if fixed.stop.is_cancelled() => context.stop(),
            NextState::Work(journal) => {
                let next = self.choose(&journal);
                self.after(async move { fixed.make(next, journal).await }, context);
            }
            NextState::Wait(held) => self.after(
                async move { fixed.stop.run_until_cancelled(fixed.resume(held)).await.unwrap_or(Ok(NextState::Leave)) },
                context,
            ),
            NextState::Reload => {
                _ = context
                    .run_later(AFTER_LEDGER_FAILURE, |this, context| this.go_on(NextState::Wait(Vec::new()), context))
            }
            NextState::Leave => {
                fixed.shared.jobs.leave(&fixed.id, &fixed.stop);
                context.stop();
            }
        }
    }

    fn after(&mut self, work: impl Future<Output = Result<NextState>> + 'static, context: &mut Context<Self>) {
        context.spawn(
            work.into_actor(self).map(|then, this, context| this.go_on(then.unwrap_or(NextState::Reload), context)),
        );
    }

    fn choose(&self, Journal { state, steps }: &Journal) -> Next {
        let last = exchanges(steps).next_back().filter(|last| last.is_open());
        // Calls that have been begun, or that the orchestrator made itself, are seen through without asking it.
        if let Some(last) = last.filter(|last| last.message.message.is_none() || !last.sequel.is_empty()) {
            return Next::UseTools { stage: last.sequel.first().map(|step| step.stage.clone()) };
        }
        let asked = std::panic::catch_unwind(AssertUnwindSafe(|| self.orchestrator.next(&self.fixed.plan.task, steps)));
        match asked.unwrap_or_else(|panic| Move::fail(format!("The orchestrator panicked: {}", panic_text(&*panic)))).0
        {
            Next::UseTools { .. } if last.is_none() => {
                Next::Fail("The orchestrator chose use_tools, but no call was asked for".into())
            }
            next @ (Next::Ask(_) | Next::Call { .. }) => {
                overspent(&self.fixed.plan, state, steps).map_or(next, Next::Fail)
            }
            Next::Fail(why) if state.worked >= self.fixed.plan.budget.time => {
                Next::Fail(format!("{}. {why}", out_of_time(&self.fixed.plan)))
            }
            next => next,
        }
    }
}

fn out_of_time(plan: &Plan) -> String {
    format!("The run used up its {} of work (runs.timeout)", humantime::format_duration(plan.budget.time))
}

fn overspent(plan: &Plan, state: &State, steps: &[RunStep]) -> Option<String> {
    let is_flawed = |message: &&RunStep| {
        !message.requests.is_empty() && message.requests.iter().all(|request| request.flaw.is_some())
    };
    let flawed: Vec<_> = exchanges(steps).rev().map(|exchange| exchange.message).take_while(is_flawed).collect();
    if flawed.len() >= MAX_FLAWED_IN_A_ROW {
        return Some(format!(
            "The model asked {} times in a row for calls that could not be made. {}",
            flawed.len(),
            flawed[0].requests[0].flaw.as_ref()?
        ));
    }
    if exchanges(steps).count() as u64 >= plan.budget.steps {
        return Some(format!("The run used up its {} steps without an answer (runs.max_steps)", plan.budget.steps));
    }
    if state.input_tokens.saturating_add(state.output_tokens) >= plan.budget.tokens {
        return Some(format!("The run used up its {} tokens without an answer (runs.max_tokens)", plan.budget.tokens));
    }
    (state.worked >= plan.budget.time).then(|| out_of_time(plan))
}

impl RunContext {
    async fn resume(&self, held: Vec<CallId>) -> Result<NextState> {
        for call in held {
            self.shared.calls.watch(&self.plan.principal, call, None, |status| !status.is_under_way()).await?;
        }
        let job = self.shared.calls.pipeline.ledger.job::<Run>(&self.id).await?;
        let Some((job, _)) = job.filter(|(job, _)| job.ended_at.is_none()) else { return Ok(NextState::Leave) };
        Ok(NextState::Work(Box::new(Journal {
            steps: self.shared.journal(&self.id, job.state.steps).await?,
            state: job.state,
        })))
    }

    async fn make(&self, next: Next, mut journal: Box<Journal>) -> Result<NextState> {
        let (Journal { state, steps }, began) = (&mut *journal, Instant::now());
        let (shared, plan, time_left) = (&self.shared, &self.plan, self.plan.budget.time.saturating_sub(state.worked));
        let made = match next {
            Next::Finish(answer) => {
                state.answer = Some(answer);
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
                    return Ok(NextState::Leave);
                };
                asked.unwrap_or_else(|_| Err(out_of_time(plan))).map(|step| vec![step])
            }
            Next::UseTools { stage } => {
                Ok(Box::pin(calling::use_tools(&shared.calls, plan, steps, stage, &self.stop, time_left)).await?)
            }
        };
        let known = steps.len();
        match made {
            Ok(made) => steps.extend((known as u64 + 1..).zip(made).map(|(number, step)| RunStep {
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
        if !self.commit(state, &steps[known..]).await? {
            return Ok(NextState::Leave);
        }
        Ok(match state.status {
            RunStatus::Running => NextState::Work(journal),
            RunStatus::Suspended => NextState::Wait(journal.state.held),
            _ => NextState::Leave,
        })
    }

    /// `false` if the run has been cancelled, or is another node's now.
    async fn commit(&self, state: &State, new: &[RunStep]) -> Result<bool> {
        let ending = state.status.is_final().then(|| state.status.into());
        let entries = new.iter().map(|step| (step.number, step)).collect();
        let is_saved = self
            .shared
            .jobs
            .save(&self.id, Progress::<Run> { state, entries, forget_through: 0, ending, by: None })
            .await?;
        // Whoever cancelled it could not know of the calls that were held just now.
        if !is_saved && new.iter().any(|step| step.kind == StepKind::Held) {
            let job = self.shared.calls.pipeline.ledger.job::<Run>(&self.id).await?;
            if job.is_some_and(|(job, _)| job.ended_at.is_some()) {
                self.shared.withdraw(&self.plan.principal, &state.held).await;
            }
        }
        Ok(is_saved)
    }
}
