//! An HTTP server's connections: detects its eras, and keeps a legacy session per principal and set of abilities.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::OnceCell;

use super::post::HttpSender;
use super::streams;
use crate::gateway::error::UpstreamError;
use crate::gateway::exchange::Outgoing;
use crate::gateway::link::{Link, Transport};
use crate::gateway::pending::Caller;
use crate::gateway::{Upstream, handshake};
use crate::protocol::json::Object;
use crate::protocol::mcp::{Abilities, Era};
use crate::types::tool::{Failure, Health, ServerState};
use crate::util::FastMap;
use crate::util::backoff::Backoff;
use crate::util::lock::Lock;
use crate::util::net::{Endpoint, TokenSource};

const MAX_SESSIONS: usize = 64;
/// How long a listing waits for a server that is too busy for a handshake. The catalogue tries again by itself.
const MAX_LISTING_WAIT: Duration = Duration::from_secs(4);
/// However many ask for the server's state, it is checked at most this often.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Identifies a legacy session. Principals never share one, and each declares only its callers' abilities. `None` is
/// Sentinel's own session.
type SessionKey = Option<(Arc<str>, Abilities)>;

/// A value that is initialized once, by the first of any concurrent callers.
type Shared<T> = Arc<OnceCell<T>>;

/// A session's link, and when it was last used.
type Session = (Shared<Arc<Link>>, Instant);

pub(in crate::gateway) struct Remote {
    upstream: Arc<Upstream>,
    endpoint: Endpoint,
    /// Whether the config says that the server uses HTTP+SSE.
    sse: bool,
    /// The login that the links were opened under.
    login: AtomicI64,
    /// The modern link. The cell holds `None` if the server does not support the modern era.
    modern: Lock<Shared<Option<Arc<Link>>>>,
    sessions: Lock<FastMap<SessionKey, Session>>,
    /// When the last check began, and why it found the server down.
    last_check: Lock<Option<(Instant, Option<String>)>>,
}

impl Remote {
    pub fn new(upstream: Arc<Upstream>, endpoint: Endpoint, sse: bool) -> Self {
        let endpoint =
            upstream.account.iter().fold(endpoint, |endpoint, account| endpoint.with_tokens(account.clone()));
        Self {
            login: AtomicI64::new(0),
            upstream,
            endpoint,
            sse,
            modern: Lock::default(),
            sessions: Lock::default(),
            last_check: Lock::default(),
        }
    }

    /// Returns a link for each era that the server supports, the modern one first.
    pub async fn links(&self) -> Result<Vec<Arc<Link>>, Failure> {
        let Some(modern) = self.modern().await? else { return Ok(vec![self.session(None).await?]) };
        let is_pinned = self.upstream.settings.revision.is_some();
        let legacy = if is_pinned { None } else { self.session(None).await.ok() };
        Ok(std::iter::once(modern).chain(legacy).collect())
    }

    /// Returns a link for this caller, in `era` if the server supports it.
    pub async fn link(&self, era: Era, caller: &Caller) -> Result<Arc<Link>, Failure> {
        match self.modern().await? {
            Some(modern) if era == Era::Modern || !self.has_own_session() => Ok(modern),
            _ => {
                let abilities = caller.client.as_ref().map(|client| client.abilities).unwrap_or_default();
                self.session(Some((caller.principal.clone(), abilities))).await
            }
        }
    }

    /// Sends a request that has no effects. A server that is only slow or busy does not count as down.
    pub async fn check(&self) {
        {
            let mut last = self.last_check.lock();
            if last.as_ref().is_some_and(|(at, _)| at.elapsed() < CHECK_INTERVAL) {
                return;
            }
            *last = Some((Instant::now(), last.take().and_then(|(_, problem)| problem)));
        }
        let ask = async {
            let link = match self.modern().await? {
                Some(modern) => modern,
                None => self.session(None).await?,
            };
            let method = if link.era() == Era::Modern { "server/discover" } else { "ping" };
            match link.ask(Outgoing::new(method, Object::new()), CHECK_TIMEOUT * 2).await {
                Err(UpstreamError::Failed(failure)) => {
                    link.closed.is_cancelled().then(|| self.invalidate(&link));
                    Err(failure)
                }
                Err(UpstreamError::Status { status, failure, .. }) if matches!(status.as_u16(), 502..=504) => {
                    Err(failure)
                }
                _ => Ok(()),
            }
        };
        if let Ok(answer) = tokio::time::timeout(CHECK_TIMEOUT, ask).await {
            *self.last_check.lock() = Some((Instant::now(), answer.err().map(|failure| failure.to_string())));
        }
    }

    pub fn health(&self) -> Option<Health> {
        let (at, problem) = self.last_check.lock().clone()?;
        let error = Some(problem.filter(|_| at.elapsed() < CHECK_INTERVAL + CHECK_TIMEOUT * 2)?);
        Some(Health { state: ServerState::Down, error, ..Health::default() })
    }

    fn has_own_session(&self) -> bool {
        self.sessions.lock().get(&None).is_some_and(|(session, _)| session.initialized())
    }

    /// Makes the next request open a new link in place of this one. Calls in flight on it continue.
    pub fn invalidate(&self, stale: &Arc<Link>) {
        let mut modern = self.modern.lock();
        if modern.get().and_then(Option::as_ref).is_some_and(|link| Arc::ptr_eq(link, stale)) {
            *modern = Shared::default();
        }
        self.sessions.lock().retain(|_, (session, _)| !session.get().is_some_and(|link| Arc::ptr_eq(link, stale)));
    }

    async fn modern(&self) -> Result<Option<Arc<Link>>, Failure> {
        if let Some(account) = &self.upstream.account {
            if account.cached().is_none() {
                let _ = Box::pin(account.current()).await;
            }
            let login = account.login();
            if self.login.swap(login, Ordering::Relaxed) != login {
                *self.modern.lock() = Shared::default();
                self.sessions.lock().clear();
            }
        }
        let modern = self.modern.lock().clone();
        modern.get_or_try_init(|| Box::pin(self.with_startup_timeout(self.probe()))).await.cloned()
    }

    async fn probe(&self) -> Result<Option<Arc<Link>>, Failure> {
        if self.sse || self.upstream.settings.revision.is_some_and(|revision| revision.era() == Era::Legacy) {
            return Ok(None);
        }
        let endpoint = self.endpoint.keeping_cookies();
        let link = self.new_link(endpoint.clone());
        // A server that the config calls modern is not taken for legacy just because it is slow.
        let settings = &self.upstream.settings;
        let timeout =
            if settings.revision.is_some() { Duration::MAX } else { settings.startup_timeout.min(PROBE_TIMEOUT) };
        let discover = async || handshake::start_discovery(&link).await?.answer().await;
        let answer = tokio::time::timeout(timeout, async {
            match discover().await? {
                Err(error) if handshake::offers_modern(&error) => discover().await,
                answer => Ok(answer),
            }
        });
        match answer.await {
            Ok(Ok(answer)) => {
                // All principals share this link, so it must not keep a cookie that one of their calls earns.
                let link = self.new_link(endpoint.with_fixed_cookies());
                Ok(handshake::accept_discovery(&link, &answer).then_some(link))
            }
            // These failures say nothing about the era.
            Ok(Err(error @ UpstreamError::Unauthorized(_))) => Err(error.into()),
            Ok(Err(UpstreamError::Failed(failure @ Failure::NotSent(_)))) => Err(failure),
            Ok(Err(UpstreamError::Status { status, failure, .. }))
                if matches!(status.as_u16(), 300..=399 | 401 | 403 | 407 | 408 | 429) =>
            {
                Err(failure)
            }
            // Assume legacy. If the failure was temporary, `initialize` fails too, and the probe is repeated.
            Ok(Err(_)) | Err(_) => Ok(None),
        }
    }

    async fn session(&self, key: SessionKey) -> Result<Arc<Link>, Failure> {
        let session = {
            let mut sessions = self.sessions.lock();
            if sessions.len() >= MAX_SESSIONS && !sessions.contains_key(&key) {
                let oldest = sessions
                    .iter()
                    .filter(|(key, _)| key.is_some())
                    .min_by_key(|(_, (_, used))| *used)
                    .map(|(key, _)| key.clone());
                oldest.and_then(|oldest| sessions.remove(&oldest));
            }
            let (session, used) = sessions.entry(key.clone()).or_insert_with(|| (Shared::default(), Instant::now()));
            *used = Instant::now();
            session.clone()
        };
        let settings = &self.upstream.settings;
        let max_wait =
            if key.is_some() { settings.timeout.min(settings.startup_timeout) / 2 } else { MAX_LISTING_WAIT };
        let abilities = key.map_or(Abilities::ALL, |(_, abilities)| abilities);
        let opened = session
            .get_or_try_init(|| Box::pin(self.with_startup_timeout(self.open_session(abilities, max_wait))))
            .await
            .cloned();
        opened.inspect_err(|_| {
            let mut modern = self.modern.lock();
            if matches!(modern.get(), Some(None)) {
                *modern = Shared::default();
            }
        })
    }

    async fn open_session(&self, abilities: Abilities, max_wait: Duration) -> Result<Arc<Link>, Failure> {
        let (mut refusal, mut backoff, began) = (None, Backoff::for_passing_faults(), Instant::now());
        while !self.sse && refusal.is_none() {
            let link = self.new_link(self.endpoint.keeping_cookies());
            match handshake::initialize(&link, abilities).await {
                Ok(result) => return result.map(|()| link).map_err(Failure::NotSent),
                Err(UpstreamError::Rejected(why) | UpstreamError::Stale(why) | UpstreamError::BadRequest(why)) => {
                    refusal = Some(why)
                }
                Err(error @ UpstreamError::Status { .. })
                    if let Some(pause) = error.retry_delay().map(|pause| pause.max(backoff.next()))
                        && pause <= max_wait.saturating_sub(began.elapsed()) =>
                {
                    tokio::time::sleep(pause).await
                }
                Err(error) => return Err(error.into()),
            }
        }
        let link = streams::open_sse(&self.endpoint, &self.upstream)
            .await
            .map_err(|why| Failure::NotSent(refusal.unwrap_or(why)))?;
        handshake::initialize(&link, abilities).await?.map(|()| link).map_err(Failure::NotSent)
    }

    fn new_link(&self, endpoint: Endpoint) -> Arc<Link> {
        Link::new(self.upstream.clone(), Transport::Http(HttpSender::streamable(endpoint)))
    }

    /// Runs a handshake under the startup timeout. Every failure is `NotSent`, because no call has been sent yet.
    async fn with_startup_timeout<T>(&self, handshake: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let timeout = self.upstream.settings.startup_timeout;
        match tokio::time::timeout(timeout, handshake).await {
            Ok(result) => result.map_err(|failure| Failure::NotSent(failure.to_string())),
            Err(_) => Err(Failure::NotSent(format!(
                "it did not answer within {} (startup_timeout)",
                humantime::format_duration(timeout)
            ))),
        }
    }
}
