//! The Ledger actor, and the queue of changes that share the next commit.
//!
//! One thread commits at a time. A commit to SQLite takes less time than waking another thread and being woken by
//! it, so the steps of a call are committed by the thread that has them, once it has gathered all it can. Whatever
//! might have to wait, for a lock, a disk or a network, is left to the actor, which has a thread of its own.

use std::sync::Arc;

use actix::{Actor, ArbiterHandle, Context, Handler};
use diesel::QueryResult;

use super::checkpoint::Checkpointer;
use super::commit::{Committer, Durability, Tx, Write};
use super::connection::Connector;
use crate::error::{Error, Result};
use crate::lock::Lock;
use crate::supervise::{Supervised, message};

const MOST_QUEUED: usize = 16_384;
/// More would keep a caller's thread from its other work for over a millisecond or two.
const MOST_AT_ONCE: usize = 256;
/// A group this large has little to gain from growing.
const PLENTY: usize = 16;
const MOST_TURNS: usize = 4;

#[derive(Default)]
struct Queue {
    writes: Vec<Write>,
    /// The actor has been told of them, and will take all that are there by then.
    is_actors: bool,
}

struct Shared {
    queue: Lock<Queue>,
    committer: Arc<Lock<Committer>>,
    checkpointer: Checkpointer,
}

pub(super) struct Writer {
    actor: Supervised<LedgerActor>,
    shared: Arc<Shared>,
    least: Durability,
}

/// Sees to it that the queue is committed when dropped, so that a caller who goes away strands no write.
struct Turn<'a>(&'a Writer);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Writer { actor, shared, .. } = self.0;
        let mut queue = shared.queue.lock();
        if !queue.writes.is_empty() && !std::mem::replace(&mut queue.is_actors, true) {
            actor.tell(Flush);
        }
    }
}

impl Writer {
    pub fn start(arbiter: &ArbiterHandle, connector: Connector, committer: Committer, least: Durability) -> Self {
        let committer = Arc::new(Lock::new(committer));
        let shared = Arc::new(Shared {
            queue: Lock::default(),
            checkpointer: Checkpointer::start(connector, committer.clone()),
            committer,
        });
        let owned = shared.clone();
        Self { actor: Supervised::start("Ledger", arbiter, move || LedgerActor(owned.clone())), shared, least }
    }

    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        is_brief: bool,
        change: impl Fn(&mut Tx) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        let (write, outcome) = Write::new(durability.max(self.least), is_brief, change);
        let is_brief = write.is_brief;
        let is_first = {
            let mut queue = self.shared.queue.lock();
            if queue.writes.len() >= MOST_QUEUED {
                return Err(Error::Ledger(format!("{MOST_QUEUED} writes are waiting already")));
            }
            queue.writes.push(write);
            queue.writes.len() == 1
        };
        if is_first {
            let turn = Turn(self);
            // Whoever has begun the next group meanwhile has a turn of its own.
            if is_brief && self.shared.gather_and_commit().await {
                std::mem::forget(turn);
            }
        }
        outcome.await.unwrap_or_else(|_| Err(Error::Ledger("its writer stopped".into())))
    }
}

impl Shared {
    /// Lets the thread's other calls add their writes for as long as more keep coming, and says whether it then committed them.
    async fn gather_and_commit(&self) -> bool {
        let mut gathered = 1;
        for turns_left in (0..MOST_TURNS).rev() {
            tokio::task::yield_now().await;
            let before = std::mem::replace(&mut gathered, self.queue.lock().writes.len());
            if gathered > before && gathered < PLENTY && turns_left > 0 {
                continue;
            }
            if let Some(committed) = self.commit_at_once() {
                return committed;
            }
        }
        false
    }

    /// `None` while another thread is committing.
    fn commit_at_once(&self) -> Option<bool> {
        let mut committer = self.committer.try_lock()?;
        let batch = {
            let mut queue = self.queue.lock();
            if queue.is_actors || !(1..=MOST_AT_ONCE).contains(&queue.writes.len()) {
                return Some(false);
            }
            std::mem::take(&mut queue.writes)
        };
        let count = batch.len();
        let committed =
            committer.commit_at_once(batch).map_err(|batch| drop(self.queue.lock().writes.splice(..0, batch)));
        Some(committed.map(|()| self.checkpointer.committed(count)).is_ok())
    }
}

struct LedgerActor(Arc<Shared>);

impl Actor for LedgerActor {
    type Context = Context<Self>;

    /// After a panic, the message about what is queued has gone with the mailbox.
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
        let Queue { writes, .. } = std::mem::take(&mut *self.0.queue.lock());
        if !writes.is_empty() {
            self.0.checkpointer.committed(writes.len());
            committer.commit(writes);
        }
    }
}
