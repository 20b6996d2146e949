//! Lends Sentinel's HTTP client to the OTLP exporter, whose threads have no tokio runtime.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use opentelemetry_http::{HttpClient, HttpError};
use tokio::runtime::Handle;

use crate::util::net::{self, Endpoint};

const MAX_REPLY_BYTES: usize = 64 * 1024;

#[derive(Debug)]
pub(super) struct Client {
    signal: &'static str,
    runtime: Handle,
    timeout: Duration,
    is_failing: AtomicBool,
}

impl Client {
    pub fn new(signal: &'static str, timeout: Duration) -> Self {
        Self { signal, runtime: Handle::current(), timeout, is_failing: AtomicBool::new(false) }
    }
}

async fn post(request: Request<Bytes>, timeout: Duration) -> Result<Response<Bytes>, String> {
    let (head, body) = request.into_parts();
    let mut endpoint = Endpoint::new(&head.uri.to_string(), [])?;
    endpoint.headers.extend(head.headers);
    let posted = tokio::time::timeout(timeout, async {
        let response = endpoint.send(Method::POST, body).await?;
        let mut copy = Response::new(Bytes::new());
        (*copy.status_mut(), *copy.headers_mut()) = (response.status(), response.headers().clone());
        *copy.body_mut() = net::read_body(response, MAX_REPLY_BYTES).await?.into();
        Ok::<_, net::NetError>(copy)
    });
    posted.await.map_err(|_| format!("it did not answer within {timeout:?}"))?.map_err(|error| error.to_string())
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let sent = self.runtime.spawn(post(request, self.timeout)).await?;
        let failure = match &sent {
            Ok(response) => {
                (!response.status().is_success()).then(|| format!("it answered HTTP {}", response.status()))
            }
            Err(why) => Some(why.clone()),
        };
        let was_failing = self.is_failing.swap(failure.is_some(), Ordering::Relaxed);
        if let Some(why) = failure.filter(|_| !was_failing) {
            log::warn!("the OTLP collector does not take {}, which are dropped until it does: {why}", self.signal);
        }
        Ok(sent?)
    }
}
