//! The keyed hash chain that each node's events form.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::ledger::keyring::Keyring;
use crate::types::ids::{InvalidId, NodeId};
use crate::types::time::Timestamp;

const PLACE_BITS: u32 = 40;

/// A node's id and a place in its chain, packed so that one integer key keeps each chain contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct EventId(pub(super) i64);

impl EventId {
    /// The place before a node's first event.
    pub fn origin(node: NodeId) -> Self {
        Self(node.0 << PLACE_BITS)
    }

    /// `None` for a node or a place that no event could have.
    pub fn at(node: NodeId, place: i64) -> Option<Self> {
        ((0..1 << (63 - PLACE_BITS)).contains(&node.0) && (0..1 << PLACE_BITS).contains(&place))
            .then(|| Self(Self::origin(node).0 + place))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 >> PLACE_BITS)
    }

    /// Counted from 1.
    pub fn place(self) -> i64 {
        self.0 & ((1 << PLACE_BITS) - 1)
    }

    /// The last id that its chain could reach.
    pub fn end_of_chain(self) -> Self {
        Self(self.0 | ((1 << PLACE_BITS) - 1))
    }

    /// This id, or the one `count` places before `head` if that is later.
    pub fn at_most_behind(self, head: Self, count: i64) -> Self {
        Self(self.0.max(head.0 - count))
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// As users see it: `NODE:PLACE`.
impl fmt::Display for EventId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.node(), self.place())
    }
}

impl FromStr for EventId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let read = |(node, place): (&str, &str)| Self::at(NodeId(node.parse().ok()?), place.parse().ok()?);
        text.split_once(':').and_then(read).ok_or(InvalidId)
    }
}

/// The end of a chain.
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

    /// Unlike the hash, this is stored only for the newest event, so no older one can be passed off as the head.
    pub fn seal(&self, keys: &Keyring) -> [u8; 32] {
        keys.sign("head", &[&self.hash, &self.id.0.to_be_bytes()]).into()
    }

    /// Signs this as the last event that was pruned, along with the calls from before `horizon`.
    pub fn seal_as_tail(&self, keys: &Keyring, horizon: Timestamp) -> [u8; 32] {
        keys.sign("tail", &[&self.hash, &self.id.0.to_be_bytes(), &horizon.0.to_be_bytes()]).into()
    }
}
