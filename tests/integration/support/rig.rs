//! An installation with one stdio server, `t`, whose calls can be counted.

use std::fs;
use std::sync::Barrier;
use std::thread;

use serde_json::{Value, json};

use super::{Home, Sentinel, http, wait_for, wait_until};
use crate::fixture::{Fixture, entries};

/// Rules that block a call with a `blocked` argument, hold one with a `held` argument, and allow the rest.
pub const RULES: &str = r#"
[[policy.rules]]
tool = "*"
when = "has(args.blocked)"
decision = "BLOCK"
reason = "Never"

[[policy.rules]]
tool = "*"
when = "has(args.held)"
decision = "APPROVAL_REQUIRED"
reason = "Ask first"

[[policy.rules]]
tool = "*"
decision = "ALLOW"
reason = "Go ahead"
"#;

pub struct Rig {
    pub home: Home,
    pub fixture: Fixture,
}

impl Rig {
    pub fn new() -> Self {
        Self::in_home(Home::new())
    }

    pub fn in_home(home: Home) -> Self {
        let fixture = Fixture::new().log_to(home.path().join("calls.jsonl"));
        Self { home, fixture }.configured(RULES)
    }

    /// Rewrites the config: the server's table, followed by `toml`.
    pub fn configured(self, toml: &str) -> Self {
        Self { home: self.home.config(self.fixture.toml("t") + toml), ..self }
    }

    #[track_caller]
    pub fn serve(&self) -> Sentinel {
        self.home.serve()
    }

    /// The arguments of every call that reached the server, oldest first.
    pub fn received(&self) -> Vec<Value> {
        entries(self.home.path().join("calls.jsonl")).into_iter().map(|call| call["arguments"].clone()).collect()
    }

    /// The raw call log, with the arguments exactly as they arrived.
    pub fn received_text(&self) -> String {
        fs::read_to_string(self.home.path().join("calls.jsonl")).unwrap_or_default()
    }

    /// Arguments with which `t.wait_for` runs until [`Self::open_gate`].
    pub fn gated(&self) -> Value {
        json!({"path": self.home.path().join("gate")})
    }

    pub fn open_gate(&self) {
        self.home.write("gate", "");
    }

    /// Waits until the only call so far has reached the server, and returns its record.
    #[track_caller]
    pub fn running_call(&self, sentinel: &Sentinel) -> Value {
        wait_until("the call to reach the server", || !self.received().is_empty());
        wait_for("the call's record", || sentinel.records().pop())
    }
}

/// Runs a mutation and returns its `ToolDecision`, or `None` if the server stopped before it answered.
pub fn attempt(sentinel: &Sentinel, mutation: &str) -> Option<Value> {
    let query = format!("mutation {{ it: {mutation} {{ toolCallId decision reason result finalStatus }} }}");
    let key = format!("Bearer {}", sentinel.admin_key);
    let body = json!({"query": query}).to_string();
    let reply = http::post(&format!("{}/graphql", sentinel.url), &[("Authorization", &key)], &body).ok()?;
    Some(super::data(reply.json()))
}

/// A mutation for [`attempt`].
pub fn proposal(tool: &str, args: &Value) -> String {
    format!("proposeToolCall(tool: {}, args: {})", json!(tool), json!(args.to_string()))
}

/// A mutation for [`attempt`].
pub fn approval(id: &str) -> String {
    format!("approveToolCall(toolCallId: {})", json!(id))
}

/// Runs `work` on `count` threads that start together.
pub fn simultaneously<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(count);
    let run = |place| {
        start.wait();
        work(place)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|place| scope.spawn(move || run(place))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
