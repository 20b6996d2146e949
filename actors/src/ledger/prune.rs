//! Deletes the oldest events of a chain, and signs the chain's new start.

use diesel::prelude::*;

use super::calls::{OPEN_STATUSES, is_not_executed};
use super::chain::{EventId, Head};
use super::connection::on;
use super::history::{Chain, StoredEvent};
use super::schema::{calls, changes, events, jobs, nodes, tallies};
use super::{Durability, Ledger};
use crate::types::error::Result;
use crate::types::ids::CallId;
use crate::types::time::Timestamp;

impl Ledger {
    /// Returns the earliest start time among open calls, calls whose outcome is uncollected, and live jobs of this
    /// kind. Calls made since then must not be pruned.
    pub async fn oldest_unfinished(&self, job_kind: &'static str) -> Result<Option<Timestamp>> {
        self.read(move |connection| {
            let open = calls::table
                .filter(is_not_executed())
                .filter(calls::status.eq_any(OPEN_STATUSES.map(<&str>::from)))
                .select(calls::id);
            let mut ids: Vec<String> = on!(connection, |db| open.load(db))?;
            ids.extend(on!(connection, |db| calls::table
                .filter(calls::join_key.gt(""))
                .select(calls::id)
                .load::<String>(db))?);
            let live = jobs::table
                .filter(jobs::ended_at.is_null())
                .filter(jobs::kind.eq(job_kind))
                .select(diesel::dsl::min(jobs::created_at));
            let job: Option<i64> = on!(connection, |db| live.first(db))?;
            Ok(ids.iter().filter_map(|id| id.parse().ok()).map(CallId::time).chain(job.map(Timestamp)).min())
        })
        .await
    }

    /// Deletes a chain's events through `last`, and the rows of the given calls. Returns the chain's new tail, or
    /// `None` if another node has pruned the chain since it was read.
    pub async fn prune(
        &self,
        chain: &Chain,
        last: &StoredEvent,
        call_ids: Vec<CallId>,
        horizon: Timestamp,
    ) -> Result<Option<EventId>> {
        let (node, before, tail) = (chain.node, chain.tail.id, Head { id: last.id, hash: last.hash.clone() });
        let horizon = horizon.max(chain.horizon);
        self.write(Durability::Committed, move |tx| {
            let row = nodes::table.find(node.0).filter(nodes::tail.eq(before.0));
            let anchor = (
                nodes::tail.eq(tail.id.0),
                nodes::tail_hash.eq(&tail.hash),
                nodes::horizon.eq(horizon.0),
                nodes::tail_seal.eq(tail.seal_as_tail(tx.keys, horizon).to_vec()),
            );
            if on!(tx.connection, |db| diesel::update(row).set(anchor).execute(db))? == 0 {
                return Ok(None);
            }
            let old = events::table.filter(events::id.gt(before.0)).filter(events::id.le(tail.id.0));
            on!(tx.connection, |db| diesel::delete(old).execute(db))?;
            let indexed = changes::table.filter(changes::event.gt(before.0)).filter(changes::event.le(tail.id.0));
            on!(tx.connection, |db| diesel::delete(indexed).execute(db))?;
            let rows = calls::table.filter(calls::id.eq_any(call_ids.iter().map(CallId::to_string)));
            on!(tx.connection, |db| diesel::delete(rows).execute(db))?;
            on!(tx.connection, |db| diesel::delete(
                tallies::table.filter(tallies::minute.lt(super::tallies::minute_of(horizon)))
            )
            .execute(db))?;
            Ok(Some(tail.id))
        })
        .await
    }
}
