//! Commits a group of changes in one transaction, and handles failed commits.

use std::sync::Arc;
use std::time::{Duration, Instant};

use diesel::QueryResult;
use diesel::result::Error::RollbackTransaction;

use super::connection::{Connection, Connector, LOCK_TIMEOUT};
use super::membership::{Fence, Membership};
use super::tx::Tx;
use super::write::{Durability, WRITE_TIMEOUT, Write, timed_out};
use crate::ledger::LedgerMetrics;
use crate::ledger::keyring::Keyring;
use crate::types::error::{Error, Result};
use crate::types::ids::NodeId;

/// The delay between attempts to take SQLite's write lock. Another process holds the lock for much less than this at a
/// time, but may take it again immediately.
const LOCK_RETRY_DELAY: Duration = Duration::from_micros(500);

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

/// How a batch is sent to the database.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// A transaction in which each write has statements of its own.
    Separate,
    /// A transaction in which the plain writes share one statement.
    Bulk,
    /// That statement alone. It commits by itself, which saves two round trips of three.
    OneStatement,
}

/// How far an attempt has come, which says what an error means.
enum Stage {
    NotBegun,
    Writing,
    ChangeFailed(usize),
    NotPlain,
    /// Holds the chain's new head, if the commit adds events.
    Committing(Option<Fence>),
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
    /// The commit itself failed, and so may have taken effect. If it adds events, the head that it stores shows that.
    InDoubt(diesel::result::Error, Option<Fence>),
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
                late.answer(Err(Error::Ledger(timed_out(WRITE_TIMEOUT))));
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
                    batch.remove(failed_index).answer(Err(error));
                }
                CommitFailure::ChangeFailed(_, error) | CommitFailure::RolledBack(error) => break Err(error),
                CommitFailure::InDoubt(error, fence) => {
                    match fence.filter(|_| has_time).and_then(|it| self.is_stored(&it)) {
                        Some(true) => break Ok(()),
                        Some(false) if std::mem::take(&mut can_retry) => {}
                        Some(false) => break Err(error.into()),
                        None => break Err(Error::CommitInDoubt(error.to_string())),
                    }
                }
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
        batch.into_iter().for_each(|write| write.answer(committed.clone()));
    }

    fn take_session(&mut self) -> Result<Session> {
        self.session.take().map_or_else(|| self.connector.open().and_then(Session::new), Ok)
    }

    fn attempt(&mut self, batch: &mut [Write], in_bulk: bool) -> Result<(), CommitFailure> {
        let mut session = self.take_session().map_err(CommitFailure::RolledBack)?;
        let durability = batch.iter().map(|write| write.durability).max().unwrap_or(session.durability);
        if durability != session.durability {
            session
                .connection
                .set_flushing(durability == Durability::Flushed)
                .map_err(|error| CommitFailure::RolledBack(error.into()))?;
            session.durability = durability;
        }
        let is_remote = matches!(session.connection, Connection::Postgres(_));
        let mode = match in_bulk && is_remote {
            true if session.membership.is_some() && batch.iter().all(Write::is_self_contained) => Mode::OneStatement,
            true => Mode::Bulk,
            false => Mode::Separate,
        };
        let mut stage = Stage::NotBegun;
        let mut send = |connection: &mut Connection| {
            stage = Stage::Writing;
            let membership = session.membership.take().map_or_else(|| Membership::resume(connection, self.node), Ok)?;
            self.send(connection, membership, batch, mode, &mut stage)
        };
        let committed = match mode {
            Mode::OneStatement => send(&mut session.connection),
            Mode::Bulk | Mode::Separate => session.connection.transact(send),
        };
        let error = match committed {
            Ok(membership) => {
                self.session = Some(Session { membership: Some(membership), ..session });
                return Ok(());
            }
            Err(error) => error,
        };
        match stage {
            Stage::NotBegun if session.connection.is_busy() => {
                self.session = Some(session);
                Err(CommitFailure::Locked)
            }
            Stage::NotPlain => {
                self.session = Some(session);
                Err(CommitFailure::NotPlain)
            }
            Stage::Committing(fence) if is_remote => Err(CommitFailure::InDoubt(error, fence)),
            Stage::Committing(_) => Err(CommitFailure::RolledBack(error.into())),
            _ if is_late(batch) => Err(CommitFailure::Late),
            Stage::ChangeFailed(index) => Err(CommitFailure::ChangeFailed(index, error.into())),
            Stage::NotBegun | Stage::Writing => Err(CommitFailure::RolledBack(error.into())),
        }
    }

    /// Applies the batch, and stores the chain's new head.
    fn send(
        &mut self,
        connection: &mut Connection,
        mut membership: Membership,
        batch: &mut [Write],
        mode: Mode,
        stage: &mut Stage,
    ) -> QueryResult<Membership> {
        let old_head = membership.head.id;
        let mut tx = Tx::new(connection, &self.keys, &mut membership);
        let is_in_bulk = |write: &Write| mode != Mode::Separate && write.is_plain();
        for (index, write) in batch.iter_mut().enumerate().filter(|(_, write)| !is_in_bulk(write)) {
            write.apply(&mut tx).inspect_err(|_| *stage = Stage::ChangeFailed(index))?;
        }
        for write in batch.iter_mut().filter(|write| is_in_bulk(write)) {
            tx.bulk.get_or_insert_default();
            write.apply(&mut tx)?;
        }
        let (bulk, notifies_peers) = (tx.bulk.take(), tx.notifies_peers);
        self.written_bytes += tx.written_bytes;

        let fence = membership.fence(&self.keys);
        let begin_commit = |stage: &mut Stage| {
            if is_late(batch) {
                return Err(RollbackTransaction);
            }
            *stage = Stage::Committing((membership.head.id != old_head).then_some(fence));
            Ok(())
        };
        if mode == Mode::OneStatement {
            begin_commit(stage)?;
        }
        match (bulk, &mut *connection) {
            (Some(bulk), Connection::Postgres(db)) => {
                if !bulk.send(db, &fence)? {
                    *stage = Stage::NotPlain;
                    return Err(RollbackTransaction);
                }
            }
            (_, connection) => fence.store(connection)?,
        }
        if notifies_peers {
            super::wake::notify_peers(connection)?;
        }
        if mode != Mode::OneStatement {
            begin_commit(stage)?;
        }
        Ok(membership)
    }

    /// Asks on a new connection whether a commit that got no answer has taken effect. Returns `None` if that fails too.
    fn is_stored(&mut self, fence: &Fence) -> Option<bool> {
        let is_stored =
            self.take_session().and_then(|session| Ok(fence.is_stored(&mut self.session.insert(session).connection)?));
        is_stored.inspect_err(|error| log::error!("{error}")).ok()
    }
}

fn is_late(batch: &[Write]) -> bool {
    let now = Instant::now();
    batch.iter().any(|write| write.deadline <= now)
}
