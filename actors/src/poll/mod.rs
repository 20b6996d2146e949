//! Poll tasks: Sentinel calls a tool repeatedly on an agent's behalf until a condition is met.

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

const MAX_LOG_PAGE_ENTRIES: usize = 1000;
const MAX_LOG_PAGE_BYTES: usize = 32 << 20;
/// How long after a task's deadline readers wait for the owning node to end it.
const OWNER_GRACE_PERIOD: Duration = Duration::from_secs(3);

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

    /// Starts tracking other nodes' tasks, and taking over orphaned ones if `adopts` is set. Call this once the servers
    /// are known.
    pub fn follow(&self, adopts: bool, notifiers: Vec<Notifier>) {
        let (sweeper, polls, endings) = (self.0.clone(), self.clone(), self.0.jobs.endings());
        self.0.arbiter.spawn(async move {
            let adopt = adopts.then_some(|job| task::start(&sweeper, job));
            sweeper.jobs.sweep::<Poll>(|| Some(sweeper.settings.load().keep_for), Vec::new, adopt).await;
        });
        self.0.arbiter.spawn(async move { polls.notify_ended(endings, notifiers).await });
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

    async fn notify_ended(&self, mut endings: tokio::sync::broadcast::Receiver<Arc<str>>, notifiers: Vec<Notifier>) {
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
            id: PollId::generate(created_at).to_string(),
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

    fn is_expired(&self, job: &Job<Poll>) -> bool {
        job.ended_at.is_some_and(|ended| Timestamp::now().since(ended) >= self.0.settings.load().keep_for)
    }

    /// Reads a task, and ends it first if it is overdue. If no node has the task's server any more, nothing runs the
    /// task, so a reader has to time it out.
    async fn read(&self, id: &str) -> Result<Option<(Job<Poll>, Version)>> {
        let ledger = &self.0.jobs.pipeline.ledger;
        let is_overdue = |job: &Job<Poll>| {
            let deadline = tick::deadline(&job.plan, job.created_at).filter(|_| job.ended_at.is_none());
            deadline.is_some_and(|deadline| Timestamp::now().since(deadline) > OWNER_GRACE_PERIOD)
        };
        match ledger.job(id).await? {
            Some((mut job, version)) if is_overdue(&job) => {
                self.end(&mut job, version, PollStatus::Timeout, "sentinel").await?;
                ledger.job(id).await
            }
            found => Ok(found),
        }
    }

    /// Ends a task, whichever node owns it. Returns `false` if the task has changed since it was read.
    async fn end(&self, job: &mut Job<Poll>, read: Version, status: PollStatus, by: &str) -> Result<bool> {
        job.state.status = status;
        let (ending, by) = (Some(status.into()), Some((by, read)));
        let progress = Progress::<Poll> { state: &job.state, entries: Vec::new(), delete_through: 0, ending, by };
        self.0.jobs.save(&job.id, progress).await
    }

    async fn load(&self, viewer: &Principal, id: &str) -> Result<(Job<Poll>, Version)> {
        let found = self.read(id.trim()).await?;
        let visible = found.filter(|(job, _)| viewer.may_see(job.plan.principal.name()) && !self.is_expired(job));
        visible.ok_or_else(|| Error::NotFound(format!("Poll task {id:.80} not found")))
    }

    pub async fn get(&self, viewer: &Principal, id: &str) -> Result<PollRecord> {
        Ok(PollRecord(Arc::new(self.load(viewer, id).await?.0)))
    }

    /// Lists the tasks that `viewer` may see, newest first.
    pub async fn list(&self, viewer: &Principal, filter: JobFilter) -> Result<Vec<PollRecord>> {
        let filter = JobFilter { principal: viewer.owner_filter().or(filter.principal), ..filter };
        let jobs = self.0.jobs.pipeline.ledger.jobs::<Poll>(filter).await?;
        Ok(jobs.into_iter().filter(|job| !self.is_expired(job)).map(|job| PollRecord(Arc::new(job))).collect())
    }

    pub async fn log(&self, poll: &PollRecord, offset: Option<u64>, limit: usize) -> Result<PollLog> {
        let (ledger, id) = (&self.0.jobs.pipeline.ledger, &poll.0.id);
        let (retained, entries) =
            ledger.job_log::<Poll>(id, offset, limit.min(MAX_LOG_PAGE_ENTRIES), MAX_LOG_PAGE_BYTES).await?;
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

    /// Waits until the task ends or Sentinel stops. Calls `on_progress` with snapshots in the meantime.
    pub async fn wait(
        &self,
        viewer: &Principal,
        id: &str,
        mut on_progress: impl FnMut(&PollRecord),
    ) -> Result<PollRecord> {
        /// How often the task is reread. A task on another node sends no notification until it ends.
        const CHECK_INTERVAL: Duration = Duration::from_secs(5);
        let (jobs, mut record) = (&self.0.jobs, self.get(viewer, id).await?);
        while record.status() == PollStatus::Polling && !jobs.pipeline.stopping.is_cancelled() {
            let mut changed = jobs.watch(&record.0.id);
            // `read` skips the retention check, so the waiter sees the end even if the task expires as it ends.
            let Some((job, _)) = self.read(&record.0.id).await? else {
                return self.get(viewer, id).await;
            };
            record = PollRecord(Arc::new(job));
            if record.status() == PollStatus::Polling {
                on_progress(&record);
                jobs.pipeline
                    .stopping
                    .run_until_cancelled(tokio::time::timeout(CHECK_INTERVAL, changed.changed()))
                    .await;
            }
        }
        Ok(record)
    }
}
