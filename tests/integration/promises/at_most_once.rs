//! Races, retries and deadlines: none runs a call twice.

use std::thread;

use serde_json::{Value, json};

use crate::support::rig::{RULES, Rig, attempt, proposal, simultaneously};
use crate::support::{Sentinel, assert_error_code, assert_fields, assert_mentions, data, id_of};

pub fn propose_with_key(sentinel: &Sentinel, key: &str, args: Value) -> Value {
    let query = r#"mutation($key: String, $args: JSON!) {
        proposeToolCall(tool: "t.echo", args: $args, idempotencyKey: $key) { toolCallId finalStatus result } }"#;
    sentinel.graphql(query, json!({"key": key, "args": args}))
}

fn approve_twenty_times(rig: &Rig, nodes: &[Sentinel]) {
    let args = json!({"held": 1, "password": "correct horse", "nested": [{"apiKey": "battery staple"}]});
    let id = nodes[0].hold("t.echo", args.clone());
    let decisions = simultaneously(20, |place| nodes[place % nodes.len()].approve(&id));
    let (won, lost): (Vec<_>, Vec<_>) = decisions.iter().partition(|decision| decision["decision"] == "ALLOW");
    assert_fields(&json!(won), json!([{"finalStatus": "EXECUTED", "result": args.to_string()}]));
    lost.iter().for_each(|decision| assert_mentions(&decision["reason"], &["Tool call is not pending"]));
    assert_eq!(rig.received(), [args]);
}

#[test]
fn twenty_simultaneous_approvals_run_a_call_once() {
    let rig = Rig::new();
    approve_twenty_times(&rig, &[rig.serve()]);
}

#[test]
fn twenty_simultaneous_approvals_on_two_nodes_run_a_call_once() {
    let rig = Rig::new();
    approve_twenty_times(&rig, &simultaneously(2, |_| rig.serve()));
}

#[test]
fn of_an_approval_and_a_denial_that_race_one_wins() {
    let rig = Rig::new();
    let nodes = [rig.serve(), rig.serve()];
    for round in 0..6 {
        let args = json!({"held": round});
        let id = nodes[round % 2].hold("t.echo", args.clone());
        let decisions = simultaneously(2, |place| if place == 0 { nodes[0].approve(&id) } else { nodes[1].deny(&id) });
        let (ran, denied) = (decisions[0]["finalStatus"] == "EXECUTED", decisions[1]["finalStatus"] == "DENIED");
        assert_ne!(ran, denied, "{decisions:?}");
        assert_eq!(rig.received().contains(&args), ran);
    }
}

#[test]
fn simultaneous_proposals_with_one_idempotency_key_are_one_call() {
    let rig = Rig::new();
    let nodes = [rig.serve(), rig.serve()];
    let decisions = simultaneously(20, |place| data(propose_with_key(&nodes[place % 2], "k", json!({"a": 1}))));
    let first = json!({"toolCallId": decisions[0]["toolCallId"], "finalStatus": "EXECUTED", "result": r#"{"a":1}"#});
    assert_eq!(decisions, vec![first; 20]);
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn an_idempotency_key_is_bound_to_its_request_and_its_principal() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let held = data(propose_with_key(&sentinel, "k", json!({"held": 1})));
    assert_eq!(data(propose_with_key(&sentinel, "k", json!({"held": 1}))), held);
    assert_error_code(&propose_with_key(&sentinel, "k", json!({"other": 1})), "CONFLICT");
    let by_admin = attempt(&sentinel, r#"proposeToolCall(tool: "t.echo", args: {held: 1}, idempotencyKey: "k")"#);
    assert_ne!(id_of(&by_admin.unwrap()), id_of(&held));

    sentinel.approve(&id_of(&held));
    assert_eq!(data(propose_with_key(&sentinel, "k", json!({"held": 1})))["result"], r#"{"held":1}"#);
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn a_call_that_nobody_decides_expires_and_cannot_be_approved() {
    let rig = Rig::new().configured(&format!("[approvals]\nexpire = \"100ms\"\n{RULES}"));
    let sentinel = rig.serve();
    let id = sentinel.hold("t.echo", json!({"held": 1}));
    assert_eq!(sentinel.collect(&id)["finalStatus"], "EXPIRED");
    assert_eq!(sentinel.approve(&id)["reason"], "Tool call is not pending (status=EXPIRED)");
    assert_eq!(sentinel.record(&id)["args"], Value::Null);
    assert!(rig.received().is_empty());
}

#[test]
fn a_call_that_times_out_or_loses_its_server_is_unknown_and_not_sent_again() {
    for (tool, timeout) in [("t.wait_for", "300ms"), ("t.crash", "1m")] {
        let rig = Rig::new().configured(&format!("timeout = \"{timeout}\"\n{RULES}"));
        let sentinel = rig.serve();
        let decision = sentinel.propose(tool, rig.gated());
        assert_eq!(decision["finalStatus"], "UNKNOWN", "{decision}");
        assert_mentions(&decision["reason"], &["may have run"]);
        rig.running_call(&sentinel);
        rig.open_gate();
        sentinel.terminate();
        assert_eq!(rig.received().len(), 1);
    }
}

#[test]
fn past_a_servers_bound_a_call_is_refused_by_name_and_keeps_its_key_for_the_retry() {
    let rig = Rig::new().configured(&format!("max_in_flight = 1\n{RULES}"));
    let sentinel = rig.serve();
    thread::scope(|scope| {
        scope.spawn(|| attempt(&sentinel, &proposal("t.wait_for", &rig.gated())));
        rig.running_call(&sentinel);
        let refused = data(propose_with_key(&sentinel, "k", json!({})));
        rig.open_gate();
        assert_eq!(refused["finalStatus"], "THROTTLED");
        assert_mentions(&sentinel.record(&id_of(&refused))["detail"], &["max_in_flight"]);
    });
    assert_eq!(data(propose_with_key(&sentinel, "k", json!({})))["finalStatus"], "EXECUTED");
}
