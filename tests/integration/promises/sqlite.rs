//! The tests that reach into the SQLite file itself.

use std::thread;

use diesel::connection::SimpleConnection;
use diesel::dsl::sql;
use diesel::sql_types::Text;
use diesel::{Connection, RunQueryDsl, SqliteConnection};
use serde_json::json;

use crate::config::refusal;
use crate::support::database::{Database, readable_text};
use crate::support::rig::{Rig, attempt, proposal, simultaneously};
use crate::support::{Home, assert_error_code, assert_fields, assert_mentions, wait_for, wait_until};

const ECHO: &str = r#"mutation { proposeToolCall(tool: "t.echo") { finalStatus } }"#;
const REFUSE_WRITES: &str = "CREATE TRIGGER refuse BEFORE INSERT ON sentinel_events
    BEGIN SELECT RAISE(ABORT, 'database or disk is full'); END";

fn rig() -> Rig {
    Rig::in_home(Home::on_sqlite())
}

fn open(home: &Home) -> SqliteConnection {
    let mut db = SqliteConnection::establish(home.data().join("sentinel.db").to_str().unwrap()).unwrap();
    db.batch_execute("PRAGMA busy_timeout = 30000").unwrap();
    db
}

fn history(home: &Home) -> Vec<String> {
    Database::of(home).history().into_iter().map(|(_, json)| json).collect()
}

#[test]
fn a_secret_argument_is_in_no_log_and_nowhere_in_the_database_in_clear() {
    let secret = "correct-horse-battery";
    let rig = rig();
    let sentinel = rig.home.clone().env("LOG_LEVEL", "debug").serve();
    let assert_hidden = || {
        let stored = readable_text(&rig.home);
        assert!(stored.contains("in-plain-sight"), "the search is looking in the wrong place");
        assert!(!stored.contains(secret), "the secret is in the database");
        assert!(!sentinel.log().contains(secret), "the secret is in the log");
    };
    let args = json!({"held": "in-plain-sight", "password": secret});
    let id = sentinel.hold("t.echo", args.clone());
    assert_hidden();

    simultaneously(20, |_| sentinel.approve(&id));
    assert_eq!(rig.received(), [args]);
    sentinel.propose("t.echo", json!({"blocked": 1, "password": secret}));
    sentinel.propose("t.absent", json!({"password": secret}));
    sentinel.propose("t.echo", json!(format!(r#"{{"password": "{secret}""#)));
    let failure = json!({"password": secret, "isError": true, "content": [{"type": "text", "text": secret}]});
    assert_eq!(sentinel.propose("t.mirror", failure)["finalStatus"], "FAILED");
    sentinel.get(&format!("/graphql?query=%7Bping%7D&variables=%7B%22password%22:%22{secret}%22%7D"), &[]);
    assert_hidden();
    sentinel.terminate();
    assert_hidden();
}

#[test]
fn a_locked_database_refuses_a_call_and_recovers() {
    let rig = rig();
    let sentinel = rig.serve();
    sentinel.propose("t.echo", json!({"before": 1}));
    let mut db = open(&rig.home);
    db.batch_execute("BEGIN IMMEDIATE").unwrap();
    let refused = sentinel.graphql(ECHO, json!({}));
    assert_error_code(&refused, "UNAVAILABLE");
    assert_mentions(&refused["errors"][0]["message"], &["locked", "was not run"]);
    assert_eq!(sentinel.get("/healthz", &[]).status, 200);

    db.batch_execute("ROLLBACK").unwrap();
    assert_eq!(sentinel.propose("t.echo", json!({"after": 1}))["finalStatus"], "EXECUTED");
    assert_eq!(rig.received(), [json!({"before": 1}), json!({"after": 1})]);
}

#[test]
fn a_database_that_takes_no_writes_refuses_calls_and_approvals() {
    let rig = rig();
    let sentinel = rig.serve();
    let id = sentinel.hold("t.echo", json!({"held": 1}));
    let mut db = open(&rig.home);
    db.batch_execute(REFUSE_WRITES).unwrap();
    assert_mentions(&sentinel.graphql(ECHO, json!({}))["errors"][0]["message"], &["full", "was not run"]);
    let approve = "mutation($id: String!) { approveToolCall(toolCallId: $id) { finalStatus } }";
    assert_error_code(&sentinel.admin(approve, json!({"id": id})), "UNAVAILABLE");
    assert!(rig.received().is_empty());

    db.batch_execute("DROP TRIGGER refuse").unwrap();
    assert_eq!(sentinel.approve(&id)["finalStatus"], "EXECUTED");
}

#[test]
fn an_outcome_that_cannot_be_written_reaches_the_caller_and_is_written_later() {
    let rig = rig();
    let sentinel = rig.serve();
    let mut db = open(&rig.home);
    let answer = thread::scope(|scope| {
        let caller = scope.spawn(|| attempt(&sentinel, &proposal("t.wait_for", &rig.gated())));
        rig.running_call(&sentinel);
        db.batch_execute(REFUSE_WRITES).unwrap();
        rig.open_gate();
        caller.join().unwrap().unwrap()
    });
    assert_fields(&answer, json!({"finalStatus": "EXECUTED", "result": rig.gated().to_string()}));
    let id = answer["toolCallId"].as_str().unwrap();
    assert_eq!(sentinel.record(id)["status"], "RUNNING");
    db.batch_execute("DROP TRIGGER refuse").unwrap();
    assert_eq!(sentinel.wait_for_status(id, "EXECUTED")["result"], answer["result"]);
}

#[test]
fn a_node_given_up_for_dead_rejoins_and_appends_its_late_outcome() {
    let rig = rig();
    let sleeper = rig.serve();
    let mut db = open(&rig.home);
    let answer = thread::scope(|scope| {
        let caller = scope.spawn(|| attempt(&sleeper, &proposal("t.wait_for", &rig.gated())));
        rig.running_call(&sleeper);
        // Expires the lease, as a long suspend would. This is retried because the first node may renew it.
        wait_for("another node to give the call up", || {
            db.batch_execute("UPDATE sentinel_nodes SET lease_until = 1 WHERE id = 1").unwrap();
            rig.serve().records().pop().filter(|call| call["status"] == "UNKNOWN")
        });
        rig.open_gate();
        caller.join().unwrap().unwrap()
    });
    assert_eq!(answer["finalStatus"], "EXECUTED");
    wait_until("the late outcome", || history(&rig.home).iter().any(|event| event.contains("late_outcome")));
    assert_eq!(sleeper.record(answer["toolCallId"].as_str().unwrap())["status"], "UNKNOWN");
    assert_eq!(rig.received().len(), 1);
    assert_eq!(sleeper.propose("t.echo", json!({}))["finalStatus"], "EXECUTED");
}

#[test]
fn history_is_only_appended_to() {
    let rig = rig();
    let sentinel = rig.serve();
    let id = sentinel.hold("t.echo", json!({"held": 1}));
    let before = history(&rig.home);
    sentinel.approve(&id);
    let after = history(&rig.home);
    assert_eq!(after[..before.len()], before);
    let events = after.iter().filter(|event| event.contains(&id)).map(|event| serde_json::from_str(event).unwrap());
    let expected = ["PENDING", "APPROVED", "RUNNING", "EXECUTED"];
    assert_eq!(events.clone().count(), expected.len());
    for (event, status) in events.zip(expected) {
        assert_fields(&event, json!({"v": 1}));
        assert_mentions(event, &[status]);
    }
}

#[test]
fn database_url_takes_senteniels_spellings_and_leaves_its_tables_alone() {
    let home = Home::on_sqlite();
    let file = home.path().join("old.db");
    let mut db = SqliteConnection::establish(file.to_str().unwrap()).unwrap();
    db.batch_execute("CREATE TABLE tool_calls (id TEXT); INSERT INTO tool_calls VALUES ('old')").unwrap();
    let spellings = ["sqlite:///old.db".to_owned(), format!("sqlite:///{}", file.display()), "old.db".to_owned()];
    for (earlier, url) in spellings.iter().enumerate() {
        let sentinel = home.clone().env("DATABASE_URL", url).serve();
        assert_eq!(sentinel.records().len(), earlier, "{url}");
        sentinel.propose("fs.list_dir", json!({}));
    }
    assert_eq!(sql::<Text>("SELECT id FROM tool_calls").load::<String>(&mut db).unwrap(), ["old"]);
}

#[test]
fn a_file_that_is_no_database_or_a_newer_one_stops_start_up() {
    let home = Home::on_sqlite();
    home.write("notes.txt", &"not a database\n".repeat(100));
    assert_mentions(refusal(&home.clone().env("DATABASE_URL", "notes.txt")), &["notes.txt", "not a database"]);

    home.serve().terminate();
    open(&home).batch_execute("UPDATE sentinel_meta SET value = '999' WHERE key = 'format'").unwrap();
    assert_mentions(refusal(&home), &["999", "upgrade"]);
}
