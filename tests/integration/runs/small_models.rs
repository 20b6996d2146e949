//! What a small model needs in order to finish a task.

use super::*;
use crate::support::{stderr, stdout};

#[test]
fn a_planner_is_told_of_the_tools_and_nobody_is_offered_those_for_polls() {
    for style in ["langgraph", "crewai"] {
        let model = Model::scripted(script_of(style, [call("t__echo", json!({}))]));
        let sentinel = rig_with(&model, "").serve();
        assert_fields(
            &ended(&sentinel, &start(&sentinel, style, TASK)),
            json!({"answer": "All done", "warning": null}),
        );
        let requests = model.requests();
        assert_mentions(requests[0].text("system"), &["t__echo: Answers its arguments"]);
        assert!(requests.iter().all(|request| !request.body.to_string().contains("mcp_sentinel")));
    }
}

#[test]
fn a_call_written_by_a_role_without_tools_is_not_the_answer() {
    let written = say(r#"{"name": "t__echo", "arguments": {}}"#);
    let model = Model::scripted([say("1. Work"), call("t__echo", json!({})), say("It is 7"), written]);
    let sentinel = rig_with(&model, "").serve();
    assert_answer(&ended(&sentinel, &start(&sentinel, "langgraph", TASK)), "It is 7");
    assert_mentions(&model.last().messages("user").pop().unwrap()["content"], &["reply for the user", "It is 7"]);
}

#[test]
fn a_chat_that_never_agrees_ends_with_the_last_draft_and_an_echo_does_not_end_it() {
    let model = Model::answering(|request| match request.tools().is_empty() {
        true => say(&request.text("system")),
        false => say(&format!("Draft {}", request.messages("assistant").len() + 1)),
    });
    for (toml, answer, warning) in
        [("", "Draft 2", "called no tool"), ("[runs]\nmax_steps = 2", "Draft 1", "runs.max_steps")]
    {
        let sentinel = rig_with(&model, toml).serve();
        let run = ended(&sentinel, &start(&sentinel, "autogen", TASK));
        assert_answer(&run, answer);
        assert_mentions(&run["warning"], &[warning]);
    }
}

#[test]
fn an_answer_without_any_call_comes_with_a_hint() {
    let model = Model::scripted([say("It is probably 7")]);
    let ran = rig_with(&model, "").home.run(&["run", TASK]);
    assert_eq!(stdout(&ran), "It is probably 7\n");
    assert_mentions(stderr(&ran), &["called no tool", "chat template"]);
}

#[test]
fn a_slow_run_shows_progress_and_its_id_outlives_the_server() {
    let model = Model::answering(|_| Reply::Silence);
    let rig = rig_with(&model, "");
    let (sentinel, log) = (rig.serve(), rig.home.write("log", ""));
    let mut waiting =
        rig.home.command().args(["run", "--wait", TASK]).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    wait_until("a sign of progress", || std::fs::read_to_string(&log).unwrap().contains("Working on the next step"));
    sentinel.kill();
    assert!(!waiting.wait().unwrap().success());

    let _sentinel = rig.serve();
    let listed: Value = serde_json::from_str(&stdout(&rig.home.run(&["runs", "--json"]))).unwrap();
    let id = listed[0]["id"].as_str().unwrap();
    assert_mentions(std::fs::read_to_string(&log).unwrap(), &[&format!("sentinel runs show {id}")]);
    assert_mentions(stdout(&rig.home.run(&["runs", "show", id])), &["running", TASK]);
    assert_mentions(stdout(&rig.home.run(&["runs", "cancel", id])), &["cancelled"]);
    assert_mentions(stdout(&rig.home.run(&["runs"])), &[id, "cancelled"]);
    assert_mentions(stderr(&rig.home.run(&["runs", "show", "nothing"])), &["there is no run nothing"]);
}

#[test]
fn a_default_role_with_tools_starts_from_the_task_alone_and_sees_the_plan_after_a_failure() {
    for style in ["langgraph", "crewai"] {
        let model = Model::scripted(script_of(style, [call("t__fail", json!({}))]));
        let sentinel = rig_with(&model, "").serve();
        assert_answer(&ended(&sentinel, &start(&sentinel, style, TASK)), "All done");
        let requests = model.requests();
        assert_eq!(requests[1].body["messages"], json!([{"role": "user", "content": TASK}]));
        assert_mentions(requests[2].text("system"), &["1. Work"]);
    }
}

#[test]
fn a_chat_ends_on_its_word_in_any_case_and_a_repeated_remark_is_no_answer() {
    for script in [
        &["It is 7", "Terminate."][..],
        &["It is 7", "Anything else?", "Anything else?"],
        &["It is 7", "No", "Terminate"],
    ] {
        let model = Model::scripted(script.iter().map(|text| say(text)).collect::<Vec<_>>());
        let sentinel = rig_with(&model, "").serve();
        assert_answer(&ended(&sentinel, &start(&sentinel, "autogen", TASK)), "It is 7");
    }
}

#[test]
fn a_role_is_told_to_admit_a_refusal() {
    for style in STYLES {
        let model = Model::scripted(script_of(style, [call("t__echo", json!({"blocked": 1}))]));
        let sentinel = rig_with(&model, "").serve();
        ended(&sentinel, &start(&sentinel, style, TASK));
        let after_the_call = model.requests().into_iter().find(|request| !request.messages("tool").is_empty());
        assert_mentions(after_the_call.unwrap().text("system"), &["refused and did not run"]);
    }
}
