//! The HTTP headers of the protocol, including those that mirror a modern request's body.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::protocol::json::{self, MAX_DEPTH, Object, RawValue};

pub const SESSION_ID: &str = "mcp-session-id";
pub const PROTOCOL_VERSION: &str = "mcp-protocol-version";
pub const METHOD: &str = "mcp-method";
pub const NAME: &str = "mcp-name";
pub const PARAM_PREFIX: &str = "mcp-param-";
pub const ACCEPT_BOTH: &str = "application/json, text/event-stream";

const ENCODED_START: &str = "=?base64?";
const ENCODED_END: &str = "?=";

/// The member of `params` that `Mcp-Name` repeats, for the methods that have one.
pub fn name_member(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => Some("taskId"),
        _ => None,
    }
}

fn encoded_part(value: &str) -> Option<&str> {
    value.strip_prefix(ENCODED_START)?.strip_suffix(ENCODED_END)
}

pub fn encode(value: &str) -> Cow<'_, str> {
    let printable = value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if printable && value.trim() == value && encoded_part(value).is_none() {
        return Cow::Borrowed(value);
    }
    Cow::Owned(format!("{ENCODED_START}{}{ENCODED_END}", BASE64_STANDARD.encode(value)))
}

/// Decodes a header value. Returns `None` if it has the Base64 markers but is not Base64-encoded UTF-8.
pub fn decode(value: &str) -> Option<Cow<'_, str>> {
    let Some(encoded) = encoded_part(value) else { return Some(Cow::Borrowed(value)) };
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned)
}

/// An argument that a tool's schema marks with `x-mcp-header`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MirroredArgument {
    /// The header's name, in lower case and with its prefix.
    pub header: String,
    path: Vec<String>,
}

impl MirroredArgument {
    /// Returns the mirrored arguments in a tool's definition, or an error if an `x-mcp-header` mark is invalid.
    pub fn from_definition(definition: &RawValue) -> Result<Vec<Self>, String> {
        let mut found = Vec::new();
        if definition.get().contains("x-mcp-header") {
            collect(&Object::open_or_empty(Some(definition)).child("inputSchema"), &[], &mut found)?;
        }
        Ok(found)
    }

    /// Returns the header's value for these arguments, or `None` if the header must be omitted.
    pub fn value(&self, arguments: &RawValue) -> Option<String> {
        let mut value = arguments.to_owned();
        for name in &self.path {
            value = Object::open(&value)?.get(name)?.to_owned();
        }
        (value.get() != "null").then(|| json::string(&value).map_or_else(|| value.get().to_owned(), Cow::into_owned))
    }
}

fn collect(schema: &Object, path: &[String], found: &mut Vec<MirroredArgument>) -> Result<(), String> {
    if path.len() > MAX_DEPTH {
        return Err("its schema is nested too deeply".into());
    }
    for (name, property) in schema.child("properties").iter() {
        let property = Object::open_or_empty(Some(property));
        let path = [path, &[name.to_owned()]].concat();
        if property.has("x-mcp-header") {
            let mark = property.string("x-mcp-header").unwrap_or_default();
            let header = format!("{PARAM_PREFIX}{}", mark.to_ascii_lowercase());
            let simple = matches!(property.string("type").as_deref(), Some("string" | "integer" | "boolean"));
            let is_token = !mark.is_empty() && http::HeaderName::try_from(&header).is_ok();
            if !simple || !is_token || found.iter().any(|earlier| earlier.header == header) {
                return Err(format!("the x-mcp-header mark on its argument {name:?} is not legal"));
            }
            found.push(MirroredArgument { header, path: path.clone() });
        }
        collect(&property, &path, found)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::json::literal;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_value_survives_a_header(value in "(=\\?base64\\?)?\\PC{0,12}[ \t\n]?(\\?=)?") {
            let encoded = encode(&value);
            prop_assert!(http::HeaderValue::try_from(&*encoded).is_ok());
            prop_assert_eq!(decode(encoded.trim()).unwrap(), &*value);
        }
    }

    #[test]
    fn finds_marks_below_properties_and_refuses_illegal_ones() {
        let tool = |property: &str| {
            MirroredArgument::from_definition(&literal(&format!(
                r#"{{"inputSchema":{{"properties":{{"a":{{"properties":{{"b":{property}}}}}}}}}}}"#
            )))
        };
        let marks = tool(r#"{"type":"integer","x-mcp-header":"Zone"}"#).unwrap();
        assert_eq!(marks[0].header, "mcp-param-zone");
        assert_eq!(marks[0].value(&literal(r#"{"a":{"b":7}}"#)).as_deref(), Some("7"));
        assert_eq!(marks[0].value(&literal(r#"{"a":{"b":null}}"#)), None);
        assert!(tool(r#"{"type":"number","x-mcp-header":"Zone"}"#).is_err());
        assert!(tool(r#"{"type":"string","x-mcp-header":"a b"}"#).is_err());
    }
}
