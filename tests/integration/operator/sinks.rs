//! `[audit]`: history streamed to a file and to an HTTP server.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::receiver::{HANG_UP, Receiver};
use super::{assert_no_gaps, exported, fails, rig_with, succeeds};
use crate::fixture::entries;
use crate::support::{Home, Sentinel, assert_mentions, id_of, wait_until};

/// Makes a call that produces one record, and returns its id.
fn call(sentinel: &Sentinel) -> String {
    id_of(&sentinel.propose("t.echo", json!({"blocked": 1, "password": "hunter2hunter2"})))
}

/// Asserts that the sink has exactly the ledger's records, in order. Duplicates are allowed.
#[track_caller]
fn assert_complete(home: &Home, delivered: Vec<Value>) {
    assert_no_gaps(&delivered);
    let all = exported(home);
    assert!(all.iter().all(|record| delivered.contains(record)), "{all:#?} were delivered as {delivered:#?}");
    assert!(delivered.iter().all(|record| all.contains(record) && !record.to_string().contains("hunter2")));
}

#[test]
fn a_file_gets_every_record_once_from_the_first_and_may_be_rotated() {
    let rig = rig_with("");
    succeeds(&rig.home, &["call", "t.echo"]);
    let rig = rig.configured("[audit]\nfile = 'audit.jsonl'\n[policy]\ndefault = 'ALLOW'");
    let [file, rotated] = ["audit.jsonl", "audit.1"].map(|name| rig.home.path().join(name));
    succeeds(&rig.home, &["call", "t.echo", "{\n\"a\": 1\n}"]);
    assert_eq!(entries(&file), exported(&rig.home));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let sentinel = rig.serve();
    fs::rename(&file, &rotated).unwrap();
    call(&sentinel);
    sentinel.terminate();
    assert_eq!([entries(&rotated), entries(&file)].concat(), exported(&rig.home));
}

#[test]
fn a_file_that_cannot_be_written_stops_no_call_and_catches_up_after_half_a_line() {
    let rig = rig_with("[audit]\nfile = 'logs/audit.jsonl'");
    let sentinel = rig.serve();
    sentinel.execute("t.echo", json!({}));
    wait_until("the warning", || sentinel.log().contains("logs/audit.jsonl is failing"));
    let last = call(&sentinel);
    rig.home.write("mended/audit.jsonl", "{\"half\":");
    fs::rename(rig.home.path().join("mended"), rig.home.path().join("logs")).unwrap();
    let read = || fs::read_to_string(rig.home.path().join("logs/audit.jsonl")).unwrap();
    wait_until("the file to catch up", || read().contains(&last) && read().ends_with('\n'));
    assert_complete(&rig.home, super::json_lines(read().strip_prefix("{\"half\":\n").unwrap()));
}

#[test]
fn an_http_sink_has_no_gap_after_an_outage_and_a_crash() {
    let receiver = Receiver::start();
    let rig =
        rig_with(&format!("[audit]\nurl = '{}'\nheaders = {{ Authorization = 'Bearer ${{TOKEN}}' }}", receiver.url()));
    let home = rig.home.env("TOKEN", "the-sinks-own-token");
    let sentinel = home.serve();
    let post = receiver.wait_for(&call(&sentinel));
    assert_eq!(post.headers["authorization"], "Bearer the-sinks-own-token");
    assert_eq!(post.headers["content-type"], "application/x-ndjson");

    receiver.answer(503);
    call(&sentinel);
    receiver.wait_for_answers(503, 1);
    assert_mentions(sentinel.get("/metrics", &[]).body, &["sentinel_audit_sink_behind{sink=\"http\"} 1\n"]);
    receiver.answer(200);
    receiver.wait_for(&call(&sentinel));
    wait_until("the news that it works", || sentinel.log().contains("the sink http works again"));
    assert!(!sentinel.log().contains("the-sinks-own-token"));

    receiver.answer(HANG_UP);
    let lost = call(&sentinel);
    receiver.wait_for_answers(HANG_UP, 1);
    sentinel.kill();
    receiver.answer(200);
    let sentinel = home.serve();
    receiver.wait_for(&call(&sentinel));
    receiver.wait_for(&lost);
    assert_complete(&home, receiver.records());
}

#[test]
fn one_node_feeds_a_sink_for_all_and_another_takes_over() {
    let receiver = Receiver::start();
    let rig = rig_with(&format!("[audit]\nurl = '{}'", receiver.url()));
    let (first, second) = (rig.serve(), rig.serve());
    for id in [call(&first), call(&second)] {
        receiver.wait_for(&id);
    }
    first.terminate();
    receiver.wait_for(&call(&second));
    assert_eq!(receiver.records().len(), exported(&rig.home).len());
    assert_complete(&rig.home, receiver.records());
}

#[test]
fn a_sink_that_is_wrongly_configured_is_refused_with_its_line() {
    for (table, words) in [
        ("[audit]\nurl = 'ftp://127.0.0.1/'", "sentinel.toml:2"),
        ("[audit]\nheaders = { A = 'b' }", "audit.headers go with audit.url"),
        ("[audit]\nurl = '${NO_SUCH_VARIABLE}'", "NO_SUCH_VARIABLE"),
    ] {
        assert_mentions(fails(&Home::new().config(table), &["serve", "--port", "0"]), &[words]);
    }
}
