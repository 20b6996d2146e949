//! The Ledger actor, and the queue of changes that share the next commit.
//!
//! The actor has a thread of its own. Whatever is queued while it commits goes into its next transaction, so groups
//! grow with the load and a lone write waits for nothing.

use std::sync::Arc;

use actix::{Actor, ArbiterHandle, Context, Handler};
use diesel::QueryResult;

use super::checkpoint::Checkpointer;
use super::commit::{Committer, Durability, Write};
use super::connection::Connector;
use super::tx::Tx;
use crate::error::{Error, Result};
use crate::lock::Lock;
use crate::supervise::{Supervised, message};

const MOST_QUEUED: usize = 16_384;

struct Shared {
    queue: Lock<Vec<Write>>,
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
        let is_first = {
            let mut queue = self.shared.queue.lock();
            if queue.len() >= MOST_QUEUED {
                return Err(Error::Ledger(format!("{MOST_QUEUED} writes are waiting already")));
            }
            queue.push(write);
            queue.len() == 1
        };
        if is_first {
            self.actor.tell(Flush);
        }
        outcome.await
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
        let writes = std::mem::take(&mut *self.0.queue.lock());
        if !writes.is_empty() {
            self.0.checkpointer.committed(writes.len());
            committer.commit(writes);
        }
    }
}
