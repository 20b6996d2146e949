//! Proposing, deciding and listing calls over GraphQL.

use serde_json::{Value, json};

use crate::support::rig::Rig;
use crate::support::{Home, assert_error_code, assert_fields, assert_mentions, column, data, id_of};

#[test]
fn an_allowed_call_runs_and_a_blocked_one_does_not() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    assert_fields(
        &sentinel.propose("t.echo", json!({"a": 1})),
        json!({"decision": "ALLOW", "reason": "Go ahead", "finalStatus": "EXECUTED", "result": r#"{"a":1}"#}),
    );
    assert_fields(
        &sentinel.propose("t.echo", json!({"blocked": true})),
        json!({"decision": "BLOCK", "reason": "Never", "finalStatus": "BLOCKED", "result": null}),
    );
    assert_eq!(rig.received(), [json!({"a": 1})]);
}

#[test]
fn a_held_call_runs_when_it_is_approved() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let held = sentinel.propose("t.echo", json!({"held": 1}));
    assert_fields(&held, json!({"decision": "APPROVAL_REQUIRED", "reason": "Ask first", "finalStatus": "PENDING"}));
    assert!(rig.received().is_empty());

    let approve = r#"mutation($id: String!) {
        approveToolCall(toolCallId: $id, note: "fine", approvedBy: "on-call") { decision reason finalStatus result } }"#;
    assert_eq!(
        data(sentinel.admin(approve, json!({"id": id_of(&held)}))),
        json!({"decision": "ALLOW", "reason": "Approved", "finalStatus": "EXECUTED", "result": r#"{"held":1}"#})
    );
    let record = sentinel.record(&id_of(&held));
    assert_fields(
        &record,
        json!({"status": "EXECUTED", "approvedBy": "admin (as on-call)", "reviewer": "admin", "approvalNote": "fine",
               "principal": "local", "args": null, "decision": {"decision": "APPROVAL_REQUIRED"}}),
    );
    let [created, approved] =
        ["createdAt", "approvedAt"].map(|field| humantime::parse_rfc3339(record[field].as_str().unwrap()).unwrap());
    assert!(created <= approved);
}

#[test]
fn a_denial_gives_its_note_or_else_the_rules_reason() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let deny = "mutation($id: String!, $note: String) {
        denyToolCall(toolCallId: $id, note: $note) { decision reason finalStatus } }";
    for (note, reason) in [(json!("not today"), "not today"), (Value::Null, "Ask first")] {
        let id = sentinel.hold("t.echo", json!({"held": 1}));
        assert_eq!(
            data(sentinel.admin(deny, json!({"id": id, "note": note}))),
            json!({"decision": "APPROVAL_REQUIRED", "reason": reason, "finalStatus": "DENIED"})
        );
    }
    assert!(rig.received().is_empty());
}

#[test]
fn a_call_is_decided_only_once() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let [approved, denied, cancelled] = [1, 2, 3].map(|number| sentinel.hold("t.echo", json!({"held": number})));
    sentinel.approve(&approved);
    sentinel.deny(&denied);
    let cancel = "mutation($id: String!) { cancelToolCall(toolCallId: $id) { finalStatus } }";
    assert_eq!(data(sentinel.graphql(cancel, json!({"id": cancelled})))["finalStatus"], "CANCELLED");
    for (id, status) in [(approved, "EXECUTED"), (denied, "DENIED"), (cancelled, "CANCELLED")] {
        let reason = format!("Tool call is not pending (status={status})");
        for again in [sentinel.approve(&id), sentinel.deny(&id)] {
            assert_fields(
                &again,
                json!({"toolCallId": id, "decision": "BLOCK", "reason": reason, "finalStatus": null}),
            );
        }
    }
    assert_eq!(rig.received(), [json!({"held": 1})]);
}

#[test]
fn an_unknown_id_is_not_found() {
    let sentinel = Home::new().serve();
    for id in ["", "nonsense", "0198f3a2-7c1e-7000-8000-000000000000"] {
        for decision in [sentinel.approve(id), sentinel.deny(id)] {
            let expected =
                json!({"toolCallId": "n/a", "decision": "BLOCK", "reason": "Tool call not found", "finalStatus": null});
            assert_fields(&decision, expected);
        }
        assert_eq!(data(sentinel.admin("query($id: String!) { run(id: $id) { id } }", json!({"id": id}))), Value::Null);
    }
}

#[test]
fn a_tool_without_a_rule_or_a_server_is_unknown() {
    let rig = Rig::new().configured("");
    let sentinel = rig.serve();
    for (tool, advice) in [("t.echo", "[[policy.rules]]"), ("nobody.home", "sentinel tools")] {
        let decision = sentinel.propose(tool, json!({}));
        assert_fields(&decision, json!({"decision": "BLOCK", "finalStatus": "BLOCKED"}));
        assert!(decision["reason"].as_str().unwrap().starts_with("Unknown tool"), "{decision}");
        assert_mentions(&decision["reason"], &[advice]);
    }
    assert!(rig.received().is_empty());
}

#[test]
fn args_that_are_not_an_object_are_blocked() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    for args in [json!("{not json"), json!("[1]"), json!([1]), json!(7), json!(true), json!(r#"{"a":1,"a":2}"#)] {
        let expected = json!({"decision": "BLOCK", "reason": "Invalid JSON in args", "finalStatus": "BLOCKED"});
        assert_fields(&sentinel.propose("t.echo", args), expected);
    }
    assert!(rig.received().is_empty());
}

#[test]
fn a_failed_call_reads_as_blocked_while_the_ledger_keeps_the_real_decision() {
    let sentinel = Rig::new().serve();
    let failed = sentinel.propose("t.fail", json!({}));
    assert_fields(
        &failed,
        json!({"decision": "BLOCK", "reason": "Tool call failed: it failed", "finalStatus": "FAILED"}),
    );
    assert_fields(&sentinel.record(&id_of(&failed)), json!({"status": "FAILED", "decision": {"decision": "ALLOW"}}));
}

#[test]
fn args_come_as_a_variable_an_inline_object_or_a_string() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let args = json!({"path": "/a \"b\"", "deep": {"list": [1, -2.5, true, null, "é"]}});
    let inline = r#"{path: "/a \"b\"", deep: {list: [1, -2.5, true, null, "é"]}}"#;
    let mixed = r#"{path: $path, deep: {list: [1, -2.5, true, null, "é"]}}"#;
    let spellings = [
        ("($args: JSON!)", "$args", json!({"args": args})),
        ("($args: JSON!)", "$args", json!({"args": args.to_string()})),
        ("", inline, json!({})),
        ("($path: String!)", mixed, json!({"path": args["path"]})),
        ("", &json!(args.to_string()).to_string(), json!({})),
    ];
    for (declared, spelling, variables) in &spellings {
        let query =
            format!(r#"mutation{declared} {{ proposeToolCall(tool: "t.echo", args: {spelling}) {{ result }} }}"#);
        data(sentinel.graphql(&query, variables.clone()));
    }
    assert_eq!(rig.received(), vec![args; spellings.len()]);
    let omitted = sentinel.graphql(r#"mutation { proposeToolCall(tool: "t.echo") { result } }"#, Value::Null);
    assert_eq!(data(omitted)["result"], "{}");
}

#[test]
fn keys_with_two_underscores_label_the_run_and_never_reach_the_tool() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    sentinel.propose("t.echo", json!({"a": 1, "__orchestrator": "crewai", "__agent_role": "writer", "__other": 2}));
    sentinel.propose("t.echo", json!({"a": 2}));
    assert_eq!(rig.received(), [json!({"a": 1}), json!({"a": 2})]);
    assert_fields(
        &data(sentinel.graphql("{ runs { orchestrator toolCalls { agentRole argsRedacted } } }", json!({}))),
        json!([{"orchestrator": "manual"}, {"orchestrator": "crewai", "toolCalls": [{"agentRole": "writer"}]}]),
    );
}

#[test]
fn lists_are_newest_first_and_keep_to_their_limit() {
    let sentinel = Rig::new().serve();
    let ids: Vec<_> = (0..21).map(|number| sentinel.hold("t.echo", json!({"held": number}))).collect();
    let blocked = id_of(&sentinel.propose("t.echo", json!({"blocked": 1})));
    let list = |query: &str| data(sentinel.admin(query, json!({})));

    assert_eq!(column(&list("{ runs(limit: 2) { id } }"), "id"), [&*blocked, &ids[20]]);
    assert_eq!(column(&list("{ decisions(limit: 2) { reason } }"), "reason"), ["Never", "Ask first"]);
    let newest_twenty: Vec<_> = ids.iter().rev().take(20).cloned().collect();
    assert_eq!(column(&list("{ pendingApprovals { id } }"), "id"), newest_twenty);
    assert_eq!(list("{ runs(limit: 0) { id } }"), json!([]));
    assert_error_code(&sentinel.admin("{ runs(limit: -1) { id } }", json!({})), "INVALID");
    assert_eq!(
        list(&format!(r#"{{ run(id: "{}") {{ toolCalls {{ id toolName argsRedacted status }} }} }}"#, ids[3])),
        json!({"toolCalls": [{"id": ids[3], "toolName": "t.echo", "argsRedacted": {"held": 3}, "status": "PENDING"}]})
    );
}

#[test]
fn get_takes_queries_but_no_mutation() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let get = |query: &str| {
        let encoded: String = url::form_urlencoded::byte_serialize(query.as_bytes()).collect();
        sentinel.get(&format!("/graphql?query={encoded}"), &[])
    };
    assert_eq!(get("{ ping }").json(), json!({"data": {"ping": "pong"}}));
    let refused = get(r#"mutation { proposeToolCall(tool: "t.echo") { result } }"#);
    assert!((400..500).contains(&refused.status), "{refused:?}");
    assert_mentions(refused.body, &["POST"]);
    assert!(sentinel.records().is_empty());
}

#[test]
fn metrics_keep_their_old_names_and_gain_no_label_from_an_unknown_tool() {
    let sentinel = Rig::new().serve();
    for args in [json!({}), json!({}), json!({"blocked": 1})] {
        sentinel.propose("t.echo", args);
    }
    sentinel.propose("made.up", json!({}));
    for path in ["/metrics", "/metrics/"] {
        let page = sentinel.get(path, &[]).body;
        let lines = [
            "senteniel_tool_calls_total{tool=\"t.echo\",decision=\"ALLOW\"} 2\n",
            "senteniel_tool_calls_total{tool=\"t.echo\",decision=\"BLOCK\"} 1\n",
            "senteniel_decision_latency_ms_count 4\n",
            "senteniel_decision_latency_ms_bucket{",
        ];
        assert_mentions(&page, &lines);
        assert!(!page.contains("made.up"), "{page}");
    }
}

#[test]
fn serve_accepts_its_old_flags() {
    let sentinel =
        Home::new().serve_with(&["--host", "127.0.0.1", "--log-level", "info", "--workers", "2", "--reload"]);
    assert_eq!(data(sentinel.graphql("{ ping }", json!({}))), "pong");
}
