//! Signing an account in and out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::grant::Grant;
use super::resource::Discovered;
use super::{Account, OAuth};
use crate::ledger::{EventData, Ledger, Slot};
use crate::protocol::oauth::{self, Authorization, Challenge, ClientCredentials, Redirect, TokenEndpoint};
use crate::types::error::{Error, Result};
use crate::types::principal::{Principal, Role};
use crate::types::time::Timestamp;
use crate::util::net::is_loopback;
use crate::util::random::random_token;

pub const CALLBACK_PATH: &str = "/oauth/callback";
pub const CLIENT_DOCUMENT_PATH: &str = "/oauth/client.json";
const LOGIN_TIMEOUT: Duration = Duration::from_mins(10);
const OFFLINE_ACCESS: &str = "offline_access";

/// Sentinel's Client ID Metadata Document. An issuer accepts any port in a loopback address (RFC 8252).
pub fn client_document(public_url: &str) -> serde_json::Value {
    let mut document = oauth::client_metadata(&[&format!("{public_url}{CALLBACK_PATH}"), "http://127.0.0.1/callback"]);
    document["client_id"] = format!("{public_url}{CLIENT_DOCUMENT_PATH}").into();
    document
}

/// A login that waits for its browser. This is stored, encrypted, so its fields keep their names.
#[derive(Serialize, Deserialize)]
pub(crate) struct PendingLogin {
    pub server: String,
    /// The server's digest and the account, as they were when the login began.
    key: (String, String),
    principal: String,
    endpoint: TokenEndpoint,
    scopes: Vec<String>,
    redirect_uri: String,
    verifier: String,
}

fn owner_of_state(ledger: &Ledger, state: &str) -> String {
    ledger.keys().digest("login state", &[state])
}

impl PendingLogin {
    /// Finds the login that a redirect belongs to, and uses it up.
    pub async fn take(ledger: &Ledger, by: &Principal, redirect: &Redirect) -> Result<Self> {
        let owner = owner_of_state(ledger, redirect.state());
        let unknown =
            || Error::NotFound("That login is unknown, has been used or is over ten minutes old; start again".into());
        let login: Self = ledger.unseal(&owner, Slot::Login).await?.ok_or_else(unknown)?;
        // Otherwise a forwarded link would put its reader's account under its sender's name.
        if login.principal != by.name() {
            return Err(Error::Forbidden(
                "Somebody else began that login, so it was not finished; start your own".into(),
            ));
        }
        if ledger.use_up(&owner, Slot::Login).await? { Ok(login) } else { Err(unknown()) }
    }
}

impl Account {
    /// A configured client belongs to one issuer. Its secret must not go to another that the server names later.
    pub(super) async fn check_issuer_of_client(&self, issuer: &str) -> Result<(), String> {
        let (settings, ledger) = (&self.resource.settings, &self.resource.services.ledger);
        let Some(client) =
            settings.client_id.as_ref().filter(|id| !id.starts_with("https://") || settings.client_secret.is_some())
        else {
            return Ok(());
        };
        let owner = ledger.keys().digest("login client", &[&self.key.server, client]);
        match ledger.unseal::<String>(&owner, Slot::Issuer).await.map_err(|error| error.to_string())? {
            Some(known) if known == issuer => Ok(()),
            Some(known) if settings.issuer.is_none() => Err(format!(
                "its issuer has changed from {known} to {issuer:.200}, and `client_id` belongs to the first; \
                 set the `client_id` that the new one gave you, or set `issuer` to confirm the change"
            )),
            _ => {
                ledger.store_sealed(ledger.seal(&owner, Slot::Issuer, &issuer, None)).await.map_err(|it| it.to_string())
            }
        }
    }

    async fn client(&self, found: &Discovered, redirect_uri: &str, scope: &str) -> Result<ClientCredentials, String> {
        let (settings, issuer) = (&self.resource.settings, &found.issuer);
        if let Some(id) = &settings.client_id {
            self.check_issuer_of_client(&issuer.issuer).await?;
            return Ok(ClientCredentials::new(issuer, id.clone(), settings.client_secret.clone()));
        }
        match self.resource.services.public_url.load_full() {
            Some(url) if url.starts_with("https://") && issuer.client_id_metadata_document_supported == Some(true) => {
                Ok(ClientCredentials::new(issuer, format!("{url}{CLIENT_DOCUMENT_PATH}"), None))
            }
            // Each login registers anew, so a client that the issuer has forgotten can never stand in the way.
            _ => oauth::register(&found.fetcher, issuer, redirect_uri, scope).await,
        }
    }

    /// Adds to the usual scopes those of the last login, and those that the server has asked for since.
    async fn scopes(&self, found: &Discovered) -> Result<Vec<String>, String> {
        let ledger = &self.resource.services.ledger;
        let earlier = self.read().await?.filter(|(_, grant)| grant.endpoint.issuer.issuer == found.issuer.issuer);
        let challenge = ledger.unseal::<Challenge>(self.challenge_owner(), Slot::Challenge).await;
        let challenged = challenge.map_err(|error| error.to_string())?.map(|challenge| challenge.scopes);
        let mut scopes = Vec::new();
        let earlier = earlier.iter().filter(|_| challenged.is_some()).flat_map(|(_, grant)| &grant.scopes);
        for scope in found.scopes.iter().chain(earlier).chain(challenged.iter().flatten()) {
            scopes.extend((!scopes.contains(scope)).then(|| scope.clone()));
        }
        let adds_offline = found.issuer.lists_scope(OFFLINE_ACCESS) && !scopes.iter().any(|it| it == OFFLINE_ACCESS);
        scopes.extend(adds_offline.then(|| OFFLINE_ACCESS.into()));
        Ok(scopes)
    }

    async fn begin(&self, by: &Principal, redirect_uri: String) -> Result<String, String> {
        let (settings, ledger) = (&self.resource.settings, &self.resource.services.ledger);
        let found = self.resource.discover().await?;
        if !found.issuer.lists_pkce() && settings.issuer.is_none() {
            return Err("its issuer does not list PKCE with S256; if you know that it has it, set `issuer` under the server's oauth".into());
        }
        let scopes = self.scopes(&found).await?;
        let client = self.client(&found, &redirect_uri, &scopes.join(" ")).await?;
        let mut more = BTreeMap::from([("scope".into(), scopes.join(" "))]);
        more.extend(found.resource.clone().map(|resource| ("resource".into(), resource)));
        more.extend(scopes.iter().any(|it| it == OFFLINE_ACCESS).then(|| ("prompt".into(), "consent".into())));
        more.extend(settings.params.clone());
        let (state, verifier) = (random_token(), random_token());
        let request = Authorization {
            client_id: &client.id,
            redirect_uri: &redirect_uri,
            state: &state,
            verifier: &verifier,
            more,
        };
        let url = request.url(&found.fetcher, &found.issuer).await?;
        let Discovered { fetcher, issuer, resource, .. } = found;
        let pending = PendingLogin {
            server: self.resource.name.to_string(),
            key: (self.key.server.clone(), self.key.account.clone()),
            principal: by.name().into(),
            endpoint: TokenEndpoint { fetcher, issuer, client, resource },
            scopes,
            redirect_uri,
            verifier,
        };
        let sealed =
            ledger.seal(owner_of_state(ledger, &state), Slot::Login, &pending, Some(Timestamp::now() + LOGIN_TIMEOUT));
        ledger.store_sealed(sealed).await.map(|()| url).map_err(|error| error.to_string())
    }
}

impl OAuth {
    /// The account that this principal may sign in and out.
    pub fn check_owner(&self, by: &Principal) -> Result<()> {
        let name = &self.resource.name;
        match (self.is_per_principal(), by.role()) {
            _ if self.account(None).is_machine() => {
                Err(Error::Invalid(format!("{name} uses client_credentials, which needs no login")))
            }
            (true, Role::Viewer) => by.require(Role::Agent, "sign in to a server"),
            (true, _) => Ok(()),
            (false, _) => by.require(Role::Admin, &format!("sign the shared account of {name} in or out")),
        }
    }

    fn account_of(&self, by: &Principal) -> Result<Arc<Account>> {
        self.check_owner(by).map(|()| self.account(Some(by.name())))
    }

    fn failed(&self, why: impl std::fmt::Display) -> Error {
        Error::Unavailable(format!("cannot sign in to {}: {why}", self.resource.name))
    }

    /// Returns the address to open in a browser. Without a `redirect_uri`, the browser comes back to the console.
    pub async fn begin_login(&self, by: &Principal, redirect_uri: Option<String>) -> Result<String> {
        let account = self.account_of(by)?;
        let is_local = |uri: &String| {
            url::Url::parse(uri).is_ok_and(|uri| uri.scheme() == "http" && uri.host_str().is_some_and(is_loopback))
        };
        let redirect_uri = match (redirect_uri, self.resource.services.public_url.load_full()) {
            (Some(uri), _) if is_local(&uri) && uri.len() < 200 => uri,
            (None, Some(public_url)) => format!("{public_url}{CALLBACK_PATH}"),
            _ => {
                return Err(Error::Invalid(
                    "the redirect address must be on loopback, as in http://127.0.0.1:8976/callback".into(),
                ));
            }
        };
        account.begin(by, redirect_uri).await.map_err(|why| self.failed(why))
    }

    pub async fn finish_login(&self, by: &Principal, pending: PendingLogin, redirect: &Redirect) -> Result<()> {
        let PendingLogin { server, key, endpoint, scopes, redirect_uri, verifier, .. } = pending;
        let (account, ledger) = (self.account_of(by)?, &self.resource.services.ledger);
        if (&key.0, &key.1) != (&account.key.server, &account.key.account) {
            return Err(self.failed("its config has changed meanwhile; start again"));
        }
        let code = redirect.code(&endpoint.issuer).map_err(|why| self.failed(why))?;
        let tokens = endpoint.redeem(code, &verifier, &redirect_uri).await.map_err(|why| self.failed(why))?;
        let (issuer, grant) = (endpoint.issuer.issuer.clone(), Grant::new(endpoint, scopes.clone(), tokens));
        grant.header().map_err(|why| self.failed(why))?;
        let (sealed, owner) =
            (ledger.seal_login(&account.key, &issuer, &grant), account.owner.as_deref().map(Into::into));
        let event =
            EventData::SignedIn { server, account: owner, issuer: issuer.clone(), scopes, by: by.name().into() };
        ledger.store_login(account.key.clone(), issuer, sealed, event).await?;
        account.read().await.map(drop).map_err(Error::Unavailable)
    }

    /// Returns `None` if there was no login, and else whether the issuer has revoked its tokens.
    pub async fn log_out(&self, by: &Principal) -> Result<Option<bool>> {
        let (account, ledger) = (self.account_of(by)?, &self.resource.services.ledger);
        let _no_refresh = account.refreshing.lock().await;
        let grant = ledger.login::<Grant>(&account.key).await?;
        let was_there =
            ledger.delete_login(account.key.clone(), account.signed_out(by.name(), "by a logout".into())).await?;
        // The next login starts from the usual scopes again.
        ledger.discard(account.challenge_owner(), Slot::Challenge).await?;
        account.read().await.map_err(Error::Unavailable)?;
        let Some((_, Grant { endpoint, access_token, refresh_token, .. })) = grant else {
            return Ok(was_there.then_some(false));
        };
        // The refresh token is the one that lasts, and many issuers cannot revoke the other.
        let is_revoked = endpoint.revoke(refresh_token.as_ref().unwrap_or(&access_token)).await;
        if refresh_token.is_some() {
            endpoint.revoke(&access_token).await;
        }
        Ok(Some(is_revoked))
    }
}
