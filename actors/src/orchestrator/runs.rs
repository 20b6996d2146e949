//! Starts, watches and cancels runs.

use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use arc_swap::ArcSwap;

use super::direct::Direct;
use super::record::{Plan, Run, State, Strategy};
use super::{RunRecord, RunRequest, RunSettings, RunStatus, RunStep, actor, task};
use crate::call::Calls;
use crate::catalog::Target;
use crate::lease::jobs::JobRegistry;
use crate::ledger::{Job, JobFilter, JobMetadata, Progress, Version};
use crate::protocol::json::Object;
use crate::redact::Secrets;
use crate::telemetry::Span;
use crate::types::error::{Error, Result};
use crate::types::ids::RunId;
use crate::types::principal::{Principal, Role};
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::Kind;

const MAX_TASK_BYTES: usize = 1024 * 1024;
/// How often a watcher rereads a run. A run on another node sends no notification until it ends.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The capability that a node needs to take over a run that uses the model.
const MODEL_CAPABILITY: &str = "model";

fn custom_capability(name: &str) -> String {
    format!("orchestrator {name}")
}

#[derive(Clone)]
pub(crate) struct Runs(Arc<actor::Shared>);

impl Runs {
    pub const KIND: &str = <Run as crate::ledger::JobKind>::NAME;

    pub fn new(arbiter: ArbiterHandle, calls: Calls, settings: RunSettings) -> Self {
        Self(Arc::new(actor::Shared {
            jobs: JobRegistry::new(calls.pipeline.clone()),
            calls,
            settings: ArcSwap::from_pointee(settings),
            arbiter,
        }))
    }

    /// Starts tracking other nodes' runs, and taking over orphaned ones if `adopts` is set. Call this once the servers
    /// are known.
    pub fn follow(&self, adopts: bool, keep_for: Option<Duration>) {
        let shared = self.0.clone();
        self.0.arbiter.spawn(async move {
            let capabilities = || {
                let settings = shared.settings.load();
                settings
                    .custom
                    .keys()
                    .map(|name| custom_capability(name))
                    .chain(settings.model.as_ref().map(|_| MODEL_CAPABILITY.into()))
                    .collect()
            };
            let adopt = adopts.then_some(|job: Job<Run>| actor::start(&shared, job.plan));
            shared.jobs.sweep::<Run>(|| keep_for, capabilities, adopt).await;
        });
    }

    pub fn reconfigure(&self, settings: RunSettings) {
        self.0.settings.store(Arc::new(settings));
    }

    pub fn running_here(&self) -> usize {
        self.0.jobs.running_here()
    }

    /// Returns the strategy for the task, and the capability or server fingerprint that a node needs to resume it.
    async fn strategy(
        &self,
        settings: &RunSettings,
        principal: &Principal,
        name: &str,
        task: &str,
    ) -> Result<(Strategy, Option<String>)> {
        let Some(style) = settings.styles.get(name).filter(|_| !settings.custom.contains_key(name)) else {
            return Ok((Strategy::Custom, Some(custom_capability(name))));
        };
        let catalog = &self.0.calls.pipeline.catalog;
        let has_files = catalog.index().listings.iter().any(|listing| listing.mount.prefix == "fs.");
        let unreadable = |why: String| Error::Invalid(format!("The task cannot be read: {why}"));
        let Some(explicit) = task::parse(task, has_files).map_err(unreadable)? else {
            settings.model.as_ref().ok_or_else(|| Error::Invalid(super::model::NO_MODEL_MESSAGE.into()))?;
            return Ok((Strategy::Style(style.clone()), Some(MODEL_CAPABILITY.into())));
        };
        let target = catalog.resolve(principal, Kind::Tool, &explicit.tool).await.into_target();
        let definition = Object::open_or_empty(target.as_ref().and_then(Target::definition));
        let tool = explicit.tool.clone();
        let arguments = explicit.arguments(&definition.child("inputSchema").child("properties")).map_err(unreadable)?;
        Ok((
            Strategy::Direct(Direct { role: style.tool_role().into(), tool, arguments }),
            target.map(|target| target.mount.fingerprint.clone()),
        ))
    }

    pub async fn submit(&self, RunRequest { principal, task, orchestrator }: RunRequest) -> Result<RunRecord> {
        principal.require(Role::Agent, "start a run")?;
        if task.trim().is_empty() || task.len() > MAX_TASK_BYTES {
            return Err(Error::Invalid(format!("A task is from 1 to {MAX_TASK_BYTES} bytes of text")));
        }
        let settings = self.0.settings.load_full();
        let orchestrator = settings.resolve_name(orchestrator.as_deref())?.to_owned();
        let (strategy, fingerprint) = self.strategy(&settings, &principal, &orchestrator, &task).await?;
        self.0.calls.pipeline.record_prompt(&principal, &task).await?;
        let plan = Plan {
            id: RunId::generate(),
            principal,
            task,
            orchestrator,
            strategy,
            budget: settings.budget,
            trace: Span::current().context(),
        };
        let summary =
            Object::new().with("orchestrator", &plan.orchestrator).with("task", &plan.redacted_task()).to_raw();
        let metadata = JobMetadata { principal: plan.principal.name().to_owned(), session: None, fingerprint, summary };
        let job = Job::<Run> {
            id: plan.id.to_string(),
            created_at: Timestamp::now(),
            ended_at: None,
            plan,
            state: State::default(),
        };
        let shared = self.0.clone();
        let start = move |job: &Job<Run>| actor::start(&shared, job.plan.clone());
        Ok(RunRecord(Arc::new(self.0.jobs.submit(job, metadata, settings.max_live, start).await?)))
    }

    async fn load(&self, viewer: &Principal, id: RunId) -> Result<(Job<Run>, Version)> {
        let found = self.0.calls.pipeline.ledger.job::<Run>(&id.to_string()).await?;
        found
            .filter(|(job, _)| viewer.may_see(job.plan.principal.name()))
            .ok_or_else(|| Error::NotFound("Run not found".into()))
    }

    pub async fn get(&self, viewer: &Principal, id: RunId) -> Result<RunRecord> {
        Ok(RunRecord(Arc::new(self.load(viewer, id).await?.0)))
    }

    /// Lists the runs that `viewer` may see, newest first.
    pub async fn list(&self, viewer: &Principal, filter: JobFilter) -> Result<Vec<RunRecord>> {
        let jobs =
            self.0.calls.pipeline.ledger.jobs::<Run>(JobFilter { principal: viewer.owner_filter(), ..filter }).await?;
        Ok(jobs.into_iter().map(|job| RunRecord(Arc::new(job))).collect())
    }

    /// Returns the redacted steps and the secrets that were found in them.
    pub async fn redacted_steps(&self, run: &RunRecord) -> Result<(Vec<RunStep>, Secrets)> {
        let (mut steps, mut secrets) = (self.0.journal(&run.0.id, run.step_count()).await?, Secrets::default());
        let index = self.0.calls.pipeline.catalog.index();
        for step in &mut steps {
            for request in &mut step.requests {
                index.listed(Kind::Tool, &request.tool).inspect(|tool| secrets.add_all(&tool.mount.secrets));
                request.arguments = secrets.redact(request.arguments.raw()).try_into().unwrap_or_default();
            }
            (step.text, step.message) = (secrets.redact_answer(&step.text), None);
        }
        Ok((steps, secrets))
    }

    pub async fn cancel(&self, by: &Principal, id: RunId) -> Result<RunRecord> {
        loop {
            let (mut job, version) = self.load(by, id).await?;
            if job.plan.principal.name() != by.name() {
                by.require(Role::Admin, "cancel somebody else's run")?;
            }
            if job.ended_at.is_some() {
                return Err(Error::Conflict(format!("The run has already ended ({})", job.state.status)));
            }
            job.state.status = RunStatus::Cancelled;
            let (held, ending) = (std::mem::take(&mut job.state.held), Some(job.state.status.into()));
            let progress = Progress::<Run> {
                state: &job.state,
                entries: Vec::new(),
                delete_through: 0,
                ending,
                by: Some((by.name(), version)),
            };
            if self.0.jobs.save(&job.id, progress).await? {
                self.0.cancel_held(by, &held).await;
                return Ok(RunRecord(Arc::new(Job { ended_at: Some(Timestamp::now()), ..job })));
            }
        }
    }

    /// Waits until the run needs an approval or has ended, or Sentinel stops. A suspended run whose held calls have all
    /// been decided counts as running.
    pub async fn wait_for_pause(&self, viewer: &Principal, id: RunId) -> Result<RunRecord> {
        let mut seen = 0;
        loop {
            let run =
                self.watch(viewer, id, |run| run.status() == RunStatus::Suspended && run.step_count() > seen).await?;
            let mut has_paused = run.status().is_final() || self.0.calls.stopping().is_cancelled();
            for call in run.held_calls() {
                has_paused = has_paused || self.0.calls.record(viewer, *call).await?.status() == CallStatus::Pending;
            }
            if has_paused {
                return Ok(run);
            }
            seen = run.step_count();
        }
    }

    /// Waits until the run satisfies `done` or has ended, or Sentinel stops.
    pub async fn watch(&self, viewer: &Principal, id: RunId, done: impl Fn(&RunRecord) -> bool) -> Result<RunRecord> {
        let stopping = self.0.calls.stopping();
        loop {
            let mut changed = self.0.jobs.watch(&id.to_string());
            let record = self.get(viewer, id).await?;
            if done(&record) || record.status().is_final() || stopping.is_cancelled() {
                return Ok(record);
            }
            stopping.run_until_cancelled(tokio::time::timeout(CHECK_INTERVAL, changed.changed())).await;
        }
    }
}
