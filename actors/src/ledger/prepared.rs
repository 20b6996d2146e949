//! Statements that are prepared once and cached by their Rust type. diesel prepares an UPDATE on every use, and builds
//! an INSERT's SQL text to find it in the cache. Both cost more than running the statement.

use std::marker::PhantomData;

use diesel::backend::Backend;
use diesel::prelude::*;
use diesel::query_builder::{AstPass, QueryFragment, QueryId};
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, Binary, HasSqlType, Nullable, Text};

use super::connection::{Connection, on};

pub(super) trait Sql: 'static {
    /// Returns the SQL text, split at each `?`.
    fn pieces() -> &'static [&'static str];
}

/// Defines a unique type for a statement, which serves as its cache key.
macro_rules! sql {
    ($text:literal) => {{
        struct Statement;
        impl $crate::ledger::prepared::Sql for Statement {
            fn pieces() -> &'static [&'static str] {
                static PIECES: std::sync::OnceLock<Vec<&str>> = std::sync::OnceLock::new();
                PIECES.get_or_init(|| $text.split('?').collect())
            }
        }
        Statement
    }};
}
pub(super) use sql;

pub(super) enum Bind<'a> {
    Integer(i64),
    Text(&'a str),
    TextOrNull(Option<&'a str>),
    Bytes(&'a [u8]),
}

/// Binds each `?` in order, runs the statement, and returns the number of rows changed. A statement's bind types must
/// be the same on every call.
pub(super) fn execute<S: Sql>(connection: &mut Connection, _: S, binds: &[Bind]) -> QueryResult<usize> {
    on!(connection, |db| diesel::query_dsl::methods::ExecuteDsl::execute(Bound::<S>(binds, PhantomData), db))
}

impl Connection {
    /// Runs `work` in a write transaction. On SQLite the write lock is taken at the start, so the transaction cannot
    /// fail on that lock midway.
    pub fn transact<T>(&mut self, work: impl FnOnce(&mut Self) -> QueryResult<T>) -> QueryResult<T> {
        match self {
            Self::Sqlite(_) => execute(self, sql!("BEGIN IMMEDIATE"), &[])?,
            Self::Postgres(_) => self.run("BEGIN").map(|()| 0)?,
        };
        let done = work(self).and_then(|value| execute(self, sql!("COMMIT"), &[]).map(|_| value));
        if done.is_err() {
            // ROLLBACK fails if the database has already rolled back, which is harmless.
            let _ = self.run("ROLLBACK");
        }
        done
    }
}

struct Bound<'a, S>(&'a [Bind<'a>], PhantomData<S>);

impl<S: Sql> QueryId for Bound<'_, S> {
    type QueryId = S;
}

impl<S: Sql, DB> QueryFragment<DB> for Bound<'_, S>
where
    DB: Backend + HasSqlType<BigInt> + HasSqlType<Text> + HasSqlType<Binary>,
    i64: ToSql<BigInt, DB>,
    str: ToSql<Text, DB>,
    [u8]: ToSql<Binary, DB>,
{
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let mut binds = self.0.iter();
        for piece in S::pieces() {
            out.push_sql(piece);
            let Some(bind) = binds.next() else { break };
            match bind {
                Bind::Integer(number) => out.push_bind_param::<BigInt, _>(number)?,
                Bind::Text(text) => out.push_bind_param::<Text, _>(*text)?,
                Bind::TextOrNull(text) => out.push_bind_param::<Nullable<Text>, _>(text)?,
                Bind::Bytes(bytes) => out.push_bind_param::<Binary, _>(*bytes)?,
            }
        }
        Ok(())
    }
}
