//! The sending half of an HTTP link: where its messages are posted, and with which headers.

use std::sync::OnceLock;
use std::time::Duration;

use http::Method;
use http::header::{ACCEPT, HeaderName, HeaderValue};

use crate::protocol::mcp::{Revision, headers};
use crate::util::net::{self, Endpoint, NetError};

/// The timeout for background requests, whose results are ignored.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(5);
pub(in crate::gateway) const MAX_ERROR_BODY_BYTES: usize = 64 * 1024;

pub(in crate::gateway) struct HttpSender {
    pub endpoint: Endpoint,
    pub session: OnceLock<HeaderValue>,
    /// The endpoint with all its headers. They no longer change once the handshake is over.
    pub settled: OnceLock<Box<Endpoint>>,
    /// True for HTTP+SSE, where a POST is only acknowledged and its answer arrives on the link's event stream.
    pub is_sse: bool,
}

impl HttpSender {
    pub fn streamable(endpoint: Endpoint) -> Self {
        Self { endpoint, session: OnceLock::new(), settled: OnceLock::new(), is_sse: false }
    }

    pub fn sse(endpoint: Endpoint) -> Self {
        Self { is_sse: true, ..Self::streamable(endpoint) }
    }

    pub fn endpoint_for(&self, revision: Option<Revision>) -> Endpoint {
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
        deliver(self.endpoint_for(revision), Method::POST, message).await
    }

    pub fn send_in_background(&self, revision: Option<Revision>, message: Vec<u8>) {
        spawn_background(deliver(self.endpoint_for(revision), Method::POST, message));
    }

    pub fn end_session(&self, revision: Option<Revision>) {
        if self.session.get().is_some() {
            spawn_background(deliver(self.endpoint_for(revision), Method::DELETE, Vec::new()));
        }
    }
}

async fn deliver(endpoint: Endpoint, method: Method, message: Vec<u8>) -> Result<(), NetError> {
    net::read_body(endpoint.send(method, message).await?, MAX_ERROR_BODY_BYTES).await.map(drop)
}

/// Spawns `work` with a timeout. Does nothing outside a Tokio runtime, as when a link is dropped at process exit.
pub(in crate::gateway) fn spawn_background(work: impl Future<Output: Send> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(tokio::time::timeout(BACKGROUND_TIMEOUT, work));
    }
}
