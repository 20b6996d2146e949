//! `[[limits]]`, and the bound on held calls.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::mcp::{Client, ERAS, stopped_at, text};
use crate::support::rig::{RULES, Rig, simultaneously};
use crate::support::{Home, Sentinel, assert_mentions, data, id_of, stderr, stdout, wait_until};

const PROPOSE: &str = "mutation($tool: String!, $args: JSON!) \
    { proposeToolCall(tool: $tool, args: $args) { toolCallId finalStatus reason retryAfterMs } }";

fn rig_with(toml: &str) -> Rig {
    Rig::new().configured(&format!("{toml}\n{RULES}"))
}

/// Proposes a call as the local agent.
fn propose(sentinel: &Sentinel, tool: &str, args: Value) -> Value {
    data(sentinel.graphql(PROPOSE, json!({"tool": tool, "args": args})))
}

fn status_for_admin(sentinel: &Sentinel, tool: &str, args: Value) -> Value {
    data(sentinel.admin(PROPOSE, json!({"tool": tool, "args": args})))["finalStatus"].take()
}

fn count(calls: &[Value], field: &str, status: &str) -> usize {
    calls.iter().filter(|call| call[field] == status).count()
}

#[test]
fn a_rate_holds_exactly_under_a_burst_through_several_frontends() {
    let rig = rig_with("[[limits]]\ntool = \"t.e*\"\nrate = \"10/h\"");
    let sentinel = rig.serve();
    let clients = ERAS.map(|revision| Client::connect(&sentinel, revision));
    simultaneously(45, |place| match clients.get(place % 3) {
        Some(client) => client.call("t__echo", json!({"place": place})),
        None => propose(&sentinel, "t.echo", json!({"place": place})),
    });
    let records = sentinel.records();
    assert_eq!((count(&records, "status", "EXECUTED"), count(&records, "status", "THROTTLED")), (10, 35));
    assert_eq!(rig.received().len(), 10);
    assert_eq!(propose(&sentinel, "t.pid", json!({}))["finalStatus"], "EXECUTED");
    assert_eq!(status_for_admin(&sentinel, "t.echo", json!({})), "EXECUTED");
}

#[test]
fn a_limit_for_all_counts_every_principal_and_frontend_but_no_blocked_call() {
    let rig = rig_with("[[limits]]\ntool = \"t.*\"\nper = \"all\"\nrate = \"3/h\"");
    let sentinel = rig.serve();
    assert_eq!(propose(&sentinel, "t.echo", json!({"blocked": 1}))["finalStatus"], "BLOCKED");
    assert!(rig.home.run(&["call", "t.echo"]).status.success());
    let client = Client::connect(&sentinel, ERAS[0]);
    assert_eq!(text(&client.call("t__echo", json!({}))), "{}");
    let started = client.call("mcp_sentinel_poll", json!({"server": "t", "tool": "echo", "until": {"and": []}}));
    client.call("mcp_sentinel_attach", json!({"id": started["structuredContent"]["id"]}));

    assert_mentions(&propose(&sentinel, "t.pid", json!({}))["reason"], &["3 calls in 1h for all callers together"]);
    let refused = rig.home.run(&["call", "t.echo"]);
    assert_eq!(refused.status.code(), Some(1));
    assert_mentions(stdout(&refused), &["THROTTLED", "retry in"]);
    assert_eq!(rig.received().len(), 3);
}

#[test]
fn a_refusal_says_when_to_retry_and_a_retry_then_succeeds() {
    let sentinel = rig_with("[[limits]]\nrate = \"1/2s\"").serve();
    let client = Client::connect(&sentinel, ERAS[1]);
    let refused = std::iter::repeat_with(|| client.call("t__echo", json!({})));
    let refused = refused.take(100).find(|result| result["isError"] == true).unwrap();
    stopped_at(&refused, "THROTTLED");
    assert_mentions(text(&refused), &["retry in"]);
    let wait = refused["_meta"]["sentinel/call"]["retryAfterMs"].as_u64().unwrap();
    assert!((1..=2000).contains(&wait), "{refused}");
    // The length of this sleep is what is under test.
    std::thread::sleep(Duration::from_millis(wait));
    assert_eq!(propose(&sentinel, "t.echo", json!({}))["finalStatus"], "EXECUTED");
}

#[test]
fn concurrency_holds_exactly_under_a_burst_and_frees_up() {
    let rig = rig_with("[[limits]]\nconcurrent = 3");
    let sentinel = rig.serve();
    let decisions = std::thread::scope(|scope| {
        let burst = scope.spawn(|| simultaneously(12, |_| propose(&sentinel, "t.wait_for", rig.gated())));
        wait_until("every call to be decided", || sentinel.records().len() == 12);
        rig.open_gate();
        burst.join().unwrap()
    });
    assert_eq!((count(&decisions, "finalStatus", "EXECUTED"), rig.received().len()), (3, 3));
    assert_eq!(decisions.iter().filter(|decision| decision["retryAfterMs"] == 1000).count(), 9);
    assert_eq!(propose(&sentinel, "t.echo", json!({}))["finalStatus"], "EXECUTED");
}

#[test]
fn a_held_call_is_charged_when_proposed_and_waits_its_turn_when_approved() {
    let rig = rig_with("[[limits]]\nrate = \"2/h\"\nconcurrent = 1");
    let sentinel = rig.serve();
    let held = sentinel.hold("t.echo", json!({"held": 1}));
    std::thread::scope(|scope| {
        scope.spawn(|| sentinel.execute("t.wait_for", rig.gated()));
        wait_until("the slow call to begin", || !rig.received().is_empty());
        assert_eq!(propose(&sentinel, "t.echo", json!({"held": 2}))["finalStatus"], "THROTTLED");
        scope.spawn(|| sentinel.approve(&held));
        sentinel.wait_for_status(&held, "APPROVED");
        assert_eq!(rig.received().len(), 1);
        rig.open_gate();
    });
    sentinel.wait_for_status(&held, "EXECUTED");
}

#[test]
fn a_reload_keeps_what_was_spent_of_a_limit_that_stays() {
    let limit = "[[limits]]\ntool = \"t.echo\"\nrate = \"1/h\"\n";
    let rig = rig_with(limit);
    let sentinel = rig.serve();
    sentinel.execute("t.echo", json!({}));
    let _rig = rig.configured(&format!("[[limits]]\ntool = \"t.pid\"\nrate = \"1/h\"\n{limit}{RULES}"));
    wait_until("the reload", || sentinel.log().contains("reloaded the config"));
    let statuses = ["t.echo", "t.pid", "t.pid"].map(|tool| propose(&sentinel, tool, json!({}))["finalStatus"].take());
    assert_eq!(statuses, ["THROTTLED", "EXECUTED", "THROTTLED"]);
}

#[test]
fn max_pending_holds_exactly_for_each_principal() {
    let sentinel = rig_with("[approvals]\nmax_pending = 3").serve();
    let (held, refused): (Vec<_>, Vec<_>) =
        simultaneously(10, |place| propose(&sentinel, "t.echo", json!({"held": place})))
            .into_iter()
            .partition(|decision| decision["finalStatus"] == "PENDING");
    assert_eq!((held.len(), count(&refused, "finalStatus", "THROTTLED")), (3, 7));
    assert_mentions(&refused[0]["reason"], &["approvals.max_pending"]);
    assert!(refused[0]["retryAfterMs"].as_u64() > Some(0));
    assert_eq!(propose(&sentinel, "t.echo", json!({}))["finalStatus"], "EXECUTED");
    assert_eq!(status_for_admin(&sentinel, "t.echo", json!({"held": 1})), "PENDING");
    sentinel.deny(&id_of(&held[0]));
    sentinel.hold("t.echo", json!({"held": "next"}));
}

#[test]
fn a_limit_that_makes_no_sense_is_refused() {
    for (table, named) in [
        ("tool = \"*\"", "`rate`, `concurrent` or both"),
        ("rate = \"fast\"", "60/min"),
        ("rate = \"0/s\"", "60/min"),
        ("rate = \"5/0s\"", "60/min"),
        ("concurrent = 0", "sentinel.toml:2"),
        ("tool = \"[\"\nconcurrent = 1", "glob"),
    ] {
        let output = Home::new().config(format!("[[limits]]\n{table}\n")).run(&["serve", "--port", "0"]);
        assert_eq!(output.status.code(), Some(1));
        assert_mentions(stderr(&output), &[named]);
    }
}
