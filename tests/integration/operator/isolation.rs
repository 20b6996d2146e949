//! Isolation beyond the role tables: reaching another's work through MCP, by repeating it, or by approving it.

use serde_json::{Value, json};

use super::{fails, key, key_tables, rig_with, succeeds};
use crate::fixture::MODERN;
use crate::support::mcp::{Client, NEWEST_LEGACY, stopped_at, text};
use crate::support::{Sentinel, assert_error_code, assert_fields, assert_mentions, data, id_of, wait_for};

const HOLD: &str = r#"mutation { proposeToolCall(tool: "t.echo", args: {held: 1, password: "hunter2hunter2"}, idempotencyKey: "k") { toolCallId } }"#;
const APPROVE: &str =
    r#"mutation($id: String!) { approveToolCall(toolCallId: $id, approvedBy: "judge") { finalStatus } }"#;

fn by(sentinel: &Sentinel, name: &str, query: &str, id: &str) -> Value {
    sentinel.with_key(&key(name), query, json!({"id": id}))
}

fn client(sentinel: &Sentinel, name: &str, revision: &'static str) -> Client {
    Client::new(sentinel, revision).with_key(&key(name)).greet()
}

#[test]
fn over_mcp_nobody_awaits_or_joins_anothers_held_call() {
    let rig = rig_with(&format!("{}[approvals]\nhold = '1ms'", key_tables()));
    let sentinel = rig.serve();
    let [one, two, boss] = ["one", "two", "boss"].map(|name| client(&sentinel, name, MODERN));
    let id = stopped_at(&one.call("t__echo", json!({"held": 1})), "PENDING");
    assert_eq!(sentinel.approve(&id)["finalStatus"], "EXECUTED");
    for other in [&two, &boss] {
        assert_mentions(text(&other.call("sentinel_await", json!({"call_id": id}))), &["no call with that id"]);
        assert_ne!(stopped_at(&other.call("t__echo", json!({"held": 1})), "PENDING"), id);
    }
    assert_eq!(text(&one.call("sentinel_await", json!({"call_id": id}))), r#"{"held":1}"#);
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn a_session_serves_only_the_key_that_opened_it() {
    let sentinel = rig_with(&key_tables()).serve();
    let one = client(&sentinel, "one", NEWEST_LEGACY);
    let mut two = Client::new(&sentinel, NEWEST_LEGACY).with_key(&key("two"));
    two.session = one.session.clone();
    let list = two.message("tools/list", json!({}));
    assert_eq!(two.send(&list).status, 404);
    assert_eq!(two.http("DELETE", &list, "").unwrap().status, 404);
    assert!(one.tool_names().contains(&"t__echo".into()));
}

#[test]
fn an_idempotency_key_is_its_agents_own() {
    let sentinel = rig_with(&key_tables()).serve();
    let [first, other, again] = ["one", "two", "one"].map(|name| id_of(&data(by(&sentinel, name, HOLD, ""))));
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn only_approvers_see_exact_arguments() {
    let sentinel = rig_with(&key_tables()).serve();
    let id = id_of(&data(by(&sentinel, "one", HOLD, "")));
    let seen_by = |name| by(&sentinel, name, "query($id: String!) { toolCall(id: $id) { args } }", &id).to_string();
    assert!(seen_by("judge").contains("hunter2"));
    assert!(!seen_by("one").contains("hunter2") && !seen_by("two").contains("hunter2"));
}

#[test]
fn nobody_approves_their_own_call_or_their_own_runs() {
    let rig = rig_with(&key_tables());
    let sentinel = rig.serve();
    let call = id_of(&data(by(&sentinel, "boss", HOLD, "")));
    let run = data(by(&sentinel, "boss", r#"mutation { startRun(task: "t.echo held=2") { id } }"#, ""));
    let of_run = wait_for("the run to be suspended", || {
        let run =
            data(by(&sentinel, "boss", "query($id: String!) { run(id: $id) { heldCallIds } }", run["id"].as_str()?));
        run["heldCallIds"][0].as_str().map(str::to_owned)
    });
    let [boss, judge] = ["boss", "judge"].map(|name| rig.home.clone().env("SENTINEL_KEY", key(name)));
    for id in [&call, &of_run] {
        assert_error_code(&by(&sentinel, "boss", APPROVE, id), "FORBIDDEN");
        assert_mentions(fails(&boss, &["approvals", "approve", id]), &["nobody may approve their own call"]);
        assert_eq!(sentinel.record(id)["status"], "PENDING");
    }
    assert!(rig.received().is_empty());
    succeeds(&judge, &["approvals", "approve", &call]);
    assert_fields(&sentinel.record(&call), json!({"status": "EXECUTED", "reviewer": "judge"}));
}

#[test]
fn an_agents_key_governs_nothing_from_the_command_line_with_no_server_running() {
    let rig = rig_with(&key_tables());
    let [one, two] = ["one", "two"].map(|name| rig.home.clone().env("SENTINEL_KEY", key(name)));
    succeeds(&one, &["call", "t.echo", r#"{"mine": 1}"#]);
    for command in [&["audit", "verify"][..], &["audit", "export"], &["policy", "list"], &["pins"]] {
        assert_mentions(fails(&two, command), &["takes the role approver", "two has the role agent"]);
    }
    assert_eq!(succeeds(&two, &["audit", "list"]), "No such calls.\n");
    assert_mentions(succeeds(&one, &["audit", "list"]), &["mine"]);
}
