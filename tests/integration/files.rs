//! The built-in `fs.*` tools.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::rig::{RULES, Rig};
use crate::support::{Home, assert_fields, assert_mentions, id_of};

#[test]
fn with_no_config_reads_are_allowed_and_a_write_waits_for_approval() {
    let home = Home::new();
    let sentinel = home.serve();
    assert_fields(
        &sentinel.propose("fs.list_dir", json!({})),
        json!({"decision": "ALLOW", "reason": "Directory listing allowed", "result": "[]"}),
    );
    let id = sentinel.hold("fs.write_file", json!({"path": "/sandbox/notes/a.txt", "content": "héllo\n"}));
    assert_fields(&sentinel.record(&id)["decision"], json!({"reason": "Write requires approval", "risk": 0.7}));
    let file = home.path().join("sandbox/notes/a.txt");
    assert!(!file.exists());

    assert_eq!(sentinel.approve(&id)["finalStatus"], "EXECUTED");
    assert_eq!(fs::read_to_string(file).unwrap(), "héllo\n");
    assert_fields(
        &sentinel.propose("fs.read_file", json!({"path": "notes/./../notes/a.txt"})),
        json!({"reason": "File read allowed", "result": "héllo\n"}),
    );
}

#[test]
fn a_path_outside_the_sandbox_is_blocked_with_its_citations() {
    let home = Home::new();
    let outside = home.write("outside.txt", "private");
    let sentinel = home.serve();
    for tool in ["fs.list_dir", "fs.read_file", "fs.write_file"] {
        for path in [outside.to_str().unwrap(), "../outside.txt", "/sandbox/../outside.txt", "/sandbox2/a"] {
            assert_fields(
                &sentinel.propose(tool, json!({"path": path, "content": ""})),
                json!({"finalStatus": "BLOCKED", "reason": "path must be under /sandbox",
                       "policyCitations": ["P-SANDBOX-001"], "controlRefs": ["C-SANDBOX-BOUNDARY"]}),
            );
        }
    }
}

#[test]
fn secret_files_are_blocked_however_they_are_spelled() {
    let sentinel = Home::new().serve();
    for path in [".env", "/sandbox/a/.env", "tls.key", "a/cert.PEM", ".env/", ".env/.", "a/../.env", ".env.local"] {
        let decision = sentinel.propose("fs.read_file", json!({"path": path}));
        assert_fields(&decision, json!({"finalStatus": "BLOCKED", "reason": "Access to secret file denied"}));
        assert_eq!(sentinel.record(&id_of(&decision))["decision"]["risk"], 1.0);
    }
}

#[test]
fn the_tools_stay_in_their_folder_even_where_policy_allows_everything() {
    let home = Home::new().config(RULES);
    let outside = home.write("outside/a.txt", "private");
    home.write("sandbox/.env", "private");
    for (target, name) in [("../outside", "folder"), ("../outside/a.txt", "file"), (".env", "harmless.txt")] {
        symlink(target, home.path().join("sandbox").join(name)).unwrap();
    }
    let sentinel = home.serve();
    for path in
        ["../outside/a.txt", outside.to_str().unwrap(), "folder/a.txt", "folder/new.txt", "file", "harmless.txt"]
    {
        for tool in ["fs.read_file", "fs.write_file"] {
            let decision = sentinel.propose(tool, json!({"path": path, "content": "overwritten"}));
            assert_eq!(decision["finalStatus"], "FAILED", "{decision}");
            assert!(!decision.to_string().contains("private"), "{decision}");
        }
    }
    assert_eq!(sentinel.propose("fs.list_dir", json!({"path": "folder"}))["finalStatus"], "FAILED");
    assert_eq!(fs::read_to_string(outside).unwrap(), "private");
    assert!(!home.path().join("outside/new.txt").exists());
}

#[test]
fn sentinels_own_files_are_out_of_reach_even_inside_the_folder() {
    let home = Home::new().config(format!("[builtins]\nfiles = \".\"\n{RULES}"));
    home.write("ordinary.txt", "fine");
    let sentinel = home.serve();
    assert_eq!(sentinel.propose("fs.read_file", json!({"path": "ordinary.txt"}))["result"], "fine");
    for (tool, path) in [
        ("fs.list_dir", "data/sentinel"),
        ("fs.read_file", "data/sentinel/admin.key"),
        ("fs.read_file", "data/../data/sentinel/secret.key"),
        ("fs.write_file", "data/sentinel/admin.key"),
        ("fs.write_file", "sentinel.toml"),
    ] {
        let decision = sentinel.propose(tool, json!({"path": path, "content": ""}));
        assert_mentions(&decision["reason"], &["out of reach"]);
    }
}

#[test]
fn a_mistaken_call_fails_with_its_cause() {
    let home = Home::new();
    home.write("sandbox/folder/a.txt", "");
    fs::write(home.path().join("sandbox/binary"), [0xff, 0xfe]).unwrap();
    let sentinel = home.serve();
    for (args, cause) in [
        (json!({}), "is required"),
        (json!({"path": "absent"}), "No such file"),
        (json!({"path": "folder"}), "not a regular file"),
        (json!({"path": "binary"}), "not UTF-8"),
    ] {
        let decision = sentinel.propose("fs.read_file", args);
        assert_eq!(decision["finalStatus"], "FAILED", "{decision}");
        assert_mentions(&decision["reason"], &[cause]);
    }
}

#[test]
fn the_tools_are_off_once_a_server_is_configured() {
    assert_mentions(&Rig::new().serve().propose("fs.list_dir", json!({}))["reason"], &["Unknown tool"]);
}

#[test]
fn a_users_own_server_named_fs_gets_none_of_the_default_rules() {
    let rig = Rig::new();
    let sentinel = rig.home.clone().config(rig.fixture.clone().extra_tools(&["read_file"]).toml("fs")).serve();
    assert_mentions(&sentinel.propose("fs.read_file", json!({"path": "a"}))["reason"], &["no rule covers"]);
}
