//! The browser's part of a sign-in: the address that it is sent to, and the redirect that it comes back with.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};

use super::{Fetcher, IssuerMetadata};
use crate::util::visible::visible;

pub struct Authorization<'a> {
    pub client_id: &'a str,
    pub redirect_uri: &'a str,
    pub state: &'a str,
    /// The PKCE secret. Only its hash is sent.
    pub verifier: &'a str,
    /// Further parameters. An empty one is left out.
    pub more: BTreeMap<String, String>,
}

impl Authorization<'_> {
    pub async fn url(&self, fetcher: &Fetcher, issuer: &IssuerMetadata) -> Result<String, String> {
        let endpoint = issuer.authorization_endpoint.as_deref().ok_or("its issuer has no authorization endpoint")?;
        let mut url = fetcher.check(endpoint).await?;
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .append_pair("client_id", self.client_id)
            .append_pair("redirect_uri", self.redirect_uri)
            .append_pair("state", self.state)
            .append_pair("code_challenge", &URL_SAFE_NO_PAD.encode(digest(&SHA256, self.verifier.as_bytes())))
            .append_pair("code_challenge_method", "S256")
            .extend_pairs(self.more.iter().filter(|(_, value)| !value.is_empty()));
        Ok(url.into())
    }
}

/// The parameters that the issuer sent the browser back with.
pub struct Redirect(BTreeMap<String, String>);

impl Redirect {
    /// Takes the whole address, or only its query.
    pub fn parse(address: &str) -> Result<Self, String> {
        let query = address.trim().split_once('?').map_or(address.trim(), |(_, query)| query);
        let mut parameters = BTreeMap::new();
        for (name, value) in url::form_urlencoded::parse(query.split('#').next().unwrap_or_default().as_bytes()) {
            if parameters.insert(name.into_owned(), value.into_owned()).is_some() {
                return Err("the redirect has a parameter twice".into());
            }
        }
        let has_state = parameters.contains_key("state");
        has_state.then_some(Self(parameters)).ok_or_else(|| "the address has no `state`; copy all of it".into())
    }

    pub fn state(&self) -> &str {
        self.0.get("state").map_or("", String::as_str)
    }

    /// Call this once the state is known to be right. Even an error is believed only if it is from this issuer.
    pub fn code(&self, issuer: &IssuerMetadata) -> Result<&str, String> {
        let is_from_issuer = match self.0.get("iss") {
            Some(named) => *named == issuer.issuer,
            None => issuer.authorization_response_iss_parameter_supported != Some(true),
        };
        if !is_from_issuer {
            return Err(format!("the redirect does not name the issuer {:.200}, so it was not used", issuer.issuer));
        }
        if let Some(error) = self.0.get("error") {
            let description = self.0.get("error_description").map(|text| format!(" ({text:.300})")).unwrap_or_default();
            return Err(visible(&format!("the issuer refused: {error:.80}{description}")));
        }
        self.0.get("code").map(String::as_str).ok_or_else(|| "the redirect has no `code`".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_code_nor_an_error_is_taken_from_another_issuer() {
        let code = |advertises: bool, query: &str| {
            let issuer = serde_json::json!({"issuer": "https://a.test", "authorization_response_iss_parameter_supported": advertises});
            let redirect = Redirect::parse(&format!(" http://127.0.0.1:1/callback?state=s&{query}#_\r\n"))?;
            redirect.code(&serde_json::from_value(issuer).unwrap()).map(str::to_owned)
        };
        assert_eq!(code(true, "code=c&iss=https%3A%2F%2Fa.test").unwrap(), "c");
        assert_eq!(code(false, "code=c").unwrap(), "c");
        assert!(code(false, "error=access_denied").unwrap_err().contains("access_denied"));
        for (advertises, query) in [(true, "code=c"), (false, "code=c&iss=https://a.test/"), (true, "error=phish")] {
            assert!(code(advertises, query).unwrap_err().contains("does not name the issuer"), "{query}");
        }
        assert!(code(false, "code=c&code=d").unwrap_err().contains("twice"));
    }
}
