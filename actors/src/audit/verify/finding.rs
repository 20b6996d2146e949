//! The result and error types of a verification step.

use crate::types::error::Error;

/// The result of one verification step.
#[derive(Default)]
pub struct Verification {
    /// `chained` counts the events checked in their hash chains, and `indexed` those checked against the calls table.
    pub chained: u64,
    pub indexed: u64,
    /// The first problem found.
    pub fault: Option<String>,
    /// Heads that could not be compared, because they have been pruned.
    pub pruned_heads: Vec<String>,
    /// Where the next step begins; `None` at the end, and after a fault.
    pub next: Option<String>,
}

pub(super) enum VerifyError {
    Fault(String),
    Error(Error),
}

impl From<Error> for VerifyError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(super) fn fault<T>(text: String) -> Result<T, VerifyError> {
    Err(VerifyError::Fault(text))
}
