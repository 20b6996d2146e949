//! The Ledger actor: the one writer, on a thread of its own.
//!
//! Changes that arrive while a commit is under way share the next one.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorFutureExt, ArbiterHandle, AsyncContext, Context, Handler, fut};
use diesel::prelude::*;
use tokio::sync::{Semaphore, oneshot};

use super::chain::{EventId, Head};
use super::connection::{Connection, Connector, PATIENCE, on};
use super::event::{Event, Fact, VERSION};
use super::nodes::Membership;
use super::schema::events;
use crate::error::{Error, Result};
use crate::ids::NodeId;
use crate::json;
use crate::keyring::Keyring;
use crate::metrics::LedgerMeters;
use crate::supervise::{Supervised, message};
use crate::time::Timestamp;

const MOST_QUEUED: usize = 16_384;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    /// Survives the process.
    Committed,
    /// Survives the machine.
    Flushed,
}

/// A write transaction of this node.
pub(super) struct Tx<'a> {
    pub connection: &'a mut Connection,
    pub keys: &'a Keyring,
    pub membership: &'a mut Membership,
    /// It changes something that another node may be waiting for.
    pub has_news: bool,
}

impl Tx<'_> {
    pub fn node(&self) -> NodeId {
        self.membership.node
    }

    /// The id that the next appended event will get.
    pub fn next_event(&self) -> EventId {
        self.membership.head.id.next()
    }

    pub fn append(&mut self, fact: &Fact) -> QueryResult<EventId> {
        let body = json::text(&Event { v: VERSION, at: Timestamp::now(), event: fact });
        let head: Head = self.membership.head.extended(self.keys, &body);
        let row = (events::id.eq(head.id.0), events::body.eq(&body), events::hash.eq(&head.hash));
        on!(self.connection, |db| diesel::insert_into(events::table).values(row).execute(db))?;
        self.membership.head = head;
        Ok(self.membership.head.id)
    }
}

pub(super) struct Writer {
    actor: Supervised<LedgerActor>,
    queue: Semaphore,
    least: Durability,
    pub meters: LedgerMeters,
}

impl Writer {
    pub fn start(
        arbiter: &ArbiterHandle,
        connector: Connector,
        connection: Connection,
        keys: Arc<Keyring>,
        node: NodeId,
        least: Durability,
    ) -> Self {
        let (mut first, meters) = (Some(connection), LedgerMeters::default());
        let shared = meters.clone();
        let create = move || LedgerActor {
            connector: connector.clone(),
            keys: keys.clone(),
            node,
            session: first.take().map(Session::new),
            batch: Vec::new(),
            meters: shared.clone(),
        };
        Self { actor: Supervised::start("Ledger", arbiter, create), queue: Semaphore::new(MOST_QUEUED), least, meters }
    }

    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        change: impl Fn(&mut Tx) -> QueryResult<T> + Send + 'static,
    ) -> Result<T> {
        let _place =
            self.queue.try_acquire().map_err(|_| Error::Ledger(format!("{MOST_QUEUED} writes are waiting already")))?;
        let (reply, outcome) = oneshot::channel();
        // `tell`, because dropping the future of a `send` would take the write out of the mailbox.
        self.actor.tell(Write {
            change: Box::new(Queued { change, output: None, reply }),
            durability: durability.max(self.least),
        });
        outcome.await.unwrap_or_else(|_| Err(Error::Ledger("its writer stopped".into())))
    }
}

trait Change: Send {
    fn apply(&mut self, tx: &mut Tx) -> QueryResult<()>;
    fn answer(self: Box<Self>, committed: Result<()>);
}

struct Queued<F, T> {
    change: F,
    output: Option<T>,
    reply: oneshot::Sender<Result<T>>,
}

impl<F: Fn(&mut Tx) -> QueryResult<T> + Send, T: Send> Change for Queued<F, T> {
    fn apply(&mut self, tx: &mut Tx) -> QueryResult<()> {
        self.output = Some((self.change)(tx)?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<()>) {
        let Self { output, reply, .. } = *self;
        if let Some(outcome) = committed.map(|()| output).transpose() {
            let _ = reply.send(outcome);
        }
    }
}

struct Write {
    change: Box<dyn Change>,
    durability: Durability,
}
message!(Write => ());

/// A connection, and what is known to be true through it. Any failure discards both.
struct Session {
    connection: Connection,
    durability: Durability,
    membership: Option<Membership>,
}

impl Session {
    fn new(connection: Connection) -> Self {
        Self { connection, durability: Durability::Committed, membership: None }
    }
}

struct LedgerActor {
    connector: Connector,
    keys: Arc<Keyring>,
    node: NodeId,
    session: Option<Session>,
    batch: Vec<Write>,
    meters: LedgerMeters,
}

impl Actor for LedgerActor {
    type Context = Context<Self>;
}

impl Handler<Write> for LedgerActor {
    type Result = ();

    fn handle(&mut self, write: Write, context: &mut Context<Self>) {
        self.batch.push(write);
        if self.batch.len() == 1 {
            // actix empties the mailbox before it polls futures, which is what gathers the group.
            context.spawn(fut::ready(()).map(|(), actor: &mut Self, _| actor.flush()));
        }
    }
}

/// How a commit failed.
enum Rollback {
    /// Nothing was written, because this change failed.
    At(usize, Error),
    /// Nothing was written, for a reason that is no change's fault.
    Clean(Error),
    /// The commit itself failed, and so may have taken effect.
    InDoubt(Error),
}

impl LedgerActor {
    fn flush(&mut self) {
        let mut batch = std::mem::take(&mut self.batch);
        let began = Instant::now();
        let mut second_chance = true;
        let committed = loop {
            let Err(rollback) = self.commit(&mut batch) else { break Ok(()) };
            let has_time = began.elapsed() < PATIENCE / 2;
            match rollback {
                // A connection that broke while idle, or a lease that was taken away, mends on a new one.
                Rollback::At(..) | Rollback::Clean(_) if has_time && std::mem::take(&mut second_chance) => {}
                Rollback::At(culprit, error) if has_time && batch.len() > 1 => {
                    log::error!("{error}");
                    batch.remove(culprit).change.answer(Err(error));
                }
                Rollback::At(_, error) | Rollback::Clean(error) | Rollback::InDoubt(error) => {
                    log::error!("{error}");
                    break Err(error);
                }
            }
        };
        self.meters.committed(batch.len(), began.elapsed(), committed.is_ok());
        for write in batch {
            write.change.answer(committed.clone());
        }
    }

    fn commit(&mut self, batch: &mut [Write]) -> Result<(), Rollback> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => Session::new(self.connector.open().map_err(Rollback::Clean)?),
        };
        let durability = batch.iter().map(|write| write.durability).max().unwrap_or(session.durability);
        if durability != session.durability {
            session
                .connection
                .set_flushing(durability == Durability::Flushed)
                .map_err(|error| Rollback::Clean(error.into()))?;
            session.durability = durability;
        }
        let (mut culprit, mut committing, is_remote) =
            (None, false, matches!(session.connection, Connection::Postgres(_)));
        let committed = session.connection.transact(|connection| {
            let mut membership = match session.membership.take() {
                Some(membership) => membership,
                None => Membership::resume(connection, self.node)?,
            };
            let mut tx = Tx { connection, keys: &self.keys, membership: &mut membership, has_news: false };
            for (place, write) in batch.iter_mut().enumerate() {
                write.change.apply(&mut tx).inspect_err(|_| culprit = Some(place))?;
            }
            if tx.has_news {
                super::wake::announce(connection)?;
            }
            membership.fence(connection, &self.keys)?;
            committing = true;
            Ok(membership)
        });
        session.membership = Some(committed.map_err(|error| match culprit {
            Some(place) => Rollback::At(place, error.into()),
            None if committing && is_remote => Rollback::InDoubt(Error::CommitInDoubt(error.to_string())),
            None => Rollback::Clean(error.into()),
        })?);
        self.session = Some(session);
        Ok(())
    }
}
