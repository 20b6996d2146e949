//! The REST routes and GraphQL.

use super::*;
use crate::support::assert_error_code;
use crate::support::websocket::Socket;

#[test]
fn agent_run_gives_the_last_decision_for_every_name_of_an_orchestrator() {
    let sentinel = Home::new().env("TOOL_BACKEND", "mock").env("ORCHESTRATOR", "crew").serve();
    for (asked, name) in
        [("", "crewai"), ("lg", "langgraph"), ("default", "langgraph"), ("AG", "autogen"), ("agentchat", "autogen")]
    {
        let reply = sentinel.get(&format!("/agent/run?task=read+hello.txt&orchestrator={asked}"), &[]).json();
        let (text, run) = ("Hello from mock backend.", run(&sentinel, reply["run_id"].as_str().unwrap()));
        let expected = json!({
            "tool_call_id": run["toolCalls"][0]["id"], "decision": "ALLOW", "reason": "File read allowed", "result": text,
            "incident_refs": [], "status": "completed", "answer": text,
        });
        assert_fields(&reply, expected);
        assert_eq!(run["orchestrator"], name);
    }
    let blocked = sentinel.post("/agent/run?task=read+/outside/notes.txt", &[], "");
    assert_eq!(blocked.status, 200);
    let expected =
        json!({"decision": "BLOCK", "policy_citations": ["P-SANDBOX-001"], "control_refs": ["C-SANDBOX-BOUNDARY"]});
    assert_fields(&blocked.json(), expected);

    let waiting = sentinel.post("/agent/run", &[], r#"{"task": "write hello to a.txt"}"#).json();
    assert_fields(&waiting, json!({"decision": "APPROVAL_REQUIRED", "status": "suspended", "result": null}));
    sentinel.approve(waiting["tool_call_id"].as_str().unwrap());
    assert_answer(&ended(&sentinel, waiting["run_id"].as_str().unwrap()), "OK");
}

#[test]
fn the_routes_give_a_models_answer_in_senteniels_shapes() {
    let echo = || [call("t__echo", json!({}))];
    let script =
        [script_of("crewai", echo()), script_of("autogen", echo()), vec![say("Four"), refuse(400, "Too long")]];
    let sentinel = rig_with(&Model::scripted(script.concat()), "").serve();
    for (route, name) in [("crew", "crewai"), ("autogen", "autogen")] {
        let reply = sentinel.post(&format!("/agent/{route}/run?task=Do+it"), &[], "").json();
        let decision = json!({"decision": "ALLOW", "reason": "Go ahead", "result": "{}"});
        assert_fields(
            &reply,
            json!({"orchestrator": name, "task": "Do it", "result": "All done", "tool_decision": decision}),
        );
    }
    let plain = json!({"tool_call_id": "n/a", "decision": "ALLOW", "reason": "No tool required", "result": "Four"});
    assert_fields(&sentinel.get("/agent/run?task=Add+two+and+two", &[]).json(), plain);
    let failed = sentinel.get("/agent/run?task=Once+more", &[]);
    assert_eq!(failed.status, 502);
    assert_mentions(&failed.json()["detail"], &["Too long"]);
}

#[test]
fn the_routes_refuse_with_a_detail() {
    let sentinel = Home::new().serve();
    for (reply, status, cause) in [
        (sentinel.get("/agent/run", &[]), 422, "`task`"),
        (sentinel.get("/agent/crew/run?task=", &[]), 422, "`task`"),
        (sentinel.post("/agent/autogen/run", &[], "{oops"), 422, "column 2"),
        (sentinel.get("/agent/run?task=list+files&orchestrator=swarm", &[]), 400, "Unknown orchestrator 'swarm'"),
        (sentinel.get("/agent/run?task=Think+hard", &[]), 400, "OPENAI_API_BASE"),
        (sentinel.get("/agent/run?task=list+files", &[("Authorization", "Bearer wrong")]), 401, "key"),
        (sentinel.get("/agent/run?task=list+files", &[("Sec-Fetch-Site", "cross-site")]), 403, "CORS_ORIGINS"),
    ] {
        assert_eq!(reply.status, status, "{reply:?}");
        assert_mentions(&reply.json()["detail"], &[cause]);
    }
    assert!(sentinel.records().is_empty());
}

#[test]
fn a_subscriber_follows_a_run_to_its_end() {
    let model = Model::scripted([call("t__echo", json!({"held": 1})), say("Done")]);
    let sentinel = rig_with(&model, "").serve();
    let (id, mut socket) = (start(&sentinel, "solo", TASK), Socket::connect(&sentinel, None));
    let watch = "subscription($id: String!) { runUpdated(id: $id) { status answer heldCallIds steps { kind } } }";
    socket.subscribe("1", watch, json!({"id": id}));
    let mut next_that_is =
        |status: &str| std::iter::repeat_with(|| socket.next_of("1")).find(|run| run["status"] == status);
    sentinel.approve(next_that_is("suspended").unwrap()["heldCallIds"][0].as_str().unwrap());
    let last = next_that_is("completed").unwrap();
    assert_eq!(last["answer"], "Done");
    assert_eq!(column(&last["steps"], "kind"), ["message", "held", "result", "message"]);
    socket.expect_complete("1");
}

#[test]
fn a_run_is_cancelled_while_it_thinks_works_or_waits() {
    let model = Model::scripted([Reply::Silence]);
    let rig = rig_with(&model, "");
    let sentinel = rig.serve();
    let ids =
        [TASK, &format!("t.wait_for {}", rig.gated()), "t.echo held=1"].map(|task| start(&sentinel, "solo", task));
    wait_until("both to be at work", || model.requests().len() == 1 && rig.received().len() == 1);
    let waiting = held(&sentinel, &ids[2]);
    let live = || column(&data(sentinel.graphql("{ agentRuns(live: true) { id } }", json!({}))), "id");
    assert_eq!(live().len(), 3);
    for id in &ids {
        assert_eq!(data(sentinel.graphql(CANCEL, json!({"id": id})))["status"], "cancelled");
        assert_error_code(&sentinel.graphql(CANCEL, json!({"id": id})), "CONFLICT");
    }
    assert!(live().is_empty());
    assert_mentions(&sentinel.approve(&waiting[0])["reason"], &["not pending", "CANCELLED"]);
    sentinel.wait_for_status(run(&sentinel, &ids[1])["toolCalls"][0]["id"].as_str().unwrap(), "CANCELLED");
    rig.open_gate();
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn a_run_is_its_owners_and_others_see_it_redacted_or_not_at_all() {
    let key = |name: &str| format!("the-long-enough-secret-of-{name}");
    let keys = [("owner", "agent"), ("other", "agent"), ("boss", "approver")]
        .map(|(name, role)| format!("[keys.{name}]\nrole = '{role}'\nsecret = '{}'\n", key(name)));
    let sentinel = rig_with(&Model::scripted([]), &keys.concat()).serve();
    let id = data(sentinel.with_key(&key("owner"), START, json!({"task": "t.echo password=a-canary-in-a-task"})));
    let read = format!("query($id: String!) {{ run(id: $id) {{ {RUN} }} }}");
    let seen_by = |name| data(sentinel.with_key(&key(name), &read, id.clone()));
    wait_until("the run to end", || seen_by("owner")["status"] == "completed");
    assert_mentions(&seen_by("owner")["answer"], &["a-canary-in-a-task"]);
    let shown = seen_by("boss");
    assert!(shown["principal"] == "owner" && !shown.to_string().contains("a-canary"), "{shown:#}");
    assert_eq!(seen_by("other"), Value::Null);
    assert_eq!(data(sentinel.with_key(&key("other"), "{ runs { id } }", json!({}))), json!([]));
    assert_error_code(&sentinel.with_key(&key("other"), CANCEL, id.clone()), "NOT_FOUND");
    assert_error_code(&sentinel.with_key(&key("boss"), CANCEL, id.clone()), "FORBIDDEN");
}
