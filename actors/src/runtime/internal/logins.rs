//! Signing in to servers.

use std::sync::Arc;

use super::LoginsApi;
use crate::gateway::{OAuth, PendingLogin};
use crate::protocol::oauth::Redirect;
use crate::types::error::{Error, Result};
use crate::types::principal::Principal;

/// One principal's login to one server.
pub struct LoginInfo {
    pub server: String,
    pub is_per_principal: bool,
    pub is_signed_in: bool,
    pub callback_port: Option<u16>,
}

impl LoginsApi<'_> {
    fn oauth(self, server: &str) -> Result<Arc<OAuth>> {
        let index = self.0.calls.pipeline.catalog.index();
        let listing = index.server_listing(server).ok_or_else(|| {
            Error::NotFound(format!("there is no server named {server:.200}; `sentinel servers` lists them"))
        })?;
        listing.mount.oauth.clone().ok_or_else(|| {
            Error::Invalid(format!(
                "{server} takes no login: it needs a `url`, and no Authorization header in the config"
            ))
        })
    }

    pub async fn status(self, by: &Principal, server: &str) -> Result<LoginInfo> {
        let oauth = self.oauth(server)?;
        Ok(LoginInfo {
            server: server.into(),
            is_per_principal: oauth.is_per_principal(),
            is_signed_in: oauth.is_signed_in(by).await,
            callback_port: oauth.settings().callback_port,
        })
    }

    /// Returns the address to open in a browser.
    pub async fn begin(self, by: &Principal, server: &str, redirect_uri: Option<String>) -> Result<String> {
        let (oauth, pipeline) = (self.oauth(server)?, &self.0.calls.pipeline);
        oauth.check_owner(by)?;
        pipeline.throttle.may_begin_login(by.name())?;
        // A listing makes the server say what it needs.
        let _ = pipeline.catalog.sync(server).await;
        oauth.begin_login(by, redirect_uri).await
    }

    /// Stores the tokens. Returns the server's name, and how many tools it lists now or why it lists none.
    pub async fn finish(self, by: &Principal, redirect: &str) -> Result<(String, Result<usize>)> {
        let redirect = Redirect::parse(redirect).map_err(Error::Invalid)?;
        let pending = PendingLogin::take(self.0.ledger(), by, &redirect).await?;
        let server = pending.server.clone();
        self.oauth(&server)?.finish_login(by, pending, &redirect).await?;
        let listed = self.0.calls.pipeline.catalog.sync(&server).await;
        Ok((server, listed))
    }

    /// Returns `None` if there was no login, and else whether the issuer has revoked its tokens.
    pub async fn log_out(self, by: &Principal, server: &str) -> Result<Option<bool>> {
        let revoked = self.oauth(server)?.log_out(by).await?;
        let _ = self.0.calls.pipeline.catalog.sync(server).await;
        Ok(revoked)
    }
}
