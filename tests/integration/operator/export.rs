//! `audit list` and `audit export`.

use std::collections::HashMap;

use serde_json::json;

use super::{assert_no_gaps, exported, fails, json_of, succeeds};
use crate::support::database::{Database, shown};
use crate::support::rig::Rig;
use crate::support::{assert_fields, assert_mentions, column, id_of};

const CONTROL_CHARACTERS: &str = "a\u{1b}[2J\u{9b}\u{202e}\u{2028}\"b\",\r\nc";

#[track_caller]
fn assert_inert(output: &str) {
    assert!(!output.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{2028}', '\r']), "{output:?}");
}

#[test]
fn list_filters_and_shows_unruly_text_as_text() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let ran = id_of(&sentinel.propose("t.pid", json!({})));
    let held = sentinel.hold("t.echo", json!({"held": CONTROL_CHARACTERS}));
    let unknown = id_of(&sentinel.propose(CONTROL_CHARACTERS, json!({})));
    let listed = |filter: &[&str]| column(&json_of(&rig.home, &[&["audit", "list"], filter].concat()), "id");
    for (filter, expected) in [
        (&[][..], vec![&unknown, &held, &ran]),
        (&["--limit", "2"], vec![&unknown, &held]),
        (&["--status", "pending"], vec![&held]),
        (&["--decision", "ALLOW"], vec![&ran]),
        (&["--tool", "t.*", "--principal", "local"], vec![&held, &ran]),
        (&["--principal", "admin"], vec![]),
        (&["--since", "1000y"], vec![&unknown, &held, &ran]),
        (&["--since", "2999-01-01"], vec![]),
    ] {
        assert_eq!(listed(filter).iter().collect::<Vec<_>>(), expected, "{filter:?}");
    }
    let table = succeeds(&rig.home, &["audit", "list"]);
    assert_inert(&table);
    assert_eq!(table.lines().count(), 4);
    assert_mentions(table, &["STATUS", "PENDING", r"\u202e"]);
    assert_mentions(fails(&rig.home, &["audit", "list", "--status", "DONE"]), &["DONE is not a valid status"]);
    assert_mentions(fails(&rig.home, &["audit", "list", "--since", "yesterday"]), &["such as 2h"]);
}

#[test]
fn json_lines_keep_every_value_on_one_line_and_hold_no_secret() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    sentinel.ready("t");
    let args = format!(
        "{{\r\n\t\"held\": {},\n\"big\": 18446744073709551617, \"password\": \"hunter2hunter2\"}}",
        json!(CONTROL_CHARACTERS)
    );
    let id = sentinel.hold("t.echo", json!(args));
    sentinel.approve(&id);

    let text = succeeds(&rig.home, &["audit", "export"]);
    assert_inert(&text);
    assert!(text.contains("18446744073709551617") && !text.contains("hunter2"), "{text}");
    let records = exported(&rig.home);
    assert_no_gaps(&records);
    assert_fields(
        &json!(records),
        json!([
            {"id": "1:1", "v": 1, "type": "tools_pinned"},
            {"type": "call_proposed", "data": {"call": id, "principal": "local", "args": {"held": CONTROL_CHARACTERS}}},
            {"type": "call_moved", "data": {"status": "APPROVED", "by": "admin"}},
            {"data": {"status": "RUNNING"}},
            {"data": {"status": "EXECUTED"}},
        ]),
    );
    assert_eq!(
        json_of(&rig.home, &["audit", "verify"])["heads"],
        json!([format!("1:5:{}", records[4]["hash"].as_str().unwrap())])
    );
}

#[test]
fn csv_holds_no_formula_and_no_escape() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let formulas = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "＝1"];
    for text in formulas.iter().chain(&["\t=1", CONTROL_CHARACTERS]) {
        sentinel.execute("t.repeat", json!({"text": text, "times": 1}));
    }
    sentinel.propose("=tool()", json!({}));
    let deny = r#"mutation($id: String!) { denyToolCall(toolCallId: $id, note: "=note()") { finalStatus } }"#;
    sentinel.admin(deny, json!({"id": sentinel.hold("t.echo", json!({"held": 1}))}));

    let text = succeeds(&rig.home, &["audit", "export", "--format", "csv"]);
    assert_inert(&text);
    let rows: Vec<HashMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!((rows.len(), text.lines().count()), (exported(&rig.home).len(), rows.len() + 1));
    let filled =
        |name: &str| rows.iter().map(|row| row[name].clone()).filter(|cell| !cell.is_empty()).collect::<Vec<_>>();
    let escaped = [r"\u0009=1", r#"a\u001b[2J\u009b\u202e\u2028"b",\u000d\nc"#].map(String::from);
    assert_eq!(filled("result"), [&formulas.map(|text| format!("'{text}"))[..], &escaped].concat());
    assert_eq!((filled("note"), filled("by")), (vec!["'=note()".to_owned()], vec!["admin".to_owned()]));
    assert!(filled("name").contains(&"'=tool()".into()));
}

#[test]
fn a_damaged_record_is_exported_as_it_is() {
    let rig = Rig::new();
    succeeds(&rig.home, &["call", "t.echo", r#"{"word": "alpha"}"#]);
    let mut db = Database::of(&rig.home);
    let key = db.record_with("alpha");
    db.execute(&format!(
        "UPDATE sentinel_events SET body = 'not JSON', compressed = NULL WHERE id = {key};
        UPDATE sentinel_events SET compressed = 'cut' WHERE id = {key} + 1"
    ));
    assert_fields(
        &json!(exported(&rig.home)),
        json!([{}, {"id": shown(key), "type": "unreadable", "data": "not JSON"}, {"type": "unreadable", "data": "637574"}]),
    );
}
