//! Where settings come from, and how bad ones stop start-up.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::rig::{RULES, Rig};
use crate::support::{Home, assert_mentions, stderr};

/// Runs `serve`, which must refuse to start, and returns its standard error.
#[track_caller]
pub fn refusal(home: &Home) -> String {
    let output = home.run(&["serve", "--port", "0"]);
    let said = stderr(&output);
    assert!(!output.status.success() && !said.contains("panicked"), "{said}");
    said
}

#[track_caller]
fn assert_refused(toml: &str, line: usize, causes: &[&str]) {
    let said = refusal(&Home::new().config(toml));
    assert_mentions(&said, &[&format!("sentinel.toml:{line}")]);
    assert_mentions(&said, causes);
}

#[test]
fn a_syntax_error_is_placed() {
    assert_refused("[policy]\n\ndefault = \"BLOCK\n", 3, &["string"]);
}

#[test]
fn an_unknown_key_comes_with_the_nearest_valid_name() {
    assert_refused("\n[aprovals]\n", 2, &["aprovals", "approvals"]);
    assert_refused("[servers.a]\ncommand = \"/bin/sh\"\ntimeuot = \"1s\"\n", 3, &["timeuot", "timeout"]);
    assert_refused("[[policy.rules]]\ntool = \"a\"\ndecision = \"ALLOW\"\nwehn = \"true\"\n", 4, &["wehn", "when"]);
}

#[test]
fn a_bad_value_is_placed_and_explained() {
    assert_refused("[policy]\ndefault = \"MAYBE\"\n", 2, &["MAYBE", "ALLOW"]);
    assert_refused("[approvals]\nexpire = \"soon\"\n", 2, &["length of time", "25s"]);
    assert_refused("[servers.a]\ncommand = \"/bin/sh\"\nargs = \"-c\"\n", 3, &["string"]);
    assert_refused("[keys.a]\nrole = \"king\"\nsecret = \"0123456789abcdef0123\"\n", 2, &["king", "agent"]);
}

#[test]
fn a_bad_rule_or_server_is_placed_and_explained() {
    let rule = |rest: &str| format!("[policy]\n\nrules = [{{ decision = \"ALLOW\", {rest} }}]\n");
    assert_refused(&rule("tool = \"a\", when = \"args.path ==\""), 3, &["condition"]);
    assert_refused(&rule("tool = \"a\", when = \"arg.path == 1\""), 3, &["`arg`", "args"]);
    assert_refused(&rule("tool = \"a[\""), 3, &["a["]);
    assert_refused(&rule("tool = \"a\", risk = 2.0"), 3, &["risk", "0 to 1"]);
    assert_refused(&rule("reason = \"none\""), 3, &["tool"]);
    assert_refused("\n[servers.a]\n", 2, &["command", "url"]);
    assert_refused("[servers]\na = { url = \"not a url\" }\n", 2, &["URL"]);
    assert_refused("[servers]\na = { command = \"/bin/sh\", env = { A = \"${ABSENT}\" } }\n", 2, &["ABSENT"]);
}

#[test]
fn a_named_config_file_must_exist() {
    assert_mentions(refusal(&Home::new().env("SENTINEL_CONFIG", "absent.toml")), &["absent.toml"]);
}

#[test]
fn a_bad_variable_is_named_with_its_cause() {
    for (name, value, cause) in [
        ("POLICY_PREFIX_RULES", r#"{"a.": {"decision": "ALLOW"},}"#, "column"),
        ("POLICY_PREFIX_RULES", r#"{"a.": {"decision": "MAYBE"}}"#, "MAYBE"),
        ("POLICY_PREFIX_RULES", r#"[{"decision": "ALLOW"}]"#, "prefix"),
        ("POLICY_PREFIX_RULES", r#"{"a.": {"risk": 3}}"#, "risk"),
        ("TOOL_BACKEND", "mokc", "mock"),
        ("DATABASE_URL", "sqlite://two-slashes.db", "three slashes"),
        ("SENTINEL_SECRET_KEY", "abc", "64 hex digits"),
        ("SENTINEL_AUTH", "nope", "none"),
        ("MCP_BASE_URL", "not a url", "URL"),
    ] {
        assert_mentions(refusal(&Home::new().env(name, value)), &[name, cause]);
    }
}

#[test]
fn a_bad_gateway_variable_is_named() {
    for (name, value) in [
        ("MCP_STDIO_CMD", "/bin/sh 'unclosed"),
        ("MCP_STDIO_SERVER_TOOL_MARKERS", "{"),
        ("MCP_STDIO_SERVER_PREFIX_OVERRIDES", "[1]"),
        ("MCP_STDIO_TIMEOUT", "soon"),
        ("MCP_STDIO_LIST_MAX_PAGES", "-1"),
    ] {
        let home = Home::new().env("TOOL_BACKEND", "mcp_stdio").env("MCP_STDIO_CMD", "/bin/sh");
        assert_mentions(refusal(&home.env(name, value)), &[name]);
    }
}

#[test]
fn a_port_that_is_taken_is_named() {
    let home = Home::new();
    let first = home.serve();
    let port = first.url.rsplit(':').next().unwrap();
    let second = home.run(&["serve", "--port", port]);
    assert!(!second.status.success());
    assert_mentions(stderr(&second), &[port, "in use"]);
}

#[test]
fn the_config_is_the_flags_or_the_variables_or_the_working_folders_or_the_users() {
    let home = Home::new();
    let write = |file| {
        let rule = format!("[[policy.rules]]\ntool = \"*\"\ndecision = \"BLOCK\"\nreason = \"from {file}\"\n");
        home.write(file, &rule);
        file
    };
    let assert_chosen = |home: &Home, args: &[&str], file: &str| {
        let sentinel = home.serve_with(args);
        assert_eq!(sentinel.propose("fs.list_dir", json!({}))["reason"], format!("from {file}"));
        assert_mentions(sentinel.log(), &[file]);
    };
    assert_chosen(&home, &[], write("config/sentinel/sentinel.toml"));
    assert_chosen(&home, &[], write("sentinel.toml"));
    let with_variable = home.clone().env("SENTINEL_CONFIG", "variable.toml");
    assert_chosen(&with_variable, &[], write("variable.toml"));
    assert_chosen(&with_variable, &["--config", "flag.toml"], write("flag.toml"));
}

#[test]
fn paths_are_relative_to_the_config_file() {
    let home = Home::new().env("SENTINEL_CONFIG", "project/sentinel.toml");
    home.write("project/sentinel.toml", "[builtins]\nfiles = \"./docs\"\n");
    home.write("project/docs/here.txt", "");
    assert_eq!(home.serve().propose("fs.list_dir", json!({}))["result"], r#"["here.txt"]"#);
}

#[test]
fn a_servers_prefix_can_be_changed_or_dropped() {
    for (prefix, tool) in [("other", "other.echo"), ("", "echo")] {
        let sentinel = Rig::new().configured(&format!("prefix = \"{prefix}\"\n{RULES}")).serve();
        assert_eq!(sentinel.propose(tool, json!({}))["finalStatus"], "EXECUTED");
        assert_eq!(sentinel.records()[0]["toolName"], tool);
    }
}

#[test]
fn only_its_owner_can_read_the_data_folder() {
    let home = Home::on_sqlite();
    let _sentinel = home.serve();
    for (name, mode) in [("", 0o700), ("admin.key", 0o600), ("secret.key", 0o600), ("sentinel.db", 0o600)] {
        assert_eq!(fs::metadata(home.data().join(name)).unwrap().permissions().mode() & 0o777, mode, "{name}");
    }
}
