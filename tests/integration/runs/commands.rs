//! `sentinel run`.

use super::*;
use crate::support::{stderr, stdout};

#[test]
fn the_steps_go_to_standard_error_and_the_answer_to_standard_output() {
    let model = Model::scripted(script_of("crewai", [call("t__echo", json!({"n": 1}))]));
    let done = rig_with(&model, "").home.run(&["run", "--orchestrator", "crew", TASK]);
    assert!(done.status.success(), "{done:?}");
    assert_eq!(stdout(&done), "All done\n");
    let shown = stderr(&done);
    assert_mentions(&shown, &["[planner]\n    1. Work", r#"[investigator] calls t.echo {"n":1}"#, "t.echo: EXECUTED"]);
    assert_eq!(shown.matches("[planner]").count(), 1);
}

#[test]
fn a_suspended_run_is_left_for_a_server_to_finish() {
    let model = Model::scripted([call("t__echo", json!({"held": 1})), say("Done")]);
    let rig = rig_with(&model, "");
    let left = rig.home.run(&["run", "--json", TASK]);
    assert!(left.status.success(), "{left:?}");
    let run: Value = serde_json::from_slice(&left.stdout).unwrap();
    assert_fields(&run, json!({"status": "suspended", "steps": [{"kind": "message"}, {"kind": "held"}]}));
    assert!(rig.home.run(&["approvals", "approve", run["heldCallIds"][0].as_str().unwrap()]).status.success());

    let sentinel = rig.serve();
    let read = "query($id: String!) { run(id: $id) { answer } }";
    wait_until("the answer", || data(sentinel.admin(read, json!({"id": run["id"]})))["answer"] == "Done");
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn with_wait_it_goes_on_after_the_decision_with_a_server_and_without() {
    for has_server in [true, false] {
        let model = Model::scripted([call("t__echo", json!({"held": 1})), say("Done")]);
        let rig = rig_with(&model, "");
        let _server = has_server.then(|| rig.serve());
        let done = std::thread::scope(|scope| {
            let waiting = scope.spawn(|| rig.home.run(&["run", "--wait", TASK]));
            wait_until("the model to be asked", || !model.requests().is_empty());
            let id = wait_for("a held call", || {
                let listed: Value =
                    serde_json::from_slice(&rig.home.run(&["approvals", "list", "--json"]).stdout).ok()?;
                Some(listed[0]["id"].as_str()?.to_owned())
            });
            assert!(rig.home.run(&["approvals", "approve", &id]).status.success());
            let done = waiting.join().unwrap();
            assert_mentions(stderr(&done), &[&format!("sentinel approvals approve {id}")]);
            done
        });
        assert_eq!((stdout(&done), rig.received().len()), ("Done\n".into(), 1));
    }
}

#[test]
fn a_failure_is_named_and_a_models_text_cannot_steer_the_terminal() {
    let model = Model::scripted([say("\u{1b}[2JPlan"), refuse(400, "Too long")]);
    let rig = rig_with(&model, "");
    for (task, cause) in [(TASK, "Too long"), ("t.echo blocked=1", "Never"), ("t.echo a='", "column 10")] {
        let failed = rig.home.run(&["run", "--orchestrator", "langgraph", task]);
        assert_eq!((failed.status.code(), &*stdout(&failed)), (Some(1), ""));
        assert_mentions(stderr(&failed), &[cause]);
        assert!(!stderr(&failed).contains('\u{1b}'));
    }
}
