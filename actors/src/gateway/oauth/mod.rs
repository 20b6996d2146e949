//! Signing in to HTTP servers with OAuth.
//!
//! Every HTTP server without an `Authorization` header has this, but nothing happens until it asks for a token or
//! somebody signs in to it.

mod account;
mod grant;
mod login;
mod refresh;
mod resource;
mod settings;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwapOption;
use tokio_util::task::TaskTracker;

pub(super) use account::Account;
pub(crate) use login::PendingLogin;
pub use login::{CALLBACK_PATH, CLIENT_DOCUMENT_PATH, client_document};
use resource::Resource;
pub use settings::{AccountKind, GrantType, OAuthSettings};

use crate::ledger::Ledger;
use crate::types::error::Result;
use crate::types::principal::Principal;
use crate::util::lock::Lock;

/// Past this many accounts in memory, those that nothing uses are forgotten.
const MAX_IDLE_ACCOUNTS: usize = 4096;

/// What all of a runtime's servers share.
pub(crate) struct OAuthServices {
    pub ledger: Ledger,
    pub public_url: ArcSwapOption<String>,
    /// The refreshes in flight, which a shutdown waits for.
    pub refreshes: TaskTracker,
}

/// One server's accounts.
pub(crate) struct OAuth {
    resource: Arc<Resource>,
    /// By the principal that owns it. The shared account has none.
    accounts: Lock<HashMap<Option<Arc<str>>, Arc<Account>>>,
    /// Whether any principal had signed in at the last listing.
    has_accounts: AtomicBool,
}

impl OAuth {
    /// `settings` is `None` if the config says nothing about OAuth.
    pub fn new(services: Arc<OAuthServices>, server: &str, url: &str, settings: Option<OAuthSettings>) -> Arc<Self> {
        let resource = Arc::new(Resource::new(services, server, url, settings));
        Arc::new(Self { resource, accounts: Lock::default(), has_accounts: AtomicBool::new(false) })
    }

    pub fn settings(&self) -> &OAuthSettings {
        &self.resource.settings
    }

    pub fn is_per_principal(&self) -> bool {
        self.settings().account == AccountKind::PerPrincipal
    }

    /// The account that this principal's requests use.
    pub(super) fn account(&self, principal: Option<&str>) -> Arc<Account> {
        let (mut accounts, owner) =
            (self.accounts.lock(), principal.filter(|_| self.is_per_principal()).map(Arc::from));
        if accounts.len() >= MAX_IDLE_ACCOUNTS && accounts.len().is_power_of_two() {
            accounts.retain(|_, account| Arc::strong_count(account) > 1);
        }
        accounts.entry(owner.clone()).or_insert_with(|| Account::new(self.resource.clone(), owner)).clone()
    }

    /// The principals who have signed in, each with the time of its login, oldest first.
    pub(super) async fn signed_in(&self) -> Result<Vec<(String, i64)>> {
        let all = self.resource.services.ledger.accounts(self.resource.digest.clone()).await?;
        let own =
            Vec::from_iter(all.iter().filter_map(|(account, at)| Some((account::owner_of(account)?.into(), *at))));
        self.has_accounts.store(!own.is_empty(), Relaxed);
        Ok(own)
    }

    /// Whether a call may have to wait for a login. It is false for most servers, whose calls then skip the check.
    pub fn takes_logins(&self) -> bool {
        self.resource.asks_for_token() && self.settings().grant == GrantType::AuthorizationCode
    }

    pub async fn is_signed_in(&self, principal: &Principal) -> bool {
        // If the database cannot be read, the call fails when it is recorded, and with a better message.
        self.account(Some(principal.name()))
            .current()
            .await
            .map_or(true, |grant| grant.is_some_and(|it| it.is_usable()))
    }

    /// What a caller is told whose call needs a login first.
    pub fn refusal(&self, principal: &Principal) -> String {
        self.account(Some(principal.name())).needs_login("This call has not run")
    }

    /// Whether the server is waiting for its first login, as far as this node has seen.
    pub fn needs_login(&self) -> bool {
        self.takes_logins()
            && !if self.is_per_principal() { self.has_accounts.load(Relaxed) } else { self.account(None).has_grant() }
    }

    pub fn has_shared_login(&self) -> bool {
        self.settings().grant == GrantType::AuthorizationCode && self.account(None).has_grant()
    }

    /// Whether the server has refused a request for lack of a token.
    pub fn is_challenged(&self) -> bool {
        self.resource.is_challenged()
    }

    /// Notes how a listing went. A server that had refused one, and now lists without a token, needs none.
    pub fn listed(&self, has_succeeded: bool) {
        self.resource.listed(has_succeeded, self.needs_login());
    }
}
