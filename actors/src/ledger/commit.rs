//! Committing a group of changes in one transaction, and what to do when that fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use diesel::QueryResult;
use tokio::sync::oneshot;

use super::connection::{Connection, Connector, LOCK_TIMEOUT};
use super::membership::Membership;
use super::tx::Tx;
use crate::ledger::LedgerMeters;
use crate::ledger::keyring::Keyring;
use crate::types::error::{Error, Result};
use crate::types::ids::NodeId;

/// Another process holds SQLite's lock for well under this at a time, and may want it again at once.
const LOCK_RETRY: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    /// Survives the process.
    Committed,
    /// Survives the machine.
    Flushed,
}

trait Change: Send {
    fn apply(&mut self, tx: &mut Tx) -> QueryResult<()>;
    fn answer(self: Box<Self>, committed: Result<()>);
}

struct Queued<F, T> {
    change: F,
    output: Option<T>,
    /// The change goes back too, since memory is freed faster by the thread that allocated it.
    reply: oneshot::Sender<(Result<T>, F)>,
}

impl<F: Fn(&mut Tx) -> QueryResult<T> + Send, T: Send> Change for Queued<F, T> {
    fn apply(&mut self, tx: &mut Tx) -> QueryResult<()> {
        self.output = Some((self.change)(tx)?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<()>) {
        let Self { change, output, reply } = *self;
        if let Some(outcome) = committed.map(|()| output).transpose() {
            let _ = reply.send((outcome, change));
        }
    }
}

pub(super) struct Write {
    change: Box<dyn Change>,
    durability: Durability,
}

impl Write {
    /// With its outcome to come.
    pub fn new<T: Send + 'static>(
        durability: Durability,
        change: impl Fn(&mut Tx) -> QueryResult<T> + Send + 'static,
    ) -> (Self, impl Future<Output = Result<T>>) {
        let (reply, answer) = oneshot::channel();
        let outcome = async {
            answer.await.map_or_else(|_| Err(Error::Ledger("its writer stopped".into())), |(outcome, _change)| outcome)
        };
        (Self { change: Box::new(Queued { change, output: None, reply }), durability }, outcome)
    }
}

/// A connection, and what is known to be true through it. Any failure discards both.
struct Session {
    connection: Connection,
    durability: Durability,
    membership: Option<Membership>,
}

impl Session {
    fn new(mut connection: Connection) -> Result<Self> {
        connection.stop_waiting_for_locks()?;
        Ok(Self { connection, durability: Durability::Committed, membership: None })
    }
}

/// How a commit failed.
enum Rollback {
    /// Nothing was begun, because another process is writing.
    Locked,
    /// Nothing was written, because this change failed.
    At(usize, Error),
    /// Nothing was written, for a reason that is no change's fault.
    Clean(Error),
    /// The commit itself failed, and so may have taken effect.
    InDoubt(Error),
}

/// This node's one way to write.
pub(super) struct Committer {
    connector: Connector,
    keys: Arc<Keyring>,
    node: NodeId,
    session: Option<Session>,
    meters: LedgerMeters,
}

impl Committer {
    pub fn new(
        connector: Connector,
        connection: Connection,
        keys: Arc<Keyring>,
        node: NodeId,
        meters: LedgerMeters,
    ) -> Self {
        Self { connector, keys, node, session: Session::new(connection).ok(), meters }
    }

    /// Commits and answers every write, waiting for the database if need be.
    pub fn commit(&mut self, mut batch: Vec<Write>) {
        let (began, mut second_chance) = (Instant::now(), true);
        let committed = loop {
            let Err(rollback) = self.attempt(&mut batch) else { break Ok(()) };
            let has_time = began.elapsed() < LOCK_TIMEOUT / 2;
            match rollback {
                Rollback::Locked if began.elapsed() < LOCK_TIMEOUT => std::thread::sleep(LOCK_RETRY),
                Rollback::Locked => {
                    break Err(Error::Ledger(format!(
                        "another process has kept the database locked for {LOCK_TIMEOUT:?}"
                    )));
                }
                // A connection that broke while idle, or a lease that was taken away, mends on a new one.
                Rollback::At(..) | Rollback::Clean(_) if has_time && std::mem::take(&mut second_chance) => {}
                Rollback::At(culprit, error) if has_time && batch.len() > 1 => {
                    log::error!("{error}");
                    batch.remove(culprit).change.answer(Err(error));
                }
                Rollback::At(_, error) | Rollback::Clean(error) | Rollback::InDoubt(error) => break Err(error),
            }
        };
        let committed = committed.inspect_err(|error| log::error!("{error}"));
        self.meters.committed(batch.len(), began.elapsed(), committed.is_ok());
        batch.into_iter().for_each(|write| write.change.answer(committed.clone()));
    }

    fn attempt(&mut self, batch: &mut [Write]) -> Result<(), Rollback> {
        let mut session = self
            .session
            .take()
            .map_or_else(|| self.connector.open().and_then(Session::new), Ok)
            .map_err(Rollback::Clean)?;
        let durability = batch.iter().map(|write| write.durability).max().unwrap_or(session.durability);
        if durability != session.durability {
            session
                .connection
                .set_flushing(durability == Durability::Flushed)
                .map_err(|error| Rollback::Clean(error.into()))?;
            session.durability = durability;
        }
        let (mut has_begun, mut culprit, mut committing) = (false, None, false);
        let committed = session.connection.transact(|connection| {
            has_begun = true;
            let mut membership =
                session.membership.take().map_or_else(|| Membership::resume(connection, self.node), Ok)?;
            let mut tx = Tx { connection, keys: &self.keys, membership: &mut membership, notifies_peers: false };
            for (place, write) in batch.iter_mut().enumerate() {
                write.change.apply(&mut tx).inspect_err(|_| culprit = Some(place))?;
            }
            if tx.notifies_peers {
                super::wake::announce(connection)?;
            }
            membership.fence(connection, &self.keys)?;
            committing = true;
            Ok(membership)
        });
        let is_remote = matches!(session.connection, Connection::Postgres(_));
        match (committed, culprit) {
            (Ok(membership), _) => {
                self.session = Some(Session { membership: Some(membership), ..session });
                Ok(())
            }
            (Err(error), _) if !has_begun && !is_remote && error.to_string().contains("locked") => {
                self.session = Some(session);
                Err(Rollback::Locked)
            }
            (Err(error), Some(place)) => Err(Rollback::At(place, error.into())),
            (Err(error), None) if committing && is_remote => {
                Err(Rollback::InDoubt(Error::CommitInDoubt(error.to_string())))
            }
            (Err(error), None) => Err(Rollback::Clean(error.into())),
        }
    }
}
