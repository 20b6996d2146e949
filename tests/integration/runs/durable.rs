//! Suspension, restarts, and each call made once.

use super::*;

#[test]
fn each_style_is_held_killed_and_finishes_after_approval_with_each_tool_run_once() {
    for (style, role) in STYLES.into_iter().zip(["act", "investigator", "assistant"]) {
        let work = [json!({"n": 1}), json!({"held": 2}), json!({"n": 3})];
        let script = script_of(style, work.clone().map(|arguments| call("t__echo", arguments)));
        let model = Model::scripted(script.clone());
        let rig = rig_with(&model, "");
        let first = rig.serve();
        let id = start(&first, style, TASK);
        let waiting = held(&first, &id);
        assert_eq!(rig.received(), work[..1]);
        first.kill();

        let second = rig.serve();
        assert_eq!(held(&second, &id), waiting);
        second.approve(&waiting[0]);
        let run = ended(&second, &id);
        assert_answer(&run, "All done");
        assert_eq!(rig.received(), work);
        let made = json!({"toolName": "t.echo", "status": "EXECUTED", "agentRole": role, "door": "run", "runId": id});
        let (turns, calls) = (script.len(), [&made; 3]);
        assert_fields(&run, json!({"toolCalls": calls, "inputTokens": turns * 10, "outputTokens": turns * 5}));
        assert_eq!(model.requests().len(), turns);
    }
}

#[test]
fn a_batch_that_is_allowed_approved_and_denied_across_a_restart_gets_one_answer_for_each_call() {
    let calls = [("a", json!({"n": 1})), ("b", json!({"held": 2})), ("c", json!({"held": 3}))];
    let model = Model::scripted([ask_for(calls.map(|(id, args)| tool_call(id, "t__echo", args))), say("Two of three")]);
    let rig = rig_with(&model, "");
    let first = rig.serve();
    let id = start(&first, "solo", TASK);
    let waiting = held(&first, &id);
    first.approve(&waiting[0]);
    first.kill();

    let second = rig.serve();
    let deny = r#"mutation($id: String!) { denyToolCall(toolCallId: $id, note: "Not on a Friday") { finalStatus } }"#;
    data(second.admin(deny, json!({"id": waiting[1]})));
    assert_answer(&ended(&second, &id), "Two of three");
    assert_eq!(rig.received(), [json!({"n": 1}), json!({"held": 2})]);
    let answers = json!([
        {"tool_call_id": "a", "content": r#"{"n":1}"#},
        {"tool_call_id": "b", "content": r#"{"held":2}"#},
        {"tool_call_id": "c", "content": "A person denied this call, so it was not run: Not on a Friday"},
    ]);
    assert_fields(&model.last().messages("tool").into(), answers);
}

#[test]
fn a_providers_own_fields_go_back_to_it_after_a_restart() {
    for streams in [true, false] {
        let mut signed = tool_call("a", "t__echo", json!({"held": 1}));
        signed["extra_content"] = json!({"google": {"thought_signature": "c2lnbmVk"}});
        let message = json!({"role": "assistant", "reasoning_content": "Let me think", "tool_calls": [signed]});
        let model = Model::scripted([Reply::Message(message.clone()), say("Done")]);
        let rig = rig_with(&model, &format!("[model]\nstream = {streams}"));
        let first = rig.serve();
        let id = start(&first, "solo", TASK);
        let waiting = held(&first, &id);
        assert!(first.terminate().success());

        let second = rig.serve();
        second.approve(&waiting[0]);
        assert_answer(&ended(&second, &id), "Done");
        assert_eq!(model.last().messages("assistant"), [message]);
        assert_eq!(model.last().body["stream"] == true, streams);
    }
}

#[test]
fn a_call_that_a_crash_interrupts_is_not_repeated_and_a_request_to_the_model_is() {
    let folder = tempfile::tempdir().unwrap();
    let gate = folder.path().join("gate");
    let model = Model::scripted([Reply::Silence, call("t__wait_for", json!({"path": gate})), say("It may have run")]);
    let rig = rig_with(&model, "");
    let first = rig.serve();
    let id = start(&first, "solo", TASK);
    wait_until("the model to be asked", || model.requests().len() == 1);
    first.kill();
    let second = rig.serve();
    wait_until("the call to reach the server", || rig.received().len() == 1);
    second.kill();
    std::fs::write(&gate, "").unwrap();

    let run = ended(&rig.serve(), &id);
    assert_fields(&run, json!({"answer": "It may have run", "toolCalls": [{"status": "UNKNOWN"}]}));
    assert_eq!(rig.received().len(), 1);
    assert_mentions(model.last().text("tool"), &["It may have run"]);
}

#[test]
fn a_run_keeps_its_definition_when_the_config_loses_it() {
    let model = Model::scripted([call("t__echo", json!({"held": 1})), say("Done")]);
    let rig = rig_with(&model, "");
    let first = rig.serve();
    let id = start(&first, "solo", TASK);
    let waiting = held(&first, &id);
    first.kill();
    let second = rig.configured(RULES).home.env("ORCHESTRATOR", "crewai").serve();
    second.approve(&waiting[0]);
    assert_answer(&ended(&second, &id), "Done");
}

#[test]
fn a_call_that_expires_goes_to_the_model() {
    let model = Model::scripted([call("t__echo", json!({"held": 1})), say("Nobody came")]);
    let rig = rig_with(&model, "[approvals]\nexpire = \"1s\"");
    assert_fields(&solo(&rig.serve()), json!({"answer": "Nobody came", "toolCalls": [{"status": "EXPIRED"}]}));
    assert_mentions(model.last().text("tool"), &["Nobody decided it in time"]);
    assert!(rig.received().is_empty());
}

#[test]
fn another_node_can_approve_and_cancel() {
    let asks = call("t__echo", json!({"held": 1}));
    let model = Model::scripted([asks.clone(), say("Done"), asks]);
    let rig = rig_with(&model, "");
    let (owner, other) = (rig.serve(), rig.serve());
    let approved = start(&owner, "solo", TASK);
    other.approve(&held(&other, &approved)[0]);
    assert_answer(&ended(&other, &approved), "Done");

    let cancelled = start(&owner, "solo", TASK);
    held(&other, &cancelled);
    data(other.graphql(CANCEL, json!({"id": cancelled})));
    assert_fields(&run(&owner, &cancelled), json!({"status": "cancelled", "toolCalls": [{"status": "CANCELLED"}]}));
    assert_eq!(rig.received().len(), 1);
}
