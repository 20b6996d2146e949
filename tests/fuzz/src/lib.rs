//! The properties that the fuzz targets check.
//!
//! Most parsers are private, so this crate compiles their source files itself. Its modules have the names that those
//! files import, and stand in for the few items that would bring the whole runtime with them.

#![allow(dead_code, unused_imports, reason = "the included files hold more than their parsers")]

extern crate self as sentinel_actors;

mod catalog;
mod config;
mod documents;
mod graphql;
mod orchestrator;
mod policy;
mod poll;
mod protocol;
#[path = "../../../actors/src/redact/mod.rs"]
mod redact;
mod sandbox;
mod types;
mod util;
mod wire;

use protocol::json;

mod internal {
    pub use crate::util::spelling::nearest;
}

pub fn json(input: &[u8]) {
    choose(input, &[documents::json, documents::redaction]);
}

pub fn mcp(input: &[u8]) {
    choose(input, &[wire::framing, wire::message, wire::headers, policy::resource_uri, catalog::names]);
}

pub fn policy(input: &[u8]) {
    policy::condition(input);
}

pub fn poll(input: &[u8]) {
    choose(input, &[poll::patterns, poll::conditions]);
}

pub fn shell(input: &[u8]) {
    sandbox::shell_line(input);
}

pub fn text(input: &[u8]) {
    choose(
        input,
        &[orchestrator::tasks, orchestrator::replies, graphql::lifting, config::env_files, config::expansion],
    );
}

/// The first byte chooses the check that gets the rest. In a seed, it is the check's index as a digit.
fn choose(input: &[u8], checks: &[fn(&[u8])]) {
    if let [first, rest @ ..] = input {
        checks[usize::from(first.wrapping_sub(b'0')) % checks.len()](rest);
    }
}

/// Splits an input into lines. The last part takes all that remains, and a missing part is empty.
fn parts<const N: usize>(input: &[u8]) -> Option<[&str; N]> {
    let mut lines = str::from_utf8(input).ok()?.splitn(N, '\n');
    Some(std::array::from_fn(|_| lines.next().unwrap_or_default()))
}
