//! A copy of a server for each principal or session.

use super::*;
use crate::support::mcp::stopped_at;
use crate::support::rig::{RULES, simultaneously};
use crate::support::servers::{is_alive, wait_for_exit};

const KEYS: &str = "[keys]\nann = { role = 'agent', secret = 'the-secret-key-of-ann' }\nbob = { role = 'agent', secret = 'the-secret-key-of-bob' }\n";

fn serve(home: &Home, keys: &str) -> Sentinel {
    let fixture = Fixture::new().log_to(home.path().join("calls"));
    home.clone().config(format!("{}{keys}\n[approvals]\nhold = '0s'\n{KEYS}{RULES}", fixture.toml("s"))).serve()
}

fn connect(sentinel: &Sentinel, name: &str) -> Client {
    Client::new(sentinel, NEWEST_LEGACY).with_key(&format!("the-secret-key-of-{name}")).greet()
}

#[track_caller]
fn pid(client: &Client) -> u64 {
    let result = client.call("s__pid", json!({}));
    text(&result).parse().unwrap_or_else(|_| panic!("{result}"))
}

#[test]
fn each_principal_has_one_instance_which_is_shown_supervised_and_stopped_with_sentinel() {
    let home = Home::new();
    let sentinel = serve(&home, "instances = 'per-principal'");
    let pids = simultaneously(6, |n| pid(&connect(&sentinel, ["ann", "bob"][n % 2])));
    assert!(pids[0] != pids[1] && pids.chunks(2).all(|pair| pair == &pids[..2]), "{pids:?}");
    let shown = data(sentinel.admin("{ mcpServers { instances { principal pid state } } }", json!({})));
    assert_fields(
        &shown[0]["instances"],
        json!([{"principal": "ann", "pid": pids[0], "state": "READY"}, {"principal": "bob"}]),
    );
    let home = home.env("SENTINEL_CONFIG", "sentinel.toml");
    assert_mentions(stdout(&home.run(&["servers"])), &["Instances of s", "ann", &pids[1].to_string()]);

    let ann = connect(&sentinel, "ann");
    stopped_at(&ann.call("s__crash", json!({})), "UNKNOWN");
    let restarted = pid(&ann);
    assert_eq!((restarted == pids[0], pid(&connect(&sentinel, "bob"))), (false, pids[1]));
    sentinel.terminate();
    [restarted, pids[1]].into_iter().for_each(wait_for_exit);
}

#[test]
fn held_calls_and_polls_return_to_their_own_principal_s_instance() {
    let home = Home::new();
    let sentinel = serve(&home, "instances = 'per-principal'");
    let (ann, bob) = (connect(&sentinel, "ann"), connect(&sentinel, "bob"));
    let (anns, bobs) = (pid(&ann), pid(&bob));
    let held = stopped_at(&ann.call("s__pid", json!({"held": 1})), "PENDING");
    assert_eq!(sentinel.approve(&held)["finalStatus"], "EXECUTED");
    bob.call("mcp_sentinel_poll", json!({"server": "s", "tool": "pid", "until": {"is": "exists"}}));
    let calls = wait_for("the poll", || Some(entries(home.path().join("calls"))).filter(|calls| calls.len() >= 4));
    assert_eq!([&calls[2]["pid"], &calls[3]["pid"]], [anns, bobs]);
}

#[test]
fn instances_are_bounded_and_one_stops_with_its_session() {
    let sentinel = serve(&Home::new(), "instances = 'per-session'\nmax_instances = 2");
    let sessions = [(); 3].map(|()| connect(&sentinel, "ann"));
    let (first, second) = (pid(&sessions[0]), pid(&sessions[1]));
    assert_ne!(first, second);
    assert_mentions(sessions[2].call("s__pid", json!({})), &["limit of 2 instances (max_instances)"]);
    sessions[0].http("DELETE", &Value::Null, "").unwrap();
    wait_for_exit(first);
    let third = pid(&sessions[2]);
    // One principal's sessions cannot keep another principal out.
    pid(&connect(&sentinel, "bob"));
    wait_for_exit(second);
    assert!(is_alive(third));
}

#[test]
fn an_idle_instance_stops_but_not_during_a_call() {
    let home = Home::new();
    let sentinel = serve(&home, "instances = 'per-principal'\nidle_timeout = '300ms'");
    let (ann, bob) = (connect(&sentinel, "ann"), connect(&sentinel, "bob"));
    let mut waiting = ann.begin(&ann.call_message("s__wait_for", json!({"path": home.path().join("gate")})));
    wait_until("the call to start", || !entries(home.path().join("calls")).is_empty());
    wait_for_exit(pid(&bob));
    home.write("gate", "");
    assert!(!waiting.rest_of_body().contains("isError"));
    wait_for_exit(entries(home.path().join("calls"))[0]["pid"].as_u64().unwrap());
}

#[test]
fn the_caller_s_name_goes_into_an_imported_server_s_arguments_variables_and_folder() {
    let home = Home::new();
    let files = home.listing("s", &[tool("read")]);
    let script = home.write("start.sh", &format!(r#"echo "$1 $WHO $KEPT" > seen; exec sh {} {}"#, files[0], files[1]));
    home.write(".mcp.json", &json!({"mcpServers": {"s": {"command": "sh", "env": {"KEPT": "kept"}}}}).to_string());
    let own = format!(
        "args = [{}, 'a-${{caller:name}}']\nenv = {{ WHO = '${{caller:name}}' }}\ncwd = 'of/${{caller:name}}'\n",
        json!(script)
    );
    let sentinel =
        home.serve_allowing(format!("import = ['.mcp.json']\n[servers.s]\ninstances = 'per-principal'\n{own}{KEYS}"));
    for name in ["ann", "bob"] {
        assert_eq!(text(&connect(&sentinel, name).call("s__read", json!({}))), "done");
        assert_eq!(
            std::fs::read_to_string(home.path().join(format!("of/{name}/seen"))).unwrap(),
            format!("a-{name} {name} kept\n")
        );
    }
}

#[test]
fn keys_that_need_instances_are_refused_without_them() {
    for (keys, advice) in [("args = ['${caller:name}']", "works only in"), ("idle_timeout = '1m'", "go with instances")]
    {
        let checked = Home::new().config(format!("[servers.s]\ncommand = 'sh'\n{keys}")).run(&["check"]);
        assert_mentions(stderr(&checked), &["sentinel.toml:", advice]);
    }
}

#[test]
fn an_instance_s_updates_reach_only_its_own_principal() {
    let server = Fixture::new().featured("s").toml("s");
    let sentinel = Home::new().serve_allowing(format!("{server}instances = 'per-principal'\n{KEYS}"));
    let (ann, bob) = (connect(&sentinel, "ann"), connect(&sentinel, "bob"));
    let [first, second] = [1, 2].map(|id| json!({"uri": format!("fixture://s/items/{id}")}));
    let mut streams = [&ann, &bob].map(Client::listen);
    for (client, resource) in [(&ann, &first), (&bob, &first), (&bob, &second)] {
        client.result("resources/subscribe", resource.clone());
    }
    for ((client, resource), stream) in [(&ann, &first), (&bob, &second)].into_iter().zip(&mut streams) {
        client.call("s__announce", json!({"method": "resources/updated", "params": resource}));
        let update = std::iter::repeat_with(|| stream.next_event()).find(|event| event["params"]["uri"].is_string());
        assert_eq!(update.unwrap()["params"], *resource);
    }
}
