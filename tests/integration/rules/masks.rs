//! Masks, at each front end.

use serde_json::json;

use super::rule;
use crate::fixture::Fixture;
use crate::support::mcp::{Client, ERAS, NEWEST_LEGACY, text};
use crate::support::rig::{RULES, Rig};
use crate::support::{Home, assert_fields, assert_mentions, data, id_of, stdout};

const MASK: &str = "[[masks]]\ntool = 't.*'\nfind = ['secrets', 'cards']\npatterns = ['EMP-\\d{6}']\n";
const PRIVATE: &str = "ghp_0123456789abcdefghijABCDEFGHIJ, 4111 1111 1111 1111, EMP-123456, ann@example.com";
const MASKED: &str = "[masked:secret], [masked:card], [masked:pattern], ann@example.com";

fn rig() -> Rig {
    Rig::new().configured(&format!("{MASK}{RULES}"))
}

#[test]
fn every_front_end_gets_the_masked_result_and_the_record_counts() {
    let rig = rig();
    let (sentinel, args) = (rig.serve(), json!({"text": PRIVATE, "times": 1}));
    for revision in ERAS {
        let result = json!({"content": [{"type": "text", "text": PRIVATE}], "structuredContent": {"a": [PRIVATE]}});
        let answer = Client::connect(&sentinel, revision).call("t__mirror", result);
        assert_fields(&answer, json!({"content": [{"text": MASKED}], "structuredContent": {"a": [MASKED]}}));
    }
    assert_mentions(stdout(&rig.home.run(&["call", "t.repeat", &args.to_string()])), &[MASKED]);
    let held = sentinel.hold("t.repeat", json!({"text": PRIVATE, "times": 1, "held": true}));
    assert_eq!([&sentinel.approve(&held)["result"], &sentinel.collect(&held)["result"]], [MASKED; 2]);

    let done = sentinel.propose("t.repeat", args);
    assert_eq!(done["result"], MASKED);
    let record = data(sentinel.admin(
        "query($id: String!) { toolCall(id: $id) { result masked { kind count } } }",
        json!({"id": id_of(&done)}),
    ));
    let one = |kind| json!({"kind": kind, "count": 1});
    assert_fields(&record, json!({"result": MASKED, "masked": [one("card"), one("pattern"), one("secret")]}));
}

#[test]
fn a_poll_neither_logs_nor_tests_what_is_masked() {
    let sentinel = rig().serve();
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    let until = json!({"path": "who", "is": "contains", "value": "masked"});
    let request =
        json!({"server": "t", "tool": "echo", "args": {"who": "EMP-123456"}, "until": until, "interval": 1000});
    let id = client.call("mcp_sentinel_poll", request)["structuredContent"]["id"].clone();
    assert_mentions(client.call("mcp_sentinel_attach", json!({"id": id})), &["[masked:pattern]"]);
    let task =
        data(sentinel.admin("query($id: String!) { poll(id: $id) { result log { result } } }", json!({"id": id})))
            .to_string();
    assert!(task.matches("[masked:pattern]").count() == 2 && !task.contains("EMP-"), "{task}");
}

#[test]
fn a_mask_on_a_whole_server_covers_its_resources_and_prompts() {
    let server = Fixture::new().featured("EMP-123456").toml("t");
    let sentinel = Home::new().config(server + MASK + &rule("resource = '*'\nprompt = '*'", "ALLOW")).serve();
    sentinel.ready("t");
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    assert_eq!(
        client.result("resources/read", json!({"uri": "fixture://EMP-123456/readme"}))["contents"][0]["text"],
        "[masked:pattern]"
    );
    assert_mentions(client.result("prompts/get", json!({"name": "t__greet"})), &["[masked:pattern] greet"]);
}

#[test]
fn a_marker_cannot_be_written_back() {
    let rig = rig();
    let blocked = rig.serve().propose("t.echo", json!({"edits": [{"text": "KEY=[masked:secret]"}]}));
    assert_eq!(blocked["finalStatus"], "BLOCKED");
    assert_mentions(&blocked["reason"], &["[masked:secret]", "could overwrite the real value"]);
    assert!(rig.received().is_empty());
}

#[test]
fn without_a_mask_nothing_changes() {
    let (sentinel, both) = (Rig::new().serve(), format!("{PRIVATE} {MASKED}"));
    assert_eq!(
        text(&Client::connect(&sentinel, NEWEST_LEGACY).call("t__repeat", json!({"text": both, "times": 1}))),
        both
    );
}
