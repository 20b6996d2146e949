//! Single sign-on: callers who show a token from the issuer under `[auth.oidc]`.

mod claims;
pub mod console;
mod issuer;
mod signatures;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jsonwebtoken::Validation;
use sentinel_actors::internal::{Claims, KEY_PREFIX, Lock, Snapshot};
use sentinel_actors::{Principal, Timestamp};
use serde_json::Value;

pub use issuer::{Issuer, KeySet, MIN_FETCH_INTERVAL};

use crate::config::{OidcSettings, Settings};

/// How far the issuer's clock may be off.
const LEEWAY: Duration = Duration::from_secs(60);
const MAX_TOKEN_BYTES: usize = 24 * 1024;
/// How many bytes of tokens are remembered as verified.
const MAX_CACHED_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("That is not a token that Sentinel can read")]
    NotAToken,
    #[error("The token was refused: {0}")]
    Invalid(String),
    /// The issuer may have a new key, so it is worth asking.
    #[error("The token was refused: none of the issuer's keys has signed it")]
    UnknownKey,
    /// Some issuers give a new key the name of the old one, so this is worth asking about too.
    #[error("The token was refused: its signature is wrong")]
    WrongSignature,
    /// The issuer's keys have never been fetched.
    #[error("Sentinel cannot reach the issuer, and so cannot check tokens yet; try again shortly")]
    NoKeys,
    #[error("{0} has signed in, but has no role here; an admin can give one under `roles` in [auth.oidc]")]
    NoRole(String),
}

/// A user, as a verified token or a console key describes one.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct User {
    name: String,
    claims: Arc<Claims>,
    expires_at: Timestamp,
}

impl User {
    fn principal(&self, snapshot: &Snapshot) -> Result<Principal, TokenError> {
        snapshot.access.signed_in(&self.name, self.claims.clone()).ok_or_else(|| TokenError::NoRole(self.name.clone()))
    }
}

/// Checking a signature takes as long as the rest of a call, so each token's is checked once. The cache is emptied
/// whenever the config or the issuer's keys change.
#[derive(Default)]
struct Verified {
    basis: Option<(Arc<OidcSettings>, Arc<KeySet>)>,
    users: HashMap<Box<str>, User>,
    bytes: usize,
}

#[derive(Default)]
pub struct Verifier {
    pub issuer: Issuer,
    verified: Lock<Verified>,
}

impl Verifier {
    /// Returns the principal, and when its token stops being accepted.
    pub fn identify(
        &self,
        settings: &Settings,
        snapshot: &Snapshot,
        token: &str,
    ) -> Result<(Principal, Timestamp), TokenError> {
        let oidc = settings.oidc.as_ref().ok_or(TokenError::NotAToken)?;
        let user = match token.starts_with(KEY_PREFIX) {
            true => console::read_key(oidc, &snapshot.access, token).ok_or(TokenError::NotAToken)?,
            false => self.user_of(oidc, settings, token)?,
        };
        if user.expires_at <= Timestamp::now() {
            return Err(TokenError::Invalid("it has expired".into()));
        }
        Ok((user.principal(snapshot)?, user.expires_at))
    }

    fn user_of(&self, oidc: &Arc<OidcSettings>, settings: &Settings, token: &str) -> Result<User, TokenError> {
        let keys = self.issuer.keys(&oidc.issuer);
        let is_current = |verified: &Verified| {
            verified
                .basis
                .as_ref()
                .zip(keys.as_ref())
                .is_some_and(|(basis, keys)| Arc::ptr_eq(&basis.0, oidc) && Arc::ptr_eq(&basis.1, keys))
        };
        if let Some(user) = Some(&*self.verified.lock()).filter(|it| is_current(it)).and_then(|it| it.users.get(token))
        {
            return Ok(user.clone());
        }
        let own_url = [format!("{}/mcp", settings.public_url.as_deref().unwrap_or_default())];
        let claims =
            verify(oidc, keys.as_deref(), if oidc.audiences.is_empty() { &own_url } else { &oidc.audiences }, token)?;
        let expiry =
            claims["exp"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or_default();
        let expires_at = Timestamp::from(SystemTime::UNIX_EPOCH) + expiry + LEEWAY;
        let user = claims::user(oidc, &claims, claims::is_for_console(oidc, &claims), expires_at)?;
        let mut verified = self.verified.lock();
        if !is_current(&verified) || verified.bytes > MAX_CACHED_BYTES {
            *verified = Verified { basis: keys.map(|keys| (oidc.clone(), keys)), ..Verified::default() };
        }
        verified.bytes += token.len();
        verified.users.insert(token.into(), user.clone());
        Ok(user)
    }
}

/// When a stream that is opened now with this token must close. The leeway is only for a clock that is off.
pub fn stream_deadline(token: &str, accepted_until: Timestamp) -> Timestamp {
    let expiry = if token.starts_with(KEY_PREFIX) { accepted_until } else { accepted_until - LEEWAY };
    if expiry > Timestamp::now() { expiry } else { accepted_until }
}

/// Returns the token's claims. Only the issuer's own keys count, never one that the token names or carries.
fn verify(oidc: &OidcSettings, keys: Option<&KeySet>, audiences: &[String], token: &str) -> Result<Value, TokenError> {
    if token.len() > MAX_TOKEN_BYTES || token.split('.').count() != 3 {
        return Err(TokenError::NotAToken);
    }
    let refused = || TokenError::Invalid("it is not signed with RSA, ECDSA or EdDSA".into());
    let header =
        jsonwebtoken::decode_header(token).ok().filter(|it| signatures::is_supported(it.alg)).ok_or_else(refused)?;
    let mut validation = Validation::new(header.alg);
    validation.set_required_spec_claims(&["exp", "iss", "aud"]);
    validation.set_issuer(&[&oidc.issuer]);
    validation.set_audience(audiences);
    (validation.leeway, validation.validate_nbf) = (LEEWAY.as_secs(), true);
    signatures::install();
    let mut result = Err(TokenError::UnknownKey);
    for key in keys.ok_or(TokenError::NoKeys)?.candidates(&header) {
        use jsonwebtoken::errors::ErrorKind::*;
        let why = match jsonwebtoken::decode::<Value>(token, key, &validation) {
            // The library also takes a list of issuers.
            Ok(token) if token.claims["iss"].is_string() => return Ok(token.claims),
            Ok(_) => format!("its issuer is not {}", oidc.issuer),
            Err(error) => match error.kind() {
                InvalidSignature | InvalidAlgorithm => {
                    if header.kid.is_some() {
                        result = Err(TokenError::WrongSignature);
                    }
                    continue;
                }
                ExpiredSignature => "it has expired".into(),
                ImmatureSignature => "it is not valid yet".into(),
                InvalidIssuer => format!("its issuer is not {}", oidc.issuer),
                InvalidAudience => format!("its audience is not {}", audiences.join(" or ")),
                MissingRequiredClaim(name) => format!("it has no `{name}`"),
                _ => "its claims cannot be read".into(),
            },
        };
        return Err(TokenError::Invalid(why));
    }
    result
}
