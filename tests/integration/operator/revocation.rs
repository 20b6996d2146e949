//! Changing the keys and rules of a running Sentinel.

use serde_json::{Value, json};

use crate::fixture::Fixture;
use crate::support::database::Database;
use crate::support::mcp::{Client, NEWEST_LEGACY};
use crate::support::rig::{RULES, Rig};
use crate::support::websocket::Socket;
use crate::support::{Home, Sentinel, assert_fields, assert_mentions, data, id_of, wait_for, wait_until};

const KEY: &str = "the-key-of-ci";

fn key_table(role: &str) -> String {
    format!("[keys.ci]\nrole = '{role}'\nsecret = '{KEY}'\n")
}

/// Starts a poll, a suspended run and a held call as `ci`, and returns the call's id.
fn start_work(sentinel: &Sentinel) -> String {
    let mutate = |field: &str| data(sentinel.with_key(KEY, &format!("mutation {{ {field} }}"), json!({})));
    mutate(r#"startPoll(server: "t", tool: "echo", until: {path: "x", is: "exists"}, interval: 3600000) { id }"#);
    mutate(r#"startRun(task: "t.echo {\"held\": 1}") { id }"#);
    wait_until("the poll's first call and the run's", || work(sentinel) == json!(["polling", 1, "suspended"]));
    id_of(&mutate(r#"proposeToolCall(tool: "t.echo", args: {held: 2}) { toolCallId }"#))
}

fn work(sentinel: &Sentinel) -> Value {
    let found = &sentinel.admin("{ polls { status pollCount } agentRuns { status } }", json!({}))["data"];
    json!([found["polls"][0]["status"], found["polls"][0]["pollCount"], found["agentRuns"][0]["status"]])
}

#[track_caller]
fn assert_stopped(rig: &Rig, sentinel: &Sentinel, held: &str, why: &str) {
    assert_mentions(&sentinel.wait_for_status(held, "CANCELLED")["detail"], &[why]);
    wait_until("the poll and the run to end", || work(sentinel) == json!(["error", 1, "failed"]));
    assert_eq!(data(sentinel.admin("{ pendingApprovals { id } }", json!({}))), json!([]));
    assert_eq!(rig.received().len(), 1);
}

#[test]
fn the_work_and_the_connections_of_a_key_end_with_it() {
    for (next, why) in [(String::new(), "no longer in the config"), (key_table("approver"), "role approver")] {
        let rig = Rig::new().configured(&(key_table("agent") + RULES));
        let sentinel = rig.serve();
        let held = start_work(&sentinel);
        let socket = Socket::connect(&sentinel, Some(KEY));
        let stream = Client::new(&sentinel, NEWEST_LEGACY).with_key(KEY).greet().listen();

        sentinel.reload(&(rig.fixture.toml("t") + &next + RULES));
        assert_stopped(&rig, &sentinel, &held, why);
        assert_eq!(socket.close_code(), 4403);
        stream.wait_for_end();
    }
}

#[test]
fn the_work_of_a_key_that_was_deleted_while_sentinel_was_down_does_not_go_on() {
    let rig = Rig::new().configured(&(key_table("agent") + RULES));
    let sentinel = rig.serve();
    let held = start_work(&sentinel);
    sentinel.terminate();
    let rig = rig.configured(RULES);
    assert_stopped(&rig, &rig.serve(), &held, "no longer in the config");
}

#[test]
fn deleting_the_last_key_does_not_open_sentinel() {
    let sentinel = Home::new().config(key_table("agent")).serve();
    sentinel.reload("# No keys are left.\n");
    let body = json!({"query": "{ viewer { name } }"}).to_string();
    assert_eq!(sentinel.post("/graphql", &[], &body).status, 401);
    assert_mentions(sentinel.log(), &["Keyless access stays closed"]);
}

#[test]
fn a_config_saved_while_the_database_is_locked_is_applied_whole_as_soon_as_it_can_be() {
    let rig = Rig::in_home(Home::on_sqlite());
    let sentinel = rig.serve();
    sentinel.ready("t");
    let ask = |field: &str| data(sentinel.admin(&format!("{{ {field} }}"), json!({})));
    let decision = || ask(r#"explainToolCall(tool: "t.echo") { decision }"#)["decision"].clone();
    let mut database = Database::of(&rig.home);
    database.execute("BEGIN IMMEDIATE");

    // Rules and keys need no database.
    sentinel.reload(&(rig.fixture.toml("t") + "[policy]\ndefault = 'APPROVAL_REQUIRED'\n"));
    assert_eq!(decision(), "APPROVAL_REQUIRED");

    // A new server does, so nothing of this config is in force yet.
    rig.home.write("sentinel.toml", &(rig.fixture.toml("t") + &Fixture::new().toml("new") + &key_table("agent")));
    let failed =
        wait_for("the failure", || Some(ask("configStatus { version error }")).filter(|it| !it["error"].is_null()));
    assert_mentions(&failed["error"], &["locked"]);
    assert_mentions(sentinel.log(), &["the old one stays in force"]);
    assert_mentions(sentinel.get("/metrics", &[]).body, &["sentinel_config_stale 1", "sentinel_config_version 2"]);
    assert_eq!(decision(), "APPROVAL_REQUIRED");

    database.execute("COMMIT");
    wait_until("the config to be applied", || decision() == "BLOCK");
    assert_fields(&ask("configStatus { version error }"), json!({"version": 3, "error": null}));
    assert_eq!(sentinel.get("/metrics", &[]).status, 401);
    sentinel.ready("new");
}

#[test]
fn the_variables_that_hold_sentinels_own_secrets_do_not_reach_the_gateway_command() {
    use ring::digest::{SHA256, digest};
    let config = format!(
        "[keys.a]\nrole = 'agent'\nsecret = '${{A_KEY}}'\n[keys.b]\nrole = 'approver'\nsha256 = '{}'\n\
         [model]\napi_key = 'sk-${{MODEL}}'\n",
        hex::encode(digest(&SHA256, b"private-b"))
    );
    let home = Home::new().config(config).env("TOOL_BACKEND", "mcp_stdio");
    let home = home.env("MCP_STDIO_CMD", "sh -c 'env > next; mv next seen'").env("FOR_THE_GATEWAY", "wanted");
    let sentinel = home.clone().env("A_KEY", "private-a").env("B", "private-b").env("MODEL", "private-m").serve();
    sentinel.with_key("private-a", "{ tools { name } }", json!({}));
    let seen = wait_for("the command to run", || std::fs::read_to_string(home.path().join("seen")).ok());
    assert!(seen.contains("FOR_THE_GATEWAY=wanted") && !seen.contains("private-"), "{seen}");
}
