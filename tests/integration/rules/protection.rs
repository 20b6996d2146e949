//! No rule lets a tool at Sentinel's own files.

use serde_json::json;

use super::{home_with, server};
use crate::support::{Home, assert_fields};

const ALLOW: &str = "[policy]\ndefault = 'ALLOW'\n";

#[test]
fn data_is_blocked_and_config_is_held_whatever_the_rules_say() {
    let home = Home::new();
    home.write("clients.json", "{\"mcpServers\": {}}");
    home.write("s.env", "A=1");
    home.write("token", "a");
    let config = format!(
        "import = ['clients.json']\n{}env_file = 's.env'\nenv = {{ T = '${{file:~/token}}' }}\n{ALLOW}",
        server(&home)
    );
    std::os::unix::fs::symlink("data/sentinel", home.path().join("link")).unwrap();
    let sentinel = home.config(config).serve();
    for (tool, args, status) in [
        ("s.read", json!({"path": "~/data/sentinel/admin.key"}), "BLOCKED"),
        ("s.read_many", json!({"paths": ["a", "link/secret.key"]}), "BLOCKED"),
        ("s.run", json!({"command": "cat $HOME/data/sent*/admin.key"}), "BLOCKED"),
        ("s.move", json!({"source": "a", "destination": "sentinel.toml"}), "PENDING"),
        ("s.move", json!({"source": "~/data", "destination": "a"}), "PENDING"),
        ("s.run", json!({"command": "echo x >> ~/sentinel.toml"}), "PENDING"),
        ("s.read", json!({"path": "~/clients.json"}), "PENDING"),
        ("s.read", json!({"path": "~/s.env"}), "PENDING"),
        ("s.read", json!({"path": "~/token"}), "PENDING"),
    ] {
        assert_fields(
            &sentinel.propose(tool, args),
            json!({"finalStatus": status, "policyCitations": ["protect-self"]}),
        );
    }
    for path in ["~", "~/data/sentinel2", "other/sentinel.toml", "../x"] {
        assert_eq!(sentinel.propose("s.read", json!({"path": path}))["finalStatus"], "EXECUTED", "{path}");
    }
}

#[test]
fn a_person_can_approve_a_change_of_the_config() {
    let sentinel = home_with(ALLOW).serve();
    assert_eq!(
        sentinel.approve(&sentinel.hold("s.read", json!({"path": "~/sentinel.toml"})))["finalStatus"],
        "EXECUTED"
    );
}

#[test]
fn the_built_in_file_tools_cannot_reach_them_either() {
    let home = home_with(&format!("env_file = 'variables'\n[builtins]\nfiles = '.'\n{ALLOW}"));
    ["variables", "other"].iter().for_each(|name| drop(home.write(name, "A=1")));
    let sentinel = home.serve();
    let status = |path: &str| {
        sentinel.propose("fs.read_file", json!({"path": format!("/sandbox/{path}")}))["finalStatus"].clone()
    };
    assert_eq!(
        ["data/sentinel/sentinel.db", "sentinel.toml", "variables", "other"].map(status),
        ["FAILED", "FAILED", "FAILED", "EXECUTED"]
    );
}

#[test]
fn protection_can_be_turned_off() {
    let sentinel = home_with(&format!("{ALLOW}protect_self = false\n")).serve();
    assert_eq!(sentinel.propose("s.read", json!({"path": "~/data/sentinel/admin.key"}))["finalStatus"], "EXECUTED");
}
