//! What a step of verification finds, and what stops it.

use crate::types::error::Error;

/// What one step found.
#[derive(Default)]
pub struct Verification {
    /// How many events it checked in their chains, and how many more in the calls that list them.
    pub chained: u64,
    pub indexed: u64,
    /// The first thing that is wrong.
    pub fault: Option<String>,
    /// Heads that could not be compared, because they have been pruned.
    pub pruned_heads: Vec<String>,
    /// Where the next step begins; `None` at the end, and after a fault.
    pub next: Option<String>,
}

pub(super) enum Stop {
    Fault(String),
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(super) fn fault<T>(text: String) -> Result<T, Stop> {
    Err(Stop::Fault(text))
}
