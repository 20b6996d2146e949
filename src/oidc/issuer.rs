//! The issuer's metadata and signing keys. An outage keeps those that were fetched last.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header};
use sentinel_actors::oauth::{Fetcher, IssuerMetadata};
use serde::Deserialize;

const MAX_AGE: Duration = Duration::from_hours(1);
/// Anybody can send a token with an unknown key, and must not be able to flood the issuer that way.
pub const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);

pub struct KeySet {
    pub metadata: IssuerMetadata,
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched_at: Instant,
}

impl KeySet {
    pub fn candidates(&self, header: &Header) -> impl Iterator<Item = &DecodingKey> {
        self.keys.iter().filter(|(id, _)| header.kid.is_none() || id.is_none() || *id == header.kid).map(|(_, key)| key)
    }

    pub async fn fetch(issuer: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Published {
            keys: Vec<serde_json::Value>,
        }
        let metadata = IssuerMetadata::discover_openid(&Fetcher::CONFIGURED, issuer).await?;
        let address = metadata.jwks_uri.as_deref().ok_or("its metadata has no jwks_uri")?;
        let published: Published = Fetcher::CONFIGURED.get(address).await?.ok_or("its jwks_uri gives no key set")?;
        // One key of an unknown kind must not cost the others.
        let keys = published.keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
        let keys = keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption));
        let keys: Vec<_> =
            keys.filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?))).collect();
        let has_keys = !keys.is_empty();
        has_keys
            .then(|| Self { metadata, keys, fetched_at: Instant::now() })
            .ok_or_else(|| "it publishes no usable key".into())
    }
}

#[derive(Default)]
pub struct Issuer {
    keys: ArcSwapOption<KeySet>,
    /// The issuer that was asked last, when that ended, and why it failed.
    last_fetch: tokio::sync::Mutex<Option<(String, Instant, Option<String>)>>,
}

impl Issuer {
    pub(super) fn keys(&self, issuer: &str) -> Option<Arc<KeySet>> {
        self.keys.load_full().filter(|keys| keys.metadata.issuer == issuer)
    }

    /// Fetches the keys, unless that was just done.
    pub async fn fetch(&self, issuer: &str) {
        let mut last = self.last_fetch.lock().await;
        if last.as_ref().is_some_and(|(asked, at, _)| asked == issuer && at.elapsed() < MIN_FETCH_INTERVAL) {
            return;
        }
        // A caller who disconnects drops this future, and that must count as a fetch too.
        let earlier_problem = last.replace((issuer.into(), Instant::now(), None)).and_then(|(.., problem)| problem);
        let problem = KeySet::fetch(issuer).await.map(|keys| self.keys.store(Some(keys.into()))).err();
        if let Some(problem) = problem.as_ref().filter(|_| problem != earlier_problem) {
            log::warn!("the keys of the issuer {issuer} could not be fetched, and will be tried again: {problem}");
        }
        *last = Some((issuer.into(), Instant::now(), problem));
    }

    pub async fn fetch_if_old(&self, issuer: &str) {
        if self.keys(issuer).is_none_or(|keys| keys.fetched_at.elapsed() > MAX_AGE) {
            self.fetch(issuer).await;
        }
    }
}
