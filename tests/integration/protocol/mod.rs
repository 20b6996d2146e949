//! The whole of MCP, between clients and servers of every revision.

mod catalogue;
mod governed;
mod grid;
mod in_flight;
mod notifications;
mod questions;
mod sidesteps;
mod tasks;

use std::path::Path;

use serde_json::{Value, json};

use crate::fixture::{Fixture, HttpFixture, MODERN, Replies, entries};
use crate::support::mcp::{NEWEST_LEGACY, text};
use crate::support::{Home, Sentinel};

const ALLOW: &str = "[policy]\ndefault = \"ALLOW\"\n";
const KEYS: [&str; 2] = ["first-agent-key-0123456789abcdef0123", "second-agent-key-0123456789abcdef012"];

/// A server's name, its revision, and how it replies over HTTP if it is not a child.
type Kind<'a> = (&'a str, &'a str, Option<Replies>);

/// Both eras, on the transports that can carry a message in the middle of a call.
const BIDIRECTIONAL: [Kind; 4] = [
    ("legacy-child", NEWEST_LEGACY, None),
    ("legacy-http", NEWEST_LEGACY, Some(Replies::Sse)),
    ("modern-child", MODERN, None),
    ("modern-http", MODERN, Some(Replies::Sse)),
];

/// One Sentinel in front of featured servers. Each has a journal `NAME.journal` and a catalogue `NAME.json`.
struct Deployment {
    home: Home,
    sentinel: Sentinel,
    _upstreams: Vec<HttpFixture>,
}

impl Deployment {
    /// Starts the servers and Sentinel. `more` is TOML that is appended after the last server's table.
    fn new(kinds: &[Kind], more: &str) -> Self {
        Self::within(Home::new(), kinds, more)
    }

    fn within(home: Home, kinds: &[Kind], more: &str) -> Self {
        let (mut tables, mut upstreams) = (String::new(), Vec::new());
        for &(name, revision, replies) in kinds {
            let file = |extension| home.path().join(format!("{name}.{extension}"));
            let fixture = Fixture::new()
                .revisions(&[revision])
                .featured(name)
                .journal_to(file("journal"))
                .catalogue(file("json"));
            let upstream = replies.map(|replies| fixture.clone().replies(replies).serve_http());
            tables += &upstream.as_ref().map_or_else(|| fixture.toml(name), |upstream| upstream.toml(name));
            upstreams.extend(upstream);
        }
        let home = home.config(tables + more);
        let sentinel = home.serve();
        kinds.iter().for_each(|(name, ..)| drop(sentinel.ready(name)));
        Self { home, sentinel, _upstreams: upstreams }
    }

    /// Replaces a server's catalogue atomically, since the server may be reading it.
    fn offer(&self, server: &str, catalogue: &str) {
        let next = self.home.write("next.json", catalogue);
        std::fs::rename(next, self.home.path().join(format!("{server}.json"))).unwrap();
    }

    /// The messages with this method that a server has been sent.
    fn received(&self, server: &str, method: &str) -> Vec<Value> {
        received(&self.home.path().join(format!("{server}.journal")), method)
    }
}

fn received(journal: &Path, method: &str) -> Vec<Value> {
    entries(journal)
        .into_iter()
        .map(|entry| entry["received"].clone())
        .filter(|message| message["method"] == method)
        .collect()
}

fn key_tables() -> String {
    KEYS.iter().enumerate().map(|(n, key)| format!("[keys.agent{n}]\nrole = \"agent\"\nsecret = \"{key}\"\n")).collect()
}

/// The JSON that a tool answered as text.
#[track_caller]
fn result_json(result: &Value) -> Value {
    serde_json::from_str(text(result)).unwrap_or_else(|_| panic!("no JSON in {result}"))
}

/// Returns an elicitation request and its answer.
fn elicitation() -> (Value, Value) {
    let form = json!({"type": "object", "properties": {"colour": {"type": "string"}}});
    let params = json!({"message": "Which colour?", "requestedSchema": form, "x-unknown": 1});
    (
        json!({"method": "elicitation/create", "params": params}),
        json!({"action": "accept", "content": {"colour": "teal"}}),
    )
}
