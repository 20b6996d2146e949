//! The tool definition that is sent to a model. Only this copy is adapted to what strict servers accept.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::protocol::json::{Object, RawValue};

#[derive(Serialize)]
pub(in crate::orchestrator) struct Function {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    description: String,
    parameters: Map<String, Value>,
}

impl Function {
    pub fn of(name: &str, definition: &RawValue) -> Self {
        let definition = Object::open_or_empty(Some(definition));
        let mut parameters: Map<_, _> = definition.read("inputSchema").unwrap_or_default();
        let mut properties = parameters.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
        // Strict servers reject these keywords at the top level, so the properties of their branches are merged.
        for branches in ["oneOf", "anyOf", "allOf"].into_iter().filter_map(|key| parameters.remove(key)) {
            let offered =
                branches.as_array().into_iter().flatten().filter_map(|branch| branch["properties"].as_object());
            offered.flatten().for_each(|(name, schema)| _ = properties.entry(name).or_insert(schema.clone()));
        }
        parameters.retain(|key, _| !["$schema", "$id", "enum", "not"].contains(&&**key));
        parameters.extend([("type".into(), "object".into()), ("properties".into(), properties.into())]);
        normalize_schema(&mut parameters);
        Self { name: name.into(), description: definition.read("description").unwrap_or_default(), parameters }
    }

    /// The name and the first line of the description.
    pub fn summary(&self) -> String {
        format!("{}: {:.200}", self.name, self.description.trim().lines().next().unwrap_or_default())
    }

    pub fn is_named_in(&self, error: &str) -> bool {
        error
            .split(|character: char| !character.is_alphanumeric() && !"_-".contains(character))
            .any(|word| word == self.name)
    }
}

fn normalize_schema(schema: &mut Map<String, Value>) {
    schema.retain(|key, value| {
        (!value.is_null() || key == "const") && !(key == "required" && value.as_array().is_none_or(Vec::is_empty))
    });
    match schema.get("type").and_then(Value::as_str) {
        Some("array") => _ = schema.entry("items").or_insert(json!({})),
        Some("object") => _ = schema.entry("properties").or_insert(json!({})),
        _ => {}
    }
    for (key, value) in schema {
        let inner: Vec<_> = match (&**key, value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => named.values_mut().collect(),
            ("oneOf" | "anyOf" | "allOf" | "prefixItems", Value::Array(branches)) => branches.iter_mut().collect(),
            ("items" | "additionalProperties", one) => vec![one],
            _ => continue,
        };
        inner.into_iter().filter_map(Value::as_object_mut).for_each(normalize_schema);
    }
}
