//! Deciding, holding, releasing and reporting.

use serde_json::{Value, json};

use super::{answer, before, refusal, send};
use crate::support::database::Database;
use crate::support::mcp::{Client, ERAS};
use crate::support::rig::simultaneously;
use crate::support::{Home, Sentinel, assert_fields, assert_mentions, column, data, stderr, stdout, wait_for};

const POLICY: &str = r#"
[builtins]
hooks = true
[[policy.rules]]
tool = "agent.*"
paths = ["/srv/app/deploy/**"]
decision = "APPROVAL_REQUIRED"
[[policy.rules]]
tool = "agent.*"
paths = ["**/.env"]
decision = "BLOCK"
reason = "Secrets stay private"
[[policy.rules]]
tool = "agent.shell"
commands = ["ls *"]
decision = "ALLOW"
[[policy.rules]]
tool = ["agent.shell", "agent.mcp"]
decision = "APPROVAL_REQUIRED"
[[policy.rules]]
tool = ["agent.read", "agent.edit"]
decision = "ALLOW"
"#;

fn home(hold: &str, more: &str) -> Home {
    Home::new().config(format!("[approvals]\nhold = '{hold}'\n{POLICY}{more}"))
}

fn bash(command: &str, id: &str) -> Value {
    before("Bash", json!({"command": command, "description": id}), id)
}

fn after(mut event: Value, name: &str, key: &str, value: Value) -> Value {
    (event["hook_event_name"], event[key]) = (name.into(), value);
    event
}

fn held_id(sentinel: &Sentinel) -> String {
    wait_for("a held call", || column(&data(sentinel.admin("{ pendingApprovals { id } }", json!({}))), "id").pop())
}

#[test]
fn a_call_is_recorded_before_it_passes_and_ends_with_the_agents_report() {
    let sentinel = home("0s", "").serve();
    let (home, event) = (&sentinel.home, bash("ls -l", "t1"));
    assert_eq!([refusal(home, &event), refusal(home, &event), refusal(home, &bash("ls -l", "t2"))], [None, None, None]);
    let [second, first] = &sentinel.records()[..] else { panic!("a second delivery is no second call") };
    let arguments = json!({"command": "ls -l", "cwd": "/srv/app"});
    assert_fields(
        first,
        json!({"toolName": "agent.shell", "door": "hook", "principal": "local", "status": "RUNNING", "argsRedacted": arguments}),
    );

    // No node owns the calls, so they outlast the one that released them.
    sentinel.kill();
    let sentinel = home.serve();
    assert_eq!(answer(home, "claude", &after(event, "PostToolUse", "tool_response", json!("a b"))), json!({}));
    answer(home, "claude", &after(bash("ls -l", "t2"), "PostToolUseFailure", "error", json!("no such folder")));
    assert_fields(&sentinel.record(first["id"].as_str().unwrap()), json!({"status": "EXECUTED", "result": "a b"}));
    assert_fields(
        &sentinel.record(second["id"].as_str().unwrap()),
        json!({"status": "FAILED", "detail": "no such folder"}),
    );
    assert!(home.run(&["audit", "verify"]).status.success());
}

#[test]
fn without_an_id_the_oldest_call_gets_the_report_and_silence_means_unknown() {
    let sentinel = home("0s", "").serve();
    let event = json!({"hook_event_name": "BeforeTool", "session_id": "s", "cwd": "/srv", "tool_name": "read_file", "tool_input": {"file_path": "a"}});
    let report = after(event.clone(), "AfterTool", "tool_response", json!({"llmContent": "text"}));
    [&event, &event, &report].iter().for_each(|event| assert_eq!(answer(&sentinel.home, "gemini", event), json!({})));
    assert_eq!(column(&sentinel.records().into(), "status"), ["RUNNING", "EXECUTED"]);

    Database::of(&sentinel.home).execute("UPDATE sentinel_calls SET expires_at = 1");
    let id = column(&sentinel.records().into(), "id").remove(0);
    sentinel.wait_for_status(&id, "UNKNOWN");
    answer(&sentinel.home, "gemini", &report);
    assert_fields(&sentinel.record(&id), json!({"status": "UNKNOWN", "result": r#"{"llmContent":"text"}"#}));
}

#[test]
fn one_approval_releases_one_call() {
    let sentinel = home("0s", "").serve();
    let (home, reason) = (&sentinel.home, refusal(&sentinel.home, &bash("rm x", "t1")).unwrap());
    let id = held_id(&sentinel);
    assert_mentions(&reason, &[&id, "repeat"]);
    assert_mentions(refusal(home, &bash("rm x", "t2")).unwrap(), &[&id]);
    assert_eq!(sentinel.approve(&id)["finalStatus"], "APPROVED");

    let refusals = simultaneously(6, |place| refusal(home, &bash("rm x", &format!("r{place}"))));
    let [winner] = Vec::from_iter((0..6).filter(|place| refusals[*place].is_none()))[..] else {
        panic!("{refusals:?}")
    };
    assert_eq!(refusal(home, &bash("rm x", &format!("r{winner}"))), None);
    assert!(refusal(home, &bash("rm x", "t1")).is_some());
    assert_eq!(column(&sentinel.records().into(), "status"), ["PENDING", "RUNNING"]);
}

#[test]
fn a_hook_waits_for_the_decision_and_an_approved_call_is_judged_again() {
    let sentinel = home("2m", "").serve();
    let decided = |decide: &(dyn Fn(&str) + Sync)| {
        std::thread::scope(|scope| {
            scope.spawn(|| decide(&held_id(&sentinel)));
            refusal(&sentinel.home, &before("Bash", json!({"command": "rm x"}), ""))
        })
    };
    assert_eq!(decided(&|id| drop(sentinel.approve(id))), None);
    assert_mentions(decided(&|id| drop(sentinel.deny(id))).unwrap(), &["DENIED"]);

    sentinel.reload(&format!("[approvals]\nhold = '0s'\n{POLICY}"));
    refusal(&sentinel.home, &bash("rm y", "t1")).unwrap();
    sentinel.approve(&held_id(&sentinel));
    sentinel.reload("[builtins]\nhooks = true\n");
    assert_mentions(refusal(&sentinel.home, &bash("rm y", "t2")).unwrap(), &["BLOCKED"]);
}

#[test]
fn the_strictest_path_of_a_patch_decides_and_the_approver_sees_the_change() {
    let sentinel = home("0s", "").serve();
    let patch = |files: &[&str]| {
        let patch = String::from_iter(files.iter().map(|file| format!("*** Add File: {file}\n+x\n")));
        answer(&sentinel.home, "codex", &before("apply_patch", json!({"command": patch}), &files.concat())).to_string()
    };
    assert_eq!(patch(&["a", "b"]), "{}");
    assert_mentions(patch(&["a", "deploy/b", ".env"]), &["deny", "Secrets stay private"]);
    assert_mentions(patch(&["a", "deploy/b"]), &["deny", "holds"]);
    assert_mentions(
        stdout(&sentinel.home.run(&["approvals", "show", &held_id(&sentinel)])),
        &["/srv/app/deploy/b", "    +x"],
    );
}

#[test]
fn grants_and_limits_apply() {
    let sentinel = home("0s", "[[limits]]\ntool = 'agent.shell'\nconcurrent = 1\n").serve();
    let home = &sentinel.home;
    refusal(home, &bash("make", "t1")).unwrap();
    assert!(home.run(&["approvals", "approve", &held_id(&sentinel), "--for", "1h"]).status.success());
    assert_eq!(refusal(home, &bash("make", "t2")), None);
    assert_mentions(refusal(home, &bash("make", "t3")).unwrap(), &["THROTTLED"]);
    answer(home, "claude", &after(bash("make", "t2"), "PostToolUse", "tool_response", json!({})));
    assert_eq!(refusal(home, &bash("make", "t4")), None);
}

#[test]
fn only_a_hook_proposes_these_tools_and_sentinels_own_pass_unrecorded() {
    let sentinel = home("0s", "").serve();
    assert!(Client::connect(&sentinel, ERAS[0]).tool_names().iter().all(|name| !name.starts_with("agent")));
    for tool in ["mcp__sentinel__fs__read_file", "mcp__sentinel__sentinel_await"] {
        assert_eq!(refusal(&sentinel.home, &before(tool, json!({}), "t")), None);
    }
    assert!(sentinel.records().is_empty());
    assert!(refusal(&sentinel.home, &before("mcp__sentinel__made_up", json!({}), "t")).is_some());
    assert_eq!(sentinel.propose("agent.read", json!({"path": "/a"}))["finalStatus"], "BLOCKED");
}

#[test]
fn it_works_with_no_server_running_and_never_with_the_projects_config() {
    let home = home("0s", "");
    assert_eq!(refusal(&home, &bash("ls", "t1")), None);
    assert!(refusal(&home, &bash("rm x", "t2")).is_some());
    let listed: Value = serde_json::from_str(&stdout(&home.run(&["approvals", "list", "--json"]))).unwrap();
    assert!(home.run(&["approvals", "approve", listed[0]["id"].as_str().unwrap()]).status.success());
    assert_eq!(refusal(&home, &bash("rm x", "t3")), None);
    assert_mentions(refusal(&home.env("SENTINEL_CONFIG", ""), &bash("ls", "t4")).unwrap(), &["hooks are off"]);
}

#[test]
fn it_fails_closed_in_each_agents_way() {
    let home = home("0s", "[keys]\nann = { role = 'agent', secret = 'key-of-ann' }\n").env("LOG_LEVEL", "chatty");
    assert_mentions(refusal(&home, &bash("ls", "t1")).unwrap(), &["SENTINEL_KEY"]);
    assert_eq!(refusal(&home.clone().env("SENTINEL_KEY", "key-of-ann"), &bash("ls", "t1")), None);

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (home, event) = (home.env("SENTINEL_GRAPHQL_URL", format!("http://{closed}")), bash("ls", "t2"));
    let denials = [
        ("codex", "/hookSpecificOutput/permissionDecision"),
        ("copilot", "/permissionDecision"),
        ("gemini", "/decision"),
        ("opencode", "/decision"),
        ("cursor", "/permission"),
    ];
    denials.iter().for_each(|(agent, place)| assert_eq!(answer(&home, agent, &event).pointer(place).unwrap(), "deny"));
    assert_eq!(
        answer(&home, "claude", &after(event.clone(), "preToolUse", "cursor_version", json!("2")))["permission"],
        "deny"
    );
    assert_eq!(answer(&home, "claude", &after(event, "PostToolUse", "tool_response", json!(1))), json!({}));
    assert_eq!(
        answer(&home, "cursor", &json!({"hook_event_name": "beforeSubmitPrompt", "prompt": "hi"})),
        json!({"continue": true})
    );

    for unreadable in [String::new(), "{}".into(), before("Bash", json!({}), "t").to_string()] {
        let output = send(&home, "claude", &unreadable);
        assert_eq!((output.status.code(), stdout(&output)), (Some(2), String::new()));
        assert_mentions(stderr(&output), &["denied"]);
    }
}
