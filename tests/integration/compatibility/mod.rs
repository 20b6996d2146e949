//! Servers and clients that are less tidy than the specification, and setups that users bring along.

mod catalogue;
mod children;
mod clients;
mod http_habits;
mod instances;
mod layers;
mod messages;
mod passing_faults;
mod resources;
mod setup;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::fixture::{Fixture, HttpRequest, MODERN, Quirk, entries};
use crate::support::mcp::{Client, NEWEST_LEGACY, text};
use crate::support::{
    Home, Sentinel, assert_fields, assert_mentions, column, data, stderr, stdout, wait_for, wait_until,
};

/// A whole response for an interceptor. `headers` holds complete lines.
fn response(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    let head =
        format!("HTTP/1.1 {status} -\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n", body.as_ref().len());
    Some([head.as_bytes(), body.as_ref()].concat())
}

fn answer(request: &HttpRequest, result: Value) -> String {
    json!({"jsonrpc": "2.0", "id": request.message()["id"], "result": result}).to_string()
}

fn says(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

fn is(request: &HttpRequest, method: &str) -> bool {
    request.message()["method"] == method
}

fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

/// Counts from 0.
#[derive(Default)]
struct Counter(AtomicUsize);

impl Counter {
    fn next(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst)
    }
}
