//! `sentinel check`, `sentinel policy test`, and the policy that `sentinel init` writes.

use serde_json::{Value, json};

use super::{home_with, no_secrets, rule, server, tool};
use crate::support::rig::Rig;
use crate::support::{Home, assert_fields, assert_mentions, stdout, wait_until};

const TEST: &str =
    "[[policy.tests]]\ntool = 's.read'\nargs = { path = '.env' }\nexpect = 'BLOCK'\nrule = 'no-secrets'\n";

fn warnings(toml: &str) -> Vec<String> {
    let report: Value = serde_json::from_slice(&home_with(toml).run(&["check", "--json"]).stdout).unwrap();
    serde_json::from_value(report["warnings"].clone()).unwrap()
}

#[test]
fn check_gives_each_finding_its_line_and_its_fix() {
    let allow = |keys| rule(keys, "ALLOW");
    for (toml, line, words) in [
        (allow("tool = 's.fetch'\nwhen = 'args.uri == \"a\"'"), 6, &["the argument `uri`", "`url`"][..]),
        (
            allow("tool = 's.read_many'\nwhen = 'args.paths.startsWith(\"/a\")'"),
            6,
            &["the type array", "args.paths.all("],
        ),
        (allow("tool = 's.ask'\nsql = 'read'"), 6, &["`sql` can never match", "sql_args"]),
        (
            allow("tool = 's.read*'\nwhen = 'args.path.under(\"/a\")'"),
            6,
            &["`paths[*]` of s.read_many", "paths = [...]"],
        ),
        (
            allow("tool = 's.*'\nwhen = 'annotations.readonlyHint'"),
            6,
            &["the annotation `readonlyHint`", "`readOnlyHint`"],
        ),
        (allow("tool = 's.*'\nprincipals = 'group:dba'"), 6, &["no key has `dba`"]),
        (format!("only_tools = ['read', 'fetsh']\n{}", allow("tool = '*'")), 4, &["fetsh", "`fetch`"]),
        (format!("[[tools]]\ntool = 's.ask'\nsql_args = 'txt'\n{}", allow("tool = '*'")), 6, &["`txt`", "`text`"]),
        (no_secrets(), 1, &["no rule covers the server s", "tool = \"s.*\""]),
    ] {
        let found = warnings(&toml).join("\n");
        assert_mentions(&found, words);
        assert_mentions(&found, &[&format!("sentinel.toml:{line}:")]);
    }
    assert_eq!(warnings(&(no_secrets() + &allow("tool = 's.fetch'\nhosts = 'docs.rs'"))), [""; 0]);
}

#[test]
fn policy_test_runs_no_tool_and_fails_with_the_line() {
    let test = |expect| format!("[[policy.tests]]\ntool = 't.echo'\nexpect = '{expect}'\n");
    let rig = Rig::new().configured(&(rule("tool = '*'", "ALLOW") + &test("ALLOW")));
    let passed = rig.home.run(&["policy", "test"]);
    assert!(passed.status.success() && stdout(&passed).contains("1 test: 1 passed, 0 failed"), "{passed:?}");
    assert!(rig.received().is_empty());

    let home = home_with(&format!("{TEST}{}", rule("tool = '*'", "BLOCK")));
    for command in [&["policy", "test"][..], &["check"]] {
        let failed = home.run(command);
        assert_eq!(failed.status.code(), Some(1));
        assert_mentions(
            stdout(&failed),
            &["FAILED", "sentinel.toml:4:", "expected BLOCK by no-secrets, but got BLOCK"],
        );
    }
}

#[test]
fn a_reload_whose_test_fails_is_refused() {
    let allow = rule("tool = '*'", "ALLOW");
    let home = home_with(&format!("{TEST}{}{allow}", no_secrets()));
    let sentinel = home.serve();
    home.write("sentinel.toml", &format!("{}{TEST}{allow}", server(&home)));
    wait_until("the refusal", || sentinel.log().contains("the old one stays in force"));
    assert_mentions(sentinel.log(), &["expected BLOCK by no-secrets, but got ALLOW"]);
    assert_eq!(sentinel.propose("s.read", json!({"path": ".env"}))["finalStatus"], "BLOCKED");

    // A test of a server that the same reload adds is judged by that server's schema.
    let added =
        format!("[servers.new]\ncommand = '/bin/sh'\nargs = {}\n", home.listing("new", &[tool("read", &["path"])]));
    sentinel.reload(&format!("{added}{}{}{allow}", TEST.replace("s.read", "new.read"), no_secrets()));
}

#[test]
fn the_first_policy_does_not_believe_every_read_only_hint() {
    let (home, mut tools) = (
        Home::new(),
        [tool("read", &["path"]), tool("get", &["url"]), tool("save_note", &["text"]), tool("query", &["sql"])],
    );
    tools.iter_mut().for_each(|tool| tool["annotations"] = json!({"readOnlyHint": true}));
    home.write(
        ".mcp.json",
        &json!({"mcpServers": {"s": {"command": "/bin/sh", "args": home.listing("s", &tools)}}}).to_string(),
    );
    assert!(home.run(&["init"]).status.success());
    assert_mentions(stdout(&home.run(&["policy", "test"])), &["4 tests: 4 passed"]);
    assert_fields(
        &serde_json::from_slice(&home.run(&["check", "--json"]).stdout).unwrap(),
        json!({"ok": true, "warnings": []}),
    );

    let sentinel = home.serve();
    for (tool, args, status) in [
        ("s.read", json!({"path": "a"}), "EXECUTED"),
        ("s.read", json!({"path": "~/.aws/credentials"}), "BLOCKED"),
        ("s.get", json!({"url": "https://example.com"}), "PENDING"),
        ("s.save_note", json!({"text": "a"}), "PENDING"),
        ("s.query", json!({"sql": "SELECT 1"}), "EXECUTED"),
        ("s.query", json!({"sql": "DELETE FROM t"}), "PENDING"),
    ] {
        assert_eq!(sentinel.propose(tool, args)["finalStatus"], status, "{tool}");
    }
}
