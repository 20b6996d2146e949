//! MCP servers reached over HTTP.

use serde_json::json;

use crate::fixture::{Fixture, HttpFixture, LEGACY, MODERN, Replies, entries};
use crate::support::mcp::{Client, NEWEST_LEGACY, stopped_at, text};
use crate::support::rig::simultaneously;
use crate::support::{Home, Sentinel};

fn serve(home: &Home, upstream: &HttpFixture, more_keys: &str) -> Sentinel {
    let sentinel = home.serve_allowing(upstream.toml("s") + more_keys);
    sentinel.ready("s");
    sentinel
}

/// One fixture for each way of speaking MCP over HTTP.
fn every_kind() -> [Fixture; 6] {
    [
        Fixture::new().revisions(&LEGACY[..1]).replies(Replies::OldSse),
        Fixture::new().revisions(&LEGACY[1..2]),
        Fixture::new().replies(Replies::Sse),
        Fixture::new().revisions(&[MODERN]),
        Fixture::new().revisions(&[MODERN]).replies(Replies::Sse),
        Fixture::new().revisions(&[NEWEST_LEGACY, MODERN]),
    ]
}

#[test]
fn every_kind_of_server_is_recognised_and_called() {
    for fixture in every_kind() {
        let upstream = fixture.serve_http();
        let sentinel = serve(&Home::new(), &upstream, "");
        assert_eq!(sentinel.execute("s.echo", json!({"city": "Zürich"})), r#"{"city":"Zürich"}"#, "{fixture:?}");
    }
}

#[test]
fn a_pinned_revision_or_transport_skips_the_probe() {
    for (replies, key) in [(Replies::Json, "protocol = \"2025-06-18\""), (Replies::OldSse, "transport = \"sse\"")] {
        let upstream = Fixture::new().replies(replies).serve_http();
        let sentinel = serve(&Home::new(), &upstream, key);
        assert_eq!(sentinel.execute("s.echo", json!({})), "{}");
        assert!(!upstream.requests().iter().any(|request| request.body.contains("server/discover")), "{key}");
    }
}

#[test]
fn a_forgotten_session_is_renewed_once_and_no_call_is_lost() {
    let home = Home::new();
    let log = home.path().join("calls");
    let (forgetful, steady) = (Fixture::new().log_to(&log).serve_http(), Fixture::new().serve_http());
    let sentinel = serve(&home, &forgetful, &steady.toml("steady"));
    sentinel.ready("steady");
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    client.call("s__echo", json!({}));
    let before = (forgetful.sessions_opened(), steady.sessions_opened());

    forgetful.forget_sessions();
    simultaneously(10, |n| assert_eq!(text(&client.call("s__echo", json!({"n": n}))), format!(r#"{{"n":{n}}}"#)));
    assert_eq!((forgetful.sessions_opened(), steady.sessions_opened()), (before.0 + 1, before.1));
    assert_eq!(entries(&log).len(), 11);
}

#[test]
fn a_call_whose_reply_is_lost_is_unknown_and_never_sent_again() {
    for fixture in every_kind() {
        let home = Home::new();
        let log = home.path().join("calls");
        let upstream = fixture.log_to(&log).serve_http();
        let sentinel = serve(&home, &upstream, "");
        let client = Client::connect(&sentinel, NEWEST_LEGACY);
        // This call leaves a pooled connection, which is where an HTTP library is most likely to retry.
        client.call("s__echo", json!({}));

        let id = stopped_at(&client.call("s__crash", json!({})), "UNKNOWN");
        assert_eq!(sentinel.record(&id)["status"], "UNKNOWN");
        assert_eq!(text(&client.call("s__echo", json!({}))), "{}");
        let names: Vec<_> = entries(&log).iter().map(|call| call["name"].clone()).collect();
        assert_eq!(names, ["echo", "crash", "echo"]);
    }
}

#[test]
fn a_call_that_outlasts_its_timeout_is_unknown() {
    let upstream = Fixture::new().serve_http();
    let sentinel = serve(&Home::new(), &upstream, "timeout = \"1s\"");
    let outcome = sentinel.propose("s.hang", json!({}));
    assert_eq!(outcome["finalStatus"], "UNKNOWN");
    assert!(outcome["reason"].as_str().unwrap().contains("1s"), "{outcome}");
}

#[test]
fn unknown_param_headers_are_forwarded_unless_the_config_sets_them() {
    let upstream = Fixture::new().revisions(&[MODERN]).serve_http();
    let sentinel = serve(&Home::new(), &upstream, "headers = { Mcp-Param-Tenant = 'configured' }");
    let body = Client::new(&sentinel, MODERN).call_message("s__echo", json!({})).to_string();
    let headers = [
        ("MCP-Protocol-Version", MODERN),
        ("Mcp-Method", "tools/call"),
        ("Mcp-Name", "s__echo"),
        ("Mcp-Param-Zone", "=?base64?esO8cmljaA==?="),
        ("Mcp-Param-Tenant", "chosen"),
    ];
    let response = sentinel.post("/mcp", &headers, &body);
    assert_eq!(response.status, 200, "{response:?}");
    let call = upstream.requests().into_iter().find(|request| request.headers.contains_key("mcp-param-zone")).unwrap();
    assert_eq!(
        [&call.headers["mcp-param-zone"], &call.headers["mcp-param-tenant"]],
        ["=?base64?esO8cmljaA==?=", "configured"]
    );
}

#[test]
fn configured_headers_go_upstream_and_the_caller_s_key_does_not() {
    let upstream = Fixture::new().serve_http();
    let sentinel = serve(&Home::new(), &upstream, "headers = { Authorization = \"Bearer for-the-upstream\" }");
    let client = Client::new(&sentinel, NEWEST_LEGACY).with_key(&sentinel.admin_key).greet();
    assert_eq!(text(&client.call("s__echo", json!({}))), "{}");
    for request in upstream.requests() {
        assert_eq!(request.headers["authorization"], "Bearer for-the-upstream");
        assert!(!format!("{request:?}").contains(&sentinel.admin_key));
    }
}

#[test]
fn calls_reuse_connections() {
    for replies in [Replies::Json, Replies::Sse] {
        let upstream = Fixture::new().replies(replies).serve_http();
        let sentinel = serve(&Home::new(), &upstream, "");
        let before = upstream.connections_accepted();
        // One connection to Sentinel keeps all calls on one worker thread's pool, on any number of cores.
        let agent = crate::support::http::agent();
        let query = json!({"query": r#"mutation { proposeToolCall(tool: "s.echo") { finalStatus } }"#}).to_string();
        for _ in 0..60 {
            let reply = agent.post(format!("{}/graphql", sentinel.url)).content_type("application/json").send(&query);
            assert!(reply.unwrap().body_mut().read_to_string().unwrap().contains("EXECUTED"));
        }
        let opened = upstream.connections_accepted() - before;
        assert!(opened <= 15, "60 calls opened {opened} connections with {replies:?} replies");
    }
}

#[test]
fn tls_reaches_only_a_server_whose_certificate_is_trusted() {
    let (trusted, stranger) = (Fixture::new().tls().serve_http(), Fixture::new().tls().serve_http());
    let home = Home::new();
    let authorities = home.write("trusted.pem", &trusted.certificate);
    let sentinel = serve(&home.env("SSL_CERT_FILE", authorities), &trusted, &stranger.toml("stranger"));
    assert_eq!(sentinel.execute("s.echo", json!({"a": 1})), r#"{"a":1}"#);

    let refused = sentinel.propose("stranger.echo", json!({}));
    assert_eq!(refused["finalStatus"], "FAILED");
    assert!(refused["reason"].as_str().unwrap().contains("certificate"), "{refused}");
    assert!(stranger.requests().is_empty());
}
