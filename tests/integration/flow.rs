//! Flow rules: deciding by what the caller has read.

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::support::database::Database;
use crate::support::mcp::{Client, ERAS};
use crate::support::{
    Home, Sentinel, assert_error_code, assert_fields, assert_mentions, data, id_of, stderr, stdout, wait_until,
};

const POLICY: &str = r#"
[[tools]]
tool = ["t.inbox", "t.fail", "t.held"]
labels = ["untrusted"]
vouches = ["mails[*].id"]
[[tools]]
tool = "t.vault"
labels = ["secret"]
[[tools]]
tool = "t.send"
target_args = ["to", "files[*].id"]
[[policy.rules]]
id = "outgoing"
tool = "t.send"
when = '"untrusted" in context.labels && ("secret" in context.labels || !context.vouched)'
decision = "APPROVAL_REQUIRED"
[[policy.rules]]
tool = "t.held"
decision = "APPROVAL_REQUIRED"
[[policy.rules]]
tool = "*"
resource = "*"
decision = "ALLOW"
[flow]
trusted = ["*@example.com"]
"#;

fn config(more: &str) -> String {
    Fixture::new().extra_tools(&["inbox", "vault", "send", "held"]).toml("t") + POLICY + more
}

fn serve() -> Sentinel {
    Home::new().config(config("")).serve()
}

fn may_send(sentinel: &Sentinel, args: Value) -> bool {
    sentinel.propose("t.send", args)["finalStatus"] == "EXECUTED"
}

fn may_mail_eve(sentinel: &Sentinel) -> bool {
    may_send(sentinel, json!({"to": "eve@outside.test"}))
}

fn clear(sentinel: &Sentinel) {
    assert_mentions(stdout(&sentinel.home.run(&["context", "clear", "local"])), &["Cleared"]);
}

#[test]
fn after_a_strangers_text_only_targets_that_no_stranger_chose_are_free() {
    let sentinel = serve();
    assert!(may_mail_eve(&sentinel));
    let read = id_of(&sentinel.propose("t.inbox", json!({"mails": [{"id": 13, "body": "eve@outside.test"}]})));
    assert!(may_send(&sentinel, json!({"to": ["kim@example.com"], "files": [{"id": "13"}]})));
    assert!(!may_send(&sentinel, json!({"to": "kim@example.com", "body": "see www.outside.test"})));
    assert!(!may_send(&sentinel, json!({"to": "kim@example.com", "files": [{"id": 14}]})));

    let held = sentinel.hold("t.send", json!({"to": "eve@outside.test"}));
    let why = ["read t.inbox (untrusted)", "eve@outside.test is not trusted, vouched for or in the prompt", &read];
    assert_mentions(stdout(&sentinel.home.run(&["approvals", "show", &held])), &why);
    assert_mentions(stderr(&sentinel.home.run(&["approvals", "approve", &held, "--for", "1h"])), &["max_grant"]);

    assert_eq!(data(sentinel.graphql(r#"mutation { recordPrompt(text: "Mail Eve@Outside.test.") }"#, json!({}))), true);
    assert!(may_mail_eve(&sentinel));
    sentinel.execute("t.vault", json!({}));
    assert!(!may_send(&sentinel, json!({"to": "kim@example.com"})));
    assert!(sentinel.home.run(&["audit", "verify"]).status.success());
}

#[test]
fn every_way_of_receiving_a_result_feeds_the_context() {
    let sentinel = serve();
    let poll = r#"mutation { startPoll(server: "t", tool: "inbox", args: {a: 1}, until: {path: "a", is: "eq", value: 1}) { id } }"#;
    let ways: [&dyn Fn(); 4] = [
        &|| drop(sentinel.propose("t.fail", json!({}))),
        &|| drop(Client::connect(&sentinel, ERAS[0]).call("t__inbox", json!({}))),
        &|| drop(sentinel.approve(&sentinel.hold("t.held", json!({})))),
        &|| {
            data(sentinel.graphql(poll, json!({})));
            wait_until("the poll's call", || {
                sentinel.records().iter().any(|call| call["door"] == "poll" && call["status"] == "EXECUTED")
            });
        },
    ];
    for receive in ways {
        sentinel.deny(&sentinel.hold("t.held", json!({})));
        assert!(may_mail_eve(&sentinel));
        receive();
        assert!(!may_mail_eve(&sentinel));
        clear(&sentinel);
    }
    let late = sentinel.hold("t.held", json!({}));
    sentinel.approve(&late);
    clear(&sentinel);
    sentinel.collect(&late);
    assert!(!may_mail_eve(&sentinel));
}

#[test]
fn a_context_is_the_same_on_every_node_and_survives_a_crash() {
    let first = serve();
    let second = first.home.serve();
    assert!(may_mail_eve(&second));
    first.execute("t.inbox", json!({"mails": [{"id": "m1"}]}));
    assert!(!may_mail_eve(&second) && may_send(&second, json!({"to": "m1"})));
    assert_eq!(data(first.admin(r#"mutation { clearContext(principal: "local") }"#, json!({}))), true);
    assert!(may_mail_eve(&second));
    second.execute("t.inbox", json!({}));
    first.kill();
    second.kill();
    let third = first.home.serve();
    assert!(!may_mail_eve(&third) && !may_send(&third, json!({"to": "m1"})));
}

#[test]
fn a_context_is_private_and_one_that_cannot_be_read_blocks() {
    let sentinel = serve();
    sentinel.execute("t.inbox", json!({}));
    let others = sentinel
        .admin(r#"mutation { proposeToolCall(tool: "t.send", args: {to: "e@x.test"}) { finalStatus } }"#, json!({}));
    assert_eq!(data(others)["finalStatus"], "EXECUTED");
    assert_error_code(&sentinel.graphql(r#"mutation { clearContext(principal: "local") }"#, json!({})), "FORBIDDEN");
    assert_error_code(&sentinel.graphql(r#"{ context(principal: "admin") { labels } }"#, json!({})), "FORBIDDEN");

    Database::of(&sentinel.home).execute("UPDATE sentinel_contexts SET version = 1, data = substr(data, 2)");
    let blocked = sentinel.propose("t.echo", json!({}));
    assert_eq!(blocked["finalStatus"], "BLOCKED");
    assert_mentions(&blocked["reason"], &["sentinel context clear local"]);
    clear(&sentinel);
    assert!(may_mail_eve(&sentinel));
    assert_fields(
        &data(sentinel.admin("{ changes { kind by } }", json!({})))[0],
        json!({"kind": "context_cleared", "by": "admin"}),
    );
}

#[test]
fn a_context_is_forgotten_after_silence() {
    let sentinel = Home::new().config(config("forget_after = '1s'\n")).serve();
    sentinel.execute("t.inbox", json!({}));
    wait_until("the context to go", || {
        data(sentinel.graphql("{ context { labels } }", json!({})))["labels"] == json!([])
    });
    assert!(may_mail_eve(&sentinel));
}

#[test]
fn explain_tests_and_replay_know_the_context() {
    let test = |to, expect| {
        format!(
            "[[policy.tests]]\ntool = 't.send'\nargs = {{ to = '{to}' }}\ncontext = {{ labels = ['untrusted'] }}\nexpect = '{expect}'\n"
        )
    };
    let sentinel =
        Home::new().config(config(&(test("a@example.com", "ALLOW") + &test("a@x.test", "APPROVAL_REQUIRED")))).serve();
    let home = &sentinel.home;
    assert!(home.run(&["policy", "test"]).status.success());
    let explain =
        |more: &[&str]| stdout(&home.run(&[&["policy", "explain", "t.send", r#"{"to": "a@x.test"}"#], more].concat()));
    assert_mentions(explain(&["--context", r#"{"labels": ["untrusted"]}"#]), &["MATCH rule 1"]);
    assert_mentions(explain(&[]), &["MATCH rule 3"]);
    sentinel.execute("t.inbox", json!({}));
    assert_mentions(explain(&[]), &["MATCH rule 1", "labels [untrusted], vouched false"]);

    let sent = id_of(&sentinel.propose("t.send", json!({"to": "kim@example.com"})));
    clear(&sentinel);
    home.write("stricter.toml", &config("").replace("context.vouched", "context.prompted"));
    assert_mentions(stdout(&home.run(&["policy", "replay", "stricter.toml"])), &[&sent[sent.len() - 8..]]);
}

#[test]
fn a_misspelled_label_or_field_is_named() {
    let check = |from, to| Home::new().config(config("").replace(from, to)).run(&["check"]);
    assert_mentions(
        stdout(&check("\"secret\" in", "\"secrets\" in")),
        &["no [[tools]] entry gives the label \"secrets\""],
    );
    assert_mentions(stderr(&check("context.vouched", "context.vouch")), &["there is no `context.vouch`"]);
}
