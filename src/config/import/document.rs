//! One file of a client, and the servers in it.

use std::path::Path;

use anyhow::{Result, anyhow};
use sentinel_actors::json;
use serde_json::{Map, Value};

use super::dialect::Dialect;
use crate::config::source::Source;

/// Parses TOML, or JSON with the comments and trailing commas that the clients' editors allow.
pub(super) fn read(path: &Path) -> Result<Value> {
    let source = Source::read(path)?;
    if path.extension().is_some_and(|extension| extension == "toml") {
        return source.parse_toml();
    }
    let parsed: Result<Option<Value>, _> =
        jsonc_parser::parse_to_serde_value(&json::mend_str(&source.text), &jsonc_parser::ParseOptions::default());
    parsed.map(Option::unwrap_or_default).map_err(|error| {
        let hint = source.typography_hint(error.range().start).unwrap_or_default();
        source.error_at(error.range().start..error.range().end, format!("{}{hint}", error.kind()))
    })
}

/// The keys of the object at `place` in the order in which they are written, which a [`Value`] does not keep.
pub(super) fn key_order(path: &Path, place: &[&str]) -> Option<Vec<String>> {
    let text = Source::read(path).ok()?.text;
    let root = jsonc_parser::parse_to_ast(&text, &Default::default(), &Default::default()).ok()?.value?;
    let object = place.iter().try_fold(root.as_object()?, |object, key| object.get_object(key))?;
    Some(object.properties.iter().map(|member| member.name.as_str().to_owned()).collect())
}

pub(super) fn servers<'a>(
    path: &Path,
    document: &'a Value,
    dialect: Dialect,
) -> Result<Option<&'a Map<String, Value>>> {
    let is_server = |entry: &Value| ["command", "url", "httpUrl"].iter().any(|key| entry.get(key).is_some());
    let nested = document.pointer("/mcp/servers").filter(|servers| !is_server(servers));
    let named = ["servers", "mcpServers", "mcp_servers"].into_iter().filter_map(|key| document.get(key)).chain(nested);
    let own = document.get("mcp").filter(|_| dialect == Dialect::OpenCode);
    let bare = Some(document).filter(|root| root.as_object().is_some_and(|root| root.values().any(is_server)));
    match named.chain(own).chain(bare).next() {
        Some(map) => map
            .as_object()
            .map(Some)
            .ok_or_else(|| anyhow!("{}: its servers must be an object of names", path.display())),
        None if document.is_object() || document.is_null() => Ok(None),
        None => Err(anyhow!("{}: expected an object with \"mcpServers\" or \"servers\"", path.display())),
    }
}

/// Objects are merged member by member, and any other value is replaced.
pub(super) fn merge(earlier: &mut Value, later: &Value) {
    match (earlier, later) {
        (Value::Object(earlier), Value::Object(later)) => {
            later.iter().for_each(|(key, value)| merge(earlier.entry(key).or_insert(Value::Null), value));
        }
        (earlier, later) => *earlier = later.clone(),
    }
}
