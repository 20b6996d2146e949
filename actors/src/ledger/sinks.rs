//! Stores which node delivers to each audit sink, and how far delivery has progressed.

use std::collections::BTreeMap;

use diesel::prelude::*;

use super::chain::EventId;
use super::connection::{Connection, on};
use super::prepared::{self, Bind, sql};
use super::schema::{nodes, sink_cursors, sinks};
use super::{Durability, Ledger};
use crate::types::error::Result;
use crate::types::ids::NodeId;

/// The last event read from each node's chain.
pub(crate) type Cursors = BTreeMap<NodeId, EventId>;

fn owner(connection: &mut Connection, sink: &str) -> QueryResult<Option<(i64, bool)>> {
    let Some(node) = on!(connection, |db| sinks::table.find(sink).select(sinks::node).first::<i64>(db)).optional()?
    else {
        return Ok(None);
    };
    let live: i64 =
        on!(connection, |db| nodes::table.find(node).filter(super::membership::is_live()).count().get_result(db))?;
    Ok(Some((node, live > 0)))
}

impl Ledger {
    /// Makes this node the sink's owner unless another live node owns it, and returns whether this node owns it. A new
    /// sink starts at the oldest event, or at the next event written if `skips_backlog` is set.
    pub async fn claim_sink(&self, sink: &str, skips_backlog: bool) -> Result<bool> {
        let (name, sink, own) = (sink.to_owned(), sink.to_owned(), self.node().0);
        let current_owner = self.read(move |connection| owner(connection, &name)).await?;
        if let Some((node, true)) = current_owner {
            return Ok(node == own);
        }
        self.write(Durability::Committed, move |tx| {
            if let Some((dead_owner, _)) = current_owner {
                let row = sinks::table.find(&sink).filter(sinks::node.eq(dead_owner));
                return Ok(on!(tx.connection, |db| diesel::update(row).set(sinks::node.eq(own)).execute(db))? > 0);
            }
            let sql = sql!("INSERT INTO sentinel_sinks VALUES (?, ?) ON CONFLICT DO NOTHING");
            let is_new = prepared::execute(tx.connection, sql, &[Bind::Text(&sink), Bind::Integer(own)])? > 0;
            if is_new && skips_backlog {
                let sql =
                    sql!("INSERT INTO sentinel_sink_cursors SELECT ?, id, head FROM sentinel_nodes WHERE head > tail");
                prepared::execute(tx.connection, sql, &[Bind::Text(&sink)])?;
            }
            Ok(is_new)
        })
        .await
    }

    /// Returns the names of the sinks that live nodes own.
    pub async fn active_sinks(&self) -> Result<Vec<String>> {
        self.read(|connection| {
            let live = nodes::table.filter(super::membership::is_live()).select(nodes::id);
            let live: Vec<i64> = on!(connection, |db| live.load(db))?;
            on!(connection, |db| sinks::table.filter(sinks::node.eq_any(live)).select(sinks::name).load(db))
        })
        .await
    }

    pub async fn sink_cursors(&self, sink: &str) -> Result<Cursors> {
        let query = sink_cursors::table.filter(sink_cursors::sink.eq(sink.to_owned())).select(sink_cursors::event);
        let ids: Vec<i64> = self.read(move |connection| on!(connection, |db| query.load(db))).await?;
        Ok(ids.into_iter().map(EventId).map(|event| (event.node(), event)).collect())
    }

    /// Stores the sink's new cursors. Returns `false` if another node has taken over the sink.
    pub async fn advance_sink(&self, sink: &str, delivered: Cursors) -> Result<bool> {
        let sink = sink.to_owned();
        self.write(Durability::Committed, move |tx| {
            let sql = sql!("UPDATE sentinel_sinks SET node = node WHERE name = ? AND node = ?");
            let own = tx.node().0;
            if prepared::execute(tx.connection, sql, &[Bind::Text(&sink), Bind::Integer(own)])? == 0 { return Ok(false); }
            for (chain, event) in &delivered {
                let sql = sql!("INSERT INTO sentinel_sink_cursors VALUES (?, ?, ?) ON CONFLICT (sink, chain) DO UPDATE SET event = excluded.event");
                prepared::execute(tx.connection, sql, &[Bind::Text(&sink), Bind::Integer(chain.0), Bind::Integer(event.0)])?;
            }
            Ok(true)
        }).await
    }
}
