//! Reads history in its stored form, for verification, export and live updates.

use diesel::prelude::*;

use super::chain::{EventId, Head};
use super::compression::decompress;
use super::connection::{Connection, on};
use super::event::Event;
use super::meta::get_meta;
use super::schema::{calls, events, job_log, jobs, nodes};
use super::{Ledger, corrupt};
use crate::types::error::Result;
use crate::types::ids::NodeId;
use crate::types::time::Timestamp;

/// Events are read in small batches, because each can hold 64 KiB of arguments.
const BATCH_SIZE: usize = 250;
const MAX_PAGE_BYTES: usize = 4 << 20;

pub(crate) struct StoredEvent {
    pub id: EventId,
    pub body: String,
    pub hash: Vec<u8>,
}

impl StoredEvent {
    pub fn parse(&self) -> Option<Event> {
        Event::parse(&self.body)
    }
}

/// The two ends of a node's chain.
pub(crate) struct Chain {
    pub node: NodeId,
    pub is_live: bool,
    pub head: EventId,
    pub head_seal: Vec<u8>,
    pub tail: Head,
    pub horizon: Timestamp,
    pub tail_seal: Vec<u8>,
}

pub(crate) enum Chains {
    /// At most the given number of chains, starting at the given node.
    From(NodeId, usize),
    /// The chains that may have grown since an earlier read: those of live nodes, of the listed nodes, and of nodes
    /// newer than the given one.
    Active(Vec<NodeId>, NodeId),
}

/// A call's row in the calls table, which is an index into history.
#[derive(Queryable)]
pub(crate) struct CallRow {
    pub id: String,
    pub status: String,
    pub principal: String,
    pub name: String,
    pub decision: String,
    pub run: Option<String>,
    pub client: Option<String>,
    pub session: Option<String>,
    events: String,
}

impl CallRow {
    pub fn events(&self) -> impl Iterator<Item = EventId> {
        event_ids(&self.events)
    }
}

pub(super) fn event_ids(list: &str) -> impl Iterator<Item = EventId> {
    list.split(' ').filter_map(|id| id.parse().ok()).map(EventId)
}

const CALL_ROW: (
    calls::id,
    calls::status,
    calls::principal,
    calls::name,
    calls::decision,
    calls::run,
    calls::client,
    calls::session,
    calls::events,
) = (
    calls::id,
    calls::status,
    calls::principal,
    calls::name,
    calls::decision,
    calls::run,
    calls::client,
    calls::session,
    calls::events,
);

/// An event's text is both columns together, so that text which is added to either fails verification. Bytes that
/// cannot be decompressed are given in hex, so that an export loses nothing.
fn stored((id, body, hash, compressed): (i64, String, Vec<u8>, Option<Vec<u8>>)) -> StoredEvent {
    let rest = compressed.map(|bytes| decompress(&bytes).unwrap_or_else(|| hex::encode(bytes))).unwrap_or_default();
    StoredEvent { id: EventId(id), body: if body.is_empty() { rest } else { body + &rest }, hash }
}

/// Returns those of the events that exist, in any order.
pub(super) fn events_by_id(connection: &mut Connection, ids: &[EventId]) -> QueryResult<Vec<StoredEvent>> {
    let mut found = Vec::new();
    for chunk in ids.chunks(1000) {
        let query = events::table.filter(events::id.eq_any(chunk.iter().map(|id| id.0)));
        found.extend(on!(connection, |db| query.load(db))?.into_iter().map(stored));
    }
    Ok(found)
}

pub(super) fn events_between(
    connection: &mut Connection,
    mut after: EventId,
    through: EventId,
    limit: usize,
) -> QueryResult<Vec<StoredEvent>> {
    let (mut found, mut bytes) = (Vec::<StoredEvent>::new(), 0);
    while found.len() < limit && bytes < MAX_PAGE_BYTES {
        let wanted = BATCH_SIZE.min(limit - found.len());
        let query = events::table
            .filter(events::id.gt(after.0))
            .filter(events::id.le(through.0))
            .order(events::id)
            .limit(super::rows(wanted));
        let batch: Vec<_> = on!(connection, |db| query.load(db))?.into_iter().map(stored).collect();
        let is_last = batch.len() < wanted;
        bytes += batch.iter().map(|event| event.body.len()).sum::<usize>();
        after = batch.last().map_or(after, |last| last.id);
        found.extend(batch);
        if is_last {
            break;
        }
    }
    Ok(found)
}

impl Ledger {
    pub async fn chains(&self, which: Chains) -> Result<Vec<Chain>> {
        type Row = (i64, i64, i64, Vec<u8>, i64, Vec<u8>, i64, Vec<u8>);
        let columns = (
            nodes::id,
            nodes::lease_until,
            nodes::head,
            nodes::head_seal,
            nodes::tail,
            nodes::tail_hash,
            nodes::horizon,
            nodes::tail_seal,
        );
        let rows: Vec<Row> = self
            .read(move |connection| {
                let all = nodes::table.select(columns);
                match which {
                    Chains::From(first, limit) => on!(connection, |db| all
                        .filter(nodes::id.ge(first.0))
                        .order(nodes::id)
                        .limit(super::rows(limit))
                        .load(db)),
                    Chains::Active(watched, newest) => {
                        let mut ids: Vec<i64> = on!(connection, |db| nodes::table
                            .filter(super::membership::is_live())
                            .select(nodes::id)
                            .load(db))?;
                        ids.extend(watched.iter().map(|node| node.0));
                        on!(connection, |db| all.filter(nodes::id.eq_any(ids).or(nodes::id.gt(newest.0))).load(db))
                    }
                }
            })
            .await?;
        let chain = |(node, lease_until, head, head_seal, tail, tail_hash, horizon, tail_seal): Row| Chain {
            node: NodeId(node),
            is_live: lease_until > 0,
            head: EventId(head),
            head_seal,
            tail: Head { id: EventId(tail), hash: tail_hash },
            horizon: Timestamp(horizon),
            tail_seal,
        };
        Ok(rows.into_iter().map(chain).collect())
    }

    pub async fn newest_node(&self) -> Result<NodeId> {
        self.read(|connection| {
            let last = get_meta(connection, "last_node")?;
            last.parse().map(NodeId).map_err(corrupt)
        })
        .await
    }

    /// Returns the chain with the latest pruning horizon.
    pub async fn most_pruned(&self) -> Result<Option<Chain>> {
        let query = nodes::table.order(nodes::horizon.desc()).select(nodes::id);
        let node = self.read(move |connection| on!(connection, |db| query.first(db))).await?;
        Ok(self.chains(Chains::From(NodeId(node), 1)).await?.pop())
    }

    /// Returns the number of events, computed from each chain's stored head and tail.
    pub async fn event_count(&self) -> Result<u64> {
        let sum = diesel::dsl::sql::<diesel::sql_types::BigInt>("CAST(coalesce(sum(head - tail), 0) AS BIGINT)");
        let count: i64 = self.read(move |connection| on!(connection, |db| nodes::table.select(sum).first(db))).await?;
        Ok(count.max(0).unsigned_abs())
    }

    /// Returns events in id order. The result may be shorter than `limit` even if more follow, but is empty only if
    /// none do.
    pub async fn events(
        &self,
        after: Option<EventId>,
        through: Option<EventId>,
        limit: usize,
    ) -> Result<Vec<StoredEvent>> {
        let (after, through) = (after.unwrap_or(EventId(i64::MIN)), through.unwrap_or(EventId(i64::MAX)));
        self.read(move |connection| events_between(connection, after, through, limit)).await
    }

    pub async fn events_by_id(&self, ids: Vec<EventId>) -> Result<Vec<StoredEvent>> {
        self.read(move |connection| events_by_id(connection, &ids)).await
    }

    pub async fn call_rows(&self, ids: Vec<String>) -> Result<Vec<CallRow>> {
        self.read(move |connection| {
            on!(connection, |db| calls::table.filter(calls::id.eq_any(ids)).select(CALL_ROW).load(db))
        })
        .await
    }

    pub async fn call_rows_after(&self, after: String, limit: usize) -> Result<Vec<CallRow>> {
        let query =
            calls::table.filter(calls::id.gt(after)).order(calls::id).select(CALL_ROW).limit(super::rows(limit));
        self.read(move |connection| on!(connection, |db| query.load(db))).await
    }

    /// Checks the first poll task or run whose id follows `after`. Returns its id and, if any part of it is altered or
    /// missing, a description of that part.
    pub async fn inspect_job_after(&self, after: String) -> Result<Option<(String, Option<String>)>> {
        let ledger = self.clone();
        self.read(move |connection| {
            let query =
                jobs::table.filter(jobs::id.gt(after)).order(jobs::id).select((jobs::id, jobs::plan, jobs::state));
            let Some((id, plan, state)) =
                on!(connection, |db| query.first::<(String, Vec<u8>, Vec<u8>)>(db)).optional()?
            else {
                return Ok(None);
            };
            let open = |part: &str, sealed: &[u8]| {
                ledger.keys().open::<crate::protocol::json::Raw>(&super::jobs::label(&id, part), sealed).ok()
            };
            let Some(state) = open("plan", &plan).and(open("state", &state)) else {
                return Ok(Some((id, Some("its plan or state".into()))));
            };
            // A run keeps all its steps, but a poll task keeps only its newest results.
            let state = crate::protocol::json::Object::open_or_empty(Some(&state));
            let mut previous: Option<i64> = state.has("steps").then_some(0);
            let last: i64 = state.read("steps").or(state.read("count")).unwrap_or_default();
            loop {
                let log = job_log::table
                    .filter(job_log::job.eq(&id))
                    .filter(job_log::number.gt(previous.unwrap_or(i64::MIN)));
                let page = log.order(job_log::number).select((job_log::number, job_log::entry)).limit(50);
                let entries: Vec<(i64, Vec<u8>)> = on!(connection, |db| page.load(db))?;
                if entries.is_empty() {
                    break;
                }
                for (number, entry) in entries {
                    let expected = previous.map_or(number, |previous| previous + 1);
                    if number != expected || open(&number.to_string(), &entry).is_none() {
                        return Ok(Some((id, Some(format!("its entry {expected}")))));
                    }
                    previous = Some(number);
                }
            }
            // Missing entries are expected if the job was deleted during this check.
            let is_truncated = previous.unwrap_or(0) < last
                && on!(connection, |db| jobs::table.find(&id).count().get_result::<i64>(db))? > 0;
            Ok(Some((id, is_truncated.then(|| format!("its entry {last}")))))
        })
        .await
    }
}
