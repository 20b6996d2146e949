//! `sentinel polls`, and `sentinel mcp` with mcp-sentinel's flags.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::fixture::Fixture;
use crate::support::mcp::{NEWEST_LEGACY, text};
use crate::support::piped::Piped;
use crate::support::{assert_fields, assert_mentions, stderr, stdout};

#[test]
fn tasks_are_listed_shown_and_cancelled_with_a_server_and_without() {
    let rig = rig_with("");
    let printed = |args: &[&str]| {
        let output = rig.home.run(args);
        assert!(output.status.success(), "{output:?}");
        stdout(&output)
    };
    assert_mentions(printed(&["polls"]), &["No poll tasks"]);
    let sentinel = rig.serve();
    let ids = [(); 2].map(|()| start(&client_of(&sentinel), watch_job()));
    ids.iter().for_each(|id| drop(after_polls(&sentinel, id, 1)));
    for id in &ids {
        assert_mentions(printed(&["polls"]), &[id, "polling", "read_file"]);
        assert_mentions(printed(&["polls", "show", id]), &[id, "which fails", "RESULT", "running"]);
        assert_mentions(printed(&["polls", "cancel", id]), &["cancelled"]);
        assert_mentions(stderr(&rig.home.run(&["polls", "cancel", id])), &["already ended"]);
        sentinel.terminate();
    }
    let listed: Value = serde_json::from_str(&printed(&["polls", "list", "--json"])).unwrap();
    assert_fields(&listed, json!([{"id": ids[1], "status": "cancelled"}, {"id": ids[0], "status": "cancelled"}]));
    let unknown = rig.home.run(&["polls", "show", "nothing"]);
    assert_eq!(unknown.status.code(), Some(1));
    assert_mentions(stderr(&unknown), &["no poll task nothing"]);
}

/// An installation that allows every call, and has no servers of its own.
fn bare_home() -> Home {
    Home::new().config("[policy]\ndefault = \"ALLOW\"\n")
}

/// The fixture's command line and environment.
fn fixture() -> (Vec<String>, Value) {
    let (fixture, (variable, options)) = (Fixture::new(), Fixture::new().env());
    (fixture.command(), json!({variable: options}))
}

/// Puts a stand-in for an agent program on the `PATH`.
fn with_program(home: Home, name: &str, script: &str) -> Home {
    let program = home.write(&format!("bin/{name}"), &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    home.env("PATH", format!("{}:/usr/bin:/bin", program.parent().unwrap().display()))
}

fn reporting(name: &str, args: &str, report: &Value) -> Home {
    let home = bare_home();
    home.write("report", &report.to_string());
    with_program(home, name, &format!("[ \"$*\" = '{args}' ] && cat report"))
}

#[track_caller]
fn polls_t_but_not_off(home: &Home, args: &[&str]) {
    let mut client = Piped::connect(home, NEWEST_LEGACY, args);
    let request = watch_tool("echo", json!({"path": 1}));
    let id = task_id(&client.call("mcp_sentinel_poll", request.clone())["result"]);
    let ended = client.call("mcp_sentinel_attach", json!({"id": id}));
    assert_eq!(ended["result"]["structuredContent"]["status"], "completed", "{ended}");
    let refused = client.call("mcp_sentinel_poll", with(request, json!({"server": "off"})));
    assert_mentions(text(&refused["result"]), &["unknown server"]);
    assert!(client.finish().success());
}

#[test]
fn mcp_config_takes_mcp_sentinels_entries_and_the_common_ones() {
    let (command, env) = fixture();
    let own = |enabled| json!({"type": "local", "command": command, "environment": env, "enabled": enabled});
    let common = json!({"command": command[0], "args": command[1..], "env": env});
    for (file, flags) in [
        (json!({"servers": {"t": own(true), "off": own(false)}}), &["--harness", "custom"][..]),
        (json!({"t": own(true)}), &[]),
        (json!({"mcpServers": {"t": common}}), &[]),
    ] {
        let home = bare_home();
        home.write("servers.json", &file.to_string());
        polls_t_but_not_off(&home, &[&["--mcp-config", "servers.json"], flags].concat());
    }
}

#[test]
fn the_harness_opencode_is_asked_for_its_servers() {
    let (command, env) = fixture();
    let entry = |enabled| json!({"type": "local", "command": command, "environment": env, "enabled": enabled});
    let home = reporting("opencode", "debug config", &json!({"mcp": {"t": entry(true), "off": entry(false)}}));
    polls_t_but_not_off(&home, &["--harness", "opencode"]);
}

#[test]
fn the_harness_codex_is_asked_for_its_servers() {
    let (command, env) = fixture();
    let transport =
        json!({"type": "stdio", "command": command[0], "args": command[1..], "env": env, "env_vars": [], "cwd": null});
    let entry =
        |name, enabled| json!({"name": name, "enabled": enabled, "disabled_reason": null, "transport": transport});
    let home = reporting("codex", "mcp list --json", &json!([entry("t", true), entry("off", false)]));
    polls_t_but_not_off(&home, &["--harness", "codex"]);
    let elsewhere = home.clone().env("PATH", "/usr/bin:/bin").env("CODEX_BIN", home.path().join("bin/codex"));
    polls_t_but_not_off(&elsewhere, &["--harness", "codex"]);
}

#[test]
fn servers_that_cannot_be_read_are_an_error_and_not_an_empty_list() {
    let home = with_program(with_program(bare_home(), "codex", "exit 3"), "opencode", "echo not json");
    home.write("broken.json", "{\"servers\": ");
    for (args, named) in [
        (&["--mcp-config", "missing.json"][..], "missing.json"),
        (&["--mcp-config", "broken.json"], "broken.json"),
        (&["--harness", "custom"], "--mcp-config"),
        (&["--harness", "other"], "other"),
        (&["--harness", "codex"], "exit status: 3"),
        (&["--harness", "opencode"], "not JSON"),
    ] {
        let output = home.run(&[&["mcp"], args].concat());
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert_mentions(stderr(&output), &[named]);
    }
    assert!(home.run(&["mcp", "--harness", "none"]).status.success());
}
