//! The handshake with a server, in either protocol era.

use std::sync::Arc;
use std::time::Duration;

use super::error::UpstreamError;
use super::exchange::{Exchange, Outgoing};
use super::link::{Handshake, Link, Transport};
use crate::protocol::json::{self, Object, RawValue};
use crate::protocol::mcp::{self, Abilities, Answer, Client, Era, Revision, RpcError, encode};
use crate::types::tool::Failure;

/// How long to wait for a child to answer `server/discover` before also sending `initialize`.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const SETUP_REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn start_discovery(link: &Arc<Link>) -> Result<Exchange, UpstreamError> {
    link.upstream.wait_for_client().await;
    link.start_in(Some(Revision::MODERN), Outgoing::new("server/discover", Object::new())).await
}

/// Sets the link to the modern era if the answer to `server/discover` lists it. Returns whether it did.
pub(super) fn accept_discovery(link: &Link, answer: &Answer) -> bool {
    let result = Object::open_or_empty(answer.as_deref().ok());
    let versions: Vec<String> = result.read("supportedVersions").unwrap_or_default();
    versions.iter().any(|version| version == Revision::MODERN.as_str())
        && link.handshake_result.set(parse_handshake(Revision::MODERN, &result)).is_ok()
}

/// Whether an error about the version names the modern one among those that the server supports.
pub(super) fn offers_modern(error: &RpcError) -> bool {
    let supported: Vec<String> = Object::open_or_empty(error.data.as_deref()).read("supported").unwrap_or_default();
    error.code == mcp::code::UNSUPPORTED_VERSION && supported.iter().any(|version| version == Revision::MODERN.as_str())
}

fn parse_handshake(revision: Revision, result: &Object) -> Handshake {
    Handshake {
        revision,
        capabilities: result.child("capabilities").to_raw(),
        instructions: result.read("instructions"),
    }
}

/// Performs the legacy handshake. `Ok(Err(…))` means that the server refused it.
pub(super) async fn initialize(link: &Arc<Link>, abilities: Abilities) -> Result<Result<(), String>, UpstreamError> {
    let offered = link
        .upstream
        .settings
        .revision
        .filter(|revision| revision.era() == Era::Legacy)
        .unwrap_or(Revision::NEWEST_LEGACY);
    link.upstream.wait_for_client().await;
    let client = link.upstream.client();
    let capabilities = client.as_deref().map_or_else(|| abilities.to_capabilities(), Client::relayed_capabilities);
    let info =
        client.as_ref().and_then(|client| client.info.clone()).unwrap_or_else(|| json::raw(&mcp::implementation()));
    let params =
        Object::new().with("protocolVersion", &offered).with("capabilities", &capabilities).with("clientInfo", &info);
    let result = match link.start_in(None, Outgoing::new("initialize", params)).await?.answer().await? {
        Ok(result) => result,
        Err(error) => {
            return Ok(Err(format!("it refused initialize: {}", link.upstream.sanitize(error.to_string().as_bytes()))));
        }
    };
    let _ = link.handshake_result.set(parse_legacy_handshake(&result));
    let initialized = encode::notification("notifications/initialized", &Object::new());
    match &link.transport {
        Transport::Pipe(_) => link.tell(initialized),
        Transport::Http(post) => {
            let delivered = post.deliver(link.revision(), initialized).await;
            delivered.map_err(|error| UpstreamError::Failed(super::error::failure(&link.upstream, &error)))?;
            super::http::streams::listen(link).await;
        }
    }
    link.upstream.sole_client.iter().for_each(|client| client.follow_roots(link));
    if link.capabilities().has("logging") {
        // Callers want different log levels, so the server sends everything and each front end filters.
        let _ = link
            .ask(Outgoing::new("logging/setLevel", Object::new().with("level", "debug")), SETUP_REQUEST_TIMEOUT)
            .await;
    }
    Ok(Ok(()))
}

fn parse_legacy_handshake(result: &RawValue) -> Handshake {
    let result = Object::open_or_empty(Some(result));
    let revision = result.string("protocolVersion").and_then(|version| Revision::parse(&version));
    parse_handshake(revision.filter(|revision| revision.era() == Era::Legacy).unwrap_or(Revision::V2024_11_05), &result)
}

/// Performs the handshake with a child. If `probe` is false, the child is assumed to be legacy.
pub(super) async fn handshake_with_child(link: &Arc<Link>, probe: bool) -> Result<(), Failure> {
    let mut discovery = None;
    if probe {
        let exchange = discovery.insert(start_discovery(link).await?);
        let is_known_modern = link.upstream.settings.revision == Some(Revision::MODERN);
        let timeout = if is_known_modern { link.upstream.settings.startup_timeout } else { PROBE_TIMEOUT };
        if let Ok(answer) = tokio::time::timeout(timeout, exchange.answer()).await {
            if accept_discovery(link, &answer?) {
                return Ok(());
            }
            discovery = None;
        }
    }
    if let Err(refusal) = initialize(link, Abilities::ALL).await? {
        // A modern server that was merely slow to start has answered the probe by now.
        let late_answer = match &mut discovery {
            Some(exchange) => tokio::time::timeout(PROBE_TIMEOUT, exchange.answer()).await.ok().and_then(Result::ok),
            None => None,
        };
        return late_answer.filter(|answer| accept_discovery(link, answer)).map(drop).ok_or(Failure::NotSent(refusal));
    }
    // A shared child may request roots as it starts. Ping first, so that it does not get the first caller's roots.
    let _ = link.ask(Outgoing::new("ping", Object::new()), SETUP_REQUEST_TIMEOUT).await;
    Ok(())
}
