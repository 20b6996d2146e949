//! A protected server as all its accounts see it: what it has asked for, and who issues its tokens.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{AccountKind, OAuthServices, OAuthSettings};
use crate::ledger::Slot;
use crate::policy::LOCAL_AGENT;
use crate::protocol::oauth::{Challenge, Fetcher, IssuerMetadata, ResourceMetadata};
use crate::util::lock::Lock;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) struct Resource {
    pub services: Arc<OAuthServices>,
    pub name: Arc<str>,
    url: String,
    /// Stands for the name and the URL in the database.
    pub digest: String,
    pub settings: OAuthSettings,
    is_configured: bool,
    is_challenged: AtomicBool,
    has_refused_listing: AtomicBool,
    /// The challenge that this node stored last.
    stored_challenge: Lock<Option<Challenge>>,
}

/// What discovery has found.
pub(super) struct Discovered {
    pub fetcher: Fetcher,
    pub issuer: IssuerMetadata,
    /// The value of the `resource` parameter.
    pub resource: Option<String>,
    pub scopes: Vec<String>,
}

impl Resource {
    pub fn new(services: Arc<OAuthServices>, name: &str, url: &str, settings: Option<OAuthSettings>) -> Self {
        Self {
            digest: services.ledger.keys().digest("login", &[name, url]),
            services,
            name: name.into(),
            url: url.into(),
            is_configured: settings.is_some(),
            settings: settings.unwrap_or_default(),
            is_challenged: AtomicBool::new(false),
            has_refused_listing: AtomicBool::new(false),
            stored_challenge: Lock::default(),
        }
    }

    pub fn asks_for_token(&self) -> bool {
        self.is_configured || self.is_challenged()
    }

    pub fn is_challenged(&self) -> bool {
        self.is_challenged.load(Relaxed)
    }

    pub fn listed(&self, has_succeeded: bool, is_anonymous: bool) {
        if self.has_refused_listing.swap(!has_succeeded && is_anonymous, Relaxed) && has_succeeded && is_anonymous {
            self.is_challenged.store(false, Relaxed);
        }
    }

    /// Stores the challenge of a 401, because the login may happen in another process.
    pub async fn note_challenge(&self, challenge: Challenge) {
        self.is_challenged.store(true, Relaxed);
        let (ledger, challenge) = (&self.services.ledger, Challenge { error: None, ..challenge });
        let is_new = self.stored_challenge.lock().as_ref() != Some(&challenge);
        if is_new && ledger.store_sealed(ledger.seal(&self.digest, Slot::Challenge, &challenge, None)).await.is_ok() {
            *self.stored_challenge.lock() = Some(challenge);
        }
    }

    pub async fn discover(&self) -> Result<Discovered, String> {
        let OAuthSettings { issuer: configured, scopes, params, .. } = &self.settings;
        let challenge = self.services.ledger.unseal::<Challenge>(&self.digest, Slot::Challenge).await;
        let challenge = challenge.map_err(|error| error.to_string())?.unwrap_or_default();
        let fetcher = Fetcher::for_server(&self.url, configured.is_some()).await;
        let metadata = ResourceMetadata::discover(&fetcher, &self.url, challenge.resource_metadata.as_deref()).await?;
        let advertised = metadata.as_ref().and_then(|metadata| metadata.authorization_servers.first());
        // A server of revision 2025-03-26 is its own issuer.
        let own_origin =
            || url::Url::parse(&self.url).map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        let issuer =
            IssuerMetadata::discover(&fetcher, &configured.as_ref().or(advertised).cloned().unwrap_or_else(own_origin))
                .await?;
        let (published, supported) = metadata.map(|it| (it.resource, it.scopes_supported)).unzip();
        // The URL's query may hold a secret of the server's.
        let own_url = || self.url.split(['?', '#']).next().unwrap_or_default().to_owned();
        let resource = params.get("resource").cloned().or(published).unwrap_or_else(own_url);
        let challenged = Some(challenge.scopes).filter(|scopes| !scopes.is_empty());
        let scopes = scopes.clone().or(challenged).or(supported.flatten()).unwrap_or_default();
        Ok(Discovered { fetcher, issuer, resource: Some(resource).filter(|it| !it.is_empty()), scopes })
    }

    /// `owner` is the principal whose account it is, unless all share it.
    pub fn login_advice(&self, owner: Option<&str>) -> String {
        let (name, public_url) = (shlex::try_quote(&self.name).unwrap_or_default(), self.services.public_url.load());
        let who = match owner {
            // The console has no way to act as the local agent.
            Some(LOCAL_AGENT) => {
                return format!("Ask your user to run `sentinel login {name} --local`, then call again.");
            }
            Some(owner) => format!(" The login must be made as {owner}."),
            None if self.settings.account == AccountKind::Shared => {
                " Only an admin can sign this shared account in.".into()
            }
            None => String::new(),
        };
        let link = public_url
            .as_ref()
            .map(|url| format!(", or open {url}/#/login/{}", utf8_percent_encode(&self.name, ESCAPED)));
        format!("Ask your user to run `sentinel login {name}`{}, then call again.{who}", link.unwrap_or_default())
    }
}
