//! Authenticates HTTP requests, and checks whether they came from a web page or through a proxy.

use actix_web::http::StatusCode;
use actix_web::http::header::{self, AsHeaderName, HeaderMap};
use actix_web::web;
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder};
use sentinel_actors::internal::telemetry::Span;
use sentinel_actors::{Principal, Timestamp};
use sentinel_schema::Caller;

use super::State;
use super::connections::Connection;
use super::credentials::{Credentials, header_text};
use crate::oidc::{self, TokenError};

const HOW_TO_GET_ACCESS: &str = "Send `Authorization: Bearer KEY`, with a key from [keys] in sentinel.toml or the admin key \
                                 (SENTINEL_ADMIN_KEY, or admin.key in Sentinel's data folder)";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    WrongKey,
    ExpiredKey,
    NoKey,
    NotDirect,
    ForeignHost,
    ForeignOrigin,
    OverQuota(String),
    Token(TokenError),
}

impl Refusal {
    pub fn message(&self) -> String {
        match self {
            Self::OverQuota(why) => why.clone(),
            Self::Token(error) => error.to_string(),
            Self::WrongKey => format!("That key is not known. {HOW_TO_GET_ACCESS}"),
            Self::ExpiredKey => {
                "That key has expired. Get a new one, or have its `expires` changed in sentinel.toml".into()
            }
            Self::NoKey => format!("This Sentinel needs a key. {HOW_TO_GET_ACCESS}"),
            Self::NotDirect => {
                format!("Only a direct caller on Sentinel's own machine needs no key. {HOW_TO_GET_ACCESS}")
            }
            Self::ForeignHost => {
                format!("Without a key the Host must be localhost, 127.0.0.1 or [::1]. {HOW_TO_GET_ACCESS}")
            }
            Self::ForeignOrigin => {
                format!("Pages of that origin may not call Sentinel; list it in CORS_ORIGINS. {HOW_TO_GET_ACCESS}")
            }
        }
    }

    pub fn response(&self) -> HttpResponseBuilder {
        if matches!(self, Self::OverQuota(_)) {
            return HttpResponse::TooManyRequests().force_close().take();
        }
        if *self == Self::Token(TokenError::NoKeys) {
            return HttpResponse::ServiceUnavailable().insert_header((header::RETRY_AFTER, 5)).take();
        }
        if matches!(self, Self::ForeignHost | Self::ForeignOrigin | Self::Token(TokenError::NoRole(_))) {
            return HttpResponse::Forbidden();
        }
        let mut response = HttpResponse::build(StatusCode::UNAUTHORIZED);
        response.insert_header((header::WWW_AUTHENTICATE, "Bearer realm=\"sentinel\""));
        response
    }
}

pub fn text(request: &HttpRequest, name: impl AsHeaderName) -> Option<&str> {
    header_text(request.headers(), name)
}

/// The caller's span, if its headers name one.
pub fn trace_parent(head: &HeaderMap) -> Span {
    Span::remote(|name| header_text(head, name))
}

pub fn is_listed(origins: &[String], origin: &str) -> bool {
    origins.iter().any(|listed| listed == "*" || listed.eq_ignore_ascii_case(origin))
}

pub async fn identify(state: &State, request: &HttpRequest) -> Result<Caller, Refusal> {
    identify_first(state, &Credentials::of(request), request.conn_data()).await
}

/// Like [`identify_now`], but fetches the issuer's keys if a token is signed with one that is not known.
pub async fn identify_first(
    state: &State,
    credentials: &Credentials,
    connection: Option<&Connection>,
) -> Result<Caller, Refusal> {
    match identify_now(state, credentials, connection) {
        Err(Refusal::Token(TokenError::UnknownKey | TokenError::WrongSignature | TokenError::NoKeys))
            if let Some(oidc) = state.node.settings.load_full().oidc.clone() =>
        {
            Box::pin(state.tokens.issuer.fetch(&oidc.issuer)).await;
            identify_now(state, credentials, connection)
        }
        identified => identified,
    }
}

/// Waits until a token expires. For any other key it waits for ever.
pub async fn expired(state: &State, key: Option<&str>) {
    let (settings, snapshot) = (state.node.settings.load_full(), state.node.runtime.config().snapshot());
    let deadline = key
        .map(str::trim)
        .and_then(|key| Some(oidc::stream_deadline(key, state.tokens.identify(&settings, &snapshot, key).ok()?.1)));
    drop((settings, snapshot));
    match deadline {
        Some(deadline) => tokio::time::sleep(deadline.since(Timestamp::now())).await,
        None => std::future::pending().await,
    }
}

/// Waits until the credentials no longer belong to this principal. A stream ends with this.
pub async fn access_ended(state: web::Data<State>, credentials: Credentials, principal: Principal) {
    let has_ended = || !authenticate(&state, &credentials).is_ok_and(|caller| caller.principal == principal);
    tokio::select! {
        () = state.node.runtime.config().wait_until(has_ended) => {}
        () = expired(&state, credentials.key.as_deref()) => {}
    }
}

/// Also counts the connection against the caller's quota.
pub fn identify_now(
    state: &State,
    credentials: &Credentials,
    connection: Option<&Connection>,
) -> Result<Caller, Refusal> {
    let caller = authenticate(state, credentials)?;
    let counted = state.connections.identified(connection, &caller.principal);
    counted.map(|()| caller).map_err(|exceeded| Refusal::OverQuota(exceeded.to_string()))
}

fn authenticate(state: &State, credentials: &Credentials) -> Result<Caller, Refusal> {
    let (settings, snapshot) = (state.node.settings.load(), state.node.runtime.config().snapshot());
    let (access, origin) = (&snapshot.access, credentials.origin.as_deref());
    let is_same_origin = credentials.is_origin_of_host
        || origin.zip(settings.public_url.as_deref()).is_some_and(|(origin, url)| {
            url.strip_prefix(origin)
                .is_some_and(|path| origin.contains("://") && (path.is_empty() || path.starts_with('/')))
        });
    let is_listed = origin.is_some_and(|origin| is_listed(&settings.cors_origins, origin));
    if !is_same_origin && !is_listed {
        return Err(Refusal::ForeignOrigin);
    }
    if let Some(key) = credentials.key.as_deref().filter(|_| !access.is_open) {
        if let Some(holder) = access.holder_of(key) {
            return Ok(holder.into());
        }
        return match state.tokens.identify(&settings, &snapshot, key.trim()) {
            Ok((principal, _)) => Ok(principal.into()),
            Err(_) if access.has_expired(key) => Err(Refusal::ExpiredKey),
            Err(TokenError::NotAToken) => Err(Refusal::WrongKey),
            Err(error) => Err(Refusal::Token(error)),
        };
    }
    let caller = access.keyless_local().map(Caller::from).ok_or(Refusal::NoKey)?;
    let Credentials { has_loopback_host, is_cross_site, may_be_a_page, is_direct, .. } = *credentials;
    if access.is_open {
        // Even with authentication off, a page that reaches this machine by DNS rebinding is refused.
        let is_rebound = state.is_loopback && may_be_a_page && !has_loopback_host;
        return if (is_rebound || is_cross_site) && !is_listed { Err(Refusal::ForeignOrigin) } else { Ok(caller) };
    }
    match () {
        () if !is_direct => Err(Refusal::NotDirect),
        () if !has_loopback_host => Err(Refusal::ForeignHost),
        () if !is_same_origin => Err(Refusal::NotDirect),
        () if is_cross_site => Err(Refusal::ForeignOrigin),
        () => Ok(caller),
    }
}
