//! Malformed, oversized and over-nested GraphQL: each gets a specific error, and the server carries on.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::{Home, Sentinel, TIMEOUT, assert_mentions, data};

const PROPOSE: &str = r#"mutation($args: JSON!) { proposeToolCall(tool: \"fs.list_dir\", args: $args) { result } }"#;

#[track_caller]
fn assert_refused(sentinel: &Sentinel, body: &str, cause: &str) {
    let response = sentinel.post("/graphql", &[], body);
    assert!((400..500).contains(&response.status), "{response:?}");
    assert_mentions(response.json()["errors"][0]["message"].to_string().to_lowercase(), &[cause]);
    assert_eq!(data(sentinel.graphql("{ runs { id } }", json!({}))), json!([]));
}

fn query(text: &str) -> String {
    json!({"query": text}).to_string()
}

#[test]
fn a_malformed_body_is_refused() {
    let sentinel = Home::new().serve();
    for (body, cause) in [
        ("", "json"),
        ("{\"query\": ", "json"),
        ("{}", "query"),
        (r#"{"query": 7}"#, "query"),
        (r#"{"query": "{ ping }", "variables": [1]}"#, "variables"),
        (r#"{"query": "{ ping }", "query": "{ runs { id } }"}"#, "duplicate"),
    ] {
        assert_refused(&sentinel, body, cause);
    }
}

#[test]
fn a_malformed_document_is_refused() {
    let sentinel = Home::new().serve();
    for (text, cause) in [
        ("{ ping", "end of input"),
        ("{ pong }", "pong"),
        (r#"{ runs(limit: "many") { id } }"#, "limit"),
        ("{ ...a } fragment a on Query { ...a }", "fragment"),
        ("query a { ping } query b { ping }", "operation"),
        ("mutation($tool: String!) { proposeToolCall(tool: $tool) { result } }", "$tool"),
    ] {
        assert_refused(&sentinel, &query(text), cause);
    }
}

#[test]
fn duplicate_keys_in_a_variable_are_refused() {
    let body = format!(r#"{{"query": "{PROPOSE}", "variables": {{"args": {{"path": "a", "p\u0061th": "b"}}}}}}"#);
    assert_refused(&Home::new().serve(), &body, "duplicate");
}

#[test]
fn duplicate_keys_in_an_inline_object_block_the_call() {
    let call =
        r#"mutation { proposeToolCall(tool: "fs.list_dir", args: {path: ".", path: "."}) { reason finalStatus } }"#;
    let decision = data(Home::new().serve().graphql(call, json!({})));
    assert_eq!(decision, json!({"reason": "Invalid JSON in args", "finalStatus": "BLOCKED"}));
}

#[test]
fn over_nested_json_is_refused_by_the_name_of_its_bound() {
    let sentinel = Home::new().serve();
    for depth in [129, 100_000] {
        let nested = "[".repeat(depth) + &"]".repeat(depth);
        let body = format!(r#"{{"query": "{PROPOSE}", "variables": {{"args": {{"a": {nested}}}}}}}"#);
        assert_refused(&sentinel, &body, "128");
    }
}

#[test]
fn an_over_nested_or_overgrown_document_is_refused() {
    let sentinel = Home::new().serve();
    let nested = |open: &str, core: &str, close: &str| open.repeat(50_000) + core + &close.repeat(50_000);
    let inline = |args| format!(r#"mutation {{ proposeToolCall(tool: "fs.list_dir", args: {args}) {{ result }} }}"#);
    let doubling: String = (0..40).map(|n| format!("fragment f{n} on Query {{ ...f{0} ...f{0} }} ", n + 1)).collect();
    for text in [
        nested("{ a ", "", "}"),
        inline(nested("{a: ", "1", "}")),
        format!("{{ runs(limit: {}) {{ id }} }}", nested("[", "1", "]")),
        format!("query($a: {}) {{ ping }}", nested("[", "Int", "]")),
        format!("{{ {} }}", "ping ".repeat(50_000)),
        format!("{{ ...f0 }} {doubling} fragment f40 on Query {{ ping }}"),
    ] {
        let response = sentinel.post("/graphql", &[], &query(&text));
        assert_eq!(response.status, 400, "{text:.60}");
        let message = response.json()["errors"][0]["message"].to_string().to_lowercase();
        assert!(["deep", "depth", "token", "fields", "nest"].iter().any(|bound| message.contains(bound)), "{message}");
    }
    assert_eq!(data(sentinel.graphql("{ runs { id } }", json!({}))), json!([]));
}

#[test]
fn an_oversized_body_is_refused_before_it_is_sent() {
    let sentinel = Home::new().serve();
    let address = sentinel.url.trim_start_matches("http://");
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    let headers = format!("Host: {address}\r\nContent-Type: application/json\r\nContent-Length: {}", (16 << 20) + 1);
    write!(stream, "POST /graphql HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
    let mut response = Vec::new();
    BufReader::new(stream).read_until(b'}', &mut response).unwrap();
    assert_mentions(String::from_utf8(response).unwrap(), &["HTTP/1.1 413", "16"]);
    assert_eq!(data(sentinel.graphql("{ ping }", json!({}))), "pong");
}

#[test]
fn a_huge_batch_is_refused() {
    let batch = format!("[{}]", vec![query("{ ping }"); 10_000].join(","));
    assert_refused(&Home::new().serve(), &batch, "batch");
}
