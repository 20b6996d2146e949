//! `sentinel init` and `sentinel check`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::fixture::{Fixture, Quirk, entries};
use crate::support::mcp::{NEWEST_LEGACY, text};
use crate::support::piped::Piped;
use crate::support::servers::wait_for_exit;
use crate::support::{Home, stderr, stdout};

fn notes(home: &Home) -> Value {
    let tool =
        |name, hint| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": hint}});
    let tools =
        [tool("read", json!(true)), tool("w*", json!(true)), tool("write", json!(false)), tool("wipe", json!("true"))];
    json!({"command": "/bin/sh", "args": home.listing("notes", &tools)})
}

/// Runs `sentinel init`, and returns its output and the config that it wrote.
#[track_caller]
fn init(home: &Home, args: &[&str]) -> (String, String) {
    let run = home.run(&[&["init"], args].concat());
    assert!(run.status.success(), "{run:?}");
    (stdout(&run), fs::read_to_string(home.path().join("sentinel.toml")).unwrap())
}

#[test]
fn reading_is_allowed_the_rest_is_held_and_the_snippet_works() {
    let home = Home::new();
    home.write(".mcp.json", &json!({"mcpServers": {"notes": notes(&home)}}).to_string());
    let (printed, _) = init(&home, &[]);
    assert!(printed.contains(".mcp.json: 1 server\n") && printed.contains("ok      notes: 4 tools"), "{printed}");
    let snippet = &printed[printed.find("\n{\n").unwrap()..printed.find("\n}\n").unwrap() + 2];
    let entry = &serde_json::from_str::<Value>(snippet).unwrap()["mcpServers"]["sentinel"];
    assert!(entry["command"].as_str().unwrap().ends_with("/sentinel") && entry["args"][0] == "mcp");
    let args = [1, 2].map(|place| entry["args"][place].as_str().unwrap());
    assert_eq!(text(&Piped::connect(&home, NEWEST_LEGACY, &args).call("notes__read", json!({}))["result"]), "done");

    let sentinel = home.serve();
    let statuses = ["read", "w*", "write", "wipe"]
        .map(|tool| sentinel.propose(&format!("notes.{tool}"), json!({}))["finalStatus"].clone());
    assert_eq!(statuses, ["EXECUTED", "EXECUTED", "PENDING", "PENDING"]);
}

#[test]
fn every_clients_file_is_found_and_a_shared_server_is_taken_once() {
    let (home, remote) = (Home::new(), Fixture::new().serve_http());
    let own = |name: &str| json!({name: {"url": remote.url}, "shared": {"url": remote.url}});
    for (file, key, name) in [
        ("config/Claude/claude_desktop_config.json", "mcpServers", "desktop"),
        (".claude.json", "mcpServers", "code"),
        (".cursor/mcp.json", "mcpServers", "cursor"),
        (".vscode/mcp.json", "servers", "vs code"),
        (".gemini/settings.json", "mcpServers", "gemini"),
        ("config/opencode/opencode.json", "mcp", "opencode"),
    ] {
        home.write(file, &json!({key: own(name)}).to_string());
    }
    home.write(".codex/config.toml", &format!("[mcp_servers.cursor]\nurl = \"{}?other\"\n", remote.url));
    home.write(".mcp.json", "{ broken");
    let (printed, written) = init(&home, &[]);
    assert!(printed.contains("skipped") && printed.contains(".mcp.json:1:"), "{printed}");
    let mut names: Vec<_> =
        written.parse::<toml::Table>().unwrap()["servers"].as_table().unwrap().keys().cloned().collect();
    names.sort();
    assert_eq!(names, ["code", "cursor", "cursor-2", "desktop", "gemini", "opencode", "shared", "vs code"]);
    assert!(home.run(&["check"]).status.success());
}

#[test]
fn references_are_kept_and_what_cannot_run_is_switched_off() {
    let (home, remote) = (Home::new().env("TOKEN", "resolved-secret"), Fixture::new().serve_http());
    let with = |value| json!({"url": remote.url, "headers": {"X-Key": value}, "timeout": "30000"});
    let off = json!({"url": remote.url, "disabled": true});
    let servers =
        json!({"set": with("${env:TOKEN}"), "unset": with("${env:MISSING}"), "asks": with("${input:k}"), "off": off});
    home.write("p/.vscode/mcp.json", &json!({"servers": servers}).to_string());
    let (printed, written) = init(&home, &["p/.vscode/mcp.json"]);
    assert!(written.contains("\"${TOKEN}\"") && written.contains("timeout = \"30s\""), "{written}");
    assert!(!(written + &printed).contains("resolved-secret"));
    for line in ["FAILED  unset", "FAILED  asks", "off     off", r#"env_vars = ["MISSING","TOKEN"]"#] {
        assert!(printed.contains(line), "{printed}");
    }
    assert_eq!(fs::metadata(home.path().join("sentinel.toml")).unwrap().permissions().mode() & 0o777, 0o600);
    let report: Value = serde_json::from_slice(&home.run(&["check", "--json"]).stdout).unwrap();
    assert_eq!(
        (&report["ok"], &report["servers"][0]["name"], &report["servers"][2]),
        (&json!(true), &json!("set"), &Value::Null)
    );
}

#[test]
fn init_overwrites_nothing() {
    let home = Home::new();
    assert!(!home.run(&["init", "absent.json"]).status.success());
    assert!(init(&home, &[]).0.contains("No servers were found"));
    let file = home.write("sentinel.toml", "# mine");
    let again = home.run(&["init"]);
    assert!(!again.status.success() && stderr(&again).contains("exists already"), "{again:?}");
    assert_eq!(fs::read_to_string(file).unwrap(), "# mine");
}

#[test]
fn check_tries_every_server_and_leaves_no_process_or_ledger() {
    let home = Home::on_sqlite();
    let good = Fixture::new().journal_to(home.path().join("journal")).toml("good");
    let bad = "[servers.absent]\ncommand = \"no-such-program\"\n[servers.unset]\nurl = \"${MISSING}\"\n";
    let home = home.config(format!("{good}{bad}"));
    let checked = home.run(&["check"]);
    assert_eq!(checked.status.code(), Some(1));
    for words in ["ok      good: ", "FAILED  absent: ", "no-such-program", "FAILED  unset: "] {
        assert!(stdout(&checked).contains(words), "{checked:?}");
    }
    assert_eq!(stdout(&checked).matches("MISSING is not set").count(), 1);
    wait_for_exit(entries(home.path().join("journal"))[0]["started"].as_u64().unwrap());
    assert!(!home.data().join("sentinel.db").exists());
}

#[test]
fn check_gives_up_on_a_silent_server() {
    let home = Home::new();
    let silent = Fixture::new().quirk(Quirk::StartsAfter(home.path().join("never"))).toml("silent");
    let checked = home.config(silent).run(&["check", "--timeout", "200ms"]);
    assert!(stdout(&checked).contains("FAILED  silent: it did not answer within 200ms"), "{checked:?}");
}
