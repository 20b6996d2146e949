//! Signing in to the console through the issuer, and the key that the page gets for it.
//!
//! The page keeps a random ticket, from which the state, the nonce and the PKCE secret all derive. So only the browser
//! that began can finish, any replica can serve either half, and nobody without a key makes Sentinel store anything.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sentinel_actors::Timestamp;
use sentinel_actors::internal::{Access, CALLBACK_PATH, KEY_PREFIX, KeyHash, Snapshot, random_token};
use sentinel_actors::oauth::{Authorization, ClientCredentials, Fetcher, Redirect, TokenEndpoint};

use super::{Issuer, KeySet, TokenError, User, claims, verify};
use crate::config::{OidcSettings, Settings};

pub const KEY_LIFETIME: Duration = Duration::from_hours(12);
const TICKET_LIFETIME: Duration = Duration::from_mins(10);

fn signature(oidc: &OidcSettings, access: &Access, purpose: &str, text: &str) -> Option<String> {
    access.sign(&serde_json::json!([purpose, oidc.issuer, oidc.client_id, text]).to_string())
}

pub(super) fn read_key(oidc: &OidcSettings, access: &Access, key: &str) -> Option<User> {
    let (given, user) = key.strip_prefix(KEY_PREFIX)?.split_once('.')?;
    KeyHash::of(&signature(oidc, access, "user", user)?).matches(&KeyHash::of(given)).then_some(())?;
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(user).ok()?).ok()
}

pub struct SignIn<'a> {
    issuer: &'a Issuer,
    oidc: &'a OidcSettings,
    snapshot: &'a Snapshot,
    client_id: &'a String,
    redirect_uri: String,
}

impl<'a> SignIn<'a> {
    /// Returns `None` unless the config has a client for the console.
    pub fn new(issuer: &'a Issuer, settings: &'a Settings, snapshot: &'a Snapshot) -> Option<Self> {
        let (oidc, redirect_uri) =
            (settings.oidc.as_deref()?, format!("{}{CALLBACK_PATH}", settings.public_url.as_ref()?));
        Some(Self { issuer, oidc, snapshot, client_id: oidc.client_id.as_ref()?, redirect_uri })
    }

    /// The state, the nonce and the PKCE secret.
    fn secrets(&self, ticket: &str) -> [String; 3] {
        ["state", "nonce", "verifier"]
            .map(|purpose| signature(self.oidc, &self.snapshot.access, purpose, ticket).unwrap_or_default())
    }

    async fn keys(&self) -> Result<std::sync::Arc<KeySet>, String> {
        self.issuer.fetch_if_old(&self.oidc.issuer).await;
        self.issuer.keys(&self.oidc.issuer).ok_or_else(|| "the issuer cannot be reached; see Sentinel's log".into())
    }

    /// Returns the address to send the browser to, and the ticket for it to keep.
    pub async fn begin(&self) -> Result<(String, String), String> {
        let (keys, ticket) =
            (self.keys().await?, format!("{}.{}", (Timestamp::now() + TICKET_LIFETIME).millis(), random_token()));
        let [state, nonce, verifier] = self.secrets(&ticket);
        // These are the usual scopes for the claims that the config may name.
        let usual =
            ["profile", "email", "groups", "roles"].into_iter().filter(|scope| keys.metadata.lists_scope(scope));
        let scope = Vec::from_iter(["openid"].into_iter().chain(usual)).join(" ");
        let more = BTreeMap::from([("scope".into(), scope), ("nonce".into(), nonce)]);
        let request = Authorization {
            client_id: self.client_id,
            redirect_uri: &self.redirect_uri,
            state: &state,
            verifier: &verifier,
            more,
        };
        Ok((request.url(&Fetcher::CONFIGURED, &keys.metadata).await?, ticket))
    }

    /// Returns the key for the page.
    pub async fn finish(&self, ticket: &str, redirect: &str) -> Result<String, String> {
        let ([state, nonce, verifier], redirect) = (self.secrets(ticket), Redirect::parse(redirect)?);
        let until = ticket.split('.').next().and_then(|millis| millis.parse::<i64>().ok());
        if !KeyHash::of(&state).matches(&KeyHash::of(redirect.state())) || until <= Some(Timestamp::now().millis()) {
            return Err("this browser did not begin that sign-in, or began it over ten minutes ago; start again".into());
        }
        let issuer = self.keys().await?.metadata.clone();
        let client = ClientCredentials::new(&issuer, self.client_id.clone(), self.oidc.client_secret.clone());
        let endpoint = TokenEndpoint { fetcher: Fetcher::CONFIGURED, issuer, client, resource: None };
        let tokens = endpoint.redeem(redirect.code(&endpoint.issuer)?, &verifier, &self.redirect_uri).await;
        let id_token = tokens.map_err(|error| error.to_string())?.id_token.ok_or("the issuer gave no ID token")?;
        let user = self.user_of(&id_token, &nonce).await.map_err(|error| error.to_string())?;
        let user = URL_SAFE_NO_PAD.encode(sentinel_actors::json::text(&user));
        Ok(format!(
            "{KEY_PREFIX}{}.{user}",
            signature(self.oidc, &self.snapshot.access, "user", &user).unwrap_or_default()
        ))
    }

    async fn user_of(&self, id_token: &str, nonce: &str) -> Result<User, TokenError> {
        let check = || {
            verify(
                self.oidc,
                self.issuer.keys(&self.oidc.issuer).as_deref(),
                std::slice::from_ref(self.client_id),
                id_token,
            )
        };
        if check() == Err(TokenError::UnknownKey) {
            self.issuer.fetch(&self.oidc.issuer).await;
        }
        let claims = check()?;
        if claims["nonce"] != nonce || claims.get("azp").is_some_and(|client| client != self.client_id) {
            return Err(TokenError::Invalid("it belongs to another sign-in".into()));
        }
        let user = claims::user(self.oidc, &claims, true, Timestamp::now() + KEY_LIFETIME)?;
        user.principal(self.snapshot).map(|_| user)
    }
}
