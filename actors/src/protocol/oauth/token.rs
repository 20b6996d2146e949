//! The token endpoint: trading a code, a refresh token or the client's own credentials for tokens.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::form_urlencoded;

use super::{Fetcher, IssuerMetadata};
use crate::util::visible::visible;

/// GitHub has a name of its own for a refresh token that is no longer good.
const FINAL_ERRORS: [&str; 3] = ["invalid_grant", "invalid_client", "bad_refresh_token"];
const SECRET_PARAMETERS: [&str; 4] = ["code", "code_verifier", "refresh_token", "token"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum AuthMethod {
    None,
    ClientSecretBasic,
    ClientSecretPost,
}

impl AuthMethod {
    pub const ALL: [Self; 3] = [Self::None, Self::ClientSecretBasic, Self::ClientSecretPost];

    /// The first of `wanted` that the issuer lists. Basic is the standard's default.
    pub fn preferred(issuer: &IssuerMetadata, wanted: &[Self]) -> Self {
        let listed = issuer.token_endpoint_auth_methods_supported.iter().flatten();
        let listed: Vec<Self> = listed.filter_map(|name| serde_json::from_value(name.as_str().into()).ok()).collect();
        wanted.iter().copied().find(|method| listed.contains(method)).unwrap_or(Self::ClientSecretBasic)
    }
}

/// This is stored, encrypted, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClientCredentials {
    pub id: String,
    pub(crate) secret: Option<String>,
    pub(super) method: AuthMethod,
}

impl ClientCredentials {
    pub fn new(issuer: &IssuerMetadata, id: String, secret: Option<String>) -> Self {
        // GitHub lists no methods, and documents only the form.
        let lists_none = issuer.token_endpoint_auth_methods_supported.is_none();
        let method = match lists_none && issuer.issuer.starts_with("https://github.com/") {
            true => AuthMethod::ClientSecretPost,
            false => AuthMethod::preferred(issuer, &AuthMethod::ALL[1..]),
        };
        Self { id, secret, method }
    }
}

pub struct Tokens {
    pub(crate) access_token: String,
    pub(crate) refresh_token: Option<String>,
    pub(crate) lifetime: Option<Duration>,
    pub id_token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// The grant or the client is no longer good, and never will be.
    #[error("the issuer refused: {0}")]
    Rejected(String),
    #[error("{0}")]
    Failed(String),
}

/// This is stored, encrypted, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenEndpoint {
    pub fetcher: Fetcher,
    pub issuer: IssuerMetadata,
    pub client: ClientCredentials,
    /// The server that the tokens are for.
    pub resource: Option<String>,
}

impl TokenEndpoint {
    pub async fn redeem(&self, code: &str, verifier: &str, redirect_uri: &str) -> Result<Tokens, TokenError> {
        self.request(
            "authorization_code",
            &[("code", code), ("code_verifier", verifier), ("redirect_uri", redirect_uri)],
        )
        .await
    }

    pub(crate) async fn request(&self, grant_type: &str, parameters: &[(&str, &str)]) -> Result<Tokens, TokenError> {
        let url = self.issuer.token_endpoint.as_deref();
        let url = url.ok_or_else(|| TokenError::Failed("its issuer has no token endpoint".into()))?;
        let resource = self.resource.as_deref().map(|resource| ("resource", resource));
        let form = Vec::from_iter([("grant_type", grant_type)].iter().chain(parameters).copied().chain(resource));
        let (status, body) = self.post(url, &form).await.map_err(TokenError::Failed)?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = |name: &str| reply[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        // Some issuers send an error with the status 200.
        if let Some(access_token) = text("access_token").filter(|_| status.is_success()) {
            let seconds = reply["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
            let lifetime =
                seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|it| !it.is_zero());
            return Ok(Tokens {
                access_token,
                refresh_token: text("refresh_token"),
                lifetime,
                id_token: text("id_token"),
            });
        }
        let sent = form.iter().filter(|(name, _)| SECRET_PARAMETERS.contains(name)).map(|(_, value)| *value);
        let why = describe_refusal(status, &self.without_secrets(&reply, sent));
        Err(match text("error") {
            Some(error) if FINAL_ERRORS.contains(&&*error) && !status.is_server_error() => TokenError::Rejected(why),
            _ => TokenError::Failed(format!("its issuer gave no token, but {why}")),
        })
    }

    /// Asks the issuer to forget a token (RFC 7009). Returns whether it did.
    pub(crate) async fn revoke(&self, token: &str) -> bool {
        let Some(url) = &self.issuer.revocation_endpoint else { return false };
        self.post(url, &[("token", token)]).await.is_ok_and(|(status, _)| status.is_success())
    }

    fn basic_credentials(&self) -> Option<String> {
        let encode = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()));
        Some(STANDARD.encode(format!("{}:{}", encode(&self.client.id), encode(self.client.secret.as_ref()?))))
    }

    async fn post(&self, url: &str, parameters: &[(&str, &str)]) -> Result<(StatusCode, Vec<u8>), String> {
        let ClientCredentials { id, secret, method } = &self.client;
        let basic = self.basic_credentials().filter(|_| *method == AuthMethod::ClientSecretBasic);
        let basic = basic.map(|credentials| format!("Basic {credentials}"));
        let id = basic.is_none().then_some(("client_id", &**id));
        let secret =
            secret.as_deref().filter(|_| *method == AuthMethod::ClientSecretPost).map(|it| ("client_secret", it));
        let form = parameters.iter().copied().chain(id).chain(secret);
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded")];
        headers.extend(basic.as_deref().map(|basic| ("authorization", basic)));
        self.fetcher.send(Method::POST, url, &headers, form).await
    }

    /// An issuer may quote in its error what it was sent.
    fn without_secrets<'a>(&self, reply: &Value, sent: impl Iterator<Item = &'a str>) -> Vec<u8> {
        let secrets =
            Vec::from_iter(sent.map(Into::into).chain(self.client.secret.clone()).chain(self.basic_credentials()));
        let hide = |name: &str| {
            let hide_one = |text: String, secret: &String| {
                let encoded = String::from_iter(form_urlencoded::byte_serialize(secret.as_bytes()));
                text.replace(secret, "…").replace(&encoded, "…")
            };
            Some(secrets.iter().filter(|secret| !secret.is_empty()).fold(reply[name].as_str()?.to_owned(), hide_one))
        };
        serde_json::json!({"error": hide("error"), "error_description": hide("error_description")}).to_string().into()
    }
}

/// Shows only the two members that the standard defines, since the rest of a reply may hold secrets.
pub(super) fn describe_refusal(status: StatusCode, body: &[u8]) -> String {
    let reply: Value = serde_json::from_slice(body).unwrap_or_default();
    visible(&match (reply["error"].as_str(), reply["error_description"].as_str()) {
        (Some(error), Some(description)) => format!("{error:.80} ({description:.300})"),
        (Some(error), None) => format!("{error:.80}"),
        (None, _) => format!("HTTP {status}"),
    })
}
