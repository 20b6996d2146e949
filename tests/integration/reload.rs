//! A running Sentinel reloads its config when the file changes.

use rustix::process::Signal;
use serde_json::json;

use crate::fixture::{Fixture, Quirk, entries};
use crate::support::mcp::{Client, NEWEST_LEGACY, text};
use crate::support::rig::simultaneously;
use crate::support::servers::{is_alive, wait_for_exit};
use crate::support::{Home, Sentinel, wait_until};

const ALLOW: &str = "[policy]\ndefault = \"ALLOW\"\n";
const RELOADED: &str = "reloaded the config";
const REFUSED: &str = "the old one stays in force";

/// Runs `act`, and waits until `line` appears in the log once more.
#[track_caller]
fn until_logged<T>(sentinel: &Sentinel, line: &str, act: impl FnOnce() -> T) {
    let before = sentinel.log().matches(line).count();
    act();
    wait_until(line, || sentinel.log().matches(line).count() > before);
}

#[track_caller]
fn rewrite(home: &Home, sentinel: &Sentinel, config: &str) {
    until_logged(sentinel, RELOADED, || home.write("sentinel.toml", &format!("{config}{ALLOW}")));
}

#[track_caller]
fn pid(sentinel: &Sentinel, server: &str) -> u64 {
    sentinel.execute(&format!("{server}.pid"), json!({})).parse().unwrap()
}

#[test]
fn only_the_servers_that_changed_are_restarted() {
    let (home, table) = (Home::new(), |name| Fixture::new().toml(name));
    let sentinel = home.serve_allowing(["same", "changed", "gone"].map(table).concat());
    let [same, changed, gone] = ["same", "changed", "gone"].map(|name| pid(&sentinel, name));
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    let mut notices = client.listen();

    rewrite(
        &home,
        &sentinel,
        &[table("new"), table("same"), Fixture::new().extra_tools(&["x"]).toml("changed")].concat(),
    );
    assert_eq!(pid(&sentinel, "same"), same);
    assert_ne!(pid(&sentinel, "changed"), changed);
    [changed, gone].into_iter().for_each(wait_for_exit);
    while notices.next_event()["method"] != "notifications/tools/list_changed" {}
    let names = client.tool_names().join(" ");
    assert!(names.contains("new__echo") && names.contains("changed__x") && !names.contains("gone"), "{names}");
}

#[test]
fn a_call_in_flight_finishes_when_its_server_is_changed_or_removed() {
    for next in [Fixture::new().toml("s"), Fixture::new().toml("other")] {
        let home = Home::new();
        let sentinel = home.serve_allowing(Fixture::new().log_to(home.path().join("calls")).toml("s"));
        let (old, gate) = (pid(&sentinel, "s"), json!({"path": home.path().join("gate")}));
        let client = Client::connect(&sentinel, NEWEST_LEGACY);
        std::thread::scope(|scope| {
            let call = scope.spawn(|| client.call("s__wait_for", gate.clone()));
            wait_until("the call to start", || entries(home.path().join("calls")).len() == 2);
            rewrite(&home, &sentinel, &next);
            home.write("gate", "");
            assert_eq!(text(&call.join().unwrap()), gate.to_string());
        });
        wait_for_exit(old);
    }
}

#[test]
fn a_reload_during_a_slow_start_leaves_one_process() {
    let home = Home::new();
    let journal = home.path().join("journal");
    let slow = Fixture::new().journal_to(&journal).quirk(Quirk::StartsAfter(home.path().join("gate")));
    let started = || entries(&journal).iter().filter_map(|entry| entry["started"].as_u64()).collect::<Vec<_>>();
    let sentinel = home.serve_allowing(slow.toml("s"));
    wait_until("the first start", || started().len() == 1);
    let outcomes = simultaneously(21, |index| {
        if index > 0 {
            return sentinel.propose("s.pid", json!({}))["finalStatus"].clone();
        }
        rewrite(&home, &sentinel, &slow.clone().extra_tools(&["x"]).toml("s"));
        home.write("gate", "");
        json!("EXECUTED")
    });
    assert_eq!(outcomes, ["EXECUTED"; 21]);
    let current = pid(&sentinel, "s");
    assert_eq!(started()[1..], [current]);
    wait_for_exit(started()[0]);
    assert!(is_alive(current));
}

#[test]
fn rules_and_keys_change_without_a_restart() {
    let (home, server) = (Home::new(), Fixture::new().toml("s"));
    let key = |secret| format!("[keys.ci]\nrole = \"agent\"\nsecret = \"{secret}\"\n");
    let sentinel = home.serve_allowing(format!("{server}{}", key("first-key")));
    let before = sentinel.ready("s")["pid"].clone();
    let status = |key| {
        let reply =
            sentinel.with_key(key, r#"mutation { proposeToolCall(tool: "s.echo") { finalStatus } }"#, json!({}));
        reply["data"]["proposeToolCall"]["finalStatus"].clone()
    };
    assert_eq!(["first-key", "second-key"].map(status), [json!("EXECUTED"), json!(null)]);
    let rule = "[[policy.rules]]\ntool = \"s.echo\"\ndecision = \"BLOCK\"\n";
    rewrite(&home, &sentinel, &format!("{server}{}{rule}", key("second-key")));
    assert_eq!(["first-key", "second-key"].map(status), [json!(null), json!("BLOCKED")]);
    assert_eq!(sentinel.server("s")["pid"], before);
}

#[test]
fn a_hangup_rereads_what_the_config_only_refers_to() {
    let home = Home::new();
    home.write(".env", "A=first");
    let sentinel = home.serve_allowing(format!("{}env_file = \".env\"\n", Fixture::new().toml("s")));
    let before = pid(&sentinel, "s");
    until_logged(&sentinel, RELOADED, || sentinel.signal(Signal::HUP));
    assert_eq!(pid(&sentinel, "s"), before);
    home.write(".env", "A=second");
    until_logged(&sentinel, RELOADED, || sentinel.signal(Signal::HUP));
    assert_ne!(pid(&sentinel, "s"), before);
}

#[test]
fn a_file_that_is_bad_empty_or_gone_leaves_the_old_config_in_force() {
    let home = Home::new();
    let sentinel = home.serve_allowing(Fixture::new().toml("s"));
    let before = pid(&sentinel, "s");
    for (config, cause) in [
        (Some("[policy]\ndefualt = \"BLOCK\"\n"), "sentinel.toml:2:1: unknown key `defualt`; did you mean `default`?"),
        (Some("[servers.s]\ncommand = \"${UNSET}\"\n"), "the variable UNSET is not set"),
        (Some(""), "sentinel.toml is empty"),
        (None, "cannot read"),
    ] {
        until_logged(&sentinel, cause, || match config {
            Some(config) => drop(home.write("sentinel.toml", config)),
            None => std::fs::remove_file(home.path().join("sentinel.toml")).unwrap(),
        });
        assert_eq!(pid(&sentinel, "s"), before);
    }
    rewrite(&home, &sentinel, &Fixture::new().toml("mended"));
    sentinel.ready("mended");
}

#[test]
fn an_imported_file_is_followed_even_if_it_was_broken_when_it_was_added() {
    let (home, remote) = (Home::new(), Fixture::new().serve_http());
    let sentinel = home.serve_allowing(remote.toml("own"));
    home.write(".mcp.json", "{\"mcpServers\": ");
    until_logged(&sentinel, REFUSED, || home.write("sentinel.toml", &format!("import = [\".mcp.json\"]\n{ALLOW}")));
    for name in ["first", "second"] {
        home.write(".mcp.json", &json!({"mcpServers": {name: {"url": remote.url}}}).to_string());
        wait_until(name, || sentinel.propose(&format!("{name}.echo"), json!({}))["finalStatus"] == "EXECUTED");
    }
}

#[test]
fn a_config_made_after_the_start_is_said_not_to_be_in_use() {
    let home = Home::new();
    let sentinel = home.serve();
    home.write("sentinel.toml", "[policy]\ndefault = 'ALLOW'\n");
    wait_until("the warning", || sentinel.log().contains("sentinel.toml is not in use"));
}
