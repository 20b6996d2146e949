//! Request errors, classified by whether the server may have acted on the request.

use std::time::Duration;

use http::StatusCode;

use super::Upstream;
use crate::types::tool::Failure;
use crate::util::net::NetError;

/// Why a request has no answer.
#[derive(Debug)]
pub(super) enum UpstreamError {
    /// The server did not process the request, because the session or the detected era is out of date.
    Stale(String),
    /// The server answered HTTP 400 without a JSON-RPC answer. Some servers mean an expired session by that, and some
    /// say it after they have acted, so only a request without effects may be sent again.
    BadRequest(String),
    /// The server refused the request, and a new session would not help: HTTP 404 or 405, or a list error.
    Rejected(String),
    /// The server answered with another HTTP error status, and perhaps said when to try again.
    Status {
        status: StatusCode,
        retry_after: Option<Duration>,
        failure: Failure,
    },
    /// There is no token that the server takes.
    Unauthorized(String),
    Failed(Failure),
}

impl UpstreamError {
    pub fn of(upstream: &Upstream, error: &NetError) -> Self {
        match (error, failure(upstream, error)) {
            (NetError::Unauthorized(_), Failure::NotSent(why)) => Self::Unauthorized(why),
            (_, failure) => Self::Failed(failure),
        }
    }

    /// Whether it is what some server answers for a session that it has forgotten.
    pub fn may_be_about_session(&self) -> bool {
        matches!(self, Self::Stale(_) | Self::BadRequest(_) | Self::Status { status: StatusCode::UNAUTHORIZED, .. })
    }

    /// If the fault may pass, returns the least time to wait. Only a request without effects may then be sent again.
    pub fn retry_delay(&self) -> Option<Duration> {
        match self {
            Self::Status { status, retry_after, .. } if matches!(status.as_u16(), 408 | 429 | 500..) => {
                Some(retry_after.unwrap_or_default())
            }
            Self::Failed(_) => Some(Duration::ZERO),
            _ => None,
        }
    }
}

impl From<UpstreamError> for Failure {
    fn from(error: UpstreamError) -> Self {
        match error {
            UpstreamError::Stale(why) | UpstreamError::Rejected(why) | UpstreamError::Unauthorized(why) => {
                Self::NotSent(why)
            }
            UpstreamError::BadRequest(why) => Self::Lost(why),
            UpstreamError::Status { failure, .. } | UpstreamError::Failed(failure) => failure,
        }
    }
}

pub(super) fn failure(upstream: &Upstream, error: &NetError) -> Failure {
    let why = upstream.sanitize(error.to_string().as_bytes());
    if matches!(error, NetError::Connect(_) | NetError::Unauthorized(_)) {
        Failure::NotSent(why)
    } else {
        Failure::Lost(why)
    }
}
