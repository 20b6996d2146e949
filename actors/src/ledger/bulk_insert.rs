//! Sends all the plain writes of a commit to PostgreSQL as one statement, since each statement costs a round trip.
//!
//! The statement assumes what is nearly always so: no new call repeats a held one, each call that ends is still
//! running on this node, and the node's epoch is current. If not, it fails itself by giving its events a NULL body,
//! and the commit is made again with a statement for each write.

use diesel::pg::Pg;
use diesel::prelude::*;
use diesel::query_builder::{AstPass, QueryFragment, QueryId};
use diesel::result::{DatabaseErrorKind, Error};
use diesel::sql_types::{Array, BigInt, Binary, Nullable, Text};

use super::chain::{EventId, Head};
use super::event::{CallMoved, CallProposed};
use super::membership::Fence;

/// Rows that have not been sent yet, as a list for each column.
#[derive(Default)]
pub(super) struct BulkInsert {
    event_ids: Vec<i64>,
    event_bodies: Vec<Vec<u8>>,
    event_hashes: Vec<Vec<u8>>,
    /// The id, status, principal, name, decision, events, client and session of each new call.
    new_calls: [Vec<Option<String>>; 8],
    join_keys: Vec<String>,
    /// The id, status and last event of each call that ends.
    ended_calls: [Vec<String>; 3],
}

impl BulkInsert {
    pub fn add_event(&mut self, head: &Head, compressed: Vec<u8>) {
        self.event_ids.push(head.id.0);
        self.event_bodies.push(compressed);
        self.event_hashes.push(head.hash.clone());
    }

    pub fn add_call(&mut self, call: &CallProposed, event: EventId, join_key: Option<&str>) {
        let (id, event) = (call.call.to_string(), event.0.to_string());
        let required = [&id, call.status.as_str(), &call.principal, &call.name, call.verdict.decision.into(), &event];
        let row = required.into_iter().map(Some).chain([call.origin.client.as_deref(), call.origin.session.as_deref()]);
        self.new_calls.iter_mut().zip(row).for_each(|(column, value)| column.push(value.map(Into::into)));
        self.join_keys.extend(join_key.map(Into::into));
    }

    pub fn end_call(&mut self, moved: &CallMoved, event: EventId) {
        let row = [moved.call.to_string(), moved.status.as_str().into(), format!(" {}", event.0)];
        self.ended_calls.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
    }

    /// Returns false if an assumption was wrong. Nothing has then been written.
    pub fn send(self, db: &mut PgConnection, fence: &Fence) -> QueryResult<bool> {
        match diesel::query_dsl::methods::ExecuteDsl::execute(Statement(self, fence), db) {
            Ok(_) => Ok(true),
            Err(Error::DatabaseError(DatabaseErrorKind::NotNullViolation, _)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

struct Statement<'a>(BulkInsert, &'a Fence);

impl QueryId for Statement<'_> {
    type QueryId = BulkInsert;
}

impl QueryFragment<Pg> for Statement<'_> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        let Self(rows, fence) = self;
        // In a FROM clause, each `unnest` would copy its list, and the server would grow and shrink its heap every time.
        out.push_sql(
            "WITH started AS (INSERT INTO sentinel_calls \
             (expires_at, round, node, id, status, principal, name, decision, events, client, session) SELECT 0, 0, ",
        );
        out.push_bind_param::<BigInt, _>(&fence.node)?;
        for column in &rows.new_calls {
            out.push_sql(", unnest(");
            out.push_bind_param::<Array<Nullable<Text>>, _>(column)?;
            out.push_sql(")");
        }
        out.push_sql("), ended AS (UPDATE sentinel_calls SET status = e.status, events = events || e.event");
        for (position, column) in rows.ended_calls.iter().enumerate() {
            out.push_sql(if position == 0 { " FROM (SELECT unnest(" } else { "), unnest(" });
            out.push_bind_param::<Array<Text>, _>(column)?;
        }
        // The empty text keeps the planner from choosing the index of statuses, which holds every row that ever ran.
        out.push_sql(
            ")) AS e (id, status, event) WHERE sentinel_calls.id = e.id COLLATE \"C\" \
             AND sentinel_calls.status || '' = 'RUNNING' AND round = 0 AND node = ",
        );
        out.push_bind_param::<BigInt, _>(&fence.node)?;
        out.push_sql(" RETURNING 1), fenced AS (UPDATE sentinel_nodes SET head = ");
        out.push_bind_param::<BigInt, _>(&fence.head)?;
        out.push_sql(", head_seal = ");
        out.push_bind_param::<Binary, [u8]>(&fence.seal)?;
        out.push_sql(" WHERE id = ");
        out.push_bind_param::<BigInt, _>(&fence.node)?;
        out.push_sql(" AND epoch = ");
        out.push_bind_param::<BigInt, _>(&fence.epoch)?;
        // `fenced` runs first. A node that declares this one dead also locks the node's row first, so they cannot deadlock.
        out.push_sql(
            " RETURNING 1) INSERT INTO sentinel_events (body, id, compressed, hash) \
             SELECT CASE WHEN EXISTS (SELECT FROM fenced) AND (SELECT count(*) FROM ended) = cardinality(",
        );
        out.push_bind_param::<Array<Text>, _>(&rows.ended_calls[0])?;
        out.push_sql(") AND NOT EXISTS (SELECT FROM sentinel_calls WHERE join_key = ANY(");
        out.push_bind_param::<Array<Text>, _>(&rows.join_keys)?;
        out.push_sql(")) THEN '' END, unnest(");
        out.push_bind_param::<Array<BigInt>, _>(&rows.event_ids)?;
        for column in [&rows.event_bodies, &rows.event_hashes] {
            out.push_sql("), unnest(");
            out.push_bind_param::<Array<Binary>, _>(column)?;
        }
        out.push_sql(")");
        Ok(())
    }
}
