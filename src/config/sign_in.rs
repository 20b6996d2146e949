//! `public_url`, `[tls]`, `[auth.oidc]` and `[servers.NAME.oauth]`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
use sentinel_actors::internal::{AccountKind, GrantType, OAuthSettings, OneOrMany, RoleMap};
use sentinel_actors::net::is_loopback;
use serde::Deserialize;
use toml::Spanned;
use url::Url;

use super::expand;
use super::source::Source;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsTable {
    cert: Spanned<String>,
    key: Spanned<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuthTable {
    pub oidc: Option<OidcTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcTable {
    issuer: Spanned<String>,
    audience: Option<OneOrMany>,
    name_claim: Option<String>,
    groups_claim: Option<String>,
    role_claim: Option<String>,
    pub roles: Spanned<RoleMap>,
    #[serde(default)]
    scopes: OneOrMany,
    client_id: Option<Spanned<String>>,
    pub client_secret: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OAuthTable {
    client_id: Option<Spanned<String>>,
    pub client_secret: Option<Spanned<String>>,
    scopes: Option<OneOrMany>,
    grant: GrantType,
    account: AccountKind,
    issuer: Option<Spanned<String>>,
    callback_port: Option<u16>,
    params: BTreeMap<String, Spanned<String>>,
}

#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

pub struct OidcSettings {
    pub issuer: String,
    /// If it is empty, the audience is the public URL of `/mcp`.
    pub audiences: Vec<String>,
    pub name_claim: String,
    pub groups_claim: String,
    pub role_claim: String,
    pub scopes: Vec<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
}

fn words(scopes: &OneOrMany) -> Vec<String> {
    scopes.0.iter().flat_map(|text| text.split_whitespace()).map(Into::into).collect()
}

pub fn public_url(
    source: &Source,
    written: Option<&Spanned<String>>,
    unresolved: &mut Vec<String>,
) -> Result<Option<String>> {
    let Some((written, text)) = written.zip(expand::expanded(source, written, unresolved)?) else { return Ok(None) };
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme())
            && url.query().or(url.fragment()).is_none()
            && url.username().is_empty()
    };
    let advice = "public_url must be like https://sentinel.example.com, with no query or user name";
    let url = Url::parse(text.trim()).ok().filter(is_plain).ok_or_else(|| source.error_at(written.span(), advice))?;
    Ok(Some(url.as_str().trim_end_matches('/').into()))
}

impl TlsTable {
    pub fn files(&self, source: &Source) -> Result<TlsFiles> {
        Ok(TlsFiles { certificate: expand::path(source, &self.cert)?, key: expand::path(source, &self.key)? })
    }
}

impl OidcTable {
    pub fn settings(&self, source: &Source, unresolved: &mut Vec<String>) -> Result<OidcSettings> {
        let mut expanded =
            |written| expand::expanded(source, written, unresolved).map(|it| it.map(|text| text.trim().to_owned()));
        let issuer = expanded(Some(&self.issuer))?;
        let is_secure =
            |url: Url| url.scheme() == "https" || (url.scheme() == "http" && url.host_str().is_some_and(is_loopback));
        if issuer.as_ref().is_some_and(|issuer| !Url::parse(issuer).is_ok_and(is_secure)) {
            return Err(source
                .error_at(self.issuer.span(), "the issuer must be an https:// URL, exactly as its tokens spell it"));
        }
        if self.roles.get_ref().is_empty() {
            return Err(
                source.error_at(self.roles.span(), r#"`roles` gives nobody a role; write roles = { agent = ["*"] }"#)
            );
        }
        if let (None, Some(secret)) = (&self.client_id, &self.client_secret) {
            return Err(source.error_at(secret.span(), "`client_secret` needs a `client_id`"));
        }
        let claim = |written: &Option<String>, usual: &str| written.as_deref().unwrap_or(usual).trim().to_owned();
        Ok(OidcSettings {
            issuer: issuer.unwrap_or_default(),
            audiences: self.audience.clone().unwrap_or_default().0,
            name_claim: claim(&self.name_claim, "sub"),
            groups_claim: claim(&self.groups_claim, "groups"),
            role_claim: claim(&self.role_claim, "roles"),
            scopes: words(&self.scopes),
            client_id: expanded(self.client_id.as_ref())?,
            client_secret: expanded(self.client_secret.as_ref())?,
        })
    }
}

impl OAuthTable {
    pub fn is_per_principal(&self) -> bool {
        self.account == AccountKind::PerPrincipal
    }

    pub fn settings(&self, mut expand: impl FnMut(Range<usize>, &str) -> Result<String>) -> Result<OAuthSettings> {
        let mut read =
            |written: &Spanned<String>| expand(written.span(), written.get_ref()).map(|text| text.trim().to_owned());
        let params = self.params.iter().map(|(name, value)| Ok((name.clone(), read(value)?))).collect::<Result<_>>()?;
        let mut optional = |written: &Option<Spanned<String>>| written.as_ref().map(&mut read).transpose();
        Ok(OAuthSettings {
            client_id: optional(&self.client_id)?,
            client_secret: optional(&self.client_secret)?,
            scopes: self.scopes.as_ref().map(words),
            grant: self.grant,
            account: self.account,
            issuer: optional(&self.issuer)?,
            callback_port: self.callback_port,
            params,
        })
    }
}
