//! `kill -9` at every step of a call's life.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::thread;

use serde_json::{Value, json};

use super::at_most_once::propose_with_key;
use crate::support::rig::{Rig, approval, attempt, proposal};
use crate::support::{Sentinel, assert_fields, assert_mentions, data, id_of, wait_for, wait_until};

#[test]
fn a_pending_call_survives_and_runs_with_its_exact_arguments() {
    let rig = Rig::new();
    let args = json!({"held": 1, "password": "correct horse"});
    let first = rig.serve();
    let id = first.hold("t.echo", args.clone());
    first.kill();
    let second = rig.serve();
    assert_fields(&second.record(&id), json!({"status": "PENDING", "args": args}));
    assert_eq!(second.approve(&id)["finalStatus"], "EXECUTED");
    assert_eq!(rig.received(), [args]);
}

#[test]
fn an_approved_call_that_was_not_yet_claimed_is_adopted_by_one_node() {
    let rig = Rig::new();
    let id = rig.serve().hold("t.echo", json!({"held": 1}));
    // A node without the call's server can approve it, but not claim it.
    let approver = rig.home.clone().env("SENTINEL_CONFIG", rig.home.write("empty.toml", "")).serve();
    thread::scope(|scope| {
        scope.spawn(|| attempt(&approver, &approval(&id)));
        approver.wait_for_status(&id, "APPROVED");
        approver.kill();
    });
    assert!(rig.received().is_empty());

    let adopters = crate::support::rig::simultaneously(2, |_| rig.serve());
    assert_fields(&adopters[0].collect(&id), json!({"finalStatus": "EXECUTED", "result": r#"{"held":1}"#}));
    adopters.iter().for_each(|adopter| assert!(adopter.terminate().success()));
    assert_eq!(rig.received().len(), 1);
}

/// Kills the server once `mutation` has reached the tool, and checks how the next server treats the call.
fn kill_while_running(rig: &Rig, first: &Sentinel, mutation: &str) {
    let running = thread::scope(|scope| {
        let caller = scope.spawn(|| attempt(first, mutation));
        let running = rig.running_call(first);
        first.kill();
        assert_eq!(caller.join().unwrap(), None);
        running
    });
    assert_eq!(running["status"], "RUNNING");
    rig.open_gate();

    let (second, id) = (rig.serve(), running["id"].as_str().unwrap());
    assert_mentions(&second.wait_for_status(id, "UNKNOWN")["detail"], &["may have run"]);
    assert_eq!(second.approve(id)["reason"], "Tool call is not pending (status=UNKNOWN)");
    assert_ne!(attempt(&second, mutation).unwrap()["decision"], "ALLOW");
    second.terminate();
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn a_running_call_becomes_unknown_and_its_retry_does_not_run() {
    let rig = Rig::new();
    let args = json!(rig.gated().to_string());
    kill_while_running(
        &rig,
        &rig.serve(),
        &format!(r#"proposeToolCall(tool: "t.wait_for", args: {args}, idempotencyKey: "k")"#),
    );
}

#[test]
fn a_running_approved_call_becomes_unknown() {
    let rig = Rig::new();
    let first = rig.serve();
    let id = first.hold("t.wait_for", json!({"held": 1, "path": rig.gated()["path"]}));
    kill_while_running(&rig, &first, &approval(&id));
}

#[test]
fn an_outcome_that_was_not_collected_survives_exactly() {
    let rig = Rig::new();
    let args = json!({"held": 1, "password": "correct horse"});
    let first = rig.serve();
    let id = first.hold("t.echo", args.clone());
    first.approve(&id);
    let keyed = data(propose_with_key(&first, "k", json!({"a": 1})));
    first.kill();

    let second = rig.serve();
    assert_fields(&second.collect(&id), json!({"finalStatus": "EXECUTED", "result": args.to_string()}));
    assert_eq!(data(propose_with_key(&second, "k", json!({"a": 1}))), keyed);
    assert_eq!(rig.received().len(), 2);
}

/// Makes calls, some of them held and approved, until the server stops. Records every answer.
fn load(sentinel: &Sentinel, caller: &str, answers: &Mutex<Vec<Value>>) -> Option<()> {
    for number in 0.. {
        let mut args = json!({"mark": format!("{caller}-{number}")});
        if number % 3 == 0 {
            args["held"] = true.into();
        }
        let answer = attempt(sentinel, &proposal("t.echo", &args))?;
        answers.lock().unwrap().push(answer.clone());
        if answer["finalStatus"] == "PENDING" {
            let approved = attempt(sentinel, &approval(&id_of(&answer)))?;
            answers.lock().unwrap().push(approved);
        }
    }
    None
}

#[test]
fn kills_under_load_lose_no_acknowledged_record_and_run_nothing_twice() {
    let rig = Rig::new();
    let answers = Mutex::new(Vec::new());
    for round in 1..=5 {
        let (sentinel, answers) = (&rig.serve(), &answers);
        let enough = answers.lock().unwrap().len() + 10 + 3 * round;
        thread::scope(|scope| {
            for caller in 0..6 {
                scope.spawn(move || load(sentinel, &format!("{round}-{caller}"), answers));
            }
            wait_until("some calls to be answered", || answers.lock().unwrap().len() >= enough);
            sentinel.kill();
        });
    }

    let last = rig.serve();
    let is_settled = |call: &Value| call["status"] != "RUNNING" && call["status"] != "APPROVED";
    let records = wait_for("recovery", || Some(last.records()).filter(|records| records.iter().all(is_settled)));
    let by_id: HashMap<_, _> = records.iter().map(|call| (&call["id"], call)).collect();
    for answer in answers.into_inner().unwrap() {
        let record = by_id.get(&answer["toolCallId"]).unwrap_or_else(|| panic!("{answer} was lost"));
        if answer["finalStatus"] != "PENDING" {
            assert_fields(record, json!({"status": "EXECUTED", "result": answer["result"]}));
        }
    }
    let received = rig.received();
    let ran: HashSet<_> = received.iter().collect();
    assert_eq!(ran.len(), received.len(), "a call ran twice");
    let recorded = |statuses: &[&str]| -> HashSet<_> {
        let chosen = records.iter().filter(|call| statuses.contains(&call["status"].as_str().unwrap()));
        chosen.map(|call| &call["argsRedacted"]).collect()
    };
    assert!(ran.is_subset(&recorded(&["EXECUTED", "UNKNOWN"])), "a call ran unrecorded");
    assert!(ran.is_superset(&recorded(&["EXECUTED"])), "a call is recorded as executed, but did not run");
}
