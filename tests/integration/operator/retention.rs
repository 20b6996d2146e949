//! `[ledger] retain`.

use std::time::{Duration, Instant};

use serde_json::json;

use super::receiver::Receiver;
use super::{ask, assert_no_gaps, exported, fails, json_of, rig_with, succeeds};
use crate::support::database::{Database, shown};
use crate::support::rig::{RULES, Rig};
use crate::support::{Sentinel, assert_mentions, id_of, wait_until};

const PRUNE_IMMEDIATELY: &str = "[ledger]\nretain = '1ms'\n";

fn call(sentinel: &Sentinel) -> String {
    id_of(&sentinel.propose("t.echo", json!({})))
}

#[track_caller]
fn wait_until_pruned(sentinel: &Sentinel, id: &str) {
    wait_until("the call to be pruned", || sentinel.record(id).is_null());
}

#[test]
fn an_open_call_and_all_that_follows_it_stay_and_verify() {
    let rig = Rig::new();
    let (first, second) = (rig.serve(), rig.serve());
    let old = [call(&first), call(&second)];
    rig.home.write("heads", &succeeds(&rig.home, &["audit", "verify"]));
    let last_old = call(&second);
    let began = Instant::now();
    wait_until("another millisecond", || began.elapsed() > Duration::from_millis(2));
    let (held, later) = (first.hold("t.echo", json!({"held": 1})), call(&first));
    first.terminate();
    second.terminate();

    let rig = rig.configured(&format!("{PRUNE_IMMEDIATELY}{RULES}"));
    let sentinel = rig.serve();
    // Chains are pruned in order, so the first is done once the second's last old call is gone.
    wait_until_pruned(&sentinel, &last_old);
    assert!(old.iter().all(|id| sentinel.record(id).is_null()));
    let kept: Vec<_> =
        exported(&rig.home).iter().filter_map(|record| record["data"]["call"].as_str().map(str::to_owned)).collect();
    assert_eq!(kept, [&*held, &later, &later]);
    assert_mentions(succeeds(&rig.home, &["audit", "verify", "--heads", "heads"]), &["# ok", "it has been pruned: 2:"]);

    sentinel.admin("mutation($id: String!) { approveToolCall(toolCallId: $id) { finalStatus } }", json!({"id": held}));
    wait_until("the held call to run", || rig.received().contains(&json!({"held": 1})));
    wait_until_pruned(&sentinel, &later);
    succeeds(&rig.home, &["audit", "verify"]);
}

#[test]
fn a_call_that_waited_long_is_kept_from_its_last_move() {
    let (retain, sentinel) = (Duration::from_secs(1), rig_with("[ledger]\nretain = '1s'").serve());
    let (held, began) = (sentinel.hold("t.echo", json!({"held": 1})), Instant::now());
    wait_until("the call to be old", || began.elapsed() > retain);
    let denied = Instant::now();
    sentinel.admin("mutation($id: String!) { denyToolCall(toolCallId: $id) { finalStatus } }", json!({"id": held}));
    wait_until_pruned(&sentinel, &held);
    assert!(denied.elapsed() >= retain);
}

#[test]
fn a_node_that_is_pruned_up_to_its_head_goes_on_writing() {
    let rig = rig_with(PRUNE_IMMEDIATELY);
    let sentinel = rig.serve();
    for head in ["1:3:", "1:5:"] {
        sentinel.execute("t.echo", json!({}));
        wait_until("history to be empty", || ask(&sentinel, "{ auditRecordCount }").as_f64() == Some(0.0));
        assert_mentions(&json_of(&rig.home, &["audit", "verify"])["heads"], &[head]);
    }
    rig.home.write("heads", &succeeds(&rig.home, &["audit", "verify"]));
    // A node that was declared dead reads its chain head back from the database.
    let mut db = Database::of(&rig.home);
    db.execute("UPDATE sentinel_nodes SET epoch = epoch + 1, lease_until = 0 WHERE id = 1");
    wait_until("the node to rejoin", || {
        db.number("SELECT lease_until FROM sentinel_nodes WHERE id = 1") > 0
            || sentinel.graphql(r#"mutation { proposeToolCall(tool: "t.echo") { reason } }"#, json!({}))["errors"]
                .is_null()
    });
    sentinel.hold("t.echo", json!({"held": 1}));
    succeeds(&rig.home, &["audit", "verify", "--heads", "heads"]);
}

#[test]
fn no_node_prunes_what_a_sink_has_yet_to_get() {
    let receiver = Receiver::start();
    let rig = rig_with(&format!("{PRUNE_IMMEDIATELY}[audit]\nurl = '{}'", receiver.url()));
    let sentinel = rig.serve();
    let elsewhere = rig.home.write("no-sink.toml", PRUNE_IMMEDIATELY);
    let knows_no_sink = rig.home.clone().env("SENTINEL_CONFIG", elsewhere).serve();
    wait_until_pruned(&sentinel, &call(&sentinel));

    receiver.answer(503);
    let undelivered = [call(&sentinel), call(&knows_no_sink)];
    receiver.wait_for_answers(503, receiver.answered(503).len() + 2);
    assert!(undelivered.iter().all(|id| !sentinel.record(id).is_null()));
    receiver.answer(200);
    for id in &undelivered {
        receiver.wait_for(id);
        wait_until_pruned(&sentinel, id);
    }
    assert_no_gaps(&receiver.records());
}

#[test]
fn pruning_does_not_destroy_the_evidence_of_tampering() {
    let rig = Rig::new();
    succeeds(&rig.home, &["call", "t.echo", r#"{"word": "alpha"}"#]);
    let mut db = Database::of(&rig.home);
    let edited = db.record_with("alpha");
    db.decompress();
    db.execute("UPDATE sentinel_events SET body = replace(body, 'alpha', 'aleph')");

    let rig = rig.configured(&format!("{PRUNE_IMMEDIATELY}{RULES}"));
    let sentinel = rig.serve();
    wait_until_pruned(&sentinel, &call(&sentinel));
    assert_mentions(sentinel.log(), &["the chain of node 1 does not verify"]);
    assert_mentions(fails(&rig.home, &["audit", "verify"]), &[&format!("record {} has been edited", shown(edited))]);
}
