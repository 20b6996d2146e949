//! `[keys]`.

use std::collections::BTreeMap;

use anyhow::Result;
use sentinel_actors::Principal;
use sentinel_actors::internal::{KeyHash, LOCAL_AGENT, NamedKey};
use toml::Spanned;

use super::expand::{self, ExpandError};
use super::file::KeyTable;
use super::source::Source;

/// The names of the built-in principals, which a key cannot take.
const RESERVED: [&str; 2] = ["admin", LOCAL_AGENT];

pub fn check_name(name: &str) -> Result<(), String> {
    if RESERVED.contains(&name) {
        return Err(format!("the name {name} is Sentinel's own; choose another"));
    }
    let is_usable = !name.trim().is_empty() && name.len() <= 128 && !name.contains(char::is_control);
    is_usable.then_some(()).ok_or_else(|| "a key's name must be 1 to 128 printable characters".into())
}

pub fn named(
    source: &Source,
    tables: &BTreeMap<Spanned<String>, KeyTable>,
    unresolved: &mut Vec<String>,
) -> Result<Vec<NamedKey>> {
    let mut keys: Vec<NamedKey> = Vec::new();
    for (name, table) in tables {
        let error =
            |span, problem: &dyn std::fmt::Display| source.error_at(span, format!("key {}: {problem}", name.get_ref()));
        check_name(name.get_ref()).map_err(|problem| error(name.span(), &problem))?;
        let principal = Principal::new(name.get_ref(), table.role);
        let groups = table.groups.0.iter().map(|group| group.trim().to_owned()).collect();
        let hash = match (&table.secret, &table.sha256) {
            (Some(written), None) => match expand::from_environment(written.get_ref()) {
                Ok(secret) if secret.trim().is_empty() => return Err(error(written.span(), &"its secret is empty")),
                Ok(secret) => KeyHash::of(secret.trim()),
                Err(problem @ (ExpandError::Unset(_) | ExpandError::Unreadable(_))) => {
                    unresolved.push(error(written.span(), &problem).to_string());
                    keys.push(NamedKey { principal, groups, hash: None });
                    continue;
                }
                Err(problem) => return Err(error(written.span(), &problem)),
            },
            (None, Some(digits)) => KeyHash(
                hex::FromHex::from_hex(digits.get_ref().trim())
                    .map_err(|_| error(digits.span(), &"sha256 must be 64 hex digits"))?,
            ),
            _ => return Err(error(name.span(), &"give it either `secret` or `sha256`")),
        };
        if let Some(other) = keys.iter().find(|other| other.hash.is_some_and(|known| known.matches(&hash))) {
            return Err(error(name.span(), &format!("it has the same secret as the key {}", other.principal.name())));
        }
        keys.push(NamedKey { principal, groups, hash: Some(hash) });
    }
    Ok(keys)
}
