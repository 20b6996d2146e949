//! How Sentinel describes itself as a client, and registers with an issuer (RFC 7591).

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::token::{AuthMethod, describe_refusal};
use super::{ClientCredentials, Fetcher, IssuerMetadata};

pub(crate) fn client_metadata(redirect_uris: &[&str]) -> Value {
    let is_web = redirect_uris.iter().all(|uri| uri.starts_with("https:"));
    json!({
        "client_name": "Sentinel",
        "application_type": if is_web { "web" } else { "native" },
        "redirect_uris": redirect_uris,
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": AuthMethod::None,
    })
}

#[derive(Deserialize)]
struct Registered {
    client_id: String,
    client_secret: Option<String>,
    token_endpoint_auth_method: Option<AuthMethod>,
}

pub(crate) async fn register(
    fetcher: &Fetcher,
    issuer: &IssuerMetadata,
    redirect_uri: &str,
    scope: &str,
) -> Result<ClientCredentials, String> {
    let advice = format!(
        "register a client with the redirect address {redirect_uri}, and set `client_id` under the server's oauth"
    );
    let endpoint = issuer.registration_endpoint.as_ref();
    let endpoint = endpoint.ok_or_else(|| format!("its issuer lets no client register itself; {advice}"))?;
    let (mut request, asked) = (client_metadata(&[redirect_uri]), AuthMethod::preferred(issuer, &AuthMethod::ALL));
    request["token_endpoint_auth_method"] = json!(asked);
    if !scope.is_empty() {
        request["scope"] = scope.into();
    }
    let headers = [("content-type", "application/json")];
    let (status, body) = fetcher.send(Method::POST, endpoint, &headers, request.to_string()).await?;
    let registered = serde_json::from_slice(&body).ok().filter(|_| status.is_success());
    let Some(Registered { client_id, client_secret, token_endpoint_auth_method }) = registered else {
        return Err(format!("its issuer refused to register Sentinel: {}; {advice}", describe_refusal(status, &body)));
    };
    let client = ClientCredentials::new(issuer, client_id, client_secret.filter(|secret| !secret.is_empty()));
    Ok(ClientCredentials { method: token_endpoint_auth_method.unwrap_or(asked), ..client })
}
