//! The keyed hash chain that each node's events form.

use serde::{Deserialize, Serialize};

use crate::ids::NodeId;
use crate::keyring::Keyring;

const PLACE_BITS: u32 = 40;

/// A node's id and a place in its chain, packed so that one integer key keeps each chain contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct EventId(pub(super) i64);

impl EventId {
    /// The place before a node's first event.
    pub fn origin(node: NodeId) -> Self {
        Self(node.0 << PLACE_BITS)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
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
}
