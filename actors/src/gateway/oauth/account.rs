//! One account at one server: its token, and what follows when the server refuses that.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderValue, StatusCode};
use tokio::time::timeout;

use super::GrantType;
use super::grant::Grant;
use super::resource::Resource;
use crate::ledger::{LoginKey, LoginVersion, Slot};
use crate::protocol::oauth::Challenge;
use crate::redact::REDACTED;
use crate::util::lock::Lock;
use crate::util::net::{Token, TokenSource};

/// How soon a login or a logout on another node takes effect on this one.
const MAX_CACHE_AGE: Duration = Duration::from_secs(1);
/// A server that refuses even a new token must not cause a refresh with every request.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);
const EARLY_REFRESH_WAIT: Duration = Duration::from_secs(1);
const MAX_HIDDEN_PARTS: usize = 32;
/// Shorter text could be in a message by chance.
const MIN_HIDDEN_BYTES: usize = 8;
const OWNER_PREFIX: &str = "principal:";

pub(super) fn owner_of(account: &str) -> Option<&str> {
    account.strip_prefix(OWNER_PREFIX)
}

pub(in crate::gateway) struct Account {
    pub(super) this: Weak<Self>,
    pub(super) resource: Arc<Resource>,
    pub(super) owner: Option<Arc<str>>,
    pub(super) key: LoginKey,
    cache: Lock<Cache>,
    /// Held during a refresh, so that this node's other requests wait for it. It keeps when and why the last one failed.
    pub(super) refreshing: tokio::sync::Mutex<Option<(Instant, String)>>,
}

#[derive(Default)]
struct Cache {
    grant: Option<(Arc<Grant>, HeaderValue)>,
    /// When the login was made, or 0.
    login: i64,
    read_at: Option<Instant>,
    /// A token that the server refused although it was new, and when.
    refused: Option<(HeaderValue, Instant)>,
    /// The latest tokens, in the parts that no escape in JSON or in a URL changes.
    hidden: VecDeque<String>,
}

impl Account {
    pub(super) fn new(resource: Arc<Resource>, owner: Option<Arc<str>>) -> Arc<Self> {
        let account = match (&owner, resource.settings.account) {
            (Some(owner), _) => format!("{OWNER_PREFIX}{owner}"),
            (None, super::AccountKind::Shared) => "shared".into(),
            // It lists what the server shows to nobody in particular, and no login is ever stored under this name.
            (None, super::AccountKind::PerPrincipal) => String::new(),
        };
        let key = LoginKey { server: resource.digest.clone(), account };
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            resource,
            owner,
            key,
            cache: Lock::default(),
            refreshing: Default::default(),
        })
    }

    /// Differs from one login to the next. A session must not outlive the login that opened it.
    pub fn login(&self) -> i64 {
        self.cache.lock().login
    }

    pub fn has_grant(&self) -> bool {
        self.cached_grant().is_some_and(|grant| grant.is_usable())
    }

    pub(super) fn cached_grant(&self) -> Option<Arc<Grant>> {
        Some(self.cache.lock().grant.as_ref()?.0.clone())
    }

    pub(super) fn is_machine(&self) -> bool {
        self.resource.settings.grant == GrantType::ClientCredentials
    }

    fn is_fresh(&self, cache: &Cache) -> bool {
        let is_unused = cache.grant.is_none() && !self.resource.asks_for_token();
        self.is_machine() || cache.read_at.is_some_and(|at| is_unused || at.elapsed() < MAX_CACHE_AGE)
    }

    /// The grant, read again if the cache is old or has none.
    pub async fn current(&self) -> Result<Option<Arc<Grant>>, String> {
        let is_fresh = self.is_fresh(&self.cache.lock());
        match self.cached_grant() {
            Some(grant) if is_fresh => Ok(Some(grant)),
            _ => Ok(self.read().await?.map(|(_, grant)| grant)),
        }
    }

    pub(super) async fn read(&self) -> Result<Option<(LoginVersion, Arc<Grant>)>, String> {
        let (began, settings) = (Instant::now(), &self.resource.settings);
        let row = self.resource.services.ledger.login::<Grant>(&self.key).await.map_err(|error| error.to_string())?;
        let row =
            row.filter(|(_, grant)| settings.issuer.as_ref().is_none_or(|it| *it == grant.endpoint.issuer.issuer));
        let row = row.map(|(version, grant)| (version, Arc::new(grant)));
        self.remember(row.as_ref().map(|(version, grant)| (version.created_at, grant.clone())), began)?;
        Ok(row)
    }

    pub(super) fn remember(&self, login: Option<(i64, Arc<Grant>)>, read_at: Instant) -> Result<(), String> {
        let mut cache = self.cache.lock();
        let parts = login.iter().flat_map(|(_, grant)| grant.access_token.split(['/', '+', '=', '"', '\\']));
        for part in parts.filter(|part| part.len() >= MIN_HIDDEN_BYTES) {
            if !cache.hidden.iter().any(|known| known == part) {
                cache.hidden.truncate(MAX_HIDDEN_PARTS - 1);
                cache.hidden.push_front(part.into());
            }
        }
        // A slow read must not undo a later one.
        if cache.read_at <= Some(read_at) {
            (cache.login, cache.read_at) = (login.as_ref().map_or(0, |(at, _)| *at), Some(read_at));
            cache.grant = login.map(|(_, grant)| grant.header().map(|header| (grant, header))).transpose()?;
        }
        Ok(())
    }

    /// Removes the account's tokens from what its server has sent.
    pub fn without_tokens<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.cache.lock().hidden.iter().fold(Cow::Borrowed(text), |text, part| {
            let (mut clean, mut copied) = (Vec::new(), 0);
            for start in memchr::memmem::find_iter(&text, part) {
                clean.extend([&text[copied..start], REDACTED.as_bytes()].concat());
                copied = start + part.len();
            }
            if copied == 0 { text } else { [&clean, &text[copied..]].concat().into() }
        })
    }

    pub(super) fn needs_login(&self, why: &str) -> String {
        format!("{why}. {}", self.resource.login_advice(self.owner.as_deref()))
    }

    async fn token(&self) -> Token {
        let grant = match self.current().await {
            // A server that nobody has signed in to must stay reachable while the database is not.
            Err(_) if !self.resource.asks_for_token() => self.cached_grant(),
            _ if self.is_machine() => self.cached_grant(),
            grant => grant?,
        };
        match grant {
            Some(grant) if grant.has_expired() => self.refresh(Some(grant)).await?.header().map(Some),
            // The token has some time left, and an issuer that is down or slow should not cost that.
            Some(grant) if grant.is_due() => match timeout(EARLY_REFRESH_WAIT, self.refresh(Some(grant.clone()))).await
            {
                Ok(Err(why)) if grant.has_expired() || self.cached_grant().is_none() => Err(why),
                Ok(Ok(renewed)) => renewed.header().map(Some),
                _ => grant.header().map(Some),
            },
            Some(grant) => grant.header().map(Some),
            None if self.is_machine() && self.resource.is_challenged() => self.refresh(None).await?.header().map(Some),
            None => Ok(None),
        }
    }

    async fn unauthorized(&self, sent: Option<HeaderValue>, challenge: Challenge, is_retry: bool) -> Token {
        self.resource.note_challenge(challenge).await;
        let was_refused =
            |(token, at): &(HeaderValue, Instant)| Some(token) == sent.as_ref() && at.elapsed() < REFUSAL_PAUSE;
        if is_retry || self.cache.lock().refused.as_ref().is_some_and(was_refused) {
            let mut cache = self.cache.lock();
            cache.refused = sent.filter(|_| is_retry).map(|token| (token, Instant::now())).or(cache.refused.take());
            return Err(match self.is_machine() {
                true => "it refused a new token; check `scopes` and `params` under the server's oauth".into(),
                false => self.needs_login("it refused a new token"),
            });
        }
        let grant = if self.is_machine() { self.cached_grant() } else { self.read().await?.map(|(_, grant)| grant) };
        match grant {
            // The token had been replaced while the request was on its way.
            Some(grant) if grant.header().ok() != sent && !grant.has_expired() => grant.header().map(Some),
            None if !self.is_machine() => Err(self.needs_login("it needs a login")),
            grant => self.refresh(grant).await?.header().map(Some),
        }
    }

    /// Stores the scopes that the server wants, for the next login to ask for.
    async fn lacks_scope(&self, challenge: Challenge) -> Token {
        let (asked, ledger) = (self.cached_grant().map(|grant| grant.scopes.clone()), &self.resource.services.ledger);
        let wanted = format!("{:.200}", challenge.scopes.join(" "));
        if wanted.is_empty() {
            return Err(
                "it needs more rights, and does not say which; add those that its manual names to `scopes` under \
                        the server's oauth, and sign in again"
                    .into(),
            );
        }
        if self.is_machine() {
            return Err(format!("it needs more rights ({wanted}); add them to `scopes` under the server's oauth"));
        }
        if asked.is_some_and(|asked| challenge.scopes.iter().all(|scope| asked.contains(scope))) {
            return Err(format!(
                "it needs more rights ({wanted}) than the issuer gave. The last login asked for them already, so signing in \
                 again cannot help; ask the issuer's administrator"
            ));
        }
        let stored = ledger.store_sealed(ledger.seal(self.challenge_owner(), Slot::Challenge, &challenge, None)).await;
        stored.map_err(|error| error.to_string())?;
        Err(self.needs_login(&format!("it needs more rights ({wanted})")))
    }

    pub(super) fn challenge_owner(&self) -> String {
        self.resource.services.ledger.keys().digest("login", &[&self.key.server, &self.key.account, ""])
    }
}

impl TokenSource for Account {
    fn cached(&self) -> Option<Token> {
        let cache = self.cache.lock();
        match &cache.grant {
            _ if !self.is_fresh(&cache) => None,
            Some((grant, header)) => (!grant.is_due()).then(|| Ok(Some(header.clone()))),
            None => (!self.resource.asks_for_token()).then_some(Ok(None)),
        }
    }

    fn token(&self) -> BoxFuture<'_, Token> {
        Box::pin(self.token())
    }

    fn refused<'a>(
        &'a self,
        sent: Option<HeaderValue>,
        status: StatusCode,
        headers: &'a HeaderMap,
        is_retry: bool,
    ) -> BoxFuture<'a, Token> {
        Box::pin(async move {
            match Challenge::of(headers) {
                Some(challenge) if status == StatusCode::UNAUTHORIZED => {
                    self.unauthorized(sent, challenge, is_retry).await
                }
                Some(challenge) if challenge.lacks_scope() => self.lacks_scope(challenge).await,
                // Without a challenge, the refusal may come from the tool's own backend.
                _ => Ok(None),
            }
        })
    }
}
