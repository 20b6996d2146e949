//! Discovery: what a protected server says of itself (RFC 9728), and what its issuer does (RFC 8414).

use serde::{Deserialize, Serialize};
use url::Url;

use super::Fetcher;
use super::fetch::shown;

#[derive(Deserialize)]
pub(crate) struct ResourceMetadata {
    /// It is sent back exactly as published, so it is not parsed.
    pub resource: String,
    #[serde(default)]
    pub authorization_servers: Vec<String>,
    pub scopes_supported: Option<Vec<String>>,
}

/// This is stored, encrypted, so its fields keep their names.
#[derive(Clone, Serialize, Deserialize)]
pub struct IssuerMetadata {
    pub issuer: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub jwks_uri: Option<String>,
    pub(crate) registration_endpoint: Option<String>,
    pub(crate) revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub(crate) code_challenge_methods_supported: Option<Vec<String>>,
    pub(crate) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(crate) client_id_metadata_document_supported: Option<bool>,
    pub(crate) authorization_response_iss_parameter_supported: Option<bool>,
}

/// A URL's origin, and its path without a final slash.
fn origin_and_path(url: &str) -> Result<(String, String), String> {
    let url = Url::parse(url).map_err(|error| format!("{} is not a URL ({error})", shown(url)))?;
    Ok((url.origin().ascii_serialization(), url.path().trim_end_matches('/').to_owned()))
}

/// Whether `resource` is the server's URL, or a parent of it on its origin.
fn covers(resource: &str, server: &str) -> bool {
    let (Ok(resource), Ok(server)) = (origin_and_path(resource), origin_and_path(server)) else { return false };
    resource.0 == server.0 && format!("{}/", server.1).starts_with(&format!("{}/", resource.1))
}

impl ResourceMetadata {
    /// `named` is the address in the server's challenge. Returns `None` if the server publishes no metadata.
    pub async fn discover(fetcher: &Fetcher, server: &str, named: Option<&str>) -> Result<Option<Self>, String> {
        let (origin, path) = origin_and_path(server)?;
        let root = format!("{origin}/.well-known/oauth-protected-resource");
        let mut addresses: Vec<_> = named.map(Into::into).into_iter().chain([format!("{root}{path}"), root]).collect();
        addresses.dedup();
        for address in addresses {
            match fetcher.get::<Self>(&address).await? {
                Some(found) if covers(&found.resource, server) => return Ok(Some(found)),
                Some(found) => {
                    let other = shown(&found.resource);
                    return Err(format!("its metadata is about another resource, {other}; check the server's url"));
                }
                None => {}
            }
        }
        Ok(None)
    }
}

fn issuer_addresses(issuer: &str) -> Result<Vec<String>, String> {
    let (origin, path) = origin_and_path(issuer)?;
    let mut addresses = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    addresses.dedup();
    Ok(addresses)
}

impl IssuerMetadata {
    pub(crate) async fn discover(fetcher: &Fetcher, issuer: &str) -> Result<Self, String> {
        Self::first_of(fetcher, issuer, issuer_addresses(issuer)?).await
    }

    /// Prefers the OpenID document, since the other may lack the issuer's keys.
    pub async fn discover_openid(fetcher: &Fetcher, issuer: &str) -> Result<Self, String> {
        Self::first_of(fetcher, issuer, issuer_addresses(issuer)?.into_iter().rev().collect()).await
    }

    async fn first_of(fetcher: &Fetcher, issuer: &str, addresses: Vec<String>) -> Result<Self, String> {
        let mut problem = format!("the issuer {} publishes no metadata", shown(issuer));
        for address in addresses {
            match fetcher.get::<Self>(&address).await? {
                Some(found) if found.issuer == issuer => return Ok(found),
                Some(found) => {
                    problem =
                        format!("the metadata of {} names another issuer, {}", shown(issuer), shown(&found.issuer))
                }
                None => {}
            }
        }
        Err(format!("{problem}; check `issuer` in the config, which must match to the last slash"))
    }

    pub(crate) fn lists_pkce(&self) -> bool {
        self.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256")
    }

    pub fn lists_scope(&self, scope: &str) -> bool {
        self.scopes_supported.iter().flatten().any(|listed| listed == scope)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_issuer_with_a_path_has_three_addresses() {
        let ends = [
            "/.well-known/oauth-authorization-server/t",
            "/.well-known/openid-configuration/t",
            "/t/.well-known/openid-configuration",
        ];
        assert_eq!(issuer_addresses("https://a.test/t/").unwrap(), ends.map(|end| format!("https://a.test{end}")));
        assert_eq!(issuer_addresses("https://a.test").unwrap().len(), 2);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_resource_covers_only_whole_segments_on_its_origin(parent in "(/[a-c]{1,2}){0,3}", more in "[a-c]{1,2}") {
            let resource = format!("https://a.test{parent}");
            let [child, longer, other_port] = [format!("{resource}/{more}"), format!("{resource}{more}"), format!("https://a.test:8{parent}")];
            prop_assert!(covers(&resource, &resource) && covers(&resource, &child));
            prop_assert!(!covers(&resource, &longer) && !covers(&child, &resource) && !covers(&resource, &other_port));
        }
    }
}
