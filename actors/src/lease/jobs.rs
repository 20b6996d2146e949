//! The lifecycle shared by poll tasks and agent runs. One node runs each job, another takes it over if that node dies,
//! and every node is notified when it ends.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use crate::call::Pipeline;
use crate::ledger::{Job, JobKind, JobMetadata, Progress};
use crate::protocol::json;
use crate::throttle::Claim;
use crate::types::error::{Error, Result};
use crate::util::backoff::Backoff;
use crate::util::lock::Lock;

/// The minimum time between sweeps, however often other nodes send wakeups.
const MIN_SWEEP_INTERVAL: Duration = Duration::from_millis(50);
/// The minimum time between adopting orphans and deleting old jobs, which is less urgent than detecting ended jobs.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(500);
/// How far back a sweep looks for ended jobs. This is longer than any commit takes to become visible.
const ENDED_LOOKBACK: Duration = Duration::from_secs(8);
const ADOPT_BATCH_SIZE: usize = 500;

/// The jobs of one kind, as this node sees them.
pub(crate) struct JobRegistry {
    pub pipeline: Arc<Pipeline>,
    /// The cancellation token of each job that runs on this node.
    running: Lock<HashMap<Arc<str>, CancellationToken>>,
    watchers: Lock<HashMap<Arc<str>, watch::Sender<()>>>,
    /// The ids of recently ended jobs that have already been broadcast.
    announced: Lock<HashSet<String>>,
    endings: broadcast::Sender<Arc<str>>,
    /// What the plans of the live jobs that were submitted here count against their owners' quota.
    claims: Arc<Lock<HashMap<String, Claim>>>,
}

impl JobRegistry {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self {
            pipeline,
            running: Lock::default(),
            watchers: Lock::default(),
            announced: Lock::default(),
            endings: broadcast::Sender::new(16_384),
            claims: Arc::default(),
        }
    }

    /// Stores a new job and starts it, unless its principal has `max_live` of this kind already.
    pub async fn submit<K: JobKind>(
        &self,
        job: Job<K>,
        metadata: JobMetadata,
        max_live: usize,
        start: impl FnOnce(&Job<K>) + Send + 'static,
    ) -> Result<Job<K>> {
        let (ledger, owner, kind) = (self.pipeline.ledger.clone(), metadata.principal.clone(), K::NAME);
        let (id, claim) =
            (job.id.clone(), self.pipeline.throttle.quotas().jobs.claim(&owner, json::text(&job.plan).len())?);
        let claims = self.claims.clone();
        claims.lock().insert(id.clone(), claim);
        // Spawned so that a stored job is always started, even if the caller drops this future.
        let started = tokio::spawn(async move {
            let created = ledger.create_job(&job, metadata, max_live).await;
            if !matches!(created, Ok(true)) {
                claims.lock().remove(&id);
            }
            if !created? {
                return Err(Error::Throttled(format!(
                    "{owner} has {max_live} live {kind}s already ({kind}s.max_live); cancel some, or wait for them"
                )));
            }
            start(&job);
            Ok(job)
        });
        started.await.map_err(|error| Error::Unavailable(error.to_string()))?
    }

    /// Registers a job as running on this node. The returned token is cancelled when the job ends, when it is
    /// registered again, or at shutdown.
    pub fn register(&self, id: &Arc<str>) -> CancellationToken {
        let stop = self.pipeline.stopping.child_token();
        self.running.lock().insert(id.clone(), stop.clone()).inspect(|earlier| earlier.cancel());
        stop
    }

    pub fn unregister(&self, id: &str, stop: &CancellationToken) {
        // A cancelled token has already been removed, and the entry may now belong to a newer instance of the job.
        let mut running = self.running.lock();
        if !stop.is_cancelled() {
            running.remove(id).inspect(|stop| stop.cancel());
        }
    }

    pub fn running_here(&self) -> usize {
        self.running.lock().len()
    }

    pub fn endings(&self) -> broadcast::Receiver<Arc<str>> {
        self.endings.subscribe()
    }

    /// Returns a receiver that is notified when this node saves the job, or when the job ends on any node.
    pub fn watch(&self, id: &str) -> watch::Receiver<()> {
        self.watchers.lock().entry(id.into()).or_default().subscribe()
    }

    fn ended(&self, id: &str) {
        self.running.lock().remove(id).inspect(|stop| stop.cancel());
        self.watchers.lock().remove(id);
        self.claims.lock().remove(id);
        if self.announced.lock().insert(id.to_owned()) {
            let _ = self.endings.send(id.into());
        }
    }

    /// Saves a job. Returns `false` if it has already ended or another node now owns it.
    pub async fn save<K: JobKind>(&self, id: &str, progress: Progress<'_, K>) -> Result<bool> {
        let is_ending = progress.ending.is_some();
        let is_saved = self.pipeline.ledger.save_job(id, progress).await?;
        if is_saved && is_ending {
            self.ended(id);
        }
        self.watchers.lock().get(id).inspect(|changed| changed.send_replace(()));
        Ok(is_saved)
    }

    /// Like [`JobRegistry::save`], but retries while the database is down.
    pub async fn save_with_retry<'a, K: JobKind>(&self, id: &str, progress: impl Fn() -> Progress<'a, K>) -> bool {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        loop {
            match self.save(id, progress()).await {
                Ok(is_saved) => return is_saved,
                Err(_) => tokio::time::sleep(backoff.next()).await,
            }
        }
    }

    /// Detects ended jobs until Sentinel stops. If `adopt` is given, also takes over orphaned jobs and deletes old
    /// ones. `capabilities` lists what this node has, besides its servers, that a job may need.
    pub async fn sweep<K: JobKind>(
        &self,
        keep_for: impl Fn() -> Option<Duration>,
        capabilities: impl Fn() -> Vec<String>,
        adopt: Option<impl Fn(Job<K>)>,
    ) {
        let (ledger, mut wakeups, mut maintenance_due) =
            (&self.pipeline.ledger, self.pipeline.ledger.wakeups(), Instant::now());
        for sweep in (0u64..).take_while(|_| !self.pipeline.stopping.is_cancelled()) {
            let known = self.announced.lock().clone();
            if let Ok(recent) = ledger.jobs_ended_within::<K>(ENDED_LOOKBACK).await {
                // Jobs that ended before this node started are marked as already announced.
                if sweep == 0 {
                    self.announced.lock().extend(recent.iter().cloned());
                }
                recent.difference(&known).for_each(|id| self.ended(id));
                self.announced.lock().retain(|id| recent.contains(id) || !known.contains(id));
            }
            self.watchers.lock().retain(|_, changed| !changed.is_closed());
            if let Some(adopt) = adopt.as_ref().filter(|_| Instant::now() >= maintenance_due) {
                maintenance_due = Instant::now() + MAINTENANCE_INTERVAL;
                let fingerprints: Vec<_> = self
                    .pipeline
                    .catalog
                    .index()
                    .listings
                    .iter()
                    .map(|listing| listing.mount.fingerprint.clone())
                    .chain(capabilities())
                    .collect();
                while let Some(adopted) =
                    ledger.adopt_jobs(fingerprints.clone(), ADOPT_BATCH_SIZE).await.ok().filter(|jobs| !jobs.is_empty())
                {
                    log::info!("took over {} {}s from a node that is gone", adopted.len(), K::NAME);
                    adopted.into_iter().for_each(adopt);
                }
                if let Some(span) = keep_for() {
                    let _ = ledger.delete_old_jobs::<K>(span).await;
                }
            }
            tokio::join!(wakeups.next(), tokio::time::sleep(MIN_SWEEP_INTERVAL));
        }
    }
}
