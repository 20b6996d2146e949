//! `policy explain`, `list` and `replay`, and the warnings of `check`.

use serde_json::{Value, json};

use super::{ask, exported, fails, json_lines, json_of, succeeds};
use crate::support::rig::Rig;
use crate::support::{Home, assert_error_code, assert_fields, assert_mentions, id_of, wait_until};

const RULES: &str = r#"
[[policy.rules]]
tool = "t.pid"
when = "principal == 'ci' || agent_role == 'auditor'"
decision = "ALLOW"

[[policy.rules]]
id = "large"
tool = ["t.echo", "t.repeat"]
when = "args.size > 10"
decision = "APPROVAL_REQUIRED"
reason = "Too large"

[[policy.rules]]
tool = "t.e*"
decision = "ALLOW"
"#;

fn rule(tool: &str, when: &str, decision: &str) -> String {
    let when = if when.is_empty() { String::new() } else { format!("when = {}\n", json!(when)) };
    format!("[[policy.rules]]\ntool = '{tool}'\n{when}decision = '{decision}'\n")
}

#[test]
fn explain_shows_each_rule_up_to_the_one_that_decides_and_runs_nothing() {
    let rig = Rig::new().configured(RULES);
    let expected = "\
no    rule 1: ALLOW t.pid when principal == 'ci' || agent_role == 'auditor'
        it does not cover t.echo
no    rule 2 (large): APPROVAL_REQUIRED t.echo, t.repeat when args.size > 10
        its condition is false
MATCH rule 3: ALLOW t.e*
        it covers t.echo, with no condition
ALLOW  t.echo  Allowed by policy
";
    assert_eq!(succeeds(&rig.home, &["policy", "explain", "t__echo", r#"{"size": 1}"#]), expected);
    assert_mentions(fails(&rig.home, &["policy", "explain", "t.echo", "[1]"]), &["object"]);
    assert!(rig.received().is_empty() && exported(&rig.home).iter().all(|record| record["type"] == "tools_pinned"));
}

#[test]
fn explain_agrees_with_what_a_call_gets() {
    let rig = Rig::new().configured(RULES);
    let sentinel = rig.serve();
    let explain = |args: &[&str]| json_of(&rig.home, &[&["policy", "explain"], args].concat());
    for (tool, args, decision, why) in [
        ("t.echo", json!({"size": 11}), "APPROVAL_REQUIRED", "its condition is true"),
        ("t.echo", json!({}), "BLOCK", "cannot be evaluated"),
        ("t.pid", json!({}), "BLOCK", "no rule matches"),
        ("t.absent", json!({}), "BLOCK", "[]"),
    ] {
        let (explained, decided) = (explain(&[tool, &args.to_string()]), sentinel.propose(tool, args));
        assert_eq!([&explained["decision"], &decided["decision"]], [decision; 2]);
        assert_mentions(decided["reason"].as_str().unwrap(), &[explained["reason"].as_str().unwrap()]);
        assert_mentions(&explained["trials"], &[why]);
    }
    assert_eq!(explain(&["t.pid", "--principal", "ci"])["decision"], "ALLOW");
    assert_eq!(explain(&["t.pid", "--agent-role", "auditor"])["decision"], "ALLOW");
}

#[test]
fn hits_are_summed_over_nodes_and_follow_a_rule_that_moves() {
    let rig = Rig::new().configured(RULES);
    let hits = |home: &Home| -> Vec<_> {
        let rules = json_of(home, &["policy", "list"]);
        let own = rules.as_array().unwrap().iter().filter(|rule| !rule["label"].as_str().unwrap().contains("own"));
        own.map(|rule| rule["hits"].as_f64().unwrap()).collect()
    };
    succeeds(&rig.home, &["call", "t.echo", r#"{"size": 1}"#]);
    let sentinel = rig.serve();
    for size in [1, 2, 20] {
        sentinel.propose("t.echo", json!({"size": size}));
    }
    sentinel.propose("t.pid", json!({}));
    succeeds(&rig.home, &["policy", "explain", "t.pid"]);
    assert_eq!(hits(&rig.home), [0.0, 1.0, 3.0, 1.0]);
    sentinel.terminate();

    let rig = rig.configured(&(rule("t.pid", "", "BLOCK") + &RULES.replace("> 10", "> 5")));
    assert_eq!(hits(&rig.home), [0.0, 0.0, 1.0, 3.0, 1.0]);
    let table = succeeds(&rig.home, &["policy", "list"]).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_mentions(
        table,
        &[
            "rule 3 (large) t.echo, t.repeat APPROVAL_REQUIRED 1 args.size > 5",
            "warning rule 2 can never match: rule 1 comes first",
        ],
    );
}

#[test]
fn replay_lists_what_would_change_and_what_redaction_hides() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let call = |tool: &str, args: Value| id_of(&sentinel.propose(tool, args));
    call("t.pid", json!({}));
    call("t.pid", json!({"password": "hunter2hunter2"}));
    call("t.absent", json!({}));
    let freed = call("t.pid", json!({"blocked": 1}));
    let stricter = call("t.echo", json!({"size": 11, "password": "hunter2hunter2"}));
    let redacted = call("t.echo", json!({"size": 1, "password": "hunter2hunter2"}));
    let cut = call("t.repeat", json!({"text": "word ".repeat(40_000), "times": 0}));
    let candidate = [
        rule("t.echo", "args.size > 10", "APPROVAL_REQUIRED"),
        rule("t.echo", "args.password == 'guess'", "BLOCK"),
        rule("t.repeat", "args.text.endsWith('!')", "BLOCK"),
        rule("*", "", "ALLOW"),
    ];
    rig.home.write("candidate.toml", &candidate.concat());
    let before = (rig.received().len(), exported(&rig.home).len());

    let lines = json_lines(&succeeds(&rig.home, &["policy", "replay", "candidate.toml", "--json"]));
    assert_fields(
        &json!(lines),
        json!([
            {"call": {"id": cut}, "decision": null},
            {"call": {"id": redacted}, "decision": null},
            {"call": {"id": stricter, "decision": {"decision": "ALLOW"}}, "decision": "APPROVAL_REQUIRED"},
            {"call": {"id": freed, "decision": {"decision": "BLOCK"}}, "decision": "ALLOW"},
            {"examined": 7, "changed": 2, "unjudged": 2},
        ]),
    );
    assert_mentions(
        succeeds(&rig.home, &["policy", "replay", "candidate.toml", "--since", "1h"]),
        &[
            &format!("{freed}  local  t.pid  BLOCK -> ALLOW"),
            &format!("{redacted}  local  t.echo  ALLOW -> cannot be judged  rule 2 reads the argument password"),
            "7 calls replayed: 2 would be decided otherwise, and 2 cannot be judged.",
        ],
    );
    assert_mentions(
        succeeds(&rig.home, &["policy", "replay", "candidate.toml", "--since", "2999-01-01"]),
        &["0 calls"],
    );
    assert_eq!((rig.received().len(), exported(&rig.home).len()), before);
}

#[test]
fn replaying_the_rules_in_force_changes_nothing_through_any_frontend() {
    let rules = rule("t.pid", "agent_role == 'act'", "ALLOW") + &rule("t.echo", "", "ALLOW");
    let rig = Rig::new().configured(&format!("[builtins]\nfiles = 'box'\n{rules}"));
    rig.home.write("box/note", "words");
    let sentinel = rig.serve();
    assert_eq!(sentinel.get("/agent/run?task=t.pid", &[]).json()["decision"], "ALLOW");
    assert_eq!(sentinel.propose("t.pid", json!({"__agent_role": "act"}))["decision"], "BLOCK");
    sentinel.execute("fs.read_file", json!({"path": "note"}));
    sentinel.hold("fs.write_file", json!({"path": "note", "content": ""}));
    ask(&sentinel, r#"mutation { startPoll(server: "t", tool: "echo", until: {is: "exists"}) { id } }"#);
    wait_until("the poll to end", || ask(&sentinel, "{ polls(live: true) { id } }") == json!([]));
    assert_fields(
        &json_of(&rig.home, &["policy", "replay", "sentinel.toml"]),
        json!({"examined": 5, "changed": 0, "unjudged": 0}),
    );
}

#[test]
fn a_candidate_that_does_not_parse_is_refused() {
    let home = Home::new();
    let sentinel = home.serve();
    home.write("candidate.toml", &rule("*", "args.(", "ALLOW"));
    assert_mentions(fails(&home, &["policy", "replay", "candidate.toml"]), &["candidate.toml:"]);
    for policy in [
        json!({"rule": []}),
        json!({"rules": [{"tool": "*", "when": "args.(", "decision": "ALLOW"}]}),
        json!({"rules": [{"tool": "*"}]}),
    ] {
        let reply = sentinel
            .admin("query($policy: JSON!) { replayPolicy(policy: $policy) { examined } }", json!({"policy": policy}));
        assert_error_code(&reply, "INVALID");
    }
}

#[test]
fn a_candidate_may_spell_its_decisions_as_a_config_file_may() {
    let home = Home::new();
    let query = r#"{ replayPolicy(policy: {default: "block", rules: [{tool: "*", decision: "Allow"}]}) { examined } }"#;
    assert_eq!(ask(&home.serve(), query)["examined"], 0);
}

#[test]
fn check_warns_of_the_rules_that_can_never_match_and_of_no_other() {
    let rules = [
        rule("t.e*", "", "ALLOW"),
        rule("t.echo", "has(args.a)", "BLOCK"),
        rule("t.pid", "has(args.a)", "BLOCK"),
        rule("t.pid", "has(args.a)", "ALLOW"),
        rule("t.pid", "has(args.b)", "ALLOW"),
        rule("t.fail", "1 > 2", "ALLOW"),
        rule("repeat", "", "ALLOW"),
        rule("t.*", "", "BLOCK"),
        rule("mcp_sentinel_poll", "", "BLOCK"),
    ];
    let rig = Rig::new().configured(&rules.concat());
    let report = succeeds(&rig.home, &["check"]);
    let warnings: Vec<_> = report.lines().filter_map(|line| line.strip_prefix("warning ")).collect();
    assert_eq!(
        Vec::from_iter(warnings.iter().filter_map(|warning| Some(warning.split_once("/sentinel.toml:")?.1))),
        [
            "8:1: rule 2 can never match: rule 1 comes first, and decides whatever this one covers",
            "16:1: rule 4 can never match: rule 3 comes first, and decides whatever this one covers",
            "24:1: rule 6 can never match: its condition is always false",
            "28:1: rule 7 can never match: no server has a tool that it covers; rules name tools as SERVER.tool",
        ]
    );
    assert_fields(&json_of(&rig.home, &["check"]), json!({"ok": true, "warnings": warnings}));
}
