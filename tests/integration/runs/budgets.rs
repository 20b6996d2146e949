//! A run whose model is down, loops or replies with nonsense ends, and reports the cause.

use super::*;
use crate::support::assert_error_code;

fn looping() -> Model {
    Model::answering(|_| call("t__echo", json!({})))
}

#[test]
fn a_model_that_loops_is_stopped_by_steps_or_by_tokens() {
    for (key, most) in [("max_steps", 3), ("max_tokens", 40)] {
        let model = looping();
        let rig = rig_with(&model, &format!("[runs]\n{key} = {most}"));
        assert_failed(&solo(&rig.serve()), &[&format!("runs.{key}"), &most.to_string()]);
        assert_eq!((model.requests().len(), rig.received().len()), (3, 3));
    }
}

#[test]
fn a_silent_model_and_a_stuck_tool_are_stopped_by_time() {
    let model = Model::answering(|_| Reply::Silence);
    let rig = rig_with(&model, "[runs]\ntimeout = \"500ms\"");
    let sentinel = rig.serve();
    assert_failed(&solo(&sentinel), &["500ms", "runs.timeout"]);
    let stuck = start(&sentinel, "solo", &format!("t.wait_for {}", rig.gated()));
    assert_failed(&ended(&sentinel, &stuck), &["500ms", "runs.timeout"]);
    rig.open_gate();
}

#[test]
fn a_pause_that_would_outlast_the_run_ends_it_at_once_with_the_cause() {
    let model = Model::scripted([Reply::Http(429, "retry-after: 86400\r\n", "The daily quota is spent".into())]);
    assert_failed(&solo(&rig_with(&model, "").serve()), &["429", "The daily quota is spent", "1day"]);
}

#[test]
fn a_model_that_is_down_or_is_no_model_is_named() {
    let model = Model::scripted([Reply::Http(200, "", "<html>Sign in</html>".into())]);
    let rig = rig_with(&model, "");
    assert_failed(&solo(&rig.serve()), &[&model.url, "Sign in"]);

    let hangs_up = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", hangs_up.local_addr().unwrap());
    std::thread::spawn(move || hangs_up.incoming().for_each(drop));
    assert_failed(&solo(&rig.home.env("OPENAI_API_BASE", &url).serve()), &[&url, "failed 4 times"]);
}

#[test]
fn broken_arguments_three_times_in_a_row_end_the_run() {
    let model = Model::answering(|_| ask_for([json!({"function": {"name": "t__echo", "arguments": "{oops"}})]));
    let rig = rig_with(&model, "");
    let run = solo(&rig.serve());
    assert_failed(&run, &["3 times in a row", "not a valid JSON"]);
    assert_eq!(column(&run["toolCalls"], "status"), ["BLOCKED"; 3]);
    assert!(rig.received().is_empty());
}

#[test]
fn a_huge_result_is_cut_for_the_model() {
    let model = Model::scripted([call("t__repeat", json!({"text": "€", "times": 100_000})), say("Long")]);
    assert_answer(&solo(&rig_with(&model, "").serve()), "Long");
    let told = model.last().text("tool");
    assert!(told.len() < 129 * 1024 && told.ends_with("300000 bytes in all]"), "{}", told.len());
}

#[test]
fn live_runs_are_bounded_and_an_ended_one_frees_its_place() {
    let sentinel = rig_with(&looping(), "[runs]\nmax_live = 1").serve();
    let first = start(&sentinel, "solo", "t.echo held=1");
    let refused = sentinel.graphql(START, json!({"task": "t.echo"}));
    assert_error_code(&refused, "THROTTLED");
    assert_mentions(refused, &["runs.max_live"]);
    assert_eq!(sentinel.get("/agent/run?task=t.echo", &[]).status, 429);
    data(sentinel.graphql(CANCEL, json!({"id": first})));
    assert_answer(&ended(&sentinel, &start(&sentinel, "solo", "t.echo")), "{}");
}
