//! Databases that releases have written, which every later one must open whole. Once a format is released, never write its file anew.

mod interface;

use std::fs;

use serde_json::json;

use crate::support::{Home, column, data, stdout, wait_until};

/// Written by 0.1.0 with `TOOL_BACKEND=mock`, and approvals that expire after a hundred years.
const FORMAT_1: &[u8] = include_bytes!("format-1.db");
const FORMAT_1_HEAD: &str = "1:13:2c99178912b9087ec08ad59cbf9172aad0356c9fccd11307e39887ebcc624141";
/// Written with `TOOL_BACKEND=mock` and the config beside it.
const FORMAT_2: &[u8] = include_bytes!("format-2.db");
const FORMAT_2_HEAD: &str = "1:10:28cb41c17a0b8f87cf7292cfefdd400bc23ef484ca2e17f55327ee2e467888b2";

fn home_with(database: &[u8], head: &str) -> Home {
    let home = Home::on_sqlite().env("TOOL_BACKEND", "mock").env("SENTINEL_SECRET_KEY", "01".repeat(32));
    fs::create_dir_all(home.data()).unwrap();
    fs::write(home.data().join("sentinel.db"), database).unwrap();
    home.write("heads.txt", head);
    home
}

#[test]
fn a_database_of_format_1_opens_whole_and_its_work_goes_on() {
    let home = home_with(FORMAT_1, FORMAT_1_HEAD);
    let verify = || stdout(&home.run(&["audit", "verify", "--heads", "heads.txt"]));
    assert!(verify().starts_with("# ok: 13 records"), "{}", verify());

    let sentinel = home.serve();
    let ask = |field: &str| data(sentinel.admin(&format!("{{ {field} }}"), json!({})));
    let calls = ask("toolCalls { calls { id status args argsRedacted result approvalNote } }")["calls"].clone();
    assert_eq!(column(&calls, "status"), ["EXECUTED", "PENDING", "PENDING", "DENIED", "BLOCKED", "EXECUTED"]);
    assert_eq!(calls[2]["args"], json!({"path": "b.txt", "content": "held", "password": "kept exact"}));
    assert_eq!(calls[2]["argsRedacted"]["password"], "***REDACTED***");
    assert_eq!((&calls[3]["approvalNote"], &calls[5]["result"]), (&json!("Not now"), &json!("hello")));
    assert_eq!(
        ask("polls { status log { result } }"),
        json!([{"status": "polling", "log": [{"result": ["example.txt"]}]}])
    );
    assert!(column(&ask("mcpServers { baseUrl }"), "baseUrl").contains(&"http://127.0.0.1:9/plain".into()));

    for held in [&calls[1], &calls[2]] {
        assert_eq!(sentinel.approve(held["id"].as_str().unwrap())["finalStatus"], "EXECUTED");
    }
    wait_until("the run to end", || {
        ask("agentRuns { status answer }") == json!([{"status": "completed", "answer": "OK"}])
    });
    assert!(verify().starts_with("# ok"), "{}", verify());
}

#[test]
fn a_database_of_format_2_opens_whole_with_its_grant_and_contexts() {
    let home = home_with(FORMAT_2, FORMAT_2_HEAD)
        .env("SENTINEL_ADMIN_KEY", "the-admin-key-of-the-sample")
        .config(include_str!("format-2.toml"));
    let run = |words: &[&str]| stdout(&home.run(words));
    assert!(run(&["audit", "verify", "--heads", "heads.txt"]).starts_with("# ok"));

    let sentinel = home.serve();
    let ask = |field: &str| data(sentinel.admin(&format!("{{ {field} }}"), json!({})));
    let calls = ask("toolCalls { calls { id status result } }")["calls"].clone();
    assert_eq!(column(&calls, "status"), ["EXECUTED", "PENDING", "EXECUTED", "EXECUTED"]);
    assert_eq!(calls[0]["result"], "a.txt");
    assert_eq!(ask(r#"context(principal: "admin") { labels }"#), json!({"labels": ["untrusted"]}));
    assert_eq!(ask(r#"context(principal: "local") { promptCount }"#), json!({"promptCount": 1}));
    assert!(run(&["call", "fs.write_file", "path=a.txt", "content=granted"]).starts_with("EXECUTED"));
    assert_eq!(sentinel.approve(calls[1]["id"].as_str().unwrap())["finalStatus"], "EXECUTED");
}
