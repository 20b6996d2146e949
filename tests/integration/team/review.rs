//! What an approver sees, and deciding several calls at once.

use serde_json::json;

use super::{Team, home_with};
use crate::support::rig::Rig;
use crate::support::{Home, assert_fields, assert_mentions, column, data, stderr, stdout};

#[test]
fn a_write_is_shown_as_a_diff_against_the_file() {
    let sentinel = home_with("paths = ['**/*.txt']").serve();
    let file = sentinel.home.write("a.txt", "old\n");
    let id = sentinel.held(file.to_str().unwrap());
    let preview = sentinel.show("kim", &id, "preview { diffs { diff } targets { kind decides } maxGrantSeconds }");
    let diff = "@@ -1 +1 @@\n-old\n+new\n\\ No newline at end of file\n";
    assert_eq!(
        preview["preview"],
        json!({"diffs": [{"diff": diff}], "targets": [{"kind": "path", "decides": true}], "maxGrantSeconds": 28800})
    );
    assert_mentions(
        stdout(&sentinel.home.run(&["approvals", "show", &id[26..]])),
        &["\n    -old\n    +new\n", "The rule matched this path"],
    );
}

#[test]
fn so_is_a_write_of_the_built_in_tool() {
    let sentinel = Home::new().serve();
    sentinel.home.write("sandbox/a.txt", "old\n");
    let id = sentinel.hold("fs.write_file", json!({"path": "a.txt", "content": "new\n"}));
    assert_mentions(stdout(&sentinel.home.run(&["approvals", "show", &id])), &["\n    -old\n    +new\n"]);
}

#[test]
fn calls_that_are_approved_together_run_oldest_first() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let ids = Vec::from_iter((0..12).map(|number| sentinel.hold("t.echo", json!({"held": number}))));
    sentinel.deny(&ids[3]);
    let mutation = "mutation($ids: [String!]!) { approveToolCalls(toolCallIds: $ids) { toolCallId finalStatus } }";
    let newest_first = Vec::from_iter(ids.iter().rev().cloned());
    let decisions = data(sentinel.admin(mutation, json!({"ids": newest_first})));
    assert_eq!((column(&decisions, "toolCallId"), &decisions[8]["finalStatus"]), (newest_first, &json!(null)));
    sentinel.wait_for_status(&ids[11], "EXECUTED");
    assert_eq!(
        rig.received(),
        Vec::from_iter((0..12).filter(|number| *number != 3).map(|number| json!({"held": number})))
    );
}

#[test]
fn a_part_of_an_id_must_be_unique_and_a_mistake_decides_nothing() {
    let sentinel = home_with("").serve();
    let (one, other) = (sentinel.held("/a"), sentinel.held("/b"));
    for (wrong, why) in [(&one[..4], "several ids"), ("zzzz", "not found"), ("", "several ids")] {
        assert_mentions(stderr(&sentinel.home.run(&["approvals", "deny", &one[24..], wrong])), &[why]);
    }
    assert_fields(
        &data(sentinel.ask("kim", "{ heldGroups { principal count } }")),
        json!([{"principal": "bot", "count": 2}]),
    );
    assert!(sentinel.home.run(&["approvals", "deny", &one[24..].to_uppercase(), &other[24..]]).status.success());
    assert_eq!(column(&data(sentinel.ask("kim", "{ recentlyDecided { status } }")), "status"), ["DENIED"; 2]);
}
