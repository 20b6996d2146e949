//! Only those named may approve, and a quorum of them must.

use serde_json::json;

use super::{Team, config, home_with, key};
use crate::support::rig::{Rig, simultaneously};
use crate::support::{Home, assert_error_code, assert_fields, assert_mentions, data, id_of, stderr, stdout};

const PLAIN: &str = "note: null";
const TWO_DBAS: &str = "approvers = ['group:dba']\nquorum = 2";

#[test]
fn a_refusal_says_who_may_and_leaves_the_call_held() {
    let sentinel = home_with("approvers = ['group:dba', '!lee']").serve();
    let id = sentinel.held("/a");
    for (who, verb) in [("ann", "approve"), ("admin", "approve"), ("lee", "approve"), ("ann", "deny")] {
        assert_mentions(sentinel.decide(who, verb, &id, PLAIN), &["FORBIDDEN", "group:dba"]);
    }
    assert_mentions(sentinel.show("ann", &id, "preview { refusal }"), &["ask group:dba"]);
    assert_eq!(data(sentinel.decide("kim", "approve", &id, PLAIN))["finalStatus"], "EXECUTED");
    assert_eq!(data(sentinel.decide("admin", "deny", &sentinel.held("/b"), PLAIN))["finalStatus"], "DENIED");
    assert_error_code(&sentinel.decide("ann", "approve", &sentinel.held("~/sentinel.toml"), PLAIN), "FORBIDDEN");
}

#[test]
fn a_quorum_counts_different_principals_and_one_denial_ends_it() {
    let sentinel = home_with(TWO_DBAS).serve();
    let id = sentinel.held("/a");
    assert_eq!(data(sentinel.decide("kim", "approve", &id, PLAIN))["finalStatus"], "PENDING");
    assert_mentions(sentinel.decide("kim", "approve", &id, r#"approvedBy: "lee""#), &["approved this call already"]);
    let fields = "status approvals reviewer decision { quorum }";
    assert_fields(
        &sentinel.show("bot", &id, fields),
        json!({"status": "PENDING", "approvals": ["kim"], "reviewer": null, "decision": {"quorum": 2}}),
    );
    assert_eq!(data(sentinel.decide("lee", "approve", &id, r#"approvedBy: "ann""#))["finalStatus"], "EXECUTED");
    assert_eq!(
        sentinel.show("bot", &id, "approvals approvedBy"),
        json!({"approvals": ["kim", "lee"], "approvedBy": "lee (as ann)"})
    );

    let denied = sentinel.held("/b");
    sentinel.decide("kim", "approve", &denied, PLAIN);
    assert_eq!(data(sentinel.decide("lee", "deny", &denied, PLAIN))["finalStatus"], "DENIED");
    assert!(stdout(&sentinel.home.run(&["audit", "verify"])).starts_with("# ok"));
}

#[test]
fn the_present_rule_and_keys_decide_whose_approval_counts() {
    let sentinel = home_with("").serve();
    let (id, strict) = (sentinel.held("/a"), config(&sentinel.home, "quorum = 2"));
    sentinel.reload(&strict);
    assert_eq!(data(sentinel.decide("ann", "approve", &id, PLAIN))["finalStatus"], "PENDING");
    sentinel.reload(&strict.replace(&key("ann", "approver", ""), ""));
    assert_eq!(data(sentinel.decide("kim", "approve", &id, PLAIN))["finalStatus"], "PENDING");
    assert_eq!(data(sentinel.decide("lee", "approve", &id, PLAIN))["finalStatus"], "EXECUTED");
}

#[test]
fn an_argument_that_the_tool_ignores_does_not_choose_the_approvers() {
    let home = Home::new();
    let lax = "[[policy.rules]]\ntool = 's.*'\nwhen = 'has(args.dry_run)'\ndecision = 'APPROVAL_REQUIRED'\n";
    let config = format!("{lax}{}", config(&home, TWO_DBAS));
    let sentinel = home.config(config).serve();
    let id = id_of(&sentinel.call("bot", "delete", json!({"path": "/a", "dry_run": true})));
    assert_error_code(&sentinel.decide("ann", "approve", &id, PLAIN), "FORBIDDEN");
}

#[test]
fn a_second_target_does_not_escape_its_rules_approvers() {
    let home = Home::new();
    let lax = "[[tools]]\ntool = 's.write'\npath_args = ['path', 'content']\n\
               [[policy.rules]]\ntool = 's.*'\npaths = ['/src/**']\ndecision = 'APPROVAL_REQUIRED'\n";
    let config = format!("{lax}{}", config(&home, &format!("paths = ['/**']\n{TWO_DBAS}")));
    let sentinel = home.config(config).serve();
    let approve = |to| {
        sentinel.decide(
            "ann",
            "approve",
            &id_of(&sentinel.call("bot", "write", json!({"path": "/src/a", "content": to}))),
            PLAIN,
        )
    };
    assert_error_code(&approve("/prod/a"), "FORBIDDEN");
    assert_eq!(data(approve("/src/b"))["finalStatus"], "EXECUTED");
}

#[test]
fn approvers_who_race_on_two_replicas_run_a_call_once() {
    let keys = [("bot", "agent"), ("kim", "approver"), ("lee", "approver"), ("ann", "approver")]
        .map(|(name, role)| key(name, role, ""));
    let rule = "prefix = 's'\n[[policy.rules]]\ntool = '*'\ndecision = 'APPROVAL_REQUIRED'\nquorum = 2\n";
    let rig = Rig::new().configured(&format!("{rule}{}", keys.concat()));
    let replicas = [rig.serve(), rig.serve()];
    for round in 0..8 {
        let id = id_of(&replicas[0].call("bot", "echo", json!({"round": round})));
        simultaneously(2 + round % 2, |at| replicas[at % 2].decide(["kim", "lee", "ann"][at], "approve", &id, PLAIN));
        replicas[0].wait_for_status(&id, "EXECUTED");
        assert_eq!(replicas[1].show("kim", &id, "approvals")["approvals"].as_array().unwrap().len(), 2);
    }
    assert_eq!(rig.received(), Vec::from_iter((0..8).map(|round| json!({"round": round}))));
}

#[test]
fn groups_are_a_variable_in_conditions() {
    let sentinel = home_with("when = '!(\"dba\" in groups)'").serve();
    let decision = |who: &str| {
        data(
            sentinel
                .ask("kim", &format!("{{ explainToolCall(tool: \"s.send\", principal: \"{who}\") {{ decision }} }}")),
        )
    };
    assert_eq!(
        [decision("kim"), decision("bot")],
        [json!({"decision": "BLOCK"}), json!({"decision": "APPROVAL_REQUIRED"})]
    );
}

#[test]
fn terms_that_cannot_be_met_are_reported_with_their_line() {
    for (terms, problem) in [
        ("quorum = 0", "at least 1"),
        ("approvers = ['ann']\nquorum = 2", "names only 1"),
        ("approvers = []", "name a key"),
        ("max_grant = 5", "with its unit"),
        ("[[policy.rules]]\ntool = '*'\ndecision = 'ALLOW'\nquorum = 2", "only for a rule whose decision"),
    ] {
        assert_mentions(stderr(&home_with(terms).run(&["check"])), &["sentinel.toml:", problem]);
    }
    let warnings = stdout(&home_with("approvers = ['group:dba', 'bot']\nquorum = 3").run(&["check"]));
    assert_mentions(warnings, &["`bot` names no key that has the role approver", "quorum of 3 can never be met"]);
}
