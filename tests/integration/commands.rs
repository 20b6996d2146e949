//! `call`, `tools`, `servers` and `approvals`, with a server running and with none.

use std::process::Output;

use serde_json::{Value, json};

use crate::support::rig::Rig;
use crate::support::{Home, assert_fields, assert_mentions, column, id_of, stderr, stdout};

fn said(output: &Output) -> String {
    stdout(output) + &stderr(output)
}

#[track_caller]
fn succeeds(home: &Home, args: &[&str]) -> String {
    let output = home.run(args);
    assert!(output.status.success(), "{args:?}: {}", said(&output));
    stdout(&output)
}

#[track_caller]
fn fails(home: &Home, args: &[&str]) -> String {
    let output = home.run(args);
    assert_eq!(output.status.code(), Some(1), "{args:?}: {}", said(&output));
    said(&output)
}

#[track_caller]
fn json_of(home: &Home, args: &[&str]) -> Value {
    serde_json::from_str(&succeeds(home, &[args, &["--json"]].concat())).unwrap()
}

fn exercise_every_command(rig: &Rig) {
    let home = &rig.home;
    assert_mentions(succeeds(home, &["tools"]), &["t.echo", "t.fail"]);
    assert_fields(&json_of(home, &["servers"]), json!([{"name": "t", "state": "READY"}]));
    assert_mentions(succeeds(home, &["servers"]), &["READY"]);

    assert_mentions(succeeds(home, &["call", "t.echo", r#"{"a": 1}"#]), &[r#""a""#]);
    assert_mentions(fails(home, &["call", "t.echo", r#"{"blocked": 1}"#]), &["Never"]);
    assert_mentions(fails(home, &["call", "t.fail"]), &["it failed"]);

    let [approved, denied] =
        [r#"{"held": "first"}"#, r#"{"held": "second"}"#].map(|args| id_of(&json_of(home, &["call", "t.echo", args])));
    assert_eq!(column(&json_of(home, &["approvals", "list"]), "id"), [&*denied, &approved]);
    assert_mentions(succeeds(home, &["approvals", "list"]), &["t.echo", "first", "second"]);
    assert_mentions(succeeds(home, &["approvals", "show", &approved]), &["t.echo", "first", "Ask first"]);
    assert_mentions(succeeds(home, &["approvals", "approve", &approved]), &["first"]);
    succeeds(home, &["approvals", "deny", &denied, "--note", "not today"]);
    assert_mentions(succeeds(home, &["approvals", "show", &denied]), &["DENIED", "not today"]);
    assert_mentions(fails(home, &["approvals", "approve", &denied]), &["not pending"]);
    assert_eq!(json_of(home, &["approvals", "list"]), json!([]));
    assert_eq!(rig.received(), [json!({"a": 1}), json!({}), json!({"held": "first"})]);
}

#[test]
fn the_commands_work_with_no_server() {
    exercise_every_command(&Rig::new());
}

#[test]
fn the_commands_find_a_live_server_and_use_its_child() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    exercise_every_command(&rig);
    let child = sentinel.propose("t.pid", json!({}))["result"].clone();
    assert_eq!(json_of(&rig.home, &["call", "t.pid"])["result"], child);
}

#[test]
fn a_server_that_was_killed_is_passed_over() {
    let rig = Rig::new();
    let id = rig.serve().hold("t.echo", json!({"held": 1}));
    assert_eq!(json_of(&rig.home, &["approvals", "approve", &id])["finalStatus"], "EXECUTED");
    assert_eq!(rig.received(), [json!({"held": 1})]);
}

#[test]
fn a_server_elsewhere_is_reached_by_flag_or_variable_with_sentinel_key() {
    let sentinel = Rig::new().serve();
    let graphql = format!("{}/graphql", sentinel.url);
    let client = Home::new().env("SENTINEL_KEY", &sentinel.admin_key);
    succeeds(&client, &["call", "t.echo", "--url", &sentinel.url]);
    succeeds(&client, &["call", "t.echo", "--url", &graphql]);
    for variable in ["GATEWAY_GRAPHQL_URL", "SENTINEL_GRAPHQL_URL"] {
        succeeds(&client.clone().env(variable, &graphql), &["call", "t.echo"]);
    }
    assert_eq!(column(&json!(sentinel.records()), "principal"), ["admin"; 4]);
    assert_mentions(fails(&client.env("SENTINEL_KEY", "wrong"), &["tools", "--url", &graphql]), &["key"]);
}

#[test]
fn an_agents_key_limits_the_command_line_even_with_no_server() {
    let key = "the-long-enough-secret-of-ci";
    let home =
        Home::new().config(format!("[keys.ci]\nrole = \"agent\"\nsecret = \"{key}\"\n")).env("SENTINEL_KEY", key);
    let id = id_of(&json_of(&home, &["call", "fs.write_file", r#"{"path": "a", "content": ""}"#]));
    assert_mentions(fails(&home, &["approvals", "approve", &id]), &["approver"]);
}

#[test]
fn mistakes_are_explained() {
    let home = Home::new();
    assert_mentions(fails(&home, &["call", "fs.list_dir", "{oops"]), &["JSON"]);
    assert_mentions(fails(&home, &["call", "no.such"]), &["Unknown tool"]);
    assert_mentions(fails(&home, &["approvals", "show", "nonsense"]), &["no call nonsense"]);
    for action in ["approve", "deny"] {
        assert_mentions(fails(&home, &["approvals", action, "nonsense"]), &["not found", "approvals list"]);
    }
    assert_mentions(fails(&home, &["tools", "--url", "127.0.0.1:9"]), &["must start with http://"]);
    assert_mentions(succeeds(&home, &["tools", "fs"]), &["a server named fs"]);
    for (config, advice) in [
        ("[servers.a]\ncommand = 'no-such-program --flag'", "go in `args`"),
        ("[servers.a]\ncommand = 'x'\nimport = []", "above the first [table]"),
        ("[policy.rules]\ntool = '*'", "[[policy.rules]]"),
    ] {
        assert_mentions(fails(&Home::new().config(config), &["check"]), &[advice]);
    }
}

#[test]
fn what_an_agent_wrote_cannot_redraw_an_approvers_terminal() {
    let rig = Rig::new();
    let id = rig.serve().hold("t.echo", json!({"held": "\u{1b}[2J\u{9b}2J\r\u{202e}"}));
    for args in [&["approvals", "list"][..], &["approvals", "show", &id]] {
        let shown = succeeds(&rig.home, args);
        assert!(shown.contains("2J") && !shown.contains(['\u{1b}', '\u{9b}', '\r', '\u{202e}']), "{shown:?}");
    }
}
