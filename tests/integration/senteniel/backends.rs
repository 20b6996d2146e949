//! `TOOL_BACKEND=mock` and `mcp_http`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::support::{Home, assert_fields, assert_mentions, data};

/// Starts a plain HTTP server that answers one request. Its thread returns that request's head and body.
pub fn plain_server(status: u16, answer: Value) -> (String, JoinHandle<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move || {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let mut head = String::new();
        while stream.read_line(&mut head).unwrap() > "\r\n".len() {}
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        stream.read_exact(&mut body).unwrap();
        let answer = answer.to_string();
        let headers =
            format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", answer.len());
        write!(stream.get_mut(), "HTTP/1.1 {status} Whatever\r\n{headers}\r\n\r\n{answer}").unwrap();
        (head, serde_json::from_slice(&body).unwrap())
    };
    (url, thread::spawn(serve))
}

#[test]
fn the_mock_answers_without_running_anything() {
    let home = Home::new().env("TOOL_BACKEND", "mock").env("POLICY_PREFIX_RULES", r#"{"gh.": {"decision": "allow"}}"#);
    let sentinel = home.serve();
    for (tool, args, result) in [
        ("fs.list_dir", json!({}), r#"["example.txt"]"#),
        ("fs.read_file", json!({"path": "/sandbox/hello.txt"}), "Hello from mock backend."),
        ("fs.read_file", json!({"path": "example.txt"}), "Example content."),
        ("fs.read_file", json!({"path": "other.txt"}), ""),
        ("gh.anything", json!({}), "[MOCK] gh.anything"),
    ] {
        assert_fields(&sentinel.propose(tool, args), json!({"decision": "ALLOW", "result": result}));
    }
    let write = sentinel.hold("fs.write_file", json!({"path": "a.txt", "content": "a"}));
    assert_eq!(sentinel.approve(&write)["result"], "OK");
    assert!(!home.path().join("sandbox/a.txt").exists());
    assert_eq!(sentinel.propose("fs.read_file", json!({"path": "/elsewhere"}))["finalStatus"], "BLOCKED");
}

#[test]
fn every_old_name_of_the_mock_is_understood() {
    for name in ["fake", "eval"] {
        let sentinel = Home::new().env("TOOL_BACKEND", name).serve();
        assert_eq!(sentinel.propose("fs.list_dir", json!({}))["result"], r#"["example.txt"]"#);
    }
}

#[test]
fn a_base_url_under_mcp_speaks_mcp_and_gets_the_default_rules() {
    let upstream = Fixture::new().extra_tools(&["read_file"]).serve_http();
    let sentinel = Home::new().env("TOOL_BACKEND", "mcp_http").env("MCP_BASE_URL", &upstream.url).serve();
    assert_fields(
        &sentinel.propose("fs.read_file", json!({"path": "a.txt"})),
        json!({"reason": "File read allowed", "result": r#"{"path":"a.txt"}"#}),
    );
    assert_eq!(sentinel.propose("fs.read_file", json!({"path": ".env"}))["finalStatus"], "BLOCKED");
    assert_eq!(
        data(sentinel.graphql("{ mcpServers { name toolPrefix baseUrl } }", json!({}))),
        json!([{"name": "sandbox", "toolPrefix": "fs.", "baseUrl": upstream.url}])
    );
}

#[test]
fn the_default_server_can_be_renamed() {
    let upstream = Fixture::new().serve_http();
    let home =
        Home::new().env("MCP_URL", &upstream.url).env("MCP_DEFAULT_NAME", "mine").env("MCP_DEFAULT_PREFIX", "my.");
    let sentinel = home.env("POLICY_PREFIX_RULES", r#"{"my.": {"decision": "ALLOW"}}"#).serve();
    assert_fields(&sentinel.propose("my.echo", json!({})), json!({"finalStatus": "EXECUTED"}));
    assert_eq!(sentinel.records()[0]["serverName"], "mine");
}

#[test]
fn any_other_base_url_is_posted_the_full_tool_name() {
    let (url, request) = plain_server(200, json!({"result": ["a.txt"]}));
    let sentinel = Home::new().env("TOOL_BACKEND", "http").env("MCP_BASE_URL", url).serve();
    let listed = sentinel.propose("fs.list_dir", json!({"path": "/sandbox"}));
    assert_fields(&listed, json!({"finalStatus": "EXECUTED", "result": r#"["a.txt"]"#}));
    let (head, body) = request.join().unwrap();
    assert_mentions(head, &["post /tools "]);
    assert_eq!(body, json!({"tool": "fs.list_dir", "args": {"path": "/sandbox"}}));
}

#[test]
fn a_plain_servers_refusal_is_a_failure_and_its_breakdown_is_unknown() {
    for (http_status, status) in [(404, "FAILED"), (500, "UNKNOWN")] {
        let (url, _) = plain_server(http_status, json!({"detail": "no such folder"}));
        let decision = Home::new().env("MCP_BASE_URL", url).serve().propose("fs.list_dir", json!({}));
        assert_fields(&decision, json!({"decision": "BLOCK", "finalStatus": status}));
        assert_mentions(&decision["reason"], &["Tool call failed: ", "no such folder"]);
    }
}

#[test]
fn mcp_http_without_a_url_means_the_built_in_files() {
    let home = Home::new().env("TOOL_BACKEND", "mcp_http");
    home.write("sandbox/real.txt", "");
    assert_eq!(home.serve().propose("fs.list_dir", json!({}))["result"], r#"["real.txt"]"#);
}
