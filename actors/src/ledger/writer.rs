//! The Ledger actor, and the queue of changes that share the next commit.
//!
//! The actor runs on its own thread. Writes that are queued during one commit go into the next, so groups grow with the
//! load and a single write never waits for a timer. A caller who is alone commits on its own thread, because two
//! handovers would take longer than the commit.

use std::sync::Arc;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use actix::{Actor, ArbiterHandle, Context, Handler};
use diesel::QueryResult;

use super::checkpoint::Checkpointer;
use super::commit::Committer;
use super::connection::Connector;
use super::tx::Tx;
use super::write::{Durability, Kind, WRITE_TIMEOUT, Write, timed_out};
use crate::types::error::{Error, Result};
use crate::util::lock::Lock;
use crate::util::supervise::{Supervised, message};

const MAX_QUEUED_WRITES: usize = 16_384;
/// A group of this size spreads the fixed cost of a commit well enough. Waiting for more writes would only leave the
/// actor idle.
const TARGET_GROUP_SIZE: usize = 10;
/// How long past its deadline a write is waited for, since its commit may have begun just in time.
const COMMIT_GRACE: Duration = Duration::from_secs(1);
/// After this many commits in a row with a single write, the next write is taken to be alone too.
const LONE_COMMITS: usize = 4;

thread_local! {
    static THREAD: ThreadId = std::thread::current().id();
}

#[derive(Default)]
struct Queue {
    writes: Vec<Write>,
    /// Whether a `Flush` has been sent and not yet handled.
    is_flush_pending: bool,
    /// The thread on which a task is letting the others add their writes. That task will send the `Flush`.
    gathering_on: Option<ThreadId>,
    /// When the commit that is in progress began.
    committing_since: Option<Instant>,
    /// How many commits in a row have had a single write.
    lone_commits: usize,
}

impl Queue {
    fn take(&mut self) -> Vec<Write> {
        self.lone_commits = if self.writes.len() > 1 { 0 } else { self.lone_commits.saturating_add(1) };
        self.committing_since = Some(Instant::now());
        std::mem::replace(&mut self.writes, Vec::with_capacity(2 * TARGET_GROUP_SIZE))
    }
}

struct Shared {
    queue: Lock<Queue>,
    committer: Arc<Lock<Committer>>,
    checkpointer: Checkpointer,
}

pub(super) struct Writer {
    actor: Supervised<LedgerActor>,
    shared: Arc<Shared>,
    min_durability: Durability,
}

impl Writer {
    pub fn start(
        arbiter: &ArbiterHandle,
        connector: Connector,
        committer: Committer,
        min_durability: Durability,
    ) -> Self {
        let committer = Arc::new(Lock::new(committer));
        let shared = Arc::new(Shared {
            queue: Lock::default(),
            checkpointer: Checkpointer::start(connector, committer.clone()),
            committer,
        });
        let owned = shared.clone();
        Self { actor: Supervised::start("Ledger", arbiter, move || LedgerActor(owned.clone())), shared, min_durability }
    }

    /// Queues a write and waits for its commit. After the first poll, the write is committed even if this future is
    /// dropped, but never begins to commit after [`WRITE_TIMEOUT`].
    pub async fn write<T: Send + 'static>(
        &self,
        kind: Kind,
        durability: Durability,
        change: impl Fn(&mut Tx) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        let now = Instant::now();
        let (write, outcome) = Write::new(kind, durability.max(self.min_durability), now + WRITE_TIMEOUT, change);
        let (queued, is_gathered) = {
            let Queue { writes, committing_since, gathering_on, .. } = &mut *self.shared.queue.lock();
            if committing_since.is_some_and(|since| now > since + WRITE_TIMEOUT) {
                return Err(Error::Ledger(timed_out(WRITE_TIMEOUT)));
            }
            if writes.len() >= MAX_QUEUED_WRITES {
                return Err(Error::Ledger(format!("{MAX_QUEUED_WRITES} writes are waiting already")));
            }
            writes.push(write);
            let thread = THREAD.with(|id| *id);
            (writes.len(), gathering_on.replace(thread) == Some(thread))
        };
        if queued >= TARGET_GROUP_SIZE {
            drop(FlushOnDrop(self));
        } else if !is_gathered {
            let _flush = FlushOnDrop(self);
            // Let the other ready tasks on this thread add their writes to the group first.
            tokio::task::yield_now().await;
            if queued == 1 && kind != Kind::General {
                self.commit_if_alone();
            }
        }
        tokio::time::timeout_at((now + WRITE_TIMEOUT + COMMIT_GRACE).into(), outcome).await.unwrap_or_else(|_| {
            let why = timed_out(WRITE_TIMEOUT);
            log::error!("{why}; calls are refused until it does");
            Err(Error::CommitInDoubt(why))
        })
    }

    fn commit_if_alone(&self) {
        let Shared { queue, committer, checkpointer } = &*self.shared;
        let Some(mut committer) = committer.try_lock() else { return };
        let writes = match &mut *queue.lock() {
            queue if queue.lone_commits >= LONE_COMMITS && matches!(&queue.writes[..], [only] if only.is_plain()) => {
                queue.take()
            }
            _ => return,
        };
        let left = committer.commit_without_waiting(writes).err().unwrap_or_default();
        checkpointer.committed(&mut committer);
        let mut queue = queue.lock();
        queue.committing_since = None;
        queue.writes.splice(..0, left);
    }
}

/// Sends `Flush` to the actor when dropped, unless the queue is empty or a `Flush` is already pending.
struct FlushOnDrop<'a>(&'a Writer);

impl Drop for FlushOnDrop<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.shared.queue.lock();
        queue.gathering_on = None;
        if !queue.writes.is_empty() && !std::mem::replace(&mut queue.is_flush_pending, true) {
            drop(queue);
            self.0.actor.tell(Flush);
        }
    }
}

struct LedgerActor(Arc<Shared>);

impl Actor for LedgerActor {
    type Context = Context<Self>;

    /// Flushes on start, because a panic discards the mailbox and any pending `Flush` in it.
    fn started(&mut self, context: &mut Context<Self>) {
        self.handle(Flush, context);
    }
}

struct Flush;
message!(Flush => ());

impl Handler<Flush> for LedgerActor {
    type Result = ();

    fn handle(&mut self, _: Flush, _: &mut Context<Self>) {
        let mut committer = self.0.committer.lock();
        let writes = {
            let mut queue = self.0.queue.lock();
            queue.is_flush_pending = false;
            queue.take()
        };
        if !writes.is_empty() {
            committer.commit(writes);
            self.0.checkpointer.committed(&mut committer);
        }
        self.0.queue.lock().committing_since = None;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::ledger::with_scratch_ledger;

    #[test]
    fn a_write_that_is_dropped_after_its_first_poll_is_still_made() {
        with_scratch_ledger(async |ledger| {
            // The actor flushes the queue when it starts. Wait for that, so that it cannot commit the write under test.
            ledger.write(Durability::Committed, |_| Ok(())).await.unwrap();
            let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
            assert!(ledger.write(Durability::Committed, move |_| Ok(report.send(()))).now_or_never().is_none());
            let made = tokio::time::timeout(std::time::Duration::from_secs(30), reports.recv()).await;
            assert_eq!(made, Ok(Some(())));
        });
    }
}
