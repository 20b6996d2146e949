//! Poll tasks: Sentinel calls a tool again and again on an agent's behalf, until a condition holds.

mod condition;
mod record;
mod request;
mod settings;
mod task;
mod tick;

use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use arc_swap::ArcSwap;
use serde_json::json;
use tokio::sync::broadcast::error::RecvError;

use record::{Poll, State};
pub use record::{PollEntry, PollLog, PollRecord, PollStatus};
pub use request::PollRequest;
pub use settings::PollSettings;
use task::Shared;

use crate::call::Calls;
use crate::catalog::Notice;
use crate::lease::jobs::JobRegistry;
use crate::ledger::{Job, JobFilter, JobMetadata, Progress, Version};
use crate::protocol::json;
use crate::types::error::{Error, Result};
use crate::types::ids::PollId;
use crate::types::principal::{Principal, Role};
use crate::types::time::Timestamp;

const MAX_READ_AT_ONCE: usize = 1000;
/// How long past its deadline a task is left for its own node to end.
const OWNERS_GRACE: Duration = Duration::from_secs(3);

pub(crate) type Notifier = Arc<dyn Fn(&PollRecord) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Polls(Arc<Shared>);

impl Polls {
    pub fn new(arbiter: ArbiterHandle, calls: Calls, settings: PollSettings) -> Self {
        Self(Arc::new(Shared {
            jobs: JobRegistry::new(calls.pipeline.clone()),
            calls,
            settings: ArcSwap::from_pointee(settings),
            arbiter,
        }))
    }

    /// Begins to follow other nodes' tasks, once the servers are known.
    pub fn follow(&self, adopts: bool, notifiers: Vec<Notifier>) {
        let (sweeper, herald, endings) = (self.0.clone(), self.clone(), self.0.jobs.endings());
        self.0.arbiter.spawn(async move {
            let adopt = adopts.then_some(|job| task::start(&sweeper, job));
            sweeper.jobs.sweep::<Poll>(|| Some(sweeper.settings.load().keep_for), Vec::new, adopt).await;
        });
        self.0.arbiter.spawn(async move { herald.announce(endings, notifiers).await });
    }

    pub fn reconfigure(&self, settings: PollSettings) {
        self.0.settings.store(Arc::new(settings));
    }

    pub fn running_here(&self) -> usize {
        self.0.jobs.running_here()
    }

    pub fn endings(&self) -> tokio::sync::broadcast::Receiver<Arc<str>> {
        self.0.jobs.endings()
    }

    async fn announce(&self, mut endings: tokio::sync::broadcast::Receiver<Arc<str>>, notifiers: Vec<Notifier>) {
        let pipeline = &self.0.jobs.pipeline;
        loop {
            let id = match pipeline.stopping.run_until_cancelled(endings.recv()).await {
                Some(Ok(id)) => id,
                Some(Err(RecvError::Lagged(_))) => continue,
                _ => return,
            };
            let Ok(Some((job, _))) = pipeline.ledger.job::<Poll>(&id).await else { continue };
            let record = PollRecord(Arc::new(job));
            if let Some(session) = record.0.plan.session.as_deref().filter(|_| record.status() != PollStatus::Cancelled)
            {
                let params = json::Object::new()
                    .with("level", "notice")
                    .with("logger", "sentinel.poll")
                    .with("data", &record.facts());
                pipeline.catalog.announce(Notice::Log {
                    principal: record.0.plan.principal.shared_name(),
                    session: Some(session.into()),
                    params: params.to_raw(),
                });
            }
            for notifier in &notifiers {
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| notifier(&record)));
            }
        }
    }

    pub async fn submit(&self, request: PollRequest) -> Result<PollRecord> {
        let Shared { jobs, settings, .. } = &*self.0;
        request.principal.require(Role::Agent, "start a poll")?;
        let (plan, target) = request.into_plan(&jobs.pipeline).await?;
        let arguments = target.mount.secrets.clone().redact(plan.arguments.raw());
        let summary = json::Object::new()
            .with("name", &plan.name)
            .with("args", &arguments)
            .with("timing", &json!([plan.interval_ms, plan.timeout_ms]));
        let metadata = JobMetadata {
            principal: plan.principal.name().to_owned(),
            session: plan.session.clone(),
            fingerprint: Some(target.mount.fingerprint.clone()),
            summary: summary.to_raw(),
        };
        let created_at = Timestamp::now();
        let job = Job::<Poll> {
            id: PollId::mint(created_at).to_string(),
            created_at,
            ended_at: None,
            plan,
            state: State::default(),
        };
        let (shared, max_live) = (self.0.clone(), settings.load().max_live);
        let start = move |job: &Job<Poll>| {
            task::start(&shared, Job { id: job.id.clone(), plan: job.plan.clone(), state: job.state.clone(), ..*job })
        };
        Ok(PollRecord(Arc::new(jobs.submit(job, metadata, max_live, start).await?)))
    }

    fn is_forgotten(&self, job: &Job<Poll>) -> bool {
        job.ended_at.is_some_and(|ended| Timestamp::now().since(ended) >= self.0.settings.load().keep_for)
    }

    /// A task whose server no node has any more is run by nobody, so whoever finds it past its deadline ends it.
    async fn read(&self, id: &str) -> Result<Option<(Job<Poll>, Version)>> {
        let ledger = &self.0.jobs.pipeline.ledger;
        let is_overdue = |job: &Job<Poll>| {
            let deadline = tick::deadline(&job.plan, job.created_at).filter(|_| job.ended_at.is_none());
            deadline.is_some_and(|deadline| Timestamp::now().since(deadline) > OWNERS_GRACE)
        };
        match ledger.job(id).await? {
            Some((mut job, version)) if is_overdue(&job) => {
                self.end(&mut job, version, PollStatus::Timeout, "sentinel").await?;
                ledger.job(id).await
            }
            found => Ok(found),
        }
    }

    /// Ends a task from outside, whichever node has it. `false` if it has moved on since it was read.
    async fn end(&self, job: &mut Job<Poll>, read: Version, status: PollStatus, by: &str) -> Result<bool> {
        job.state.status = status;
        let (ending, by) = (Some(status.into()), Some((by, read)));
        let progress = Progress::<Poll> { state: &job.state, entries: Vec::new(), forget_through: 0, ending, by };
        self.0.jobs.save(&job.id, progress).await
    }

    async fn load(&self, viewer: &Principal, id: &str) -> Result<(Job<Poll>, Version)> {
        let found = self.read(id.trim()).await?;
        let visible = found.filter(|(job, _)| viewer.may_see(job.plan.principal.name()) && !self.is_forgotten(job));
        visible.ok_or_else(|| Error::NotFound(format!("Poll task {id:.80} not found")))
    }

    pub async fn get(&self, viewer: &Principal, id: &str) -> Result<PollRecord> {
        Ok(PollRecord(Arc::new(self.load(viewer, id).await?.0)))
    }

    /// Newest first.
    pub async fn list(&self, viewer: &Principal, filter: JobFilter) -> Result<Vec<PollRecord>> {
        let filter = JobFilter { principal: viewer.sees_only().or(filter.principal), ..filter };
        let jobs = self.0.jobs.pipeline.ledger.jobs::<Poll>(filter).await?;
        Ok(jobs.into_iter().filter(|job| !self.is_forgotten(job)).map(|job| PollRecord(Arc::new(job))).collect())
    }

    pub async fn log(&self, poll: &PollRecord, offset: Option<u64>, limit: usize) -> Result<PollLog> {
        let (retained, entries) =
            self.0.jobs.pipeline.ledger.job_log::<Poll>(&poll.0.id, offset, limit.min(MAX_READ_AT_ONCE)).await?;
        Ok(PollLog { retained, entries: entries.into_iter().map(|(_, entry)| entry).collect() })
    }

    pub async fn cancel(&self, by: &Principal, id: &str) -> Result<PollRecord> {
        loop {
            let (mut job, version) = self.load(by, id).await?;
            if job.plan.principal.name() != by.name() {
                by.require(Role::Admin, "cancel somebody else's poll")?;
            }
            if job.ended_at.is_some() {
                return Err(Error::Conflict(format!("Poll task {id} has already ended ({})", job.state.status)));
            }
            if self.end(&mut job, version, PollStatus::Cancelled, by.name()).await? {
                return Ok(PollRecord(Arc::new(Job { ended_at: Some(Timestamp::now()), ..job })));
            }
        }
    }

    /// Waits until the task ends or Sentinel stops, and shows `meanwhile` how it goes.
    pub async fn wait(
        &self,
        viewer: &Principal,
        id: &str,
        mut meanwhile: impl FnMut(&PollRecord),
    ) -> Result<PollRecord> {
        /// A task on another node is not heard from until it ends.
        const CHECK_INTERVAL: Duration = Duration::from_secs(5);
        let (jobs, mut record) = (&self.0.jobs, self.get(viewer, id).await?);
        while record.status() == PollStatus::Polling && !jobs.pipeline.stopping.is_cancelled() {
            let mut changed = jobs.watch(&record.0.id);
            // Once it has been seen, it is followed to its end even if it is forgotten at that very moment.
            let Some((job, _)) = self.read(&record.0.id).await? else {
                return self.get(viewer, id).await;
            };
            record = PollRecord(Arc::new(job));
            if record.status() == PollStatus::Polling {
                meanwhile(&record);
                jobs.pipeline
                    .stopping
                    .run_until_cancelled(tokio::time::timeout(CHECK_INTERVAL, changed.changed()))
                    .await;
            }
        }
        Ok(record)
    }
}
