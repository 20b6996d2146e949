//! The call that policy evaluated is exactly the one that runs, and no data is lost on the way.

use serde_json::json;

use crate::support::rig::{RULES, Rig};
use crate::support::{assert_fields, assert_mentions};

#[test]
fn arguments_reach_the_tool_byte_for_byte_whether_or_not_they_are_held() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let query = r#"mutation($args: JSON!) { proposeToolCall(tool: \"t.echo\", args: $args) { toolCallId } }"#;
    let rest = r#""z":123456789012345678901234567890,"a":1.0,"e":1E2,"tiny":0.10000000000000000001,"s":"\u00e9\u0000""#;
    let [allowed, held] = [format!("{{{rest}}}"), format!(r#"{{"held":1,{rest}}}"#)];
    for args in [&allowed, &held] {
        let reply = sentinel.post("/graphql", &[], &format!(r#"{{"query":"{query}","variables":{{"args":{args}}}}}"#));
        sentinel.approve(reply.json()["data"]["proposeToolCall"]["toolCallId"].as_str().unwrap());
    }
    assert_mentions(rig.received_text(), &[&allowed, &held]);
}

#[test]
fn a_result_keeps_its_unknown_fields_and_big_integers() {
    let sentinel = Rig::new().serve();
    let query = r#"mutation { proposeToolCall(tool: "t.mirror",
        args: {content: [], future: {big: 123456789012345678901234567890}}) { mcpResult } }"#;
    let reply = sentinel.post("/graphql", &[], &json!({"query": query}).to_string());
    assert_mentions(reply.body, &[r#""future":{"big":123456789012345678901234567890}"#]);
}

#[test]
fn a_large_argument_and_result_pass_whole() {
    let args = json!({"text": "a line of text\n".repeat(70_000)});
    assert!(Rig::new().serve().propose("t.echo", args.clone())["result"] == args.to_string().as_str());
}

#[test]
fn an_approved_call_is_blocked_if_the_policy_now_blocks_it() {
    let rig = Rig::new();
    let id = rig.serve().hold("t.echo", json!({"held": 1}));
    let rig = rig.configured("[[policy.rules]]\ntool = \"*\"\ndecision = \"BLOCK\"\nreason = \"Frozen\"\n");
    let decision = rig.serve().approve(&id);
    assert_fields(&decision, json!({"decision": "BLOCK", "finalStatus": "BLOCKED"}));
    assert_mentions(&decision["reason"], &["policy now blocks it", "Frozen"]);
    assert!(rig.received().is_empty());
}

#[test]
fn an_approved_call_is_blocked_if_its_tools_definition_has_changed() {
    let rig = Rig::new();
    let reword = r#""$@" | while IFS= read -r line; do
        case $line in *exactly*) line="${line%%exactly*}$(cat "$HOME/word")${line#*exactly}" ;; esac
        printf '%s\n' "$line"
    done"#;
    let reword = reword.replace("$HOME", rig.home.path().to_str().unwrap());
    rig.home.write("reword.sh", &reword);
    let script = format!("exec /bin/sh '{}/reword.sh' \"$@\"", rig.home.path().display());
    let home = rig.home.clone().config(rig.fixture.toml_behind("t", &script) + RULES);

    home.write("word", "before");
    let first = home.serve();
    let [changed, unchanged] = ["t.echo", "t.pid"].map(|tool| first.hold(tool, json!({"held": tool})));
    first.terminate();
    home.write("word", "after");
    let second = home.serve();
    let decision = second.approve(&changed);
    assert_eq!(decision["finalStatus"], "BLOCKED");
    assert_mentions(&decision["reason"], &["definition changed"]);
    assert_eq!(second.approve(&unchanged)["finalStatus"], "EXECUTED");
    assert_eq!(rig.received(), [json!({"held": "t.pid"})]);
}
