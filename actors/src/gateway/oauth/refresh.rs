//! Renewing an account's token, once among all requests and all nodes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Account;
use super::grant::Grant;
use super::resource::Discovered;
use crate::ledger::{EventData, LEASE_DURATION, LoginVersion, Refreshed};
use crate::protocol::oauth::{ClientCredentials, TokenEndpoint, TokenError};
use crate::types::error::Error;
use crate::util::backoff::Backoff;

/// Long enough for the claim of a node that has died to lapse.
const MAX_CLAIM_WAIT: Duration = LEASE_DURATION.saturating_mul(2);

impl Account {
    /// Returns the grant that follows `stale`. The refresh runs to its end even if this future is dropped.
    pub(super) async fn refresh(&self, stale: Option<Arc<Grant>>) -> Result<Arc<Grant>, String> {
        let refreshes = &self.resource.services.refreshes;
        let this = self.this.upgrade().filter(|_| !refreshes.is_closed()).ok_or("Sentinel is shutting down")?;
        let asked_at = Instant::now();
        let refresh = refreshes.spawn(async move {
            let mut last_failure = this.refreshing.lock().await;
            // Those who waited for a refresh that failed share its failure, and do not each try again.
            if let Some((_, why)) = last_failure.as_ref().filter(|(at, _)| *at > asked_at) {
                return Err(why.clone());
            }
            let stale = stale.as_ref().map(|grant| &*grant.access_token);
            let renewed =
                if this.is_machine() { this.as_client(stale).await } else { this.claim_and_refresh(stale).await };
            renewed.inspect_err(|why| *last_failure = Some((Instant::now(), why.clone())))
        });
        refresh.await.map_err(|error| format!("its token could not be renewed: {error}"))?
    }

    /// The grant client_credentials can be repeated at will, so each node keeps a token of its own in memory.
    async fn as_client(&self, stale: Option<&str>) -> Result<Arc<Grant>, String> {
        let cached = self.cached_grant();
        if let Some(newer) = cached.as_ref().filter(|grant| Some(&*grant.access_token) != stale && !grant.is_due()) {
            return Ok(newer.clone());
        }
        let Discovered { fetcher, issuer, resource, scopes } = self.resource.discover().await?;
        let (settings, scope) = (&self.resource.settings, scopes.join(" "));
        self.check_issuer_of_client(&issuer.issuer).await?;
        let client = ClientCredentials::new(
            &issuer,
            settings.client_id.clone().unwrap_or_default(),
            settings.client_secret.clone(),
        );
        let mut parameters = std::collections::BTreeMap::from([("scope", &*scope)]);
        parameters.extend(settings.params.iter().map(|(name, value)| (&**name, &**value)));
        parameters.retain(|name, value| *name != "resource" && !value.is_empty());
        let endpoint = TokenEndpoint { fetcher, issuer, client, resource };
        let tokens = endpoint.request("client_credentials", &Vec::from_iter(parameters)).await;
        let tokens = tokens.map_err(|error| format!("{error}; check the server's oauth in the config"))?;
        let grant = Arc::new(Grant::new(endpoint, scopes, tokens));
        self.remember(Some((0, grant.clone())), Instant::now()).map(|()| grant)
    }

    async fn claim_and_refresh(&self, stale: Option<&str>) -> Result<Arc<Grant>, String> {
        let (ledger, began) = (&self.resource.services.ledger, Instant::now());
        let (mut backoff, mut refusal) = (Backoff::new(Duration::from_millis(10), Duration::from_millis(250)), None);
        loop {
            let Some((version, grant)) = self.read().await? else {
                return Err(self.needs_login(&refusal.unwrap_or_else(|| "it needs a login".to_owned())));
            };
            if Some(&*grant.access_token) != stale && !grant.has_expired() {
                return Ok(grant);
            }
            if grant.refresh_token.is_none() {
                return Err(self.needs_login("its login has expired"));
            }
            match ledger.claim_refresh(self.key.clone(), version).await {
                Ok(true) => match self.refresh_claimed(version, Grant::clone(&grant)).await {
                    Ok(()) => {
                        return self
                            .read()
                            .await?
                            .map(|(_, grant)| grant)
                            .ok_or_else(|| self.needs_login("it needs a login"));
                    }
                    // Somebody may have signed in again meanwhile.
                    Err(error @ TokenError::Rejected(_)) => {
                        refusal = Some(format!("its login has ended, because {error}"))
                    }
                    Err(TokenError::Failed(why)) => {
                        return Err(format!("its token could not be renewed; try again later: {why}"));
                    }
                },
                Ok(false) if began.elapsed() < MAX_CLAIM_WAIT => tokio::time::sleep(backoff.next()).await,
                Ok(false) => return Err("another node is still renewing its token; try again".into()),
                Err(error) => {
                    if matches!(error, Error::CommitInDoubt(_)) {
                        self.end_refresh(version, Refreshed::Unchanged).await;
                    }
                    return Err(error.to_string());
                }
            }
        }
    }

    async fn refresh_claimed(&self, version: LoginVersion, mut grant: Grant) -> Result<(), TokenError> {
        let (settings, ledger) = (&self.resource.settings, &self.resource.services.ledger);
        // The operator may have changed the client's secret since the login.
        if settings.client_id.as_ref() == Some(&grant.endpoint.client.id) {
            grant.endpoint.client.secret = settings.client_secret.clone();
        }
        let parameters = [("refresh_token", grant.refresh_token.as_deref().unwrap_or_default())];
        let (outcome, result) = match grant.endpoint.request("refresh_token", &parameters).await {
            Ok(tokens) => {
                let renewed = grant.renewed(tokens);
                (Refreshed::Renewed(ledger.seal_login(&self.key, &renewed.endpoint.issuer.issuer, &renewed)), Ok(()))
            }
            Err(error @ TokenError::Rejected(_)) => {
                (Refreshed::Ended(self.signed_out("sentinel", error.to_string()).into()), Err(error))
            }
            Err(error) => (Refreshed::Unchanged, Err(error)),
        };
        self.end_refresh(version, outcome).await;
        result
    }

    /// The old refresh token may be spent, so the new one is stored however long that takes.
    async fn end_refresh(&self, version: LoginVersion, outcome: Refreshed) {
        let (ledger, mut backoff) = (&self.resource.services.ledger, Backoff::for_passing_faults());
        while let Err(error) = ledger.end_refresh(self.key.clone(), version, outcome.clone()).await {
            log::warn!("server {}: a renewed login is not stored yet: {error}", self.resource.name);
            tokio::time::sleep(backoff.next()).await;
        }
    }

    pub(super) fn signed_out(&self, by: &str, detail: String) -> EventData<'static> {
        let (server, account) = (self.resource.name.to_string(), self.owner.as_deref().map(Into::into));
        EventData::SignedOut { server, account, by: by.into(), detail }
    }
}
