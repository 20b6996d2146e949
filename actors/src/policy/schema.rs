//! Which members a tool's JSON Schema declares, at any depth.

use serde_json::{Map, Value};

use crate::protocol::json::differs_only_in_case;

/// Bounds the work on one value, however a server's schema refers to itself.
const MAX_BRANCHES: usize = 256;

/// The schemas that apply to one value within the arguments. There are several where `anyOf` and its like are used.
pub(super) struct Schema<'a> {
    root: &'a Value,
    branches: Vec<&'a Map<String, Value>>,
}

pub(super) enum Member<'a> {
    /// The schema names it.
    Declared(Schema<'a>),
    /// The object is a map, or its schema names no members, so any key is part of the input.
    Unnamed(Schema<'a>),
    /// The schema names other members, so the tool may well ignore this one.
    Undeclared,
}

impl<'a> Schema<'a> {
    pub fn of(root: &'a Value) -> Self {
        Self { root, branches: Vec::new() }.narrowed([root])
    }

    /// A schema that says nothing.
    pub fn unknown(&self) -> Self {
        Self { root: self.root, branches: Vec::new() }
    }

    pub fn is_unknown(&self) -> bool {
        self.branches.is_empty()
    }

    fn narrowed(&self, schemas: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut narrowed = self.unknown();
        schemas.into_iter().for_each(|schema| narrowed.add(schema));
        narrowed
    }

    fn add(&mut self, schema: &'a Value) {
        let describes_contents = |keyword: &String| {
            matches!(&**keyword, "properties" | "patternProperties" | "additionalProperties" | "items" | "prefixItems")
                || matches!(&**keyword, "$ref" | "allOf" | "anyOf" | "oneOf" | "then" | "else" | "dependentSchemas")
        };
        let Some(schema) = schema.as_object().filter(|schema| schema.keys().any(describes_contents)) else { return };
        if self.branches.len() >= MAX_BRANCHES || self.branches.iter().any(|known| std::ptr::eq(*known, schema)) {
            return;
        }
        self.branches.push(schema);
        for (keyword, value) in schema {
            match (&**keyword, value) {
                ("$ref", Value::String(reference)) => {
                    let pointer = reference.strip_prefix('#').map(percent_encoding::percent_decode_str);
                    let target = pointer.and_then(|pointer| self.root.pointer(&pointer.decode_utf8_lossy()));
                    target.into_iter().for_each(|target| self.add(target));
                }
                ("allOf" | "anyOf" | "oneOf", Value::Array(schemas)) => schemas.iter().for_each(|one| self.add(one)),
                ("dependentSchemas", Value::Object(schemas)) => schemas.values().for_each(|one| self.add(one)),
                ("then" | "else", _) => self.add(value),
                _ => {}
            }
        }
    }

    fn each(&self, keyword: &'static str) -> impl Iterator<Item = &'a Value> + Clone {
        self.branches.iter().filter_map(move |branch| branch.get(keyword))
    }

    fn names(&self) -> impl Iterator<Item = &'a String> {
        self.each("properties").filter_map(Value::as_object).flat_map(Map::keys)
    }

    pub fn member(&self, key: &str) -> Member<'a> {
        let named = self.each("properties").filter_map(|properties| properties.get(key));
        if named.clone().next().is_some() {
            return Member::Declared(self.narrowed(named));
        }
        // `additionalProperties: true` only says that other members are tolerated, not that they are used.
        let typed =
            self.each("additionalProperties").filter(|schema| schema.as_object().is_some_and(|it| !it.is_empty()));
        if self.names().next().is_some() && typed.clone().next().is_none() {
            return Member::Undeclared;
        }
        let patterned = self.each("patternProperties").filter_map(Value::as_object).flat_map(Map::values);
        Member::Unnamed(self.narrowed(typed.chain(patterned)))
    }

    /// The declared member that `key` differs from only in letter case.
    pub fn lookalike(&self, key: &str) -> Option<&'a str> {
        self.names().find(|name| differs_only_in_case(key, name)).map(String::as_str)
    }

    /// The schema of a list's items. The places of a tuple are not told apart.
    pub fn items(&self) -> Self {
        let schemas = self.each("items").chain(self.each("prefixItems"));
        self.narrowed(schemas.flat_map(|items| items.as_array().map_or(std::slice::from_ref(items), Vec::as_slice)))
    }
}
