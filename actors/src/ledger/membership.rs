//! Registers this process as a node, and checks in each commit that the node has not been declared dead.

use std::time::Duration;

use diesel::prelude::*;
use diesel::sql_types::Bool;

use super::chain::{EventId, Head};
use super::connection::{Connection, on};
use super::meta::{get_meta, set_meta};
use super::prepared::{self, Bind, sql};
use super::schema::{events, nodes};
use crate::ledger::keyring::Keyring;
use crate::types::ids::NodeId;
use crate::types::time::Timestamp;

pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(15);
/// The value of `lease_until` for a node that has left or was declared dead.
pub(super) const NO_LEASE: i64 = 0;

/// The epoch that permits this node to write, and the head of its chain.
pub(super) struct Membership {
    pub node: NodeId,
    pub head: Head,
    epoch: i64,
    /// Whether the node rejoined after being declared dead, and has not yet reported that in a lease renewal.
    pub rejoined: bool,
}

pub(super) fn join(connection: &mut Connection, keys: &Keyring) -> QueryResult<NodeId> {
    connection.transact(|connection| {
        connection.lock_for_startup()?;
        let last = get_meta(connection, "last_node").optional()?;
        let node = NodeId(last.map_or(Ok(0), |last| last.parse::<i64>()).map_err(super::corrupt)? + 1);
        set_meta(connection, "last_node", &node.to_string())?;
        let head = Head::origin(node);
        let row = (
            nodes::id.eq(node.0),
            nodes::epoch.eq(1),
            nodes::lease_until.eq((connection.now()? + LEASE_DURATION).0),
            nodes::head.eq(head.id.0),
            nodes::head_seal.eq(head.seal(keys).to_vec()),
            nodes::tail.eq(head.id.0),
            nodes::tail_hash.eq(&head.hash),
            nodes::horizon.eq(0),
            nodes::tail_seal.eq(head.seal_as_tail(keys, Timestamp(0)).to_vec()),
        );
        on!(connection, |db| diesel::insert_into(nodes::table).values(row).execute(db))?;
        Ok(node)
    })
}

/// Waits for a commit that is still running on a lost connection, and makes one that has yet to arrive fail.
fn start_epoch(connection: &mut Connection, node: i64) -> QueryResult<()> {
    let next = diesel::update(nodes::table.find(node)).set(nodes::epoch.eq(nodes::epoch + 1));
    on!(connection, |db| next.execute(db)).map(drop)
}

impl Membership {
    /// Starts a new epoch, loads this node's chain head, and rejoins if another node has declared it dead.
    pub fn resume(connection: &mut Connection, node: NodeId) -> QueryResult<Self> {
        let own_row = nodes::table.find(node.0);
        start_epoch(connection, node.0)?;
        let columns = (nodes::epoch, nodes::lease_until, nodes::head);
        let (epoch, lease_until, head): (i64, i64, i64) = on!(connection, |db| own_row.select(columns).first(db))?;
        let rejoined = lease_until == NO_LEASE;
        if rejoined {
            log::warn!("node {node} had been given up for dead, and rejoins");
            let renewed = nodes::lease_until.eq((connection.now()? + LEASE_DURATION).0);
            on!(connection, |db| diesel::update(own_row).set(renewed).execute(db))?;
        }
        let hash = on!(connection, |db| events::table.find(head).select(events::hash).first(db)).optional()?;
        // An idle chain may have been pruned through its head. The head's hash is then the tail hash.
        let hash = hash.map_or_else(|| on!(connection, |db| own_row.select(nodes::tail_hash).first(db)), Ok)?;
        Ok(Self { node, head: Head { id: EventId(head), hash }, epoch, rejoined })
    }

    pub fn fence(&self, keys: &Keyring) -> Fence {
        Fence { node: self.node.0, epoch: self.epoch, head: self.head.id.0, seal: self.head.seal(keys) }
    }
}

/// The signed head that each commit stores, on the condition that the node's epoch is still the same.
#[derive(Clone, Copy)]
pub(super) struct Fence {
    pub node: i64,
    pub epoch: i64,
    pub head: i64,
    pub seal: [u8; 32],
}

impl Fence {
    /// Fails the transaction if the node was declared dead after its epoch was loaded.
    pub fn store(&self, connection: &mut Connection) -> QueryResult<()> {
        let binds =
            [Bind::Integer(self.head), Bind::Bytes(&self.seal), Bind::Integer(self.node), Bind::Integer(self.epoch)];
        let sql = sql!("UPDATE sentinel_nodes SET head = ?, head_seal = ? WHERE id = ? AND epoch = ?");
        match prepared::execute(connection, sql, &binds)? {
            0 => Err(diesel::result::Error::QueryBuilderError("this node's lease was taken away".into())),
            _ => Ok(()),
        }
    }

    /// Whether the commit that was to store this head has taken effect. If it has not, it no longer can.
    pub fn is_stored(&self, connection: &mut Connection) -> QueryResult<bool> {
        start_epoch(connection, self.node)?;
        let seal: Vec<u8> = on!(connection, |db| nodes::table.find(self.node).select(nodes::head_seal).first(db))?;
        Ok(seal == self.seal)
    }
}

/// The text must equal the partial index's condition, because SQLite matches partial indexes by text.
pub(super) fn is_live() -> diesel::expression::SqlLiteral<Bool> {
    diesel::dsl::sql("lease_until > 0")
}
