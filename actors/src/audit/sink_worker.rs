//! Delivers history to audit sinks. If several nodes have a sink with the same name, only one of them delivers to it.
//! The cursors are stored in the database.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use prometheus_client::metrics::gauge::Gauge;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::follow::Follower;
use super::sink::Rejected;
use super::{AuditRecord, AuditSink, SinkError};
use crate::audit::metrics::Metrics;
use crate::ledger::Ledger;
use crate::util::backoff::Backoff;

const BATCH_SIZE: usize = 1000;
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long shutdown waits for final deliveries. The next node to own the sink delivers the rest.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

type Write = Box<dyn Fn(Vec<AuditRecord>) -> BoxFuture<'static, Result<(), SinkError>> + Send + Sync>;

/// A sink, and the name under which its progress is stored.
pub(crate) struct NamedSink {
    pub name: String,
    pub skips_backlog: bool,
    write: Write,
}

impl NamedSink {
    pub fn new(name: String, sink: impl AuditSink) -> Self {
        let sink = Arc::new(sink);
        let write: Write = Box::new(move |records| {
            let sink = sink.clone();
            Box::pin(async move { sink.write(&records).await })
        });
        Self { name, skips_backlog: false, write }
    }
}

#[derive(Default)]
pub(crate) struct SinkWorkers {
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl SinkWorkers {
    /// Starts a worker for the sink. The first claim is made before this returns, which fixes the starting point of a
    /// sink that skips the backlog.
    pub async fn add(&self, sink: NamedSink, ledger: &Ledger, metrics: &Metrics) {
        let mut worker =
            SinkWorker { behind: metrics.sink_behind(&sink.name), sink, ledger: ledger.clone(), follower: None };
        let _ = worker.claim().await;
        self.tasks.spawn(worker.run(self.closing.clone()));
    }

    pub async fn finish(&self) {
        self.closing.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, self.tasks.wait()).await;
    }
}

struct SinkWorker {
    sink: NamedSink,
    ledger: Ledger,
    behind: Gauge,
    /// `None` while another node owns the sink.
    follower: Option<Follower>,
}

impl SinkWorker {
    async fn run(mut self, closing: CancellationToken) {
        let (mut backoff, mut is_failing) = (Backoff::new(CHECK_INTERVAL, Duration::from_secs(10)), false);
        loop {
            let is_last = closing.is_cancelled();
            let delivered = self.deliver().await;
            match (&delivered, std::mem::replace(&mut is_failing, delivered.is_err())) {
                (Err(error), false) => {
                    log::warn!("the sink {} is failing, and will get what it has missed: {error}", self.sink.name)
                }
                (Ok(_), true) => log::info!("the sink {} works again", self.sink.name),
                _ => {}
            }
            let pause = match delivered {
                Ok(true) => continue,
                _ if is_last => return,
                Ok(false) => {
                    backoff.reset();
                    CHECK_INTERVAL
                }
                Err(error) => {
                    let asked = error.downcast_ref::<Rejected>().and_then(|rejected| rejected.retry_after);
                    backoff.next().max(asked.unwrap_or_default().min(MAX_RETRY_AFTER))
                }
            };
            closing.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }

    async fn claim(&mut self) -> Result<(), SinkError> {
        if self.follower.is_none() && self.ledger.claim_sink(&self.sink.name, self.sink.skips_backlog).await? {
            self.follower = Some(Follower::new(self.ledger.clone(), self.ledger.sink_cursors(&self.sink.name).await?));
        }
        Ok(())
    }

    /// Delivers one batch, and returns whether more events are waiting.
    async fn deliver(&mut self) -> Result<bool, SinkError> {
        self.claim().await?;
        let Some(follower) = &mut self.follower else { return Ok(false) };
        let (events, read) = follower.unread(BATCH_SIZE).await?;
        self.behind.set(follower.behind);
        if read.is_empty() {
            return Ok(false);
        }
        let records: Vec<_> = events.iter().map(AuditRecord::of).collect();
        if !records.is_empty() {
            let writing = AssertUnwindSafe((self.sink.write)(records)).catch_unwind();
            tokio::time::timeout(WRITE_TIMEOUT, writing)
                .await
                .map_err(|_| "it did not answer in time")?
                .map_err(|_| "it panicked")??;
        }
        let has_more = follower.behind > events.len() as i64;
        follower.advance(read.clone());
        if !self.ledger.advance_sink(&self.sink.name, read).await? {
            self.follower = None;
            self.behind.set(0);
        }
        Ok(has_more)
    }
}
