//! OpenCode's rules on tools. It merges its files first, and then lets the last rule that matches decide.

use serde_json::Value;

use super::document;
use super::layers::Layer;

/// A pattern for tools' names, and whether it denies them.
type Rule<'a> = (&'a str, bool);

/// Returns the rules that hold for the agent that OpenCode starts with, in order.
pub(super) fn rules(layers: &[Layer]) -> Vec<Rule<'_>> {
    let trusted = || layers.iter().filter(|layer| !layer.only_narrows);
    let agent = trusted().filter_map(|layer| layer.document["default_agent"].as_str()).next_back().unwrap_or("build");
    let places: [&[&str]; 4] =
        [&["tools"], &["permission"], &["agent", agent, "tools"], &["agent", agent, "permission"]];
    let mut all = Vec::new();
    for place in places {
        let mut merged: Vec<Rule> = Vec::new();
        for rule in trusted().flat_map(|layer| table(layer, place)) {
            // A pattern that is repeated keeps its first position.
            match merged.iter_mut().find(|(pattern, _)| *pattern == rule.0) {
                Some(earlier) => *earlier = rule,
                None => merged.push(rule),
            }
        }
        all.extend(merged);
    }
    all.extend(trusted().flat_map(list));
    let others = layers.iter().filter(|layer| layer.only_narrows);
    let of_others =
        others.flat_map(|layer| places.into_iter().flat_map(|place| table(layer, place)).chain(list(layer)));
    all.extend(of_others.filter(|(_, is_denied)| *is_denied));
    all
}

fn table<'a>(layer: &'a Layer, place: &[&str]) -> Vec<Rule<'a>> {
    // A rule may be a table of patterns for the call's subject, which for a server's tool is always `*`.
    let denies = |rule: &Value| {
        rule.as_bool().map(|is_on| !is_on).or_else(|| Some(rule.as_str().or(rule["*"].as_str())? == "deny"))
    };
    match place.iter().fold(&layer.document, |value, key| &value[key]) {
        Value::String(action) => vec![("*", action == "deny")],
        Value::Object(members) => {
            let order = document::key_order(&layer.path, place).unwrap_or_default();
            let mut rules: Vec<_> =
                members.iter().filter_map(|(pattern, rule)| Some((&**pattern, denies(rule)?))).collect();
            // Where the order is not known, the rules that deny come last.
            rules.sort_by_key(|(pattern, is_denied)| (order.iter().rposition(|known| known == pattern), *is_denied));
            rules
        }
        _ => Vec::new(),
    }
}

fn list(layer: &Layer) -> impl Iterator<Item = Rule<'_>> {
    let listed = layer.document["permissions"].as_array().into_iter().flatten();
    listed
        .filter(|rule| rule["resource"].as_str().is_none_or(|resource| resource == "*"))
        .filter_map(|rule| Some((rule["action"].as_str()?, rule["effect"] == "deny")))
}
