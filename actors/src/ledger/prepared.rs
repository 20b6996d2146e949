//! Statements that are prepared once. diesel prepares an UPDATE anew each time, which costs more than running it.

use diesel::backend::Backend;
use diesel::prelude::*;
use diesel::query_builder::{AstPass, QueryFragment, QueryId};
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, Binary, HasSqlType, Text};

use super::connection::{Connection, on};

pub(super) enum Bind<'a> {
    Integer(i64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// Runs `sql` with each `?` bound in turn, and gives the number of rows it changed.
pub(super) fn execute(connection: &mut Connection, sql: &'static str, binds: &[Bind]) -> QueryResult<usize> {
    on!(connection, |db| diesel::query_dsl::methods::ExecuteDsl::execute(Statement { sql, binds }, db))
}

struct Statement<'a> {
    sql: &'static str,
    binds: &'a [Bind<'a>],
}

impl QueryId for Statement<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl<DB> QueryFragment<DB> for Statement<'_>
where
    DB: Backend + HasSqlType<BigInt> + HasSqlType<Text> + HasSqlType<Binary>,
    i64: ToSql<BigInt, DB>,
    str: ToSql<Text, DB>,
    [u8]: ToSql<Binary, DB>,
{
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let mut binds = self.binds.iter();
        for piece in self.sql.split('?') {
            out.push_sql(piece);
            match binds.next() {
                Some(Bind::Integer(number)) => out.push_bind_param::<BigInt, _>(number)?,
                Some(Bind::Text(text)) => out.push_bind_param::<Text, _>(*text)?,
                Some(Bind::Bytes(bytes)) => out.push_bind_param::<Binary, _>(*bytes)?,
                None => {}
            }
        }
        Ok(())
    }
}
