//! Approval from MCP clients that know nothing about it.

use std::fs;

use serde_json::{Value, json};

use crate::fixture::{Fixture, MODERN, entries};
use crate::support::mcp::{Client, ERAS, NEWEST_LEGACY, OpenRequest, reply, stopped_at, text};
use crate::support::rig::simultaneously;
use crate::support::{Home, Sentinel, wait_for, wait_until};

const SHORT_HOLD: &str = "hold = \"300ms\"";
const LONG_HOLD: &str = "hold = \"50s\"";
const HOLD_ALL: &str = "[[policy.rules]]\ntool = \"s.*\"\ndecision = \"APPROVAL_REQUIRED\"\n";

/// A Sentinel that holds every call to the server `s`.
struct Deployment {
    home: Home,
    sentinel: Sentinel,
}

impl Deployment {
    fn open(approvals: &str) -> Self {
        Self::start(Home::new(), approvals, HOLD_ALL)
    }

    fn start(home: Home, approvals: &str, rules: &str) -> Self {
        let server = Fixture::new().extra_tools(&["pay", "refund"]).log_to(home.path().join("calls"));
        let server = server.described_by(home.path().join("description")).toml("s");
        let home = home.config(format!("{server}[approvals]\n{approvals}\n{rules}"));
        let sentinel = home.serve();
        sentinel.ready("s");
        Self { home, sentinel }
    }

    fn restart(self, rules: &str) -> Self {
        self.sentinel.terminate();
        Self::start(self.home, SHORT_HOLD, rules)
    }

    fn client(&self, revision: &'static str) -> Client {
        Client::connect(&self.sentinel, revision)
    }

    /// The arguments of each call that reached the server.
    fn executed(&self) -> Vec<Value> {
        entries(self.home.path().join("calls")).iter().map(|call| call["arguments"].clone()).collect()
    }

    fn pending_call(&self) -> String {
        let pending = || self.sentinel.records().into_iter().find(|call| call["status"] == "PENDING");
        wait_for("a call to be held", pending)["id"].as_str().unwrap().to_owned()
    }
}

/// Starts a call that asks for progress. Returns the request's id and the open request.
fn begin(client: &Client, tool: &str, arguments: Value) -> (Value, OpenRequest) {
    let mut message = client.call_message(tool, arguments);
    message["params"]["_meta"]["progressToken"] = json!(7);
    (message["id"].clone(), client.begin(&message))
}

fn hold(client: &Client, tool: &str, arguments: Value) -> String {
    stopped_at(&client.call(tool, arguments), "PENDING")
}

fn await_call(client: &Client, id: &str) -> Value {
    client.call("sentinel_await", json!({"call_id": id}))
}

#[test]
fn a_call_approved_during_the_hold_reports_progress_and_then_simply_answers() {
    let deployment = Deployment::open(LONG_HOLD);
    for revision in ERAS {
        let gate = deployment.home.write(revision, "");
        let (_, mut call) = begin(&deployment.client(revision), "s__wait_for", json!({"path": gate}));
        let mut message = call.next_event();
        deployment.sentinel.approve(&deployment.pending_call());
        let mut progress = Vec::new();
        while message["method"] == "notifications/progress" {
            assert_eq!(message["params"]["progressToken"], 7);
            progress.push(message["params"]["progress"].as_f64().unwrap());
            message = call.next_event();
        }
        assert!(!progress.is_empty() && progress.is_sorted_by(|a, b| a < b), "{progress:?}");
        assert_eq!(text(&message["result"]), json!({"path": gate}).to_string());
        assert_ne!(message["result"]["isError"], true);
    }
    assert_eq!(deployment.executed().len(), ERAS.len());
}

#[test]
fn a_call_denied_during_the_hold_says_so() {
    let deployment = Deployment::open(LONG_HOLD);
    let (_, call) = begin(&deployment.client(NEWEST_LEGACY), "s__pay", json!({}));
    let id = deployment.pending_call();
    let deny = r#"mutation($id: String!) { denyToolCall(toolCallId: $id, note: "over budget") { finalStatus } }"#;
    deployment.sentinel.admin(deny, json!({"id": id}));
    let result = call.result();
    assert_eq!(stopped_at(&result, "DENIED"), id);
    assert!(text(&result).contains("over budget"), "{result}");
    assert!(deployment.executed().is_empty());
}

#[test]
fn after_the_hold_the_model_is_told_how_to_go_on() {
    let deployment = Deployment::open(SHORT_HOLD);
    for revision in ERAS {
        let client = deployment.client(revision);
        assert!(client.tool_names().contains(&"sentinel_await".into()));
        let pending = client.call("s__pay", json!({"amount": 10}));
        let id = stopped_at(&pending, "PENDING");
        assert!(text(&pending).contains(&id) && text(&pending).contains("sentinel_await"), "{pending}");
        assert_eq!(stopped_at(&await_call(&client, &id), "PENDING"), id);

        deployment.sentinel.approve(&id);
        assert_eq!(text(&await_call(&client, &id)), r#"{"amount":10}"#);
    }
    assert_eq!(deployment.executed().len(), ERAS.len());
}

#[test]
fn a_held_call_and_its_result_outlive_restarts() {
    let deployment = Deployment::open(SHORT_HOLD);
    let id = hold(&deployment.client(NEWEST_LEGACY), "s__pay", json!({"amount": 10}));
    let deployment = deployment.restart(HOLD_ALL);
    assert_eq!(hold(&deployment.client(NEWEST_LEGACY), "s__pay", json!({"amount": 10})), id);
    assert_eq!(deployment.sentinel.approve(&id)["finalStatus"], "EXECUTED");
    let deployment = deployment.restart(HOLD_ALL);
    assert_eq!(text(&await_call(&deployment.client(MODERN), &id)), r#"{"amount":10}"#);
    assert_eq!(deployment.executed(), [json!({"amount": 10})]);
}

#[test]
fn expiry_is_not_denial() {
    let deployment = Deployment::open(&format!("{LONG_HOLD}\nexpire = \"300ms\""));
    let id = stopped_at(&deployment.client(NEWEST_LEGACY).call("s__pay", json!({})), "EXPIRED");
    assert_eq!(deployment.sentinel.record(&id)["status"], "EXPIRED");
    assert!(deployment.executed().is_empty());
}

#[test]
fn retries_join_the_held_call_until_its_outcome_is_collected() {
    let deployment = Deployment::open(SHORT_HOLD);
    let clients = ERAS.map(|revision| deployment.client(revision));
    let spellings = [r#"{"to":"a","amount":10}"#, r#"{ "amount": 10, "to": "\u0061" }"#];
    let retry = |n: usize| reply(&clients[n % 2].call_raw("s__pay", spellings[n / 2 % 2]))["result"].take();
    let ids = simultaneously(8, |n| stopped_at(&retry(n), "PENDING"));
    assert!(ids.iter().all(|id| *id == ids[0]), "{ids:?}");
    assert_eq!(deployment.sentinel.records().len(), 1);

    deployment.sentinel.approve(&ids[0]);
    assert!(spellings.contains(&text(&retry(3))));
    assert_ne!(stopped_at(&retry(0), "PENDING"), ids[0]);
    assert_eq!(deployment.executed().len(), 1);
}

#[test]
fn simultaneous_approvals_and_awaits_run_the_call_once() {
    let deployment = Deployment::open(SHORT_HOLD);
    let client = deployment.client(NEWEST_LEGACY);
    let id = hold(&client, "s__pay", json!({"amount": 10}));
    let approve = "mutation($id: String!) { approveToolCall(toolCallId: $id) { finalStatus } }";
    simultaneously(8, |n| {
        if n % 2 == 0 {
            deployment.sentinel.admin(approve, json!({"id": id}));
        } else {
            wait_until("the result", || text(&await_call(&client, &id)) == r#"{"amount":10}"#);
        }
    });
    assert_eq!(text(&await_call(&client, &id)), r#"{"amount":10}"#);
    assert_eq!(deployment.executed(), [json!({"amount": 10})]);
}

#[test]
fn an_approval_covers_no_other_arguments_tool_or_caller() {
    let deployment = Deployment::open(SHORT_HOLD);
    let client = deployment.client(NEWEST_LEGACY);
    let other = Client::new(&deployment.sentinel, NEWEST_LEGACY).with_key(&deployment.sentinel.admin_key).greet();
    let id = hold(&client, "s__pay", json!({"amount": 10}));
    deployment.sentinel.approve(&id);

    assert_ne!(hold(&client, "s__pay", json!({"amount": 1000})), id);
    assert_ne!(hold(&client, "s__refund", json!({"amount": 10})), id);
    assert_ne!(hold(&other, "s__pay", json!({"amount": 10})), id);
    assert_eq!(text(&client.call("s__pay", json!({"amount": 10}))), r#"{"amount":10}"#);
    assert_eq!(deployment.executed(), [json!({"amount": 10})]);
}

#[test]
fn another_caller_s_call_cannot_be_awaited() {
    let deployment = Deployment::open(SHORT_HOLD);
    let owner = Client::new(&deployment.sentinel, NEWEST_LEGACY).with_key(&deployment.sentinel.admin_key).greet();
    let id = hold(&owner, "s__pay", json!({}));
    let stranger = deployment.client(NEWEST_LEGACY);
    for arguments in [json!({"call_id": id}), json!({"call_id": "nonsense"}), json!({})] {
        let result = stranger.call("sentinel_await", arguments);
        assert!(result["isError"] == true && result["_meta"]["sentinel/call"].is_null(), "{result}");
    }
}

#[test]
fn policy_is_asked_again_before_an_approved_call_runs() {
    let deployment = Deployment::open(SHORT_HOLD);
    let id = hold(&deployment.client(NEWEST_LEGACY), "s__pay", json!({}));
    let deployment =
        deployment.restart(&format!("[[policy.rules]]\ntool = \"s.pay\"\ndecision = \"BLOCK\"\n{HOLD_ALL}"));
    deployment.sentinel.approve(&id);
    assert_eq!(stopped_at(&await_call(&deployment.client(NEWEST_LEGACY), &id), "BLOCKED"), id);
    assert!(deployment.executed().is_empty());
}

#[test]
fn an_approval_lapses_if_the_tool_s_definition_has_changed() {
    let deployment = Deployment::open(SHORT_HOLD);
    let id = hold(&deployment.client(NEWEST_LEGACY), "s__pay", json!({}));
    deployment.home.write("description", "Pays twice");
    let deployment = deployment.restart(HOLD_ALL);
    deployment.sentinel.approve(&id);
    let result = await_call(&deployment.client(NEWEST_LEGACY), &id);
    assert_eq!(stopped_at(&result, "BLOCKED"), id);
    assert!(text(&result).contains("definition"), "{result}");
    assert!(deployment.executed().is_empty());
}

#[test]
fn an_approved_call_that_is_still_running_is_joined_and_not_run_again() {
    let deployment = Deployment::open(SHORT_HOLD);
    let (client, gate) = (deployment.client(NEWEST_LEGACY), deployment.home.path().join("gate"));
    let arguments = json!({"path": gate});
    let id = hold(&client, "s__wait_for", arguments.clone());
    std::thread::scope(|scope| {
        scope.spawn(|| deployment.sentinel.approve(&id));
        wait_until("the call to arrive", || deployment.executed().len() == 1);
        assert_eq!(stopped_at(&client.call("s__wait_for", arguments.clone()), "RUNNING"), id);
        fs::write(&gate, "").unwrap();
    });
    assert_eq!(text(&client.call("s__wait_for", arguments.clone())), arguments.to_string());
    assert_eq!(deployment.executed().len(), 1);
}

#[test]
fn a_legacy_cancel_during_the_hold_cancels_the_call() {
    let deployment = Deployment::open(LONG_HOLD);
    let client = deployment.client(NEWEST_LEGACY);
    let (request, _still_connected) = begin(&client, "s__pay", json!({}));
    let id = deployment.pending_call();
    client.notify("notifications/cancelled", json!({"requestId": request}));
    deployment.sentinel.wait_for_status(&id, "CANCELLED");
    assert!(deployment.executed().is_empty());
}

#[test]
fn a_modern_disconnect_during_the_hold_cancels_the_call() {
    let deployment = Deployment::open("hold = \"10m\"");
    let client = deployment.client(MODERN);
    let with_progress = || begin(&client, "s__pay", json!({})).1;
    let without = || client.begin(&client.call_message("s__pay", json!({})));
    for start in [&with_progress as &dyn Fn() -> OpenRequest, &without] {
        let call = start();
        let id = deployment.pending_call();
        drop(call);
        deployment.sentinel.wait_for_status(&id, "CANCELLED");
    }
    assert!(deployment.executed().is_empty());
}

#[test]
fn a_legacy_disconnect_neither_cancels_the_call_nor_collects_its_outcome() {
    let deployment = Deployment::open(LONG_HOLD);
    let client = deployment.client(NEWEST_LEGACY);
    let (_, call) = begin(&client, "s__pay", json!({"amount": 10}));
    let id = deployment.pending_call();
    call.hang_up();
    let client = deployment.client(NEWEST_LEGACY);
    assert_eq!(deployment.sentinel.approve(&id)["finalStatus"], "EXECUTED");
    assert_eq!(text(&client.call("s__pay", json!({"amount": 10}))), r#"{"amount":10}"#);
    assert_eq!(deployment.executed().len(), 1);
}

#[test]
fn a_retry_joins_its_held_call_even_after_policy_has_come_to_allow_it() {
    let deployment = Deployment::open(SHORT_HOLD);
    let id = hold(&deployment.client(MODERN), "s__pay", json!({"amount": 10}));
    let deployment = deployment.restart("[policy]\ndefault = \"ALLOW\"\n");
    let client = deployment.client(MODERN);
    assert_eq!(hold(&client, "s__pay", json!({"amount": 10})), id);
    assert_eq!(text(&client.call("s__pay", json!({"amount": 20}))), r#"{"amount":20}"#);
    deployment.sentinel.approve(&id);
    assert_eq!(text(&client.call("s__pay", json!({"amount": 10}))), r#"{"amount":10}"#);
    assert_eq!(deployment.executed(), [json!({"amount": 20}), json!({"amount": 10})]);
}
