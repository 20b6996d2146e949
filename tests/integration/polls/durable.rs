//! Which poll state persists across restarts and nodes, and for how long.

use super::*;
use crate::support::mcp::text;
use crate::support::piped::Piped;
use crate::support::{assert_fields, assert_mentions, wait_until};

#[test]
fn tasks_and_their_logs_survive_a_kill_and_a_shutdown() {
    let rig = rig_with("");
    let first = rig.serve();
    let [live, cancelled] = [(); 2].map(|()| start(&client_of(&first), watch_job()));
    client_of(&first).call("mcp_sentinel_status", json!({"action": "cancel", "id": cancelled}));
    let (before, ended) = (after_polls(&first, &live, 1), task(&first, &cancelled));
    first.kill();

    let second = rig.serve();
    after_polls(&second, &live, task(&second, &live)["pollCount"].as_u64().unwrap() + 1);
    assert!(second.terminate().success());

    finish_job(&rig.home);
    let third = rig.serve();
    assert_eq!(attach(&client_of(&third), &live)["status"], "completed");
    let after = task(&third, &live);
    assert_eq!(after["log"][0], before["log"][0]);
    let numbers: Vec<_> = after["log"].as_array().unwrap().iter().map(|entry| entry["number"].clone()).collect();
    assert_eq!(numbers, (1..=after["pollCount"].as_u64().unwrap()).collect::<Vec<_>>());
    assert_eq!(task(&third, &cancelled), ended);
}

#[test]
fn a_task_is_not_moved_to_another_server_of_the_same_name_and_still_meets_its_deadline() {
    let rig = rig_with("");
    let first = rig.serve();
    let id = start(&client_of(&first), with(watch_job(), json!({"timeout": 5000})));
    first.kill();
    rig.home.write("elsewhere/job", r#"{"state": "done"}"#);
    let second = rig.configured("[builtins]\nfiles = \"elsewhere\"\n").serve();
    assert_eq!(attach(&client_of(&second), &id)["status"], "timeout");
}

#[test]
fn another_node_follows_a_task_and_can_stop_it() {
    let rig = rig_with("");
    let (owner, other) = (rig.serve(), rig.serve());
    let [followed, stopped] =
        [watch_job(), watch_tool("echo", json!({}))].map(|request| start(&client_of(&owner), request));
    let client = client_of(&other);
    client.call("mcp_sentinel_status", json!({"action": "cancel", "id": stopped}));
    finish_job(&rig.home);
    assert_eq!(attach(&client, &followed)["status"], "completed");
    assert_eq!(task(&owner, &stopped)["status"], "cancelled");
    let metrics = || owner.get("/metrics", &[("Authorization", &format!("Bearer {}", owner.admin_key))]).body;
    wait_until("the owner to let go", || metrics().contains("sentinel_polls_live 0"));
}

#[test]
fn the_end_of_input_stops_a_stdio_server_with_live_tasks_and_the_next_one_goes_on() {
    let rig = rig_with("");
    let mut first = Piped::connect(&rig.home, MODERN, &[]);
    let id = task_id(&first.call("mcp_sentinel_poll", watch_job())["result"]);
    first.send("tools/call", json!({"name": "mcp_sentinel_attach", "arguments": {"id": id}}));
    assert!(first.finish().success());
    finish_job(&rig.home);
    let ended = Piped::connect(&rig.home, MODERN, &[]).call("mcp_sentinel_attach", json!({"id": id}));
    assert_eq!(ended["result"]["structuredContent"]["status"], "completed");
}

#[test]
fn max_poll_log_keeps_the_newest_results_under_their_own_numbers() {
    let rig = rig_with("");
    let sentinel = rig.home.clone().env("SENTINEL_MAX_POLL_LOG", "2 results").serve();
    let client = client_of(&sentinel);
    let id = start(&client, watch_job());
    after_polls(&sentinel, &id, 2);
    finish_job(&rig.home);
    let count = attach(&client, &id)["pollCount"].as_u64().unwrap();
    let read = client.call("mcp_sentinel_read", json!({"id": id, "offset": 0}));
    assert_fields(
        &read["structuredContent"],
        json!({"retained": 2, "entries": [{"poll": count - 1}, {"poll": count}]}),
    );
}

#[test]
fn task_ttl_forgets_a_task_once_it_has_ended_and_not_before() {
    let rig = rig_with("");
    let sentinel = rig.home.clone().env("SENTINEL_TASK_TTL_MS", "200").serve();
    let client = client_of(&sentinel);
    let id = start(&client, watch_job());
    after_polls(&sentinel, &id, 2);
    finish_job(&rig.home);
    task_once(&sentinel, &id, Value::is_null);
    assert_mentions(text(&client.call("mcp_sentinel_status", json!({"id": id}))), &["not found"]);
    // A node with 30-day retention cannot find the task either, so it was deleted and not only hidden.
    task_once(&rig.serve(), &id, Value::is_null);
}

#[test]
fn a_value_that_is_not_a_positive_number_leaves_each_variable_off() {
    for value in ["0", "-1", "many"] {
        let rig = rig_with("");
        finish_job(&rig.home);
        let sentinel = rig.home.env("SENTINEL_MAX_POLL_LOG", value).env("SENTINEL_TASK_TTL_MS", value).serve();
        let client = client_of(&sentinel);
        let id = start(&client, watch_job());
        attach(&client, &id);
        assert_fields(&task(&sentinel, &id), json!({"status": "completed", "log": [{"number": 1}]}));
    }
}
