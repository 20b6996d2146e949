//! Intervals, deadlines, failures and final states.

use super::*;
use crate::support::{assert_fields, assert_mentions, wait_until};

#[test]
fn a_slow_call_is_not_overlapped() {
    let rig = rig_with("");
    let sentinel = rig.serve();
    let client = client_of(&sentinel);
    let id = start(&client, watch_tool("wait_for", rig.gated()));
    wait_until("the first call", || !rig.received().is_empty());
    wait_two_intervals(&sentinel);
    rig.open_gate();
    assert_fields(&attach(&client, &id), json!({"status": "completed", "pollCount": 1}));
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn a_cancelled_task_stays_cancelled_though_its_call_in_flight_would_match() {
    let rig = rig_with("");
    let sentinel = rig.serve();
    let client = client_of(&sentinel);
    let id = start(&client, watch_tool("wait_for", rig.gated()));
    wait_until("the first call", || !rig.received().is_empty());
    let cancel = || client.call("mcp_sentinel_status", json!({"action": "cancel", "id": id}));
    assert_eq!(cancel()["structuredContent"]["status"], "cancelled");
    let ended = task(&sentinel, &id);
    rig.open_gate();
    wait_two_intervals(&sentinel);
    assert_eq!(task(&sentinel, &id), ended);
    assert_fields(&ended, json!({"status": "cancelled", "result": null, "log": []}));
    assert_mentions(cancel(), &["already ended"]);
    assert_eq!(rig.received().len(), 1);
}

/// Neither task has a poll that returns after its deadline, so only a timer can end them.
#[test]
fn the_deadline_waits_neither_for_the_next_interval_nor_for_a_call_in_flight() {
    let rig = rig_with("");
    let sentinel = rig.serve();
    let client = client_of(&sentinel);
    let requests = [with(watch_job(), json!({"interval": 3_600_000})), watch_tool("wait_for", rig.gated())];
    let ids = requests.map(|request| start(&client, with(request, json!({"timeout": 1}))));
    for id in &ids {
        let ended = attach(&client, id);
        assert_fields(&ended, json!({"status": "timeout", "timeout": 1}));
        assert!(millis_between(&ended["createdAt"], &ended["resolvedAt"]) >= 4990, "{ended}");
    }
    wait_until("the call in flight to be cancelled", || {
        ticks(&sentinel).iter().any(|call| call["status"] == "CANCELLED")
    });
}

#[test]
fn a_huge_interval_or_timeout_does_not_overflow() {
    let rig = rig_with("");
    let sentinel = rig.serve();
    let ids = [json!(1u64 << 31), json!(1u64 << 32), json!(u64::MAX), json!(1e300)].map(|span| {
        start(&client_of(&sentinel), with(watch_tool("echo", json!({})), json!({"interval": span, "timeout": span})))
    });
    ids.iter().for_each(|id| drop(after_polls(&sentinel, id, 1)));
    wait_two_intervals(&sentinel);
    ids.iter().for_each(|id| assert_fields(&task(&sentinel, id), json!({"status": "polling", "pollCount": 1})));
    assert_eq!(rig.received().len(), ids.len());
}

#[test]
fn a_failure_that_passes_does_not_end_the_task() {
    let rig = rig_with("");
    fs::remove_file(rig.home.path().join("box/job")).unwrap();
    let sentinel = rig.serve();
    let client = client_of(&sentinel);
    let id = start(&client, watch_job());
    let failing = task_once(&sentinel, &id, |task| task["error"].is_string());
    finish_job(&rig.home);
    assert_fields(&failing, json!({"status": "polling", "pollCount": 0}));
    assert_fields(&attach(&client, &id), json!({"status": "completed", "pollCount": 1, "error": null}));
}

/// The error's text is one that made mcp-sentinel reconnect and repeat the call.
#[test]
fn five_failures_in_a_row_back_off_and_end_the_task_and_none_is_repeated() {
    let rig = rig_with("");
    let sentinel = rig.serve();
    let (client, pid) = (client_of(&sentinel), sentinel.ready("t")["pid"].take());
    let failure = json!({"content": [{"type": "text", "text": "Connection closed"}], "isError": true});
    let ended = attach(&client, &start(&client, watch_tool("mirror", failure)));
    assert_fields(&ended, json!({"status": "error", "pollCount": 0}));
    assert_mentions(&ended["error"], &["Connection closed"]);
    assert!(millis_between(&ended["createdAt"], &ended["resolvedAt"]) >= 14_990, "{ended}");
    assert_eq!(rig.received().len(), 5);
    assert_fields(&sentinel.server("t"), json!({"pid": pid, "restarts": 0}));
}
