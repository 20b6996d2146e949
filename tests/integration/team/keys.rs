//! The viewer role, and keys that expire and rotate.

use std::time::Duration;

use sentinel_actors::Timestamp;
use serde_json::{Value, json};

use super::{Team, config, home_with, key, secret};
use crate::support::websocket::Socket;
use crate::support::{Home, assert_error_code, assert_mentions, data, stderr, stdout};

#[test]
fn a_viewer_reads_everything_redacted_and_changes_nothing() {
    let sentinel = home_with("[[policy.rules]]\ntool = '*'\ndecision = 'ALLOW'").serve();
    let id = sentinel.held("/a");
    let state = "{ pendingApprovals { id } policyRules { hits } mcpServers { state } auditRecords configStatus { version } changes { id } }";
    assert_mentions(&sentinel.ask("eye", state)["data"]["pendingApprovals"], &[&id]);
    assert_eq!(sentinel.get("/metrics", &[("Authorization", &format!("Bearer {}", secret("eye")))]).status, 200);
    for refused in [
        format!("{{ toolCall(id: \"{id}\") {{ args }} }}"),
        format!("{{ toolCall(id: \"{id}\") {{ preview {{ diffs {{ diff }} }} }} }}"),
        format!("mutation {{ approveToolCall(toolCallId: \"{id}\") {{ reason }} }}"),
        format!("mutation {{ denyToolCalls(toolCallIds: [\"{id}\"]) {{ reason }} }}"),
        format!("mutation {{ cancelToolCall(toolCallId: \"{id}\") {{ reason }} }}"),
        r#"mutation { proposeToolCall(tool: "s.send") { reason } }"#.into(),
        r#"mutation { startRun(task: "s.send") { id } }"#.into(),
        r#"mutation { acceptToolChange(serverName: "s", toolName: "send") }"#.into(),
    ] {
        assert_error_code(&sentinel.ask("eye", &refused), "FORBIDDEN");
    }
    assert_mentions(
        stdout(&sentinel.home.clone().env("SENTINEL_KEY", secret("eye")).run(&["approvals", "show", &id])),
        &["PENDING"],
    );

    sentinel.decide("kim", "approve", &id, "note: null");
    let outcome = |who| data(sentinel.ask(who, &format!("{{ awaitToolCall(toolCallId: \"{id}\") {{ result }} }}")));
    assert_eq!([outcome("bot"), outcome("eye")], [json!({"result": "done"}), json!({"result": null})]);
}

#[test]
fn a_viewer_gets_a_polls_redacted_arguments_and_none_of_its_results() {
    let sentinel = home_with("when = 'false'\n[policy]\ndefault = 'ALLOW'").serve();
    let start = r#"mutation { startPoll(server: "s", tool: "send", args: {token: "hunter2"}, until: {is: "eq", value: "done"}) { id } }"#;
    data(sentinel.ask("bot", start));
    let poll = |who| data(sentinel.ask(who, "{ polls { argsRedacted result log { result } } }"))[0].clone();
    crate::support::wait_until("the poll to end", || poll("bot")["result"] == "done");
    assert_eq!(poll("eye"), json!({"argsRedacted": {"token": "***REDACTED***"}, "result": null, "log": []}));
}

#[test]
fn a_key_stops_at_its_time_with_no_reload() {
    let sentinel = home_with("").serve();
    let (id, socket) = (sentinel.held("/a"), Socket::connect(&sentinel, Some(&secret("bot"))));
    let expiring = key("bot", "agent", &format!("expires = {}", Timestamp::now() + Duration::from_secs(3)));
    sentinel.reload(&config(&sentinel.home, "").replace(&key("bot", "agent", ""), &expiring));
    assert_eq!(socket.close_code(), 4403);
    assert_mentions(sentinel.ask("bot", "{ ping }"), &["That key has expired"]);
    assert_mentions(&sentinel.wait_for_status(&id, "CANCELLED")["detail"], &["the key bot has expired"]);
    let unclear = Home::new().config(key("bot", "agent", "expires = '01/02/2031'"));
    assert_mentions(stderr(&unclear.run(&["check"])), &["sentinel.toml:4:", "write the year first"]);
}

#[test]
fn a_taken_name_is_refused_and_a_rotated_key_has_two_secrets() {
    let home = Home::new().config("");
    let new = |args: &[&str]| -> Value {
        serde_json::from_str(&stdout(&home.run(&[&["key", "new", "kim", "--json"], args].concat()))).unwrap()
    };
    assert_mentions(stderr(&home.run(&["key", "new", "kim", "--rotate"])), &["no key named kim"]);
    let first = new(&["--role", "approver", "--group", "dba", "--expires", "2999-06-30"]);
    home.write("sentinel.toml", first["config"].as_str().unwrap());
    let refused = home.run(&["key", "new", "kim"]);
    assert_eq!((refused.status.code(), &*stdout(&refused)), (Some(1), ""));

    let second = new(&["--rotate"]);
    assert_mentions(second["config"].as_str().unwrap(), &["approver", "dba", "2999-06-30"]);
    home.write("sentinel.toml", second["config"].as_str().unwrap());
    let sentinel = home.serve();
    for made in [first, second] {
        assert_eq!(
            data(sentinel.with_key(made["key"].as_str().unwrap(), "{ viewer { name } }", json!({}))),
            json!({"name": "kim"})
        );
    }
}
