//! What poll tasks and agent runs have in common: being run by one node, being taken over when it is gone,
//! and being heard of everywhere when they end.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use crate::call::Pipeline;
use crate::ledger::{Job, JobKind, JobMetadata, Progress};
use crate::types::error::{Error, Result};
use crate::util::backoff::Backoff;
use crate::util::lock::Lock;

/// However often other nodes have news.
const MIN_DELAY: Duration = Duration::from_millis(50);
/// Adopting and forgetting need not be as prompt as hearing of an end.
const CHORES_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than any commit takes to become visible.
const RECENT: Duration = Duration::from_secs(8);
const ADOPTED_AT_ONCE: usize = 500;

/// The jobs of one kind, as this node sees them.
pub(crate) struct JobRegistry {
    pub pipeline: Arc<Pipeline>,
    /// Stops each job that runs here.
    running: Lock<HashMap<Arc<str>, CancellationToken>>,
    waiting: Lock<HashMap<Arc<str>, watch::Sender<()>>>,
    /// The recent endings that have been announced.
    announced: Lock<HashSet<String>>,
    endings: broadcast::Sender<Arc<str>>,
}

impl JobRegistry {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self {
            pipeline,
            running: Lock::default(),
            waiting: Lock::default(),
            announced: Lock::default(),
            endings: broadcast::Sender::new(16_384),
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
        // A job that is stored must also be started, whether or not its caller is still there.
        let started = tokio::spawn(async move {
            if !ledger.create_job(&job, metadata, max_live).await? {
                return Err(Error::Throttled(format!(
                    "{owner} has {max_live} live {kind}s already ({kind}s.max_live); cancel some, or wait for them"
                )));
            }
            start(&job);
            Ok(job)
        });
        started.await.map_err(|error| Error::Unavailable(error.to_string()))?
    }

    /// Gives what tells the job to stop: its end, a newer incarnation of it, or a shutdown.
    pub fn enter(&self, id: &Arc<str>) -> CancellationToken {
        let stop = self.pipeline.stopping.child_token();
        self.running.lock().insert(id.clone(), stop.clone()).inspect(|earlier| earlier.cancel());
        stop
    }

    pub fn leave(&self, id: &str, stop: &CancellationToken) {
        // A token that is cancelled has been taken out already, and the entry may be its successor's.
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

    /// Changes when this node saves the job, and when it ends anywhere.
    pub fn watch(&self, id: &str) -> watch::Receiver<()> {
        self.waiting.lock().entry(id.into()).or_default().subscribe()
    }

    fn ended(&self, id: &str) {
        self.running.lock().remove(id).inspect(|stop| stop.cancel());
        self.waiting.lock().remove(id);
        if self.announced.lock().insert(id.to_owned()) {
            let _ = self.endings.send(id.into());
        }
    }

    /// Saves a job, and says whether it could be: `false` if it has ended, or is another node's now.
    pub async fn save<K: JobKind>(&self, id: &str, progress: Progress<'_, K>) -> Result<bool> {
        let is_ending = progress.ending.is_some();
        let is_saved = self.pipeline.ledger.save_job(id, progress).await?;
        if is_saved && is_ending {
            self.ended(id);
        }
        self.waiting.lock().get(id).inspect(|changed| changed.send_replace(()));
        Ok(is_saved)
    }

    /// Like [`JobRegistry::save`], waiting out a database that is down.
    pub async fn save_with_retry<'a, K: JobKind>(&self, id: &str, progress: impl Fn() -> Progress<'a, K>) -> bool {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        loop {
            match self.save(id, progress()).await {
                Ok(is_saved) => return is_saved,
                Err(_) => tokio::time::sleep(backoff.next()).await,
            }
        }
    }

    /// Until Sentinel stops: notices endings, and if there is an `adopt`, takes over orphans and forgets old jobs.
    /// `means` is what this node has, besides its servers, that a job may need.
    pub async fn sweep<K: JobKind>(
        &self,
        keep_for: impl Fn() -> Option<Duration>,
        means: impl Fn() -> Vec<String>,
        adopt: Option<impl Fn(Job<K>)>,
    ) {
        let (ledger, mut wakeups, mut chores_due) =
            (&self.pipeline.ledger, self.pipeline.ledger.wakeups(), Instant::now());
        for sweep in (0u64..).take_while(|_| !self.pipeline.stopping.is_cancelled()) {
            let known = self.announced.lock().clone();
            if let Ok(recent) = ledger.jobs_ended_within::<K>(RECENT).await {
                // What ended before this node started is no news.
                if sweep == 0 {
                    self.announced.lock().extend(recent.iter().cloned());
                }
                recent.difference(&known).for_each(|id| self.ended(id));
                self.announced.lock().retain(|id| recent.contains(id) || !known.contains(id));
            }
            self.waiting.lock().retain(|_, changed| !changed.is_closed());
            if let Some(adopt) = adopt.as_ref().filter(|_| Instant::now() >= chores_due) {
                chores_due = Instant::now() + CHORES_INTERVAL;
                let fingerprints: Vec<_> = self
                    .pipeline
                    .catalog
                    .index()
                    .listings
                    .iter()
                    .map(|server_listing| server_listing.mount.fingerprint.clone())
                    .chain(means())
                    .collect();
                while let Some(adopted) =
                    ledger.adopt_jobs(fingerprints.clone(), ADOPTED_AT_ONCE).await.ok().filter(|jobs| !jobs.is_empty())
                {
                    log::info!("took over {} {}s from a node that is gone", adopted.len(), K::NAME);
                    adopted.into_iter().for_each(adopt);
                }
                if let Some(span) = keep_for() {
                    let _ = ledger.forget_jobs::<K>(span).await;
                }
            }
            tokio::join!(wakeups.next(), tokio::time::sleep(MIN_DELAY));
        }
    }
}
