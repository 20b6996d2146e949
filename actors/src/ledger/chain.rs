//! The keyed hash chain that each node's events form.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ledger::keyring::Keyring;
use crate::types::ids::{InvalidId, NodeId};
use crate::types::time::Timestamp;

const POSITION_BITS: u32 = 40;

/// A node id and a position in that node's chain, packed into one integer so that each chain is a contiguous key range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct EventId(pub(super) i64);

impl EventId {
    /// Returns the position before a node's first event.
    pub fn origin(node: NodeId) -> Self {
        Self(node.0 << POSITION_BITS)
    }

    /// Returns `None` if the node id or the position is out of range.
    pub fn at(node: NodeId, position: i64) -> Option<Self> {
        ((0..1 << (63 - POSITION_BITS)).contains(&node.0) && (0..1 << POSITION_BITS).contains(&position))
            .then(|| Self(Self::origin(node).0 + position))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 >> POSITION_BITS)
    }

    /// Returns the event's position in its chain, counted from 1.
    pub fn position(self) -> i64 {
        self.0 & ((1 << POSITION_BITS) - 1)
    }

    /// Returns the highest id that this event's chain can reach.
    pub fn end_of_chain(self) -> Self {
        Self(self.0 | ((1 << POSITION_BITS) - 1))
    }

    /// Returns this id, or the id `count` positions before `head` if that is later.
    pub fn at_most_behind(self, head: Self, count: i64) -> Self {
        Self(self.0.max(head.0 - count))
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Formats the id as users see it: `NODE:NUMBER`.
impl fmt::Display for EventId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.node(), self.position())
    }
}

impl FromStr for EventId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let read = |(node, position): (&str, &str)| Self::at(NodeId(node.parse().ok()?), position.parse().ok()?);
        text.split_once(':').and_then(read).ok_or(InvalidId)
    }
}

/// The id and hash of the event at one end of a chain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub id: EventId,
    pub hash: Vec<u8>,
}

impl Head {
    pub fn origin(node: NodeId) -> Self {
        Self { id: EventId::origin(node), hash: Vec::new() }
    }

    pub fn extended(&self, keys: &Keyring, body: &str) -> Self {
        let id = self.id.next();
        Self { id, hash: keys.sign("event", &[&self.hash, &id.0.to_be_bytes(), body.as_bytes()]).as_bytes().to_vec() }
    }

    /// Signs this event as the head of its chain. Unlike the hash, the signature is stored only for the newest event,
    /// so an older event cannot be presented as the head.
    pub fn seal(&self, keys: &Keyring) -> [u8; 32] {
        keys.sign("head", &[&self.hash, &self.id.0.to_be_bytes()]).into()
    }

    /// Signs this event as the last one pruned. The signature also covers `horizon`, the time before which calls may
    /// have been pruned.
    pub fn seal_as_tail(&self, keys: &Keyring, horizon: Timestamp) -> [u8; 32] {
        keys.sign("tail", &[&self.hash, &self.id.0.to_be_bytes(), &horizon.0.to_be_bytes()]).into()
    }
}
