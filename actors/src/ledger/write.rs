//! One change that waits for its commit, and how its result gets back to its caller.

use std::time::{Duration, Instant};

use diesel::QueryResult;
use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::tx::Tx;
use crate::types::error::{Error, Result};

/// A write that has not begun to commit by then is rolled back. One that has begun is in doubt until the database answers.
pub(super) const WRITE_TIMEOUT: Duration = Duration::from_secs(12);

pub(super) fn timed_out(timeout: Duration) -> String {
    format!("the database has not answered for {timeout:?}")
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Durability {
    /// The write survives a crash of the process.
    Committed,
    /// The write survives a crash of the machine or a power loss.
    Flushed,
}

/// What a write consists of, which decides the quickest way to commit it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    General,
    /// The small write that starts or ends a call which never waits. Nearly all writes are such.
    Plain,
    /// A plain write that touches no grant and no context, and so needs no statement of its own.
    SelfContained,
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
    kind: Kind,
    pub durability: Durability,
    pub deadline: Instant,
}

impl Write {
    pub fn is_plain(&self) -> bool {
        self.kind != Kind::General
    }

    pub fn is_self_contained(&self) -> bool {
        self.kind == Kind::SelfContained
    }

    pub fn apply(&mut self, tx: &mut Tx) -> QueryResult<()> {
        self.change.apply(tx)
    }

    pub fn answer(self, committed: Result<()>) {
        self.change.answer(committed);
    }

    /// Returns the write, and a future that resolves to its result.
    pub fn new<T: Send + 'static>(
        kind: Kind,
        durability: Durability,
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
        (Self { change, kind, durability, deadline }, outcome)
    }
}
