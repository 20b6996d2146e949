//! Each poll is a call by the task's owner.

use super::*;
use crate::support::mcp::text;
use crate::support::rig::simultaneously;
use crate::support::{assert_error_code, assert_fields, assert_mentions, wait_until};

#[test]
fn a_blocked_or_held_call_cannot_be_reached_by_polling_it() {
    let rig = rig_with("");
    let sentinel = rig.serve();
    for (request, why) in [
        (watch_tool("echo", json!({"blocked": 1})), "is blocked: Never"),
        (watch_tool("t__echo", json!({"held": 1})), "needs approval: Ask first"),
        (with(watch_job(), json!({"args": {"PATH": "job"}})), "differs only in case"),
    ] {
        let refused = client_of(&sentinel).call("mcp_sentinel_poll", request.clone());
        assert_eq!(refused["isError"], true, "{refused}");
        assert_mentions(text(&refused), &[why]);
        assert_error_code(&sentinel.admin(START, request), "FORBIDDEN");
    }
    assert!(rig.received().is_empty());
    assert_eq!(data(sentinel.admin("{ pendingApprovals { id } }", json!({}))), json!([]));
}

#[test]
fn the_poll_tools_cannot_be_polled() {
    let sentinel = rig_with("").serve();
    for server in ["sentinel-poll", "t", ""] {
        let request = with(watch_job(), json!({"server": server, "tool": "mcp_sentinel_poll", "args": watch_job()}));
        assert_eq!(client_of(&sentinel).call("mcp_sentinel_poll", request)["isError"], true, "{server}");
    }
    assert!(ticks(&sentinel).is_empty());
}

#[test]
fn a_task_ends_when_policy_no_longer_allows_its_call() {
    for decision in ["BLOCK", "APPROVAL_REQUIRED"] {
        let rig = rig_with("");
        let sentinel = rig.serve();
        let client = client_of(&sentinel);
        let id = start(&client, watch_tool("echo", json!({})));
        after_polls(&sentinel, &id, 1);
        let rule = format!("[[policy.rules]]\ntool = \"t.echo\"\ndecision = \"{decision}\"\nreason = \"Enough\"\n");
        let rig = rig.configured(&(rule + RULES));
        let ended = attach(&client, &id);
        assert_fields(&ended, json!({"status": "error", "pollCount": rig.received().len()}));
        assert_mentions(&ended["error"], &["Enough"]);
        assert_eq!(ticks(&sentinel)[0]["status"], "BLOCKED");
    }
}

#[test]
fn a_task_and_its_calls_belong_to_its_owner() {
    let rig = rig_with(&two_agents());
    let sentinel = rig.serve();
    let [one, two] = ["one", "two"].map(|name| Client::new(&sentinel, MODERN).with_key(&key(name)).greet());
    let id = start(&one, watch_job());
    for (tool, arguments) in [
        ("mcp_sentinel_status", json!({"id": id})),
        ("mcp_sentinel_status", json!({"id": id, "action": "cancel"})),
        ("mcp_sentinel_attach", json!({"id": id})),
        ("mcp_sentinel_read", json!({"id": id})),
    ] {
        assert_mentions(text(&two.call(tool, arguments)), &["not found"]);
    }
    assert_eq!(two.call("mcp_sentinel_status", json!({"action": "list"}))["structuredContent"]["tasks"], json!([]));
    finish_job(&rig.home);
    assert_eq!(attach(&one, &id)["status"], "completed");
    assert_fields(&ticks(&sentinel)[0], json!({"principal": "one", "toolName": "fs.read_file", "status": "EXECUTED"}));
}

#[test]
fn a_task_calls_the_same_child_as_the_agent_does() {
    let sentinel = rig_with("").serve();
    let client = client_of(&sentinel);
    let pid: u64 = text(&client.call("t__pid", json!({}))).parse().unwrap();
    let request = with(watch_tool("pid", json!({})), json!({"until": {"is": "gt", "value": 0}}));
    assert_eq!(attach(&client, &start(&client, request))["result"], pid);
}

#[test]
fn a_throttled_poll_is_skipped_and_is_no_failure() {
    let rig = rig_with("[[limits]]\ntool = \"t.*\"\nrate = \"1/h\"\n");
    let sentinel = rig.serve();
    let id = start(&client_of(&sentinel), watch_tool("echo", json!({})));
    wait_until("six throttled polls", || {
        ticks(&sentinel).iter().filter(|call| call["status"] == "THROTTLED").count() > 5
    });
    assert_fields(&task(&sentinel, &id), json!({"status": "polling", "pollCount": 1, "error": null}));
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn waiting_for_a_task_does_not_take_the_place_that_its_polls_need() {
    let rig = rig_with("[[limits]]\nconcurrent = 1\n");
    let sentinel = rig.serve();
    let client = client_of(&sentinel);
    let mut message = client.call_message("mcp_sentinel_attach", json!({"id": start(&client, watch_job())}));
    message["params"]["_meta"]["progressToken"] = json!(1);
    let mut attached = client.begin(&message);
    assert_eq!(attached.next_event()["method"], "notifications/progress");
    finish_job(&rig.home);
    assert_eq!(attached.result()["structuredContent"]["status"], "completed");
}

#[test]
fn polls_leave_capacity_on_a_server_for_other_calls() {
    let rig = Rig::new().configured(&format!("max_in_flight = 4\n{RULES}"));
    let sentinel = rig.serve();
    let client = client_of(&sentinel);
    let start_another = |earlier| {
        let id = start(&client, watch_tool("wait_for", rig.gated()));
        wait_until("its first poll", || ticks(&sentinel).len() > earlier);
        id
    };
    let ids = [0, 1, 2, 3].map(start_another);
    assert_eq!(sentinel.execute("t.echo", json!({})), "{}");
    rig.open_gate();
    ids.iter().for_each(|id| assert_eq!(attach(&client, id)["status"], "completed"));
}

#[test]
fn max_live_holds_exactly_for_each_principal() {
    let sentinel = rig_with(&(two_agents() + "[polls]\nmax_live = 3\n")).serve();
    let start_as = |name| sentinel.with_key(&key(name), START, watch_job());
    let (refused, started): (Vec<_>, Vec<_>) =
        simultaneously(10, |_| start_as("one")).into_iter().partition(|reply| reply["errors"].is_array());
    assert_eq!(started.len(), 3);
    refused.iter().for_each(|reply| assert_mentions(reply, &["THROTTLED", "polls.max_live"]));
    data(start_as("two"));
    let cancel = "mutation($id: String!) { cancelPoll(id: $id) { id } }";
    data(sentinel.with_key(&key("one"), cancel, data(started[0].clone())));
    data(start_as("one"));
}

#[test]
fn a_secret_in_a_tasks_results_reaches_its_owner_and_not_the_history() {
    const SECRET: &str = "open-sesame-4711";
    let sentinel = rig_with("").serve();
    let client = client_of(&sentinel);
    let id = start(&client, watch_tool("echo", json!({"password": SECRET, "path": format!("/as/{SECRET}")})));
    assert_eq!(attach(&client, &id)["result"]["password"], SECRET);
    assert_mentions(text(&client.call("mcp_sentinel_read", json!({"id": id}))), &[SECRET]);
    let history = json!(sentinel.records()).to_string() + &sentinel.log();
    assert!(history.contains("mcp_sentinel_attach") && !history.contains(SECRET), "{history}");
}
