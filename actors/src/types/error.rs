use crate::util::supervise::Restarting;

/// Why the runtime could not do what it was asked. A call that is blocked or fails is an
/// [`Outcome`](crate::Outcome), not an error.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting, rule or request is wrong.
    #[error("{0}")]
    Invalid(String),
    /// Nothing has that id or name, or it belongs to somebody else.
    #[error("{0}")]
    NotFound(String),
    /// The principal may not do this.
    #[error("{0}")]
    Forbidden(String),
    /// A bound has been reached.
    #[error("{0}")]
    Throttled(String),
    /// It has moved on, and can no longer be changed in this way.
    #[error("{0}")]
    Conflict(String),
    /// The database could not be read or written.
    #[error("the ledger is unavailable: {0}")]
    Ledger(String),
    /// The connection to the database broke during a commit, which may therefore have taken effect.
    #[error("the ledger is unavailable: {0}")]
    CommitInDoubt(String),
    /// A tool server, or a part of the runtime, is not there right now.
    #[error("{0}")]
    Unavailable(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What parsing a public enum fails with, so that no type of strum's is part of the interface.
pub(crate) fn unknown_word(word: &str) -> Error {
    Error::Invalid(format!("unknown value `{word:.80}`"))
}
impl From<Restarting> for Error {
    fn from(error: Restarting) -> Self {
        Self::Unavailable(error.to_string())
    }
}
