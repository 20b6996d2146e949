//! The write transaction that each change runs in.

use std::collections::BTreeMap;
use std::sync::Arc;

use diesel::QueryResult;

use super::bulk_insert::BulkInsert;
use super::chain::{EventId, Head};
use super::compression::compress;
use super::connection::Connection;
use super::contexts::Stored;
use super::event::{Event, EventData, VERSION};
use super::membership::Membership;
use super::prepared::{self, Bind, sql};
use crate::ledger::keyring::Keyring;
use crate::protocol::json;
use crate::types::ids::{GrantId, NodeId};
use crate::types::time::Timestamp;

const EVENT_CAPACITY_BYTES: usize = 1024;

/// A write transaction of this node.
pub(super) struct Tx<'a> {
    pub connection: &'a mut Connection,
    pub keys: &'a Keyring,
    pub membership: &'a mut Membership,
    /// Whether the transaction changes something that another node may be waiting for.
    pub notifies_peers: bool,
    /// The size of the events and sealed values that it has written.
    pub written_bytes: usize,
    /// Set while plain writes are applied on PostgreSQL. They add their rows here.
    pub bulk: Option<BulkInsert>,
    /// The contexts that this transaction has read.
    pub contexts: BTreeMap<Arc<str>, Stored>,
    /// The grants that this transaction has found in place.
    pub grants: Vec<GrantId>,
}

impl<'a> Tx<'a> {
    pub fn new(connection: &'a mut Connection, keys: &'a Keyring, membership: &'a mut Membership) -> Self {
        Self {
            connection,
            keys,
            membership,
            notifies_peers: false,
            written_bytes: 0,
            bulk: None,
            contexts: BTreeMap::new(),
            grants: Vec::new(),
        }
    }

    pub fn node(&self) -> NodeId {
        self.membership.node
    }

    /// The id that the next appended event will get.
    pub fn next_event(&self) -> EventId {
        self.membership.head.id.next()
    }

    pub fn append(&mut self, data: &EventData) -> QueryResult<EventId> {
        let body =
            json::text_with_capacity(EVENT_CAPACITY_BYTES, &Event { v: VERSION, at: Timestamp::now(), event: data });
        let head: Head = self.membership.head.extended(self.keys, &body);
        let compressed = compress(&body);
        self.written_bytes += compressed.len();
        match &mut self.bulk {
            Some(bulk) => bulk.add_event(&head, compressed),
            None => {
                let sql = sql!("INSERT INTO sentinel_events (id, body, compressed, hash) VALUES (?, '', ?, ?)");
                prepared::execute(
                    self.connection,
                    sql,
                    &[Bind::Integer(head.id.0), Bind::Bytes(&compressed), Bind::Bytes(&head.hash)],
                )?;
            }
        }
        self.membership.head = head;
        Ok(self.membership.head.id)
    }
}
