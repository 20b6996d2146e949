//! `/metrics`.

use serde_json::{Value, json};

use super::ask;
use crate::support::rig::Rig;
use crate::support::{Home, Sentinel, wait_until};

fn value(sentinel: &Sentinel, series: &str) -> Option<f64> {
    sentinel
        .get("/metrics", &[])
        .body
        .lines()
        .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[track_caller]
fn wait_for_value(sentinel: &Sentinel, series: &str, expected: f64) {
    wait_until(&format!("{series} to be {expected}"), || value(sentinel, series) == Some(expected));
}

#[test]
fn calls_are_counted_and_timed() {
    let sentinel = Rig::new().serve();
    for (tool, args) in
        [("t.echo", json!({})), ("t__echo", json!({})), ("t.fail", json!({})), ("t.echo", json!({"blocked": 1}))]
    {
        sentinel.propose(tool, args);
    }
    for (series, expected) in [
        (r#"senteniel_tool_calls_total{tool="t.echo",decision="ALLOW"}"#, 2.0),
        (r#"senteniel_tool_calls_total{tool="t.echo",decision="BLOCK"}"#, 1.0),
        ("senteniel_decision_latency_ms_count", 4.0),
        (r#"sentinel_call_outcomes_total{status="EXECUTED"}"#, 2.0),
        (r#"sentinel_call_outcomes_total{status="FAILED"}"#, 1.0),
        ("sentinel_call_duration_seconds_count", 3.0),
        ("sentinel_ledger_failed_writes_total", 0.0),
    ] {
        assert_eq!(value(&sentinel, series), Some(expected), "{series}");
    }
    assert!(value(&sentinel, "sentinel_ledger_writes_total") >= Some(7.0));
    assert!(value(&sentinel, "sentinel_ledger_commit_seconds_count") >= Some(7.0));
}

#[test]
fn gauges_follow_approvals_polls_and_children() {
    let sentinel = Rig::new().serve();
    let held = sentinel.hold("t.echo", json!({"held": 1}));
    wait_for_value(&sentinel, "sentinel_approvals_pending", 1.0);
    sentinel.deny(&held);
    wait_for_value(&sentinel, "sentinel_approvals_pending", 0.0);

    let poll =
        ask(&sentinel, r#"mutation { startPoll(server: "t", tool: "echo", until: {path: "a", is: "exists"}) { id } }"#);
    wait_for_value(&sentinel, "sentinel_polls_live", 1.0);
    ask(&sentinel, &format!("mutation {{ cancelPoll(id: {}) {{ id }} }}", poll["id"]));
    wait_for_value(&sentinel, "sentinel_polls_live", 0.0);

    assert_eq!(value(&sentinel, r#"sentinel_server_restarts_total{server="t"}"#), Some(0.0));
    sentinel.propose("t.crash", json!({}));
    wait_for_value(&sentinel, r#"sentinel_server_restarts_total{server="t"}"#, 1.0);
    wait_for_value(&sentinel, r#"sentinel_server_up{server="t"}"#, 1.0);
}

#[test]
fn neither_an_agent_nor_a_server_can_grow_or_break_the_labels() {
    let home = Home::new();
    let names: Vec<_> =
        ["a\"b\\".to_owned()].into_iter().chain((0..1049).map(|number| format!("tool{number}"))).collect();
    let tools: Vec<Value> = names.iter().map(|name| json!({"name": name, "inputSchema": {"type": "object"}})).collect();
    let sentinel = home
        .clone()
        .config(format!("[servers.s]\ncommand = '/bin/sh'\nargs = {}\n", home.listing("s", &tools)))
        .serve();
    sentinel.ready("s");
    sentinel.propose("made.up", json!({}));
    for some in names.chunks(50) {
        let call =
            |(place, name)| format!("c{place}: proposeToolCall(tool: {}) {{ decision }} ", json!(format!("s.{name}")));
        let reply = sentinel
            .graphql(&format!("mutation {{ {} }}", some.iter().enumerate().map(call).collect::<String>()), json!({}));
        assert!(reply["errors"].is_null(), "{reply}");
    }
    let page = sentinel.get("/metrics", &[]).body;
    assert_eq!(page.lines().filter(|line| line.starts_with("senteniel_tool_calls_total{")).count(), 1001);
    assert_eq!(value(&sentinel, r#"senteniel_tool_calls_total{tool="other",decision="BLOCK"}"#), Some(51.0));
    assert_eq!(value(&sentinel, r#"senteniel_tool_calls_total{tool="s.a_b_",decision="BLOCK"}"#), Some(1.0));
    assert!(!page.contains("made.up") && page.ends_with("# EOF\n"));
}
