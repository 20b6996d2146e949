//! The mutations, the queries and the subscription.

use super::*;
use crate::support::websocket::Socket;
use crate::support::{assert_error_code, assert_fields, assert_mentions, column};

const CANCEL: &str = "mutation($id: String!) { cancelPoll(id: $id) { status } }";
const ENDED: &str = "subscription($id: String) { pollEnded(id: $id) { id status result } }";

#[track_caller]
fn start_as(sentinel: &Sentinel, name: &str) -> String {
    data(sentinel.with_key(&key(name), START, watch_job()))["id"].as_str().unwrap().to_owned()
}

#[test]
fn tasks_are_started_listed_read_and_cancelled() {
    let rig = rig_with(&two_agents());
    let sentinel = rig.serve();
    let [first, second] = ["one", "two"].map(|name| start_as(&sentinel, name));
    let listed = |reply: Value| column(&data(reply), "id");
    assert_eq!(listed(sentinel.admin("{ polls { id } }", json!({}))), [&*second, &first]);
    assert_eq!(listed(sentinel.with_key(&key("one"), "{ polls { id } }", json!({}))), [&*first]);

    assert_error_code(&sentinel.with_key(&key("one"), CANCEL, json!({"id": second})), "NOT_FOUND");
    assert_eq!(data(sentinel.admin(CANCEL, json!({"id": second})))["status"], "cancelled");
    assert_error_code(&sentinel.admin(CANCEL, json!({"id": second})), "CONFLICT");
    assert_eq!(listed(sentinel.admin("{ polls(live: true) { id } }", json!({}))), [&*first]);
    assert_eq!(listed(sentinel.admin("{ polls(live: false) { id } }", json!({}))), [&*second]);

    after_polls(&sentinel, &first, 1);
    finish_job(&rig.home);
    let ended = task_once(&sentinel, &first, |task| task["endedAt"].is_string());
    assert_fields(
        &ended,
        json!({"status": "completed", "principal": "one", "server": "sandbox", "tool": "read_file", "timeout": null,
               "until": watch_job()["until"], "result": {"state": "done"}, "unmet": null}),
    );
    assert_eq!(ended["interval"].as_f64(), Some(1000.0));
    assert_fields(&ended["log"][0], json!({"number": 1, "result": {"state": "running"}}));
}

#[test]
fn a_condition_may_be_a_literal_and_a_bad_request_is_an_error() {
    let sentinel = rig_with("").serve();
    let literal = r#"mutation { startPoll(server: "t", tool: "echo", args: {n: 2}, until: {path: "n", is: "gt", value: 1}) { id interval } }"#;
    let started = data(sentinel.graphql(literal, json!({})));
    assert_eq!(started["interval"].as_f64(), Some(5000.0));
    assert_eq!(after_polls(&sentinel, started["id"].as_str().unwrap(), 1)["status"], "completed");
    assert_mentions(sentinel.graphql(START, with(watch_job(), json!({"interval": 10}))), &["at least 1000"]);
    assert_error_code(&sentinel.graphql(START, with(watch_job(), json!({"server": "nowhere"}))), "NOT_FOUND");
}

#[test]
fn a_subscription_survives_every_kind_of_ping() {
    let rig = rig_with("");
    let sentinel = rig.serve();
    let mut socket = Socket::connect(&sentinel, None);
    socket.subscribe("start", START, watch_job());
    let id = socket.next_of("start")["id"].take();
    socket.expect_complete("start");
    socket.subscribe("end", ENDED, json!({}));

    socket.send(json!({"type": "ping"}));
    assert_eq!(socket.receive()["type"], "pong");
    socket.send(json!({"type": "pong"}));
    socket.ping();
    socket.await_ping();

    finish_job(&rig.home);
    assert_eq!(socket.next_of("end"), json!({"id": id, "status": "completed", "result": {"state": "done"}}));
    socket.subscribe("late", ENDED, json!({"id": id}));
    assert_eq!(socket.next_of("late")["status"], "completed");
    socket.expect_complete("late");
    sentinel.terminate();
    assert_eq!(socket.close_code(), 1001);
}

#[test]
fn an_agent_is_notified_only_of_its_own_tasks_and_only_while_it_is_subscribed() {
    let sentinel = rig_with(&two_agents()).serve();
    let [theirs, mine, last] = ["two", "one", "one"].map(|name| start_as(&sentinel, name));
    let mut socket = Socket::connect(&sentinel, Some(&key("one")));
    socket.subscribe("theirs", ENDED, json!({"id": theirs}));
    assert_fields(&socket.receive(), json!({"type": "error", "id": "theirs"}));
    socket.subscribe("all", ENDED, json!({}));
    socket.subscribe("last", ENDED, json!({"id": last}));
    socket.settle();
    let cancel = |id: &str| data(sentinel.admin(CANCEL, json!({"id": id})));
    cancel(&theirs);
    cancel(&mine);
    assert_fields(&socket.next_of("all"), json!({"id": mine, "status": "cancelled"}));

    socket.send(json!({"type": "complete", "id": "all"}));
    socket.settle();
    cancel(&last);
    assert_eq!(socket.next_of("last")["id"], last);
    socket.expect_complete("last");
    socket.settle();
}

#[test]
fn a_breach_of_the_protocol_closes_the_socket_with_its_code() {
    let sentinel = rig_with(&two_agents()).serve();
    let greeting = |key: &str| json!({"type": "connection_init", "payload": {"headers": {"authorization": key}}});
    let (known, subscription) =
        (greeting(&key("one")), json!({"type": "subscribe", "id": "1", "payload": {"query": ENDED}}));
    for (messages, code) in [
        (vec![subscription.clone()], 4401),
        (vec![json!({"type": "connection_init"})], 4403),
        (vec![greeting("wrong")], 4403),
        (vec![known.clone(), known.clone()], 4429),
        (vec![known.clone(), json!({"type": "start"})], 4400),
        (vec![known, subscription.clone(), subscription], 4409),
    ] {
        let mut socket = Socket::open(&sentinel);
        messages.into_iter().for_each(|message| socket.send(message));
        assert_eq!(socket.close_code(), code);
    }
}
