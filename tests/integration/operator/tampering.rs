//! Somebody without the secret key writes to the database of a stopped Sentinel.

use serde_json::json;

use crate::support::database::Database;
use crate::support::rig::{Rig, approval, attempt};
use crate::support::{assert_mentions, column, data, id_of, stderr, stdout, wait_until};

#[test]
fn an_approval_that_does_not_verify_runs_nothing_and_is_reported() {
    // The copy either names the other call still, or has been edited to name this one.
    for is_edited in [false, true] {
        let rig = Rig::new();
        let sentinel = rig.serve();
        let [approved, held] = [1, 2].map(|number| sentinel.hold("t.echo", json!({"held": number})));
        sentinel.approve(&approved);
        sentinel.terminate();

        let mut database = Database::of(&rig.home);
        let approval = database.record_with(r#""status":"APPROVED""#);
        database.decompress();
        let forged = database.number("SELECT max(id) + 1 FROM sentinel_events");
        let named = if is_edited { &held } else { &approved };
        database.execute(&format!(
            "INSERT INTO sentinel_events (id, body, hash) SELECT {forged}, replace(body, '{approved}', '{named}'), hash
                 FROM sentinel_events WHERE id = {approval};
             UPDATE sentinel_calls SET status = 'APPROVED', events = events || ' {forged}' WHERE id = '{held}'"
        ));

        let sentinel = rig.serve();
        assert_mentions(&sentinel.wait_for_status(&held, "BLOCKED")["detail"], &["does not verify"]);
        assert_eq!(rig.received(), [json!({"held": 1})]);
        wait_until("the report", || {
            sentinel.get("/metrics", &[]).body.contains("sentinel_approvals_unverified_total 1")
        });
        assert_mentions(sentinel.log(), &[&held, "does not verify"]);
        assert!(!rig.home.run(&["audit", "verify"]).status.success());
    }
}

#[test]
fn a_call_that_was_running_cannot_be_set_back_to_approved() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let held = sentinel.hold("t.wait_for", json!({"held": 1, "path": rig.gated()["path"]}));
    std::thread::scope(|scope| {
        scope.spawn(|| attempt(&sentinel, &approval(&held)));
        rig.running_call(&sentinel);
        sentinel.kill();
    });
    let mut database = Database::of(&rig.home);
    let [proposal, approval] = ["PENDING", "APPROVED"].map(|it| database.record_with(&format!(r#""status":"{it}""#)));
    database.execute(&format!("UPDATE sentinel_calls SET status = 'APPROVED', events = '{proposal} {approval}'"));
    rig.open_gate();
    rig.serve().wait_for_status(&held, "BLOCKED");
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn an_event_of_an_unknown_kind_is_skipped_by_readers_and_checked_by_verify() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let ids = [1, 2].map(|number| id_of(&sentinel.propose("t.echo", json!({"n": number}))));
    let mut database = Database::of(&rig.home);
    let outcome = database.record_with(r#""status":"EXECUTED""#);
    database.decompress();
    database.execute(&format!(
        "UPDATE sentinel_events SET body = replace(body, 'call_moved', 'call_labelled') WHERE id = {outcome}"
    ));
    let page = data(sentinel.admin("{ toolCalls { calls { id } } }", json!({})));
    assert_eq!(column(&page["calls"], "id"), [&*ids[1], &*ids[0]]);
    let verified = rig.home.run(&["audit", "verify"]);
    assert_mentions(stdout(&verified) + &stderr(&verified), &["has been edited"]);
}
