//! Operator features: roles, pinned tools, verifiable history, and testing rules.

mod activity;
mod export;
mod isolation;
mod keys;
mod metrics;
mod pins;
mod receiver;
mod retention;
mod revocation;
mod roles;
mod routes;
mod rules;
mod sinks;
mod tampering;
mod verify;
mod webhook;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::rig::{RULES, Rig};
use crate::support::{Home, Sentinel, data, stderr, stdout};

/// Builds a rig whose config has `toml` before the standard rules.
fn rig_with(toml: &str) -> Rig {
    Rig::new().configured(&format!("{toml}\n{RULES}"))
}

fn key(name: &str) -> String {
    format!("the-long-enough-secret-of-{name}")
}

/// The agents `one` and `two`, the approver `judge` and the admin `boss`.
fn key_tables() -> String {
    let table = |(name, role)| format!("[keys.{name}]\nrole = \"{role}\"\nsecret = \"{}\"\n", key(name));
    [("one", "agent"), ("two", "agent"), ("judge", "approver"), ("boss", "admin")].map(table).concat()
}

/// Runs an operation as the admin and returns its only field.
#[track_caller]
fn ask(sentinel: &Sentinel, query: &str) -> Value {
    data(sentinel.admin(query, json!({})))
}

/// The output of a command that must succeed.
#[track_caller]
fn succeeds(home: &Home, args: &[&str]) -> String {
    let output = home.run(args);
    assert!(output.status.success(), "{args:?}: {}{}", stdout(&output), stderr(&output));
    stdout(&output)
}

/// Runs a command that must fail, and returns its standard output and standard error.
#[track_caller]
fn fails(home: &Home, args: &[&str]) -> String {
    let output = home.run(args);
    let said = stdout(&output) + &stderr(&output);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{args:?} ended with {}: {said}", output.status);
    said
}

#[track_caller]
fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in {line}"))).collect()
}

#[track_caller]
fn json_of(home: &Home, args: &[&str]) -> Value {
    serde_json::from_str(&succeeds(home, &[args, &["--json"]].concat())).unwrap()
}

#[track_caller]
fn exported(home: &Home) -> Vec<Value> {
    json_lines(&succeeds(home, &["audit", "export"]))
}

/// Asserts that each chain counts from 1 and skips nothing. Duplicate records are allowed.
#[track_caller]
fn assert_no_gaps(records: &[Value]) {
    let mut newest = BTreeMap::new();
    for record in records {
        let (node, number) = record["id"].as_str().unwrap().split_once(':').unwrap();
        let (newest, number) = (newest.entry(node).or_insert(0), number.parse::<u64>().unwrap());
        assert!(number <= *newest + 1, "{node}:{number} follows {node}:{newest}");
        *newest = number.max(*newest);
    }
}

/// Runs `work` while `callers` threads call `background` in a loop.
fn meanwhile<T>(callers: usize, background: impl Fn() + Sync, work: impl FnOnce() -> T) -> T {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _even_if_it_fails = SetOnDrop(&is_done);
        for _ in 0..callers {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    background();
                }
            });
        }
        work()
    })
}

/// Records this many blocked calls, of one record each, in few requests.
fn fill(sentinel: &Sentinel, calls: usize) {
    let call = |number| format!("c{number}: proposeToolCall(tool: \"t.echo\", args: $args) {{ finalStatus }} ");
    let query = format!("mutation($args: JSON!) {{ {} }}", (0..50).map(call).collect::<String>());
    assert_eq!(calls % 50, 0);
    for _ in 0..calls / 50 {
        let reply = sentinel.graphql(&query, json!({"args": {"blocked": 1}}));
        assert_eq!(reply["data"]["c49"]["finalStatus"], "BLOCKED", "{reply}");
    }
}
