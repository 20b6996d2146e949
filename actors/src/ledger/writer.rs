//! The Ledger actor, and the queue of changes that share the next commit.
//!
//! The actor has a thread of its own. Whatever is queued while it commits goes into its next transaction, so groups
//! grow with the load and a lone write waits for no timer.

use std::sync::Arc;

use actix::{Actor, ArbiterHandle, Context, Handler};
use diesel::QueryResult;

use super::checkpoint::Checkpointer;
use super::commit::{Committer, Durability, Write};
use super::connection::Connector;
use super::tx::Tx;
use crate::types::error::{Error, Result};
use crate::util::lock::Lock;
use crate::util::supervise::{Supervised, message};

const MAX_QUEUED: usize = 16_384;
/// With this many writes a commit's own cost is well shared, and waiting for more would only leave the actor idle.
const AMPLE_GROUP: usize = 10;

#[derive(Default)]
struct Queue {
    writes: Vec<Write>,
    /// A `Flush` is on its way.
    is_announced: bool,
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

    /// Once polled, the write is committed even if this future is dropped.
    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl Fn(&mut Tx) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        let (write, outcome) = Write::new(durability.max(self.least), change);
        let queued = {
            let writes = &mut self.shared.queue.lock().writes;
            if writes.len() >= MAX_QUEUED {
                return Err(Error::Ledger(format!("{MAX_QUEUED} writes are waiting already")));
            }
            writes.push(write);
            writes.len()
        };
        let announcement = Announcement(self);
        if queued < AMPLE_GROUP {
            // The tasks that are ready on this thread may add theirs first.
            tokio::task::yield_now().await;
        }
        drop(announcement);
        outcome.await
    }
}

/// Tells the actor of the queue when it is dropped, unless another has.
struct Announcement<'a>(&'a Writer);

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.shared.queue.lock();
        if !queue.writes.is_empty() && !std::mem::replace(&mut queue.is_announced, true) {
            drop(queue);
            self.0.actor.tell(Flush);
        }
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
        let writes = std::mem::take(&mut *self.0.queue.lock()).writes;
        if !writes.is_empty() {
            self.0.checkpointer.committed(writes.len());
            committer.commit(writes);
        }
    }
}

#[cfg(test)]
mod tests {
    use actix::{Arbiter, System};
    use futures_util::FutureExt;

    use super::*;
    use crate::ledger::keyring::{Keyring, SecretKey};
    use crate::ledger::{Database, Ledger, LedgerSettings};

    #[test]
    fn a_write_that_is_dropped_after_its_first_poll_is_still_made() {
        let folder = tempfile::tempdir().unwrap();
        let settings = LedgerSettings { database: Database::sqlite(folder.path().join("db")), flush_always: false };
        System::new().block_on(async {
            let keys = Arc::new(Keyring::new(&SecretKey::generate()));
            let ledger = Ledger::open(settings, keys, &Arbiter::current()).unwrap();
            // The actor empties the queue unasked as it starts, so that must be over first.
            ledger.write(Durability::Committed, |_| Ok(())).await.unwrap();
            let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
            assert!(ledger.write(Durability::Committed, move |_| Ok(report.send(()))).now_or_never().is_none());
            let made = tokio::time::timeout(std::time::Duration::from_secs(30), reports.recv()).await;
            assert_eq!(made, Ok(Some(())));
        });
    }
}
