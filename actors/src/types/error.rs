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
    /// A limit has been reached.
    #[error("{0}")]
    Throttled(String),
    /// The request conflicts with the current state, as when cancelling a run that has already ended.
    #[error("{0}")]
    Conflict(String),
    /// The database could not be read or written.
    #[error("the ledger is unavailable: {0}")]
    Ledger(String),
    /// The connection to the database broke during a commit, which may therefore have taken effect.
    #[error("the ledger is unavailable: {0}")]
    CommitInDoubt(String),
    /// A tool server or a part of the runtime is currently unavailable.
    #[error("{0}")]
    Unavailable(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Builds the error for parsing a public enum, so that strum's error type is not part of the public API.
pub(crate) fn unknown_variant(word: &str) -> Error {
    Error::Invalid(format!("unknown value `{word:.80}`"))
}
impl From<Restarting> for Error {
    fn from(error: Restarting) -> Self {
        Self::Unavailable(error.to_string())
    }
}
