//! What can go wrong with a request, by whether the server may have acted on it.

use super::Upstream;
use crate::types::tool::Failure;
use crate::util::net::NetError;

/// Why a request has no answer.
#[derive(Debug)]
pub(super) enum UpstreamError {
    /// The server turned it away unread because the session, or our idea of its era, is out of date.
    Stale(String),
    /// The server turned it away unread with 400, 404 or 405, for no reason that a new session would mend.
    Rejected(String),
    Failed(Failure),
}

impl From<UpstreamError> for Failure {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Stale(why) | UpstreamError::Rejected(why) => Self::NotSent(why),
            UpstreamError::Failed(failure) => failure,
        }
    }
}

pub(super) fn failure(upstream: &Upstream, error: &NetError) -> Failure {
    let why = upstream.quote(error.to_string().as_bytes());
    if matches!(error, NetError::Connect(_)) { Failure::NotSent(why) } else { Failure::Lost(why) }
}
