//! Health routes, and stopping on a signal.

use std::thread;

use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::json;

use crate::support::rig::{Rig, attempt, proposal};
use crate::support::{Home, assert_fields, http, wait_until};

#[test]
fn a_running_server_is_healthy_and_ready() {
    let sentinel = Home::new().serve();
    assert_eq!(sentinel.get("/healthz", &[]).json(), json!({"status": "ok"}));
    assert_eq!(sentinel.get("/readyz", &[]).status, 200);
    assert_eq!(sentinel.get("/absent", &[]).status, 404);
}

fn drains_on(signal: Signal) {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let finished = thread::scope(|scope| {
        let call = scope.spawn(|| attempt(&sentinel, &proposal("t.wait_for", &rig.gated())));
        rig.running_call(&sentinel);
        sentinel.signal(signal);
        let readyz = format!("{}/readyz", sentinel.url);
        wait_until("it to stop being ready", || {
            !http::request("GET", &readyz, &[], "").is_ok_and(|it| it.status == 200)
        });
        rig.open_gate();
        call.join().unwrap()
    });
    assert_eq!(finished.unwrap()["finalStatus"], "EXECUTED");
    assert!(sentinel.wait().success());

    let child = crate::fixture::entries(rig.home.path().join("calls.jsonl"))[0]["pid"].as_i64().unwrap();
    wait_until("the child to be gone", || test_kill_process(Pid::from_raw(child as i32).unwrap()).is_err());
    let next = rig.serve();
    assert_fields(&json!(next.records()), json!([{"status": "EXECUTED"}]));
    assert!(!next.log().contains("is gone"), "the lease was not released");
}

#[test]
fn sigterm_lets_a_running_call_finish() {
    drains_on(Signal::TERM);
}

#[test]
fn sigint_lets_a_running_call_finish() {
    drains_on(Signal::INT);
}

#[test]
fn a_held_call_outlasts_a_shutdown() {
    let rig = Rig::new();
    let first = rig.serve();
    let id = first.hold("t.echo", json!({"held": 1}));
    assert!(first.terminate().success());
    assert_eq!(rig.serve().approve(&id)["finalStatus"], "EXECUTED");
}
