//! The sending half of an HTTP link: where its messages are posted, and with which headers.

use std::sync::OnceLock;
use std::time::Duration;

use http::Method;
use http::header::{ACCEPT, HeaderName, HeaderValue};

use crate::protocol::mcp::{Revision, headers};
use crate::util::net::{self, Endpoint, NetError};

/// For messages that nobody waits on.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(5);
pub(in crate::gateway) const MAX_ERROR_BODY_BYTES: usize = 64 * 1024;

pub(in crate::gateway) struct Post {
    endpoint: Endpoint,
    pub session: OnceLock<HeaderValue>,
    /// HTTP+SSE: a POST is only acknowledged, and its answer comes on the link's event stream.
    pub answers_elsewhere: bool,
}

impl Post {
    pub fn streamable(endpoint: Endpoint) -> Self {
        Self { endpoint, session: OnceLock::new(), answers_elsewhere: false }
    }

    pub fn beside_stream(endpoint: Endpoint) -> Self {
        Self { answers_elsewhere: true, ..Self::streamable(endpoint) }
    }

    pub fn address(&self, revision: Option<Revision>) -> Endpoint {
        let mut endpoint = self.endpoint.clone();
        endpoint.headers.insert(ACCEPT, HeaderValue::from_static(headers::ACCEPT_BOTH));
        if let Some(revision) = revision.filter(|revision| *revision >= Revision::V2025_06_18) {
            endpoint.headers.insert(
                const { HeaderName::from_static(headers::PROTOCOL_VERSION) },
                HeaderValue::from_static(revision.as_str()),
            );
        }
        if let Some(session) = self.session.get() {
            endpoint.headers.insert(const { HeaderName::from_static(headers::SESSION_ID) }, session.clone());
        }
        endpoint
    }

    pub async fn deliver(&self, revision: Option<Revision>, message: Vec<u8>) -> Result<(), NetError> {
        deliver(self.address(revision), Method::POST, message).await
    }

    pub fn send_in_background(&self, revision: Option<Revision>, message: Vec<u8>) {
        in_background(deliver(self.address(revision), Method::POST, message));
    }

    pub fn end_session(&self, revision: Option<Revision>) {
        if self.session.get().is_some() {
            in_background(deliver(self.address(revision), Method::DELETE, Vec::new()));
        }
    }
}

async fn deliver(endpoint: Endpoint, method: Method, message: Vec<u8>) -> Result<(), NetError> {
    net::read_body(endpoint.send(method, message).await?, MAX_ERROR_BODY_BYTES).await.map(drop)
}

/// Does nothing outside a runtime, which is where a link is dropped as the process ends.
pub(in crate::gateway) fn in_background(work: impl Future<Output: Send> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(tokio::time::timeout(BACKGROUND_TIMEOUT, work));
    }
}
