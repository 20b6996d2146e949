//! `audit verify`, on a database that the test damages.

use serde_json::json;

use super::{ask, exported, fails, fill, json_of, meanwhile, rig_with, succeeds};
use crate::support::database::{Database, shown};
use crate::support::rig::Rig;
use crate::support::{Home, assert_error_code, assert_fields, assert_mentions, id_of, stdout};

struct History {
    home: Home,
    db: Database,
    /// A call that was proposed on node 1, and approved and run on node 2.
    held: String,
}

/// Builds and backs up two chains: calls on the first, and an approval and a run on the second.
fn history() -> History {
    let rig = Rig::new();
    let first = rig.serve();
    first.ready("t");
    first.execute("t.echo", json!({"word": "alpha"}));
    first.execute("t.echo", json!({"word": "beta"}));
    let held = first.hold("t.echo", json!({"held": "gamma"}));
    first.propose("t.echo", json!({"blocked": "omega"}));
    first.terminate();
    let second = rig.serve();
    assert_eq!(second.approve(&held)["finalStatus"], "EXECUTED");
    assert_eq!(second.get("/agent/run?task=t.echo", &[]).json()["status"], "completed");
    second.terminate();
    let mut db = Database::of(&rig.home);
    db.back_up();
    History { home: rig.home, db, held }
}

impl History {
    #[track_caller]
    fn assert_finds(&mut self, damage: &str, words: &[&str]) {
        self.db.execute(damage);
        let report = fails(&self.home, &["audit", "verify"]);
        assert!(report.starts_with("FAILED: "), "{damage}: {report}");
        assert_mentions(report, words);
        self.db.restore();
    }

    #[track_caller]
    fn assert_sound(&self) {
        assert_mentions(succeeds(&self.home, &["audit", "verify"]), &["# ok: "]);
    }
}

#[test]
fn an_edited_removed_reordered_or_inserted_record_is_named() {
    let mut history = history();
    let [alpha, beta, last] = ["alpha", "beta", "omega"].map(|word| history.db.record_with(word));
    let named = |key, what| format!("record {} {what}", shown(key));
    let copy_to = |key| {
        format!(
            "INSERT INTO sentinel_events SELECT {key}, body, hash, compressed FROM saved_events WHERE id = {alpha};"
        )
    };
    let edit = "UPDATE sentinel_events SET";
    let of_alpha = format!("(SELECT compressed FROM saved_events WHERE id = {alpha})");
    let swap = format!(
        "DELETE FROM sentinel_events WHERE id IN ({alpha}, {beta});
        INSERT INTO sentinel_events SELECT {alpha} + {beta} - id, body, hash, compressed FROM saved_events WHERE id IN ({alpha}, {beta})"
    );
    let shift_records = format!(
        "DELETE FROM sentinel_events WHERE id BETWEEN {beta} AND {last};
        INSERT INTO sentinel_events SELECT id + 1, body, hash, compressed FROM saved_events WHERE id BETWEEN {beta} AND {last};"
    );
    for (damage, words) in [
        (format!("{edit} compressed = substr(compressed, 1, 20) WHERE id = {beta}"), named(beta, "has been edited")),
        (format!("{edit} compressed = NULL WHERE id = {beta}"), named(beta, "has been edited")),
        (format!("{edit} compressed = {of_alpha} WHERE id = {beta}"), named(beta, "has been edited")),
        (format!("{edit} body = 'not JSON' WHERE id = {last}"), named(last, "has been edited")),
        (format!("DELETE FROM sentinel_events WHERE id = {beta}"), named(beta, "has been removed")),
        (swap, named(alpha, "has been edited, moved")),
        (shift_records + &copy_to(beta), named(beta, "has been edited, moved or inserted")),
        (copy_to(last + 1), named(last + 1, "has been edited, moved or inserted")),
        (copy_to(7), "record 0:7 belongs to no chain".into()),
        (copy_to((900 << 40) + 1), "record 900:1 belongs to no chain".into()),
    ] {
        history.assert_finds(&damage, &[&words]);
    }
    history.assert_sound();

    for (text, first) in
        [("replace(body, 'beta', 'zeta')", beta), ("replace(replace(body, 'beta', 'zeta'), 'alpha', 'aleph')", alpha)]
    {
        history.db.decompress();
        history.assert_sound();
        history.assert_finds(&format!("{edit} body = {text}"), &[&named(first, "has been edited")]);
    }
}

#[test]
fn a_chain_that_is_cut_at_either_end_or_removed_is_named() {
    let mut history = history();
    let [alpha, last] = ["alpha", "omega"].map(|word| history.db.record_with(word));
    let cut_end =
        format!("DELETE FROM sentinel_events WHERE id = {last}; DELETE FROM sentinel_calls WHERE status = 'BLOCKED';");
    history.assert_finds(&cut_end, &[&format!("record {} has been removed", shown(last))]);
    history.assert_finds(
        &format!("{cut_end} UPDATE sentinel_nodes SET head = head - 1 WHERE id = 1"),
        &["the end of chain 1", &format!("from {} on", shown(last))],
    );
    let cut_start = format!("DELETE FROM sentinel_events WHERE id < {alpha};");
    history.assert_finds(&cut_start, &["record 1:1 has been removed"]);
    let as_if_pruned = format!("tail = {0}, tail_hash = (SELECT hash FROM saved_events WHERE id = {0})", alpha - 1);
    history.assert_finds(
        &format!("{cut_start} UPDATE sentinel_nodes SET {as_if_pruned} WHERE id = 1"),
        &["the start of chain 1"],
    );
    history.assert_finds("UPDATE sentinel_nodes SET horizon = 99999999999999 WHERE id = 2", &["the start of chain 2"]);
    history.assert_finds(
        &format!("DELETE FROM sentinel_events WHERE id > {last}; DELETE FROM sentinel_nodes WHERE id = 2"),
        &["chain 2 has been removed"],
    );
    history.assert_sound();
}

#[test]
fn an_index_that_disagrees_with_history_is_named() {
    let mut history = history();
    let (id, proposal) = (history.held.clone(), history.db.record_with("gamma"));
    let set = |values: &str| format!("UPDATE sentinel_calls SET {values} WHERE id = '{id}'");
    for column in ["principal", "name", "decision", "run"] {
        history.assert_finds(&set(&format!("{column} = 'other'")), &[&id, &format!("its {column}")]);
    }
    history.assert_finds(&set("status = 'DENIED'"), &[&id, "its status"]);
    let approval = history.db.record_with("\"APPROVED\"");
    history.assert_finds(&set(&format!("events = replace(events, ' {approval}', '')")), &[&id, &shown(approval)]);
    let (running, executed) = (approval + 1, approval + 2);
    history.assert_finds(&set(&format!("events = '{proposal} {running} {approval} {executed}'")), &[&id, "order"]);
    history.assert_finds(&set(&format!("events = events || ' {}'", proposal - 1)), &[&id, "list of records"]);
    history.assert_finds(&format!("DELETE FROM sentinel_calls WHERE id = '{id}'"), &[&id, "removed from the index"]);
    let twin = "ffffffff-0000-7000-8000-000000000000";
    let columns = "status, round, node, principal, name, decision, expires_at, events";
    history.assert_finds(
        &format!(
            "INSERT INTO sentinel_calls (id, {columns}) SELECT '{twin}', {columns} FROM saved_calls WHERE id = '{id}'"
        ),
        &[twin],
    );
    history.assert_sound();
}

#[test]
fn an_edited_or_removed_pin_or_run_step_is_named() {
    let mut history = history();
    let edit_pin = "UPDATE sentinel_tools SET pinned = replace(pinned, 'process', 'other') WHERE name = 'pid'";
    history.assert_finds(edit_pin, &["pid on the server t has been edited"]);
    history.assert_finds("DELETE FROM sentinel_tools WHERE name = 'pid'", &["pid on the server t", "removed"]);
    history.assert_finds(
        "UPDATE sentinel_tools SET pinned = NULL, pin_seal = NULL WHERE name = 'pid'",
        &["pid on", "removed"],
    );

    let last = history.db.number("SELECT max(number) FROM sentinel_job_log");
    let first_step = "(SELECT entry FROM saved_job_log WHERE number = 1)";
    history.assert_finds(
        &format!("UPDATE sentinel_job_log SET entry = {first_step} WHERE number = 2"),
        &["run", "entry 2"],
    );
    for number in [1, last] {
        history.assert_finds(
            &format!("DELETE FROM sentinel_job_log WHERE number = {number}"),
            &[&format!("entry {number}")],
        );
    }
    history.assert_finds("UPDATE sentinel_jobs SET state = plan", &["its plan or state"]);
    history.assert_sound();

    history.db.execute(
        "UPDATE sentinel_tools SET pin_seal = (SELECT pin_seal FROM saved_tools WHERE name = 'echo' AND server = 't')",
    );
    assert_mentions(fails(&history.home, &["call", "t.pid"]), &["withheld"]);
}

#[test]
fn only_heads_that_were_kept_elsewhere_show_a_rollback() {
    let History { home, mut db, .. } = history();
    home.write("early", &succeeds(&home, &["audit", "verify"]));
    db.restore();
    succeeds(&home, &["call", "t.echo", r#"{"word": "regretted"}"#]);
    home.write("late", &succeeds(&home, &["audit", "verify", "--heads", "early"]));
    let report = json_of(&home, &["audit", "verify", "--heads", "late"]);
    assert_fields(&report, json!({"ok": true, "fault": null, "records": exported(&home).len()}));
    home.write("late.json", &report.to_string());

    db.restore();
    for file in ["late", "late.json"] {
        assert_mentions(fails(&home, &["audit", "verify", "--heads", file]), &["record 3:2", "rolled back"]);
    }
    db.restore();
    succeeds(&home, &["call", "t.echo", r#"{"word": "innocent"}"#]);
    succeeds(&home, &["audit", "verify", "--heads", "early"]);
    let failed = home.run(&["audit", "verify", "--heads", "late", "--json"]);
    assert_eq!(failed.status.code(), Some(1));
    assert_mentions(stdout(&failed), &["record 3:2", "rewritten", r#""ok":false"#, r#""heads":[]"#]);
}

#[test]
fn heads_and_cursors_that_are_none_are_refused() {
    let home = Home::new();
    let sentinel = home.serve();
    for (content, words) in
        [("", "holds no heads"), ("{}", "holds no heads"), ("1:2", "is not a head"), ("-1:2:ab", "is not a head")]
    {
        home.write("heads", content);
        assert_mentions(fails(&home, &["audit", "verify", "--heads", "heads"]), &[words]);
    }
    assert_mentions(fails(&home, &["audit", "verify", "--heads", "absent"]), &["cannot read absent"]);
    for cursor in ["x", r#"{"chains": -5}"#, &format!(r#"{{"chains": {}}}"#, i64::MAX)] {
        let reply =
            sentinel.admin("query($after: String) { verifyAudit(after: $after) { fault } }", json!({"after": cursor}));
        assert_error_code(&reply, "INVALID");
    }
    assert_error_code(&sentinel.admin(r#"{ auditRecords(after: "x") }"#, json!({})), "INVALID");
}

#[test]
fn a_long_history_is_verified_exported_and_replayed_whole() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    sentinel.ready("t");
    fill(&sentinel, 2100);
    let last = id_of(&sentinel.propose("t.echo", json!({"blocked": "omega"})));
    let records = exported(&rig.home);
    super::assert_no_gaps(&records);
    assert_eq!((records.len(), ask(&sentinel, "{ auditRecordCount }").as_f64()), (2102, Some(2102.0)));
    assert_eq!(json_of(&rig.home, &["audit", "verify"])["records"], 2102);
    assert_mentions(succeeds(&rig.home, &["policy", "replay", "sentinel.toml"]), &["2101 calls replayed: 0 would"]);
    assert_eq!(succeeds(&rig.home, &["audit", "list", "--limit", "1500"]).lines().count(), 1501);

    Database::of(&rig.home).execute(&format!("UPDATE sentinel_calls SET name = 'other' WHERE id = '{last}'"));
    assert_mentions(fails(&rig.home, &["audit", "verify"]), &[&last]);
}

#[test]
fn there_is_no_false_alarm_while_two_nodes_call_and_prune() {
    let rig = rig_with("[ledger]\nretain = '100ms'");
    let nodes = [rig.serve(), rig.serve()];
    let call = || nodes.iter().for_each(|node| _ = node.execute("t.echo", json!({})));
    call();
    meanwhile(2, call, || {
        let (mut heads, mut prunings) = (ask(&nodes[0], "{ auditHeads }"), 0);
        let query = "query($heads: String) { auditHeads verifyAudit(heads: $heads) { fault prunedHeads next } }";
        let first = heads.clone();
        let mut count = 0.0;
        crate::support::wait_until("five prunings", || {
            let kept = [&first, &heads].map(|heads| {
                heads.as_array().unwrap().iter().map(|head| format!("{}\n", head.as_str().unwrap())).collect::<String>()
            });
            let mut reply = nodes[1].admin(query, json!({"heads": kept.concat()}));
            assert_fields(&reply, json!({"data": {"verifyAudit": {"fault": null}}}));
            heads = reply["data"]["auditHeads"].take();
            let now = ask(&nodes[0], "{ auditRecordCount }").as_f64().unwrap();
            prunings += usize::from(now < std::mem::replace(&mut count, now));
            prunings >= 5
        });
        succeeds(&rig.home, &["audit", "verify"]);
        succeeds(&rig.home, &["audit", "export"]);
    });
}
