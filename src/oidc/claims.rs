//! Reads a user's name, groups and roles from a token's claims.

use sentinel_actors::Timestamp;
use sentinel_actors::internal::Claims;
use serde_json::Value;

use super::{TokenError, User};
use crate::config::OidcSettings;

const MAX_NAME_BYTES: usize = 256;
/// Issuers differ in which of these names the client that a token was issued to.
const CLIENT_CLAIMS: [&str; 4] = ["azp", "client_id", "cid", "appid"];

/// A claim's name may have dots, as a URL does, so it is tried whole before it is taken for a path.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |value, key| &value[key]))
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().filter(|item| !item.is_array()).flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

pub fn is_for_console(oidc: &OidcSettings, claims: &Value) -> bool {
    let mut clients = CLIENT_CLAIMS.iter().filter_map(|name| claims[name].as_str()).peekable();
    clients.peek().is_some() && clients.all(|client| Some(client) == oidc.client_id.as_deref())
}

pub fn user(oidc: &OidcSettings, claims: &Value, is_console: bool, expires_at: Timestamp) -> Result<User, TokenError> {
    let named = claim(claims, &oidc.name_claim);
    let is_usable =
        |name: &String| !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control);
    let name = texts(named).pop().filter(|name| !named.is_array() && is_usable(name));
    let name = name.ok_or_else(|| {
        TokenError::Invalid(format!("its claim `{}` is not a usable name (name_claim)", oidc.name_claim))
    })?;
    // Some issuers let their users type any address.
    if oidc.name_claim == "email" && [Value::Bool(false), "false".into()].contains(&claims["email_verified"]) {
        return Err(TokenError::Invalid("its email address is not verified".into()));
    }
    // Entra leaves the groups out if there are too many. A rule that blocks a group would then miss its member.
    if claims["_claim_names"].get(&oidc.groups_claim).is_some()
        || (claims["hasgroups"] == true && oidc.groups_claim == "groups")
    {
        return Err(TokenError::Invalid(
            "its user has too many groups for it to list; have the issuer send only those assigned to Sentinel".into(),
        ));
    }
    let (groups, roles) = (texts(claim(claims, &oidc.groups_claim)), texts(claim(claims, &oidc.role_claim)));
    Ok(User { name, claims: Claims { groups, roles, is_console }.into(), expires_at })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_with_dots_is_tried_whole_and_then_as_a_path() {
        let claims = json!({"https://a.test/roles": "x", "realm_access": {"roles": ["y", 7, ["z"], null]}});
        assert_eq!(texts(claim(&claims, "https://a.test/roles")), ["x"]);
        assert_eq!(texts(claim(&claims, "realm_access.roles")), ["y", "7"]);
        assert!(texts(claim(&claims, "realm_access.roles.more")).is_empty());
    }
}
