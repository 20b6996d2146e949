//! Which members a tool's JSON Schema declares, at any depth.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::{Regex, RegexBuilder};
use serde_json::{Map, Value};

use crate::protocol::json::differs_only_in_case;
use crate::util::lock::Lock;

/// Bounds the work on one value, however a server's schema refers to itself.
const MAX_BRANCHES: usize = 256;
const MAX_CACHED_PATTERNS: usize = 256;
const MAX_PATTERN_BYTES: usize = 256 * 1024;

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
                || keyword == "required"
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
                    self.referenced(reference).into_iter().for_each(|it| self.add(it))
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

    pub fn names(&self) -> impl Iterator<Item = &'a String> {
        self.each("properties").filter_map(Value::as_object).flat_map(Map::keys)
    }

    pub fn member(&self, key: &str) -> Member<'a> {
        let named = self.each("properties").filter_map(|properties| properties.get(key));
        if named.clone().next().is_some() {
            return Member::Declared(self.narrowed(named));
        }
        let patterns = self.each("patternProperties").filter_map(Value::as_object).flatten();
        let patterned: Vec<_> = patterns.filter(|(pattern, _)| matches(pattern, key)).map(|(_, it)| it).collect();
        // `additionalProperties: true` only says that other members are tolerated, not that they are used.
        let others = self.each("additionalProperties");
        let typed = others.clone().filter(|schema| schema.as_object().is_some_and(|it| !it.is_empty()));
        let is_required = self.each("required").filter_map(Value::as_array).flatten().any(|name| name == key);
        let names_its_members = self.names().next().is_some()
            || (self.each("patternProperties").next().is_some() && others.clone().any(|schema| *schema == false));
        if names_its_members && !is_required && patterned.is_empty() && typed.clone().next().is_none() {
            return Member::Undeclared;
        }
        Member::Unnamed(self.narrowed(typed.chain(patterned)))
    }

    /// What a member's schema says under a keyword such as `format`, also in its branches and for its items.
    pub fn keyword_of(&self, key: &str, keyword: &str) -> Vec<&'a Value> {
        self.said(key, keyword, true)
    }

    fn said(&self, key: &str, keyword: &str, includes_items: bool) -> Vec<&'a Value> {
        let mut pending: Vec<_> = self.each("properties").filter_map(|properties| properties.get(key)).collect();
        let mut said = Vec::new();
        for _ in 0..MAX_BRANCHES {
            let Some(schema) = pending.pop() else { break };
            said.extend(schema.get(keyword));
            let branches = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|name| schema.get(name)?.as_array());
            let referenced = schema.get("$ref").and_then(|reference| self.referenced(reference.as_str()?));
            pending.extend(branches.flatten().chain(schema.get("items").filter(|_| includes_items)).chain(referenced));
        }
        said
    }

    /// The types that a member, or the items of a list, may have. It is empty if the schema does not say.
    pub fn types_of(&self, key: &str) -> Vec<&'a str> {
        type_names(self.keyword_of(key, "type")).filter(|name| !["array", "null"].contains(name)).collect()
    }

    /// The types that a member itself may have.
    pub fn own_types(&self, key: &str) -> Vec<&'a str> {
        type_names(self.said(key, "type", false)).collect()
    }

    /// The members whose default is a string.
    pub fn defaults(&self) -> impl Iterator<Item = (&'a String, &'a str)> {
        let members = self.each("properties").filter_map(Value::as_object).flatten();
        members.filter_map(|(name, schema)| Some((name, schema.get("default")?.as_str()?)))
    }

    fn referenced(&self, reference: &str) -> Option<&'a Value> {
        let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy();
        self.root.pointer(&pointer).or_else(|| find_anchor(self.root, &pointer))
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

fn type_names(said: Vec<&Value>) -> impl Iterator<Item = &str> {
    let each = said.into_iter().flat_map(|types| types.as_array().map_or(std::slice::from_ref(types), Vec::as_slice));
    each.filter_map(Value::as_str)
}

fn find_anchor<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    match schema {
        Value::Object(members) if members.get("$anchor").is_some_and(|anchor| anchor == name) => Some(schema),
        Value::Object(members) => members.values().find_map(|member| find_anchor(member, name)),
        Value::Array(items) => items.iter().find_map(|item| find_anchor(item, name)),
        _ => None,
    }
}

/// A pattern that does not compile matches nothing.
fn matches(pattern: &str, key: &str) -> bool {
    static COMPILED: LazyLock<Lock<HashMap<String, Option<Regex>>>> = LazyLock::new(Lock::default);
    let mut compiled = COMPILED.lock();
    if compiled.len() >= MAX_CACHED_PATTERNS {
        compiled.clear();
    }
    let compile = || RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build().ok();
    compiled.entry(pattern.into()).or_insert_with(compile).as_ref().is_some_and(|regex| regex.is_match(key))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_member_is_declared_by_a_pattern_by_required_and_behind_an_anchor() {
        let undeclared = |schema: Value| {
            let is_undeclared = |key: &&str| matches!(Schema::of(&schema).member(key), Member::Undeclared);
            ["id", "x-env", "other"].into_iter().filter(is_undeclared).collect::<Vec<_>>()
        };
        assert_eq!(undeclared(json!({"properties": {"id": {}}, "patternProperties": {"^x-": {}}})), ["other"]);
        assert_eq!(undeclared(json!({"properties": {"id": {}}, "required": ["x-env"]})), ["other"]);
        assert_eq!(
            undeclared(json!({"patternProperties": {"^x-": {}}, "additionalProperties": false})),
            ["id", "other"]
        );
        let anchored = json!({"$ref": "#O", "$defs": {"o": {"$anchor": "O", "properties": {"id": {}}}}});
        assert_eq!(undeclared(anchored), ["x-env", "other"]);
    }
}
