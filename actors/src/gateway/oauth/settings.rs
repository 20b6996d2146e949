//! `[servers.NAME.oauth]`.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantType {
    #[default]
    AuthorizationCode,
    ClientCredentials,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AccountKind {
    #[default]
    Shared,
    PerPrincipal,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct OAuthSettings {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scopes: Option<Vec<String>>,
    pub grant: GrantType,
    pub account: AccountKind,
    pub issuer: Option<String>,
    pub callback_port: Option<u16>,
    /// Further request parameters. An empty one removes Sentinel's own.
    pub params: BTreeMap<String, String>,
}

#[rustfmt::skip]
const OWN_PARAMETERS: [&str; 8] = [
    "client_id", "client_secret", "code_challenge", "code_challenge_method", "grant_type", "redirect_uri", "response_type", "state",
];

impl OAuthSettings {
    pub fn check(&self) -> Result<(), String> {
        let is_machine = self.grant == GrantType::ClientCredentials;
        if let Some(name) = self.params.keys().find(|name| OWN_PARAMETERS.contains(&name.as_str())) {
            return Err(format!("Sentinel sets the parameter {name} itself; take it out of `params`"));
        }
        let problem = match (&self.client_id, &self.client_secret) {
            (None, Some(_)) => "`client_secret` needs a `client_id`",
            (_, None) if is_machine => "the grant client_credentials needs a `client_id` and a `client_secret`",
            _ if is_machine && self.account == AccountKind::PerPrincipal => {
                "the grant client_credentials has only the shared account"
            }
            _ if self.issuer.as_ref().is_some_and(|issuer| url::Url::parse(issuer).is_err()) => {
                "`issuer` must be a URL"
            }
            _ => return Ok(()),
        };
        Err(problem.into())
    }
}
