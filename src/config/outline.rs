//! What a config says, and what has changed between two of them, in words that hold no secret.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::import::Entry;
use super::source::Source;

/// The values under these keys are shown. Any other may be a secret, so only its name is.
#[rustfmt::skip]
const SHOWN: &[&str] = &[
    "policy.default", "policy.protect_self", "policy.rules", "tools", "limits", "builtins", "mcp", "polls", "runs", "import",
    "approvals.hold", "approvals.expire", "approvals.max_pending", "approvals.max_grant", "registration", "public_url",
    "auth.oidc.issuer", "auth.oidc.audience", "auth.oidc.roles", "auth.oidc.client_id",
];
const SHOWN_OF_KEYS: &[&str] = &["role", "groups", "expires"];

pub fn of(source: &Source, imported: &[Entry]) -> Value {
    let mut table: toml::Table = source.parse_toml().unwrap_or_default();
    let entries = imported.iter().filter(|entry| entry.is_enabled).filter_map(|entry| entry.to_toml().ok());
    let servers = entries.filter_map(|text| text.parse::<toml::Table>().ok()?.remove("servers")?.as_table().cloned());
    table.insert("imported".into(), toml::Table::from_iter(servers.flatten()).into());
    as_json(&table.into())
}

fn as_json(value: &toml::Value) -> Value {
    match value {
        toml::Value::Table(members) => members.iter().map(|(key, member)| (key.clone(), as_json(member))).collect(),
        toml::Value::Array(items) => items.iter().map(as_json).collect(),
        toml::Value::Datetime(time) => time.to_string().into(),
        other => json!(other),
    }
}

pub fn changes(old: &Value, new: &Value) -> Vec<String> {
    let mut lines = Vec::new();
    compare(&mut Vec::new(), old, new, &mut lines);
    lines
}

fn is_shown(keys: &[&str]) -> bool {
    matches!(keys, ["keys", _, key] if SHOWN_OF_KEYS.contains(key))
        || SHOWN.iter().any(|shown| keys.starts_with(&Vec::from_iter(shown.split('.'))))
}

fn compare<'a>(keys: &mut Vec<&'a str>, old: &'a Value, new: &'a Value, lines: &mut Vec<String>) {
    if old == new {
        return;
    }
    let (name, is_either) =
        (keys.join("."), |test: fn(&Value) -> bool| [old, new].iter().all(|it| test(it) || it.is_null()));
    let is_whole_server = matches!(keys[..], ["servers" | "imported", _]) && (old.is_null() || new.is_null());
    if is_either(Value::is_object) && !is_whole_server {
        for key in BTreeSet::from_iter([old, new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys())) {
            keys.push(key);
            compare(keys, &old[key], &new[key], lines);
            keys.pop();
        }
    } else if is_shown(keys) && is_either(|list| list.get(0).is_some_and(Value::is_object)) {
        compare_lists(&name, old, new, lines);
    } else {
        lines.push(match (old, new, is_shown(keys)) {
            (Value::Null, _, true) => format!("added {name} = {new}"),
            (_, Value::Null, true) => format!("removed {name} = {old}"),
            (_, _, true) => format!("changed {name} from {old} to {new}"),
            (Value::Null, _, false) => format!("added {name}"),
            (_, Value::Null, false) => format!("removed {name}"),
            (_, _, false) => format!("changed {name}"),
        });
    }
}

/// The order of rules matters, so a change of that alone is reported too.
fn compare_lists(name: &str, old: &Value, new: &Value, lines: &mut Vec<String>) {
    let [old, new] = [old, new].map(|list| Vec::from_iter(list.as_array().into_iter().flatten().map(Value::to_string)));
    let (in_old, in_new) = (BTreeSet::from_iter(&old), BTreeSet::from_iter(&new));
    let edited = |at: usize| {
        let (before, after) =
            (old.get(at).filter(|it| !in_new.contains(it))?, new.get(at).filter(|it| !in_old.contains(it))?);
        let [before, after] = [before, after].map(|text| text.parse::<Value>().unwrap_or_default());
        (before["id"].is_string() && before["id"] == after["id"]).then_some((before, after))
    };
    // An entry that keeps its place and its id is shown by what differs.
    for (before, after) in (0..new.len()).filter_map(edited) {
        let keys =
            BTreeSet::from_iter([&before, &after].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()));
        let differing = keys.into_iter().filter(|key| before[key] != after[key]);
        lines.extend(
            differing
                .map(|key| format!("changed {name} {}: {key} from {} to {}", after["id"], before[key], after[key])),
        );
    }
    for (verb, list, other) in [("removed", &old, &in_new), ("added", &new, &in_old)] {
        let only_here =
            (1..).zip(list).filter(|(number, entry)| !other.contains(entry) && edited(number - 1).is_none());
        lines.extend(only_here.map(|(number, entry)| format!("{verb} {name} {number}: {entry}")));
    }
    if old.iter().filter(|it| in_new.contains(it)).ne(new.iter().filter(|it| in_old.contains(it))) {
        lines.push(format!("changed the order of {name}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_named_and_secrets_are_not() {
        let [one, two] = [json!({"tool": "a"}), json!({"tool": "b"})];
        let old = json!({"keys": {"kim": {"role": "agent", "secret": "s1"}}, "policy": {"rules": [one, two]}});
        let new = json!({
            "keys": {"kim": {"role": "admin", "secret": "s2"}},
            "policy": {"rules": [two, one, {"tool": "c"}]},
            "servers": {"db": {"env": {"A": "s3"}}},
        });
        let expected = [
            r#"changed keys.kim.role from "agent" to "admin""#,
            "changed keys.kim.secret",
            r#"added policy.rules 3: {"tool":"c"}"#,
            "changed the order of policy.rules",
            "added servers.db",
        ];
        assert_eq!(changes(&old, &new), expected);
        let rule = |risk: f64| json!({"policy": {"rules": [{"id": "a", "risk": risk}]}});
        assert_eq!(changes(&rule(0.5), &rule(0.9)), [r#"changed policy.rules "a": risk from 0.5 to 0.9"#]);
        assert_eq!(changes(&new, &new), [""; 0]);
    }
}
