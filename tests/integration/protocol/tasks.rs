//! Legacy and modern tasks, both for held calls and for a server's own tasks.

use serde_json::{Value, json};

use super::{ALLOW, BIDIRECTIONAL, Deployment, KEYS, elicitation, key_tables, result_json};
use crate::fixture::MODERN;
use crate::support::mcp::{ERAS, stopped_at};
use crate::support::peer::Peer;
use crate::support::{assert_fields, wait_for, wait_until};

const HOLD: &str = "[policy]\ndefault = \"APPROVAL_REQUIRED\"\n";

fn with_tasks(mut peer: Peer) -> Peer {
    peer.capabilities["extensions"] = json!({"io.modelcontextprotocol/tasks": {}});
    peer.greet()
}

/// Starts a call as a task and returns `{"taskId": …}`.
#[track_caller]
fn start(peer: &mut Peer, tool: &str, arguments: Value) -> Value {
    let mut params = json!({"name": tool, "arguments": arguments});
    let task = if peer.revision == MODERN {
        let task = peer.result("tools/call", params);
        assert_eq!(task["resultType"], "task", "{task}");
        task
    } else {
        params["task"] = json!({"ttl": 60000});
        peer.result("tools/call", params)["task"].take()
    };
    json!({"taskId": task["taskId"].as_str().unwrap()})
}

fn id(task: &Value) -> &str {
    task["taskId"].as_str().unwrap()
}

#[track_caller]
fn reach(peer: &mut Peer, task: &Value, status: &str) -> Value {
    wait_for(status, || Some(peer.result("tasks/get", task.clone())).filter(|state| state["status"] == status))
}

#[track_caller]
fn outcome(peer: &mut Peer, task: &Value) -> Value {
    match peer.revision {
        MODERN => reach(peer, task, "completed")["result"].take(),
        _ => peer.result("tasks/result", task.clone()),
    }
}

#[test]
fn a_held_call_is_a_task_that_ends_as_the_approver_decides() {
    let deployment = Deployment::new(&BIDIRECTIONAL[..1], HOLD);
    for revision in ERAS {
        let mut peer = with_tasks(Peer::new(&deployment.sentinel, revision));
        let [approved, denied, cancelled] =
            [1, 2, 3].map(|n| start(&mut peer, "legacy-child__echo", json!({revision: n})));
        assert_eq!(peer.result("tasks/get", approved.clone())["status"], "working");
        if revision == MODERN {
            peer.start("subscriptions/listen", json!({"notifications": {"taskIds": [id(&approved)]}}));
            peer.next_notification("subscriptions/acknowledged");
        } else {
            assert_fields(&peer.result("tasks/list", json!({})), json!({"tasks": [cancelled, denied, approved]}));
        }

        deployment.sentinel.approve(id(&approved));
        let pushed = peer.take(|message| message["params"]["status"] == "completed");
        let method = if revision == MODERN { "notifications/tasks" } else { "notifications/tasks/status" };
        assert_fields(&pushed, json!({"method": method, "params": approved}));
        assert_eq!(result_json(&outcome(&mut peer, &approved)), json!({revision: 1}));

        deployment.sentinel.deny(id(&denied));
        stopped_at(&outcome(&mut peer, &denied), "DENIED");
        reach(&mut peer, &denied, if revision == MODERN { "completed" } else { "failed" });

        peer.result("tasks/cancel", cancelled.clone());
        reach(&mut peer, &cancelled, "cancelled");
        let again = peer.request("tasks/cancel", cancelled);
        assert_eq!(again["error"]["code"].as_i64(), (revision != MODERN).then_some(-32602), "{again}");
    }
    assert_eq!(deployment.received("legacy-child", "tools/call").len(), ERAS.len());
}

#[test]
fn a_task_is_unknown_to_every_other_caller() {
    let deployment = Deployment::new(&BIDIRECTIONAL[..1], &(key_tables() + HOLD));
    for revision in ERAS {
        let [mut owner, mut other] =
            KEYS.map(|key| with_tasks(Peer::new(&deployment.sentinel, revision).with_key(&deployment.sentinel, key)));
        let task = start(&mut owner, "legacy-child__echo", json!({revision: 1}));
        for method in ["tasks/get", "tasks/cancel", if revision == MODERN { "tasks/update" } else { "tasks/result" }] {
            let reply = other.request(method, json!({"taskId": id(&task), "inputResponses": {}}));
            assert_eq!(reply["error"]["code"], -32602, "{reply}");
        }
        assert_eq!(owner.result("tasks/get", task)["status"], "working");
    }
}

#[test]
fn a_server_s_own_task_is_followed_through_its_question_to_its_end() {
    let deployment = Deployment::new(&BIDIRECTIONAL, ALLOW);
    let (question, answer) = elicitation();
    for (revision, (server, ..)) in ERAS.into_iter().flat_map(|revision| BIDIRECTIONAL.map(|kind| (revision, kind))) {
        println!("{revision} to {server}");
        let (tool, arguments) = (format!("{server}__job"), json!({"path": "/", "question": question}));
        let mut peer = with_tasks(Peer::new(&deployment.sentinel, revision));
        let task = start(&mut peer, &tool, arguments.clone());
        let waiting = reach(&mut peer, &task, "input_required");
        let result = if revision == MODERN {
            let (key, asked) = waiting["inputRequests"].as_object().unwrap().iter().next().unwrap();
            assert_fields(asked, question.clone());
            assert!(asked["params"]["_meta"].get("io.modelcontextprotocol/related-task").is_none(), "{asked}");
            peer.result("tasks/update", json!({"taskId": id(&task), "inputResponses": {key: answer}}));
            outcome(&mut peer, &task)
        } else {
            let (asked, result) = peer.converse("tasks/result", task.clone(), &answer);
            assert_fields(
                &json!(asked),
                json!([{"params": {"_meta": {"io.modelcontextprotocol/related-task": task}}}]),
            );
            result
        };
        assert_fields(&result_json(&result), json!({"done": answer}));
        deployment.sentinel.wait_for_status(id(&task), "EXECUTED");
    }
}

#[test]
fn a_client_without_tasks_gets_the_result_of_a_server_s_task() {
    let deployment = Deployment::new(&BIDIRECTIONAL, ALLOW);
    let (question, answer) = elicitation();
    for revision in ["2025-06-18", MODERN] {
        let mut peer = Peer::connect(&deployment.sentinel, revision);
        for (server, ..) in BIDIRECTIONAL {
            println!("{revision} to {server}");
            let params = json!({"name": format!("{server}__job"), "arguments": {"path": "/", "question": question}});
            let (asked, result) = peer.converse("tools/call", params, &answer);
            assert_fields(&result_json(&result), json!({"done": answer}));
            assert!(!json!(asked).to_string().contains("related-task"), "the server's task id shows in {asked:?}");
        }
    }
}

#[test]
fn cancelling_a_task_cancels_the_server_s_own() {
    let deployment = Deployment::new(&BIDIRECTIONAL, ALLOW);
    for (round, revision) in ERAS.into_iter().enumerate() {
        let mut peer = with_tasks(Peer::new(&deployment.sentinel, revision));
        for (server, era, _) in BIDIRECTIONAL {
            let task =
                start(&mut peer, &format!("{server}__job"), json!({"path": deployment.home.path().join("never")}));
            let is_sent = |method| {
                deployment.received(server, method).iter().any(|sent| id(&sent["params"]) == round.to_string())
            };
            wait_until("the task to be followed", || is_sent(if era == MODERN { "tasks/get" } else { "tasks/result" }));
            peer.result("tasks/cancel", task.clone());
            wait_until("the server to be told", || is_sent("tasks/cancel"));
            reach(&mut peer, &task, "cancelled");
        }
    }
}
