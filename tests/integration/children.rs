//! Supervised stdio children.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::fixture::{Fixture, LEGACY, MODERN, Quirk, entries};
use crate::support::mcp::{Client, NEWEST_LEGACY, text};
use crate::support::rig::simultaneously;
use crate::support::servers::{is_alive, wait_for_exit};
use crate::support::{Home, Sentinel, wait_until};

/// A wrapper that ignores SIGTERM. The server is its child, and inherits that.
const IGNORE_SIGTERM_WRAPPER: &str = r#"trap '' TERM; "$@"; exit"#;

fn started(journal: &Path) -> Vec<u64> {
    entries(journal).iter().filter_map(|entry| entry["started"].as_u64()).collect()
}

fn pid_behind(sentinel: &Sentinel, server: &str) -> u64 {
    sentinel.execute(&format!("{server}.pid"), json!({})).parse().unwrap()
}

/// Starts a server that only SIGKILL ends, and returns the pids of the wrapper and the server.
fn serve_stubborn(fixture: Fixture) -> (Sentinel, [u64; 2]) {
    let sentinel =
        Home::new().serve_allowing(fixture.quirk(Quirk::IgnoresEndOfInput).toml_behind("s", IGNORE_SIGTERM_WRAPPER));
    let pids = [sentinel.ready("s")["pid"].as_u64().unwrap(), pid_behind(&sentinel, "s")];
    assert!(pids[0] != pids[1] && pids.into_iter().all(is_alive), "{pids:?}");
    (sentinel, pids)
}

#[test]
fn a_child_of_any_revision_is_called() {
    let revisions: Vec<_> = LEGACY.into_iter().chain([MODERN]).collect();
    let tables = revisions.iter().map(|revision| Fixture::new().revisions(&[revision]).toml(&format!("r{revision}")));
    let sentinel = Home::new().serve_allowing(tables.collect::<String>());
    for revision in revisions {
        sentinel.ready(&format!("r{revision}"));
        assert_eq!(sentinel.execute(&format!("r{revision}.echo"), json!({"a": 1})), r#"{"a":1}"#);
    }
}

#[test]
fn stopping_sentinel_ends_a_stubborn_server_behind_a_wrapper() {
    let (sentinel, pids) = serve_stubborn(Fixture::new());
    assert!(sentinel.terminate().success());
    pids.into_iter().for_each(wait_for_exit);
}

#[test]
fn killing_sentinel_ends_a_stubborn_server_behind_a_wrapper() {
    let (sentinel, pids) = serve_stubborn(Fixture::new());
    sentinel.kill();
    pids.into_iter().for_each(wait_for_exit);
}

#[cfg(target_os = "linux")]
#[test]
fn a_descendant_in_a_session_of_its_own_ends_too() {
    for end in [Sentinel::kill, |sentinel: &Sentinel| _ = sentinel.terminate()] {
        let (sentinel, pids) = serve_stubborn(Fixture::new().quirk(Quirk::LeavesItsGroup));
        let server = rustix::process::Pid::from_raw(pids[1].try_into().unwrap());
        assert_eq!(rustix::process::getsid(server).ok(), server);
        end(&sentinel);
        pids.into_iter().for_each(wait_for_exit);
    }
}

#[test]
fn a_server_whose_wrapper_dies_is_ended_and_replaced() {
    let (sentinel, [wrapper, server]) = serve_stubborn(Fixture::new());
    let wrapper = rustix::process::Pid::from_raw(wrapper.try_into().unwrap()).unwrap();
    rustix::process::kill_process(wrapper, rustix::process::Signal::KILL).unwrap();
    wait_for_exit(server);
    let status = sentinel.wait_for_server("s", |server| server["state"] == "READY" && server["restarts"] == 1);
    assert_eq!(status["exitCode"], 128 + 9);
    assert_ne!(pid_behind(&sentinel, "s"), server);
}

#[test]
fn clients_that_vanish_share_one_child_and_leave_no_descriptors() {
    let home = Home::new();
    let journal = home.path().join("journal");
    let sentinel = home.serve_allowing(Fixture::new().journal_to(&journal).toml("s"));
    let pid = sentinel.ready("s")["pid"].as_u64().unwrap();
    #[cfg(target_os = "linux")]
    let (descriptors, baseline) = {
        let count = || fs::read_dir(format!("/proc/{}/fd", sentinel.pid())).unwrap().count();
        (count, count())
    };
    simultaneously(4, |_| {
        for _ in 0..50 {
            let client = Client::connect(&sentinel, NEWEST_LEGACY);
            let _dropped_without_a_goodbye = client.listen();
            assert_eq!(text(&client.call("s__pid", json!({}))), pid.to_string());
        }
    });
    assert_eq!(started(&journal), [pid]);
    // The margin allows for growth of the database's connection pool.
    #[cfg(target_os = "linux")]
    wait_until("the connections to be closed", || descriptors() < baseline + 30);
}

#[test]
fn simultaneous_first_calls_start_one_child() {
    let home = Home::new();
    let (journal, gate) = (home.path().join("journal"), home.path().join("gate"));
    let sentinel =
        home.serve_allowing(Fixture::new().journal_to(&journal).quirk(Quirk::StartsAfter(gate.clone())).toml("s"));
    let client = Client::new(&sentinel, MODERN);
    let calls: Vec<_> = (0..20).map(|_| client.begin(&client.call_message("s__pid", json!({})))).collect();
    wait_until("the child to start", || !started(&journal).is_empty());
    fs::write(gate, "").unwrap();
    wait_until("all the calls to run", || {
        sentinel.records().iter().filter(|call| call["status"] == "EXECUTED").count() == calls.len()
    });
    assert_eq!(started(&journal).len(), 1);
}

#[test]
fn a_slow_call_does_not_hold_up_others_on_the_same_child() {
    let home = Home::new();
    let (log, gate) = (home.path().join("calls"), home.path().join("gate"));
    let sentinel = home.serve_allowing(Fixture::new().log_to(&log).toml("s"));
    sentinel.ready("s");
    std::thread::scope(|scope| {
        scope.spawn(|| sentinel.execute("s.wait_for", json!({"path": gate})));
        wait_until("the slow call to arrive", || entries(&log).len() == 1);
        simultaneously(16, |n| assert_eq!(sentinel.execute("s.echo", json!({"n": n})), format!(r#"{{"n":{n}}}"#)));
        fs::write(&gate, "").unwrap();
    });
}

#[test]
fn noise_on_the_output_is_logged_and_never_answered() {
    let home = Home::new();
    let journal = home.path().join("journal");
    let sentinel = home.serve_allowing(Fixture::new().journal_to(&journal).quirk(Quirk::Noisy).toml("s"));
    sentinel.ready("s");
    assert_eq!(sentinel.execute("s.echo", json!({"a": 1})), r#"{"a":1}"#);
    assert!(sentinel.log().contains("Welcome!"));
    let received: Vec<Value> = entries(&journal).iter().filter_map(|entry| entry.get("received").cloned()).collect();
    assert!(received.len() > 2 && received.iter().all(|message| message["method"].is_string()), "{received:?}");
    assert_eq!(sentinel.server("s")["restarts"], 0);
}

#[test]
fn a_flood_of_errors_is_drained_and_its_end_is_shown_redacted() {
    let secret = "canary-7f3a9c1e5b";
    let table = Fixture::new().toml("s").replace("env = {", &format!("env = {{ API_TOKEN = \"{secret}\","));
    let sentinel = Home::new().serve_allowing(table);
    sentinel.ready("s");
    assert_eq!(sentinel.execute("s.shout", json!({"bytes": 1 << 20})), "shouted");

    let crashed = sentinel.propose("s.crash", json!({"last_words": format!(" missing key {secret}")}));
    assert_eq!(crashed["finalStatus"], "UNKNOWN");
    let status = sentinel.wait_for_server("s", |server| server["exitCode"] == 1);
    let tail = status["stderrTail"].as_str().unwrap();
    assert!(tail.contains("missing key") && tail.len() <= 4096, "{tail}");
    for shown in [status.to_string(), crashed.to_string(), sentinel.log()] {
        assert!(!shown.contains(secret), "{shown}");
    }
}

#[test]
fn a_call_that_crashes_its_child_is_not_repeated_on_the_next() {
    let home = Home::new();
    let log = home.path().join("calls");
    let sentinel = home.serve_allowing(Fixture::new().log_to(&log).toml("s"));
    let first = sentinel.ready("s")["pid"].as_u64().unwrap();
    assert_eq!(sentinel.propose("s.crash", json!({}))["finalStatus"], "UNKNOWN");
    assert_ne!(pid_behind(&sentinel, "s"), first);
    let names: Vec<_> = entries(&log).iter().map(|call| call["name"].clone()).collect();
    assert_eq!(names, ["crash", "pid"]);
}

#[test]
fn a_crash_loop_backs_off_and_recovers_by_itself() {
    let home = Home::new();
    let (journal, marker) = (home.path().join("journal"), home.path().join("marker"));
    let failing = Fixture::new().journal_to(&journal).quirk(Quirk::ExitsWithout(marker.clone()));
    let began = std::time::Instant::now();
    let sentinel = home.serve_allowing(failing.toml("failing") + &Fixture::new().toml("healthy"));
    let status = sentinel.wait_for_server("failing", |server| server["restarts"].as_u64().unwrap() >= 4);
    // Only a lower bound is checked, so that a slow machine cannot fail the test.
    assert!(began.elapsed().as_millis() >= 700, "four restarts in {:?}", began.elapsed());
    assert_eq!(status["exitCode"], 1);
    assert_eq!(sentinel.ready("healthy")["restarts"], 0);

    fs::write(marker, "").unwrap();
    sentinel.ready("failing");
    assert_eq!(sentinel.execute("failing.echo", json!({})), "{}");
    assert_eq!(started(&journal).into_iter().filter(|pid| is_alive(*pid)).count(), 1);
}

#[test]
fn a_hung_child_is_replaced() {
    let sentinel =
        Home::new().serve_allowing(Fixture::new().toml("s") + "timeout = \"2s\"\nhealth_interval = \"2s\"\n");
    let hung = sentinel.ready("s")["pid"].as_u64().unwrap();
    assert_eq!(sentinel.propose("s.hang", json!({}))["finalStatus"], "UNKNOWN");
    wait_for_exit(hung);
    sentinel.wait_for_server("s", |server| server["state"] == "READY" && server["pid"] != hung);
    assert_eq!(sentinel.execute("s.echo", json!({})), "{}");
    assert!(sentinel.log().contains("it hung"));
}

#[test]
fn missing_and_silent_servers_fail_alone_and_a_late_one_is_announced() {
    let home = Home::new();
    let gate = home.path().join("gate");
    let sentinel = home.serve_allowing(
        [
            Fixture::new().toml("healthy"),
            "[servers.missing]\ncommand = \"no-such-program\"\n".into(),
            Fixture::new().quirk(Quirk::StartsAfter("never".into())).toml("silent") + "startup_timeout = \"300ms\"\n",
            Fixture::new().quirk(Quirk::StartsAfter(gate.clone())).toml("late") + "startup_timeout = \"2m\"\n",
        ]
        .concat(),
    );
    sentinel.ready("healthy");
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    let names = client.tool_names();
    assert!(names.contains(&"healthy__echo".into()) && !names.contains(&"late__echo".into()), "{names:?}");
    for (name, cause) in [("missing", "\"no-such-program\" was not found"), ("silent", "startup_timeout")] {
        sentinel.wait_for_server(name, |server| server["error"].as_str().is_some_and(|error| error.contains(cause)));
    }
    let refused = sentinel.propose("missing.echo", json!({}));
    assert_eq!(refused["finalStatus"], "FAILED");
    assert!(refused["reason"].as_str().unwrap().contains("no-such-program"), "{refused}");

    let mut notifications = client.listen();
    fs::write(gate, "").unwrap();
    assert_eq!(notifications.next_event()["method"], "notifications/tools/list_changed");
    assert!(client.tool_names().contains(&"late__echo".into()));
}

#[test]
fn a_child_gets_its_own_variables_and_few_of_sentinel_s() {
    let home = Home::new().env("OTHER_SERVERS_TOKEN", "not-for-this-child");
    let script = r#"echo "own=$OWN other=$OTHER_SERVERS_TOKEN home=$HOME" > seen; exec "$@""#;
    let table = Fixture::new().toml_behind("s", script).replace("env = {", "env = { OWN = \"1\",");
    home.serve_allowing(table + "cwd = \".\"\n").ready("s");
    let seen = fs::read_to_string(home.path().join("seen")).unwrap();
    assert_eq!(seen, format!("own=1 other= home={}\n", home.path().display()));
}
