//! What the console reads: pages of calls, counts over time, and call subscriptions.

use serde_json::{Value, json};

use super::{ask, meanwhile};
use crate::support::rig::Rig;
use crate::support::websocket::Socket;
use crate::support::{Sentinel, assert_error_code, assert_fields, column, data, id_of, wait_until};

const PAGE: &str = "query($status: String, $decision: String, $principal: String, $tool: String, $since: DateTime, \
    $until: DateTime, $after: String, $limit: Int! = 2) { toolCalls(status: $status, decision: $decision, \
    principal: $principal, toolName: $tool, since: $since, until: $until, after: $after, limit: $limit) { next calls { id } } }";

/// Reads every page, and calls `between` after each.
fn all_pages(sentinel: &Sentinel, mut filter: Value, between: impl Fn()) -> Vec<String> {
    let mut ids = Vec::new();
    loop {
        let mut page = data(sentinel.admin(PAGE, filter.clone()));
        ids.extend(column(&page["calls"], "id"));
        between();
        filter["after"] = page["next"].take();
        if filter["after"].is_null() {
            return ids;
        }
    }
}

#[test]
fn pages_have_every_call_of_a_filter_once_while_more_arrive() {
    let sentinel = Rig::new().serve();
    let calls = [
        ("t.echo", json!({})),
        ("t.echo", json!({"held": 1})),
        ("t.pid", json!({})),
        ("t.echo", json!({"blocked": 1})),
        ("t.fail", json!({})),
        ("t.echo", json!({"held": 2})),
        ("t.100%", json!({})),
    ];
    let ids = calls.map(|(tool, args)| id_of(&sentinel.propose(tool, args)));
    sentinel.approve(&ids[1]);
    for (filter, expected) in [
        (json!({"status": "EXECUTED"}), &[2, 1, 0][..]),
        (json!({"status": "PENDING"}), &[5]),
        (json!({"decision": "APPROVAL_REQUIRED"}), &[5, 1]),
        (json!({"decision": "ALLOW", "status": "FAILED"}), &[4]),
        (json!({"tool": "t.echo", "principal": "local"}), &[5, 3, 1, 0]),
        (json!({"tool": "t.*i*"}), &[4, 2]),
        (json!({"tool": "*%"}), &[6]),
        (json!({"tool": "t._*"}), &[]),
        (json!({"principal": "lo\0c"}), &[]),
        (json!({"since": "2999-01-01T00:00:00Z"}), &[]),
        (json!({"until": "2001-01-01T00:00:00Z"}), &[]),
    ] {
        let expected: Vec<_> = expected.iter().map(|place| ids[*place].clone()).collect();
        assert_eq!(all_pages(&sentinel, filter.clone(), || {}), expected, "{filter}");
    }
    let newest_first: Vec<_> = ids.iter().rev().cloned().collect();
    let moment = sentinel.record(&ids[3])["createdAt"].take();
    let [later, earlier] = ["since", "until"].map(|side| all_pages(&sentinel, json!({side: moment}), || {}));
    assert!(later.contains(&ids[6]) && earlier.contains(&ids[0]));
    assert_eq!([later, earlier].concat(), newest_first);
    assert_eq!(all_pages(&sentinel, json!({}), || _ = sentinel.execute("t.pid", json!({}))), newest_first);

    for bad in [json!({"status": "x"}), json!({"decision": "x"}), json!({"after": "x"}), json!({"limit": -1})] {
        assert_error_code(&sentinel.admin(PAGE, bad), "INVALID");
    }
}

#[test]
fn a_timeline_has_every_step_with_who_took_it() {
    let sentinel = Rig::new().serve();
    let id = json!({"id": sentinel.hold("t.echo", json!({"held": 1}))});
    sentinel.admin(
        r#"mutation($id: String!) { approveToolCall(toolCallId: $id, note: "Fine") { finalStatus } }"#,
        id.clone(),
    );
    assert_fields(
        &data(sentinel.admin("query($id: String!) { toolCall(id: $id) { timeline { status by note } } }", id))["timeline"],
        json!([
            {"status": "PENDING", "by": "local"},
            {"status": "APPROVED", "by": "admin", "note": "Fine"},
            {"status": "RUNNING"},
            {"status": "EXECUTED"},
        ]),
    );
}

#[test]
fn decisions_are_counted_over_nodes_in_even_stretches() {
    let rig = Rig::new();
    let gone = rig.serve();
    gone.execute("t.echo", json!({}));
    gone.terminate();
    let sentinel = rig.serve();
    for args in [json!({}), json!({}), json!({"held": 1}), json!({"blocked": 1}), json!({"blocked": 2})] {
        sentinel.propose("t.echo", args);
    }
    let counts = ask(&sentinel, "{ decisionCounts(minutes: 60, buckets: 6) { at allowed held blocked } }");
    let sum = |field| counts.as_array().unwrap()[4..].iter().map(|count| count[field].as_f64().unwrap()).sum::<f64>();
    assert_eq!(["allowed", "held", "blocked"].map(sum), [3.0, 1.0, 2.0]);
    let times: Vec<_> = column(&counts, "at").iter().map(|at| humantime::parse_rfc3339(at).unwrap()).collect();
    let widths: Vec<_> = times.windows(2).map(|pair| pair[1].duration_since(pair[0]).unwrap().as_secs()).collect();
    assert_eq!(widths, [600; 5]);
    for bad in ["minutes: 0", "minutes: 99999999", "buckets: -1", "buckets: 1001"] {
        assert_error_code(&sentinel.admin(&format!("{{ decisionCounts({bad}) {{ at }} }}"), json!({})), "INVALID");
    }
}

/// Subscribes, and repeats `background` until one of its calls is reported, which proves the subscription is active.
fn listen(sentinel: &Sentinel, field: &str, background: impl Fn() + Sync) -> Socket {
    let mut socket = Socket::connect(sentinel, Some(&sentinel.admin_key));
    socket.subscribe("it", &format!("subscription {{ {field} {{ id status result }} }}"), json!({}));
    let paced = || {
        background();
        std::thread::sleep(std::time::Duration::from_millis(50));
    };
    meanwhile(1, paced, || socket.next_of("it"));
    socket
}

fn next_about(socket: &mut Socket, id: &str) -> Value {
    std::iter::repeat_with(|| socket.next_of("it")).find(|call| call["id"] == id).unwrap()
}

#[test]
fn a_subscriber_sees_a_call_move_on_another_node() {
    let rig = Rig::new();
    let (watched, other) = (rig.serve(), rig.serve());
    let mut socket = listen(&watched, "toolCallUpdated", || _ = watched.execute("t.echo", json!({})));
    let mut args = rig.gated();
    args["held"] = json!(1);
    let id = other.hold("t.wait_for", args.clone());
    assert_eq!(next_about(&mut socket, &id)["status"], "PENDING");
    std::thread::scope(|scope| {
        scope.spawn(|| watched.approve(&id));
        wait_until("news that it runs", || next_about(&mut socket, &id)["status"] == "RUNNING");
        rig.open_gate();
    });
    wait_until("news of its result", || next_about(&mut socket, &id)["result"] == *args.to_string());
}

#[test]
fn a_subscriber_is_notified_once_of_each_call_that_is_held_on_another_node() {
    let rig = Rig::new().configured(&format!("[approvals]\nmax_pending = 100000\n{}", crate::support::rig::RULES));
    let (watched, other) = (rig.serve(), rig.serve());
    let mut socket = listen(&watched, "approvalRequested", || _ = watched.hold("t.echo", json!({"held": 0})));
    let ran = id_of(&other.propose("t.echo", json!({})));
    let mut seen = Vec::new();
    for number in 1..=2 {
        let id = other.hold("t.echo", json!({"held": number}));
        while seen.last() != Some(&id) {
            let next = socket.next_of("it")["id"].as_str().unwrap().to_owned();
            assert!(next != ran && !seen.contains(&next), "{next} after {seen:?}");
            seen.push(next);
        }
    }
}
