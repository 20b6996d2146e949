use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::types::time::Timestamp;

/// The text is not an id that Sentinel could have made.
#[derive(Debug, thiserror::Error)]
#[error("not a Sentinel id")]
#[non_exhaustive]
pub struct InvalidId;

/// Ids are version 7 UUIDs: they sort by time, which keeps the ledger's indexes append-only.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(Uuid);

        impl $name {
            pub(crate) fn generate() -> Self {
                Self(Uuid::now_v7())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                text.trim().parse().map(Self).map_err(|_| InvalidId)
            }
        }
    };
}

id! {
    /// Identifies a call.
    CallId
}

id! {
    /// Identifies an agent run.
    RunId
}

id! {
    /// Identifies a grant.
    GrantId
}

impl CallId {
    /// When the id was generated.
    pub(crate) fn time(self) -> Timestamp {
        Timestamp((self.0.as_u128() >> 80) as i64)
    }

    /// Returns an id that sorts before all ids generated at or after `time`, and after all earlier ones.
    pub(crate) fn first_at(time: Timestamp) -> Self {
        Self(Uuid::from_u128((time.0 as u128) << 80))
    }
}

/// Identifies a poll task, in mcp-sentinel's format: `sentinel_<epoch ms>_<6 base-36 digits>`.
pub(crate) struct PollId(String);

impl PollId {
    pub fn generate(at: Timestamp) -> Self {
        let random = Uuid::new_v4().as_u64_pair().1;
        let digits: String =
            (0..6).filter_map(|place| char::from_digit((random / 36u64.pow(place) % 36) as u32, 36)).collect();
        Self(format!("sentinel_{}_{digits}", at.millis()))
    }
}

impl fmt::Display for PollId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// Identifies a process that writes to the ledger, and that process's hash chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct NodeId(pub i64);

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
