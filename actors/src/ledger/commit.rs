//! Commits a group of changes in one transaction, and handles failed commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use diesel::QueryResult;
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::bulk_insert::BulkInsert;
use super::connection::{Connection, Connector, LOCK_TIMEOUT};
use super::membership::Membership;
use super::tx::Tx;
use crate::ledger::LedgerMetrics;
use crate::ledger::keyring::Keyring;
use crate::types::error::{Error, Result};
use crate::types::ids::NodeId;

/// The delay between attempts to take SQLite's write lock. Another process holds the lock for much less than this at a
/// time, but may take it again immediately.
const LOCK_RETRY_DELAY: Duration = Duration::from_micros(500);

/// A write that is not ready to commit by then is rolled back, so that nothing happens after its caller has given up.
pub(super) const WRITE_TIMEOUT: Duration = Duration::from_secs(12);

pub(super) fn timed_out(timeout: Duration) -> String {
    format!("the database has not answered for {timeout:?}")
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    /// The same as `Committed`, for the small write that starts or ends a call which never waits. Nearly all writes are
    /// such, and they take quicker ways.
    Plain,
    /// The write survives a crash of the process.
    Committed,
    /// The write survives a crash of the machine or a power loss.
    Flushed,
}

trait Change: Send {
    fn apply(&mut self, tx: &mut Tx) -> QueryResult<()>;
    fn answer(self: Box<Self>, committed: Result<()>);
}

struct Queued<F, T> {
    change: F,
    outcome: Option<Result<T>>,
    /// The whole box is sent back, because memory is freed faster by the thread that allocated it.
    reply: Option<oneshot::Sender<Box<Self>>>,
}

impl<F: Fn(&mut Tx) -> QueryResult<T> + Send, T: Send> Change for Queued<F, T> {
    fn apply(&mut self, tx: &mut Tx) -> QueryResult<()> {
        self.outcome = Some(Ok((self.change)(tx)?));
        Ok(())
    }

    fn answer(mut self: Box<Self>, committed: Result<()>) {
        if let Err(error) = committed {
            self.outcome = Some(Err(error));
        }
        if let Some(reply) = self.reply.take() {
            let _ = reply.send(self);
        }
    }
}

pub(super) struct Write {
    change: Box<dyn Change>,
    durability: Durability,
    is_plain: bool,
    deadline: Instant,
}

impl Write {
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Returns the write, and a future that resolves to its result.
    pub fn new<T: Send + 'static>(
        durability: Durability,
        min_durability: Durability,
        deadline: Instant,
        change: impl Fn(&mut Tx) -> QueryResult<T> + Send + 'static,
    ) -> (Self, impl Future<Output = Result<T>>) {
        let (reply, answer) = oneshot::channel();
        let change = Box::new(Queued { change, outcome: None, reply: Some(reply) });
        let outcome = answer.map(|answered| {
            answered
                .ok()
                .and_then(|queued| queued.outcome)
                .unwrap_or_else(|| Err(Error::Ledger("its writer stopped".into())))
        });
        let (is_plain, durability) = (durability == Durability::Plain, durability.max(min_durability));
        (Self { change, durability, is_plain, deadline }, outcome)
    }
}

/// A connection and the state cached for it. Both are discarded when a commit fails, unless the database was only
/// locked.
struct Session {
    connection: Connection,
    durability: Durability,
    membership: Option<Membership>,
}

impl Session {
    fn new(mut connection: Connection) -> Result<Self> {
        connection.configure_as_writer()?;
        Ok(Self { connection, durability: Durability::Committed, membership: None })
    }
}

/// How a commit failed.
enum CommitFailure {
    /// The transaction did not start, because another process is writing.
    Locked,
    /// Nothing was written, because the change at this index failed.
    ChangeFailed(usize, Error),
    /// Nothing was written, and no single change caused the failure.
    RolledBack(Error),
    /// Nothing was written, because one of the writes passed its deadline.
    Late,
    /// Nothing was written, because the plain writes cannot be sent as one statement.
    NotPlain,
    /// The commit itself failed, and so may have taken effect.
    InDoubt(Error),
}

/// Commits all of this node's writes.
pub(super) struct Committer {
    connector: Connector,
    keys: Arc<Keyring>,
    node: NodeId,
    session: Option<Session>,
    metrics: LedgerMetrics,
    /// What has been committed since the checkpointer was last told.
    pub written_bytes: usize,
}

impl Committer {
    pub fn new(
        connector: Connector,
        connection: Connection,
        keys: Arc<Keyring>,
        node: NodeId,
        metrics: LedgerMetrics,
    ) -> Self {
        Self { connector, keys, node, session: Session::new(connection).ok(), metrics, written_bytes: 0 }
    }

    /// Commits the batch and sends each write its result. Waits for the database if it is locked.
    pub fn commit(&mut self, mut batch: Vec<Write>) {
        let (began, mut can_retry, mut in_bulk) = (Instant::now(), true, true);
        let committed = loop {
            let now = Instant::now();
            for late in batch.extract_if(.., |write| write.deadline <= now) {
                late.change.answer(Err(Error::Ledger(timed_out(WRITE_TIMEOUT))));
            }
            if batch.is_empty() {
                return;
            }
            let Err(failure) = self.attempt(&mut batch, in_bulk) else { break Ok(()) };
            let has_time = began.elapsed() < LOCK_TIMEOUT / 2;
            // A statement for each write also shows which of them is at fault.
            in_bulk = false;
            match failure {
                CommitFailure::Late | CommitFailure::NotPlain => {}
                CommitFailure::Locked if began.elapsed() < LOCK_TIMEOUT => std::thread::sleep(LOCK_RETRY_DELAY),
                CommitFailure::Locked => {
                    break Err(Error::Ledger(format!(
                        "another process has kept the database locked for {LOCK_TIMEOUT:?}"
                    )));
                }
                // Retry once on a new connection. That recovers from a connection that broke while idle, or a revoked
                // lease.
                CommitFailure::ChangeFailed(..) | CommitFailure::RolledBack(_)
                    if has_time && std::mem::take(&mut can_retry) => {}
                CommitFailure::ChangeFailed(failed_index, error) if has_time && batch.len() > 1 => {
                    log::error!("{error}");
                    batch.remove(failed_index).change.answer(Err(error));
                }
                CommitFailure::ChangeFailed(_, error)
                | CommitFailure::RolledBack(error)
                | CommitFailure::InDoubt(error) => break Err(error),
            }
        };
        let committed = committed.inspect_err(|error| log::error!("{error}"));
        self.answer(batch, began, &committed);
    }

    /// Makes one attempt, if that needs no new connection, no network and no flush. Gives the batch back otherwise.
    pub fn commit_without_waiting(&mut self, mut batch: Vec<Write>) -> Result<(), Vec<Write>> {
        let is_local = matches!(self.session, Some(Session { connection: Connection::Sqlite(_), .. }));
        let (began, flushes) = (Instant::now(), batch.iter().any(|write| write.durability == Durability::Flushed));
        if !is_local || flushes || self.attempt(&mut batch, false).is_err() {
            return Err(batch);
        }
        self.answer(batch, began, &Ok(()));
        Ok(())
    }

    fn answer(&self, batch: Vec<Write>, began: Instant, committed: &Result<()>) {
        self.metrics.committed(batch.len(), began.elapsed(), committed.is_ok());
        batch.into_iter().for_each(|write| write.change.answer(committed.clone()));
    }

    fn attempt(&mut self, batch: &mut [Write], in_bulk: bool) -> Result<(), CommitFailure> {
        let mut session = self
            .session
            .take()
            .map_or_else(|| self.connector.open().and_then(Session::new), Ok)
            .map_err(CommitFailure::RolledBack)?;
        let durability = batch.iter().map(|write| write.durability).max().unwrap_or(session.durability);
        if durability != session.durability {
            session
                .connection
                .set_flushing(durability == Durability::Flushed)
                .map_err(|error| CommitFailure::RolledBack(error.into()))?;
            session.durability = durability;
        }
        let deadline = batch.iter().map(|write| write.deadline).min();
        let is_late = || deadline.is_some_and(|deadline| deadline <= Instant::now());
        let (mut has_begun, mut failed_index, mut committing, mut is_plain) = (false, None, false, true);
        let committed = session.connection.transact(|connection| {
            has_begun = true;
            let mut membership =
                session.membership.take().map_or_else(|| Membership::resume(connection, self.node), Ok)?;
            let mut tx = Tx {
                connection,
                keys: &self.keys,
                membership: &mut membership,
                notifies_peers: false,
                written_bytes: 0,
                bulk: None,
                contexts: Default::default(),
                grants: Vec::new(),
            };
            let in_bulk = in_bulk && matches!(tx.connection, Connection::Postgres(_));
            for (index, write) in batch.iter_mut().enumerate().filter(|(_, write)| !(in_bulk && write.is_plain)) {
                write.change.apply(&mut tx).inspect_err(|_| failed_index = Some(index))?;
            }
            if in_bulk {
                tx.bulk = Some(BulkInsert::default());
                batch.iter_mut().filter(|write| write.is_plain).try_for_each(|write| write.change.apply(&mut tx))?;
            }
            let (bulk, notifies_peers) = (tx.bulk.take().filter(|bulk| !bulk.is_empty()), tx.notifies_peers);
            self.written_bytes += tx.written_bytes;
            let fence = membership.fence(&self.keys);
            match (bulk, &mut *connection) {
                (Some(bulk), Connection::Postgres(db)) => is_plain = bulk.send(db, &fence)?,
                (_, connection) => fence.store(connection)?,
            }
            if !is_plain {
                return Err(diesel::result::Error::RollbackTransaction);
            }
            if notifies_peers {
                super::wake::notify_peers(connection)?;
            }
            if is_late() {
                return Err(diesel::result::Error::RollbackTransaction);
            }
            committing = true;
            Ok(membership)
        });
        let is_remote = matches!(session.connection, Connection::Postgres(_));
        let is_busy = committed.is_err() && session.connection.is_busy();
        match (committed, failed_index) {
            (Ok(membership), _) => {
                self.session = Some(Session { membership: Some(membership), ..session });
                Ok(())
            }
            (Err(_), _) if !has_begun && is_busy => {
                self.session = Some(session);
                Err(CommitFailure::Locked)
            }
            (Err(_), _) if !is_plain => {
                self.session = Some(session);
                Err(CommitFailure::NotPlain)
            }
            (Err(_), _) if !committing && is_late() => Err(CommitFailure::Late),
            (Err(error), Some(index)) => Err(CommitFailure::ChangeFailed(index, error.into())),
            (Err(error), None) if committing && is_remote => {
                Err(CommitFailure::InDoubt(Error::CommitInDoubt(error.to_string())))
            }
            (Err(error), None) => Err(CommitFailure::RolledBack(error.into())),
        }
    }
}
