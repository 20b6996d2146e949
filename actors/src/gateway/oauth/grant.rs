//! The tokens of one login.

use std::time::Duration;

use http::HeaderValue;
use serde::{Deserialize, Serialize};

use crate::protocol::oauth::{TokenEndpoint, Tokens};
use crate::types::time::Timestamp;

const MAX_REFRESH_MARGIN: Duration = Duration::from_secs(60);

/// This is stored, encrypted, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::gateway) struct Grant {
    pub endpoint: TokenEndpoint,
    /// The scopes that the login asked for.
    pub scopes: Vec<String>,
    pub access_token: String,
    pub refresh_token: Option<String>,
    expires_at: Option<Timestamp>,
    refresh_at: Option<Timestamp>,
}

impl Grant {
    pub fn new(endpoint: TokenEndpoint, scopes: Vec<String>, tokens: Tokens) -> Self {
        let Tokens { access_token, refresh_token, lifetime, .. } = tokens;
        let expires_at = lifetime.map(|lifetime| Timestamp::now() + lifetime);
        let refresh_at = expires_at.zip(lifetime).map(|(at, lifetime)| at - MAX_REFRESH_MARGIN.min(lifetime / 2));
        Self { endpoint, scopes, access_token, refresh_token, expires_at, refresh_at }
    }

    /// An issuer that does not rotate refresh tokens sends none back.
    pub fn renewed(self, tokens: Tokens) -> Self {
        let refresh_token = tokens.refresh_token.clone().or(self.refresh_token);
        Self::new(self.endpoint, self.scopes, Tokens { refresh_token, ..tokens })
    }

    pub fn is_due(&self) -> bool {
        self.refresh_at.is_some_and(|at| at <= Timestamp::now())
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Timestamp::now())
    }

    pub fn is_usable(&self) -> bool {
        self.refresh_token.is_some() || !self.has_expired()
    }

    pub fn header(&self) -> Result<HeaderValue, String> {
        let header = HeaderValue::try_from(format!("Bearer {}", self.access_token));
        let mut header = header.map_err(|_| "its issuer gave a token that cannot be sent in a header".to_owned())?;
        header.set_sensitive(true);
        Ok(header)
    }
}
