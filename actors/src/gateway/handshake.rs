//! Greeting a server in either era.

use std::sync::Arc;
use std::time::Duration;

use super::error::UpstreamError;
use super::exchange::{Exchange, Outgoing};
use super::link::{Handshake, Link, Transport};
use crate::protocol::json::{Object, RawValue};
use crate::protocol::mcp::{self, Abilities, Answer, Era, Revision, encode};
use crate::types::tool::Failure;

/// How long a child may ignore `server/discover` before it is offered `initialize` as well.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn start_discovery(link: &Arc<Link>) -> Result<Exchange, UpstreamError> {
    link.start_in(Some(Revision::MODERN), Outgoing::new("server/discover", Object::new())).await
}

/// Adopts the modern era if the answer to `server/discover` shows that the server has it.
pub(super) fn accept_discovery(link: &Link, answer: &Answer) -> bool {
    let result = Object::open_or_empty(answer.as_deref().ok());
    let versions: Vec<String> = result.read("supportedVersions").unwrap_or_default();
    versions.iter().any(|version| version == Revision::MODERN.as_str())
        && link.handshake_result.set(handshake_result(Revision::MODERN, &result)).is_ok()
}

fn handshake_result(revision: Revision, result: &Object) -> Handshake {
    Handshake {
        revision,
        capabilities: result.child("capabilities").to_raw(),
        instructions: result.read("instructions"),
    }
}

/// The legacy handshake. `Ok(Err(…))` is the server's own refusal.
pub(super) async fn initialize(link: &Arc<Link>, abilities: Abilities) -> Result<Result<(), String>, UpstreamError> {
    let offered = link
        .upstream
        .settings
        .revision
        .filter(|revision| revision.era() == Era::Legacy)
        .unwrap_or(Revision::NEWEST_LEGACY);
    let params = Object::new()
        .with("protocolVersion", &offered)
        .with("capabilities", &abilities.to_capabilities())
        .with("clientInfo", &mcp::implementation());
    let result = match link.start_in(None, Outgoing::new("initialize", params)).await?.answer().await? {
        Ok(result) => result,
        Err(error) => {
            return Ok(Err(format!("it refused initialize: {}", link.upstream.quote(error.to_string().as_bytes()))));
        }
    };
    let _ = link.handshake_result.set(legacy_hello(&result));
    let initialized = encode::notification("notifications/initialized", &Object::new());
    match &link.transport {
        Transport::Pipe(_) => link.tell(initialized),
        Transport::Http(post) => {
            let delivered = post.deliver(link.revision(), initialized).await;
            delivered.map_err(|error| UpstreamError::Failed(super::error::failure(&link.upstream, &error)))?;
            super::http::streams::listen(link).await;
        }
    }
    if link.capabilities().has("logging") {
        // Callers want different levels, so the server sends all and each door filters.
        let _ = link.ask(Outgoing::new("logging/setLevel", Object::new().with("level", "debug")), SETTLE_TIMEOUT).await;
    }
    Ok(Ok(()))
}

fn legacy_hello(result: &RawValue) -> Handshake {
    let result = Object::open_or_empty(Some(result));
    let revision = result.string("protocolVersion").and_then(|version| Revision::parse(&version));
    handshake_result(
        revision.filter(|revision| revision.era() == Era::Legacy).unwrap_or(Revision::V2024_11_05),
        &result,
    )
}

/// Greets a child. With `probe` false it is taken to be legacy.
pub(super) async fn greet_child(link: &Arc<Link>, probe: bool) -> Result<(), Failure> {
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
        let late = match &mut discovery {
            Some(exchange) => tokio::time::timeout(PROBE_TIMEOUT, exchange.answer()).await.ok().and_then(Result::ok),
            None => None,
        };
        return late.filter(|answer| accept_discovery(link, answer)).map(drop).ok_or(Failure::NotSent(refusal));
    }
    // A shared child that asks for roots as it starts must not be answered with the first caller's.
    let _ = link.ask(Outgoing::new("ping", Object::new()), SETTLE_TIMEOUT).await;
    Ok(())
}
