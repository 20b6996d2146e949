//! The four MCP tools: their replies, and what they refuse.

use super::*;
use crate::support::mcp::{ERAS, NEWEST_LEGACY, text};
use crate::support::peer::{Frontend, Peer};
use crate::support::{assert_fields, assert_mentions, column};

#[test]
fn a_task_is_started_looked_at_waited_for_and_read_under_mcp_sentinels_labels() {
    for revision in ERAS {
        let rig = rig_with("");
        let sentinel = rig.serve();
        let client = Client::connect(&sentinel, revision);
        let started = client.call("mcp_sentinel_poll", watch_job());
        let id = task_id(&started);
        let target = ["**Server:** sandbox", "**Tool:** read_file"];
        assert_mentions(text(&started), &[&format!("**ID:** `{id}`"), "**Interval:** 1000ms", "**Timeout:** none"]);
        assert_mentions(text(&started), &target);
        let parts: Vec<_> = id.split('_').collect();
        assert!(matches!(parts[..], ["sentinel", time, rest] if time.len() == 13 && rest.len() == 6), "{id}");

        after_polls(&sentinel, &id, 1);
        let status = || client.call("mcp_sentinel_status", json!({"id": id}));
        assert_mentions(text(&status()), &["**Status:** polling", "**Poll count:**", r#"state is "running""#]);
        let impatient = client.call("mcp_sentinel_attach", json!({"id": id, "timeout": 20}));
        assert_mentions(text(&impatient), &["20ms", "still polling"]);

        finish_job(&rig.home);
        let (ended, fenced) =
            (client.call("mcp_sentinel_attach", json!({"id": id})), "```json\n{\n  \"state\": \"done\"\n}\n```");
        assert_mentions(text(&ended), &["**Polls:**", "**Duration:**", "**Result:**", fenced]);
        assert_fields(&ended["structuredContent"], json!({"status": "completed", "result": {"state": "done"}}));
        assert_mentions(text(&status()), &["**Status:** completed", "**Resolved:**", "**Last result:**", fenced]);

        let read = client.call("mcp_sentinel_read", json!({"id": id, "offset": 0, "limit": 1}));
        assert_mentions(text(&read), &["**Total polls:**", "--- Poll #1 (", "running"]);
        assert_fields(&read["structuredContent"], json!({"entries": [{"poll": 1, "result": {"state": "running"}}]}));
        let newest = client.call("mcp_sentinel_read", json!({"id": id, "limit": 1}));
        assert_fields(&newest["structuredContent"]["entries"], json!([{"result": {"state": "done"}}]));
        assert_mentions(text(&client.call("mcp_sentinel_read", json!({"id": id, "offset": 999}))), &["offset 999"]);
    }
}

#[test]
fn what_could_never_work_is_refused_at_submission() {
    let sentinel = rig_with("").serve();
    let client = client_of(&sentinel);
    for (change, named) in [
        (json!({"server": "nowhere"}), "unknown server \"nowhere\""),
        (json!({"tool": "nothing"}), "unknown tool \"nothing\""),
        (json!({"server": "t", "tool": "fs.read_file"}), "unknown tool"),
        (json!({"tool": " "}), "blank"),
        (json!({"args": [1]}), "args"),
        (json!({"args": {"path": "x".repeat(70_000)}}), "65536 bytes"),
        (json!({"interval": 999}), "interval"),
        (json!({"interval": 1000.5}), "interval"),
        (json!({"timeout": -1}), "timeout"),
        (json!({"until": null}), "until"),
        (json!({"until": "done"}), "until"),
        (json!({"until": {"and": {}}}), "list"),
        (json!({"until": {"is": "equals", "value": 1}}), "\"equals\" is not an operator"),
        (json!({"until": {"is": "match", "value": "("}}), "until"),
        (json!({"until": {"is": "gt", "value": "soon"}}), "could never be met"),
    ] {
        let refused = client.call("mcp_sentinel_poll", with(watch_job(), change));
        assert_eq!(refused["isError"], true, "{refused}");
        assert_mentions(text(&refused), &[named]);
    }
    assert_eq!(data(sentinel.admin("{ polls { id } }", json!({}))), json!([]));
}

#[test]
fn an_unknown_id_is_a_notice_and_not_an_error() {
    let sentinel = rig_with("").serve();
    for tool in ["mcp_sentinel_status", "mcp_sentinel_attach", "mcp_sentinel_read"] {
        let notice = client_of(&sentinel).call(tool, json!({"id": "sentinel_1_aaaaaa"}));
        assert_ne!(notice["isError"], true);
        assert_mentions(text(&notice), &["not found"]);
    }
}

#[test]
fn until_and_args_may_be_strings_and_the_target_may_go_by_any_of_its_names() {
    let rig = rig_with("");
    finish_job(&rig.home);
    let (sentinel, usual) = (rig.serve(), watch_job());
    let client = client_of(&sentinel);
    for change in [
        json!({"until": usual["until"].to_string(), "args": usual["args"].to_string()}),
        json!({"server": "fs"}),
        json!({"tool": "fs.read_file"}),
        json!({"server": "fs", "tool": "fs__read_file"}),
    ] {
        assert_eq!(attach(&client, &start(&client, with(watch_job(), change)))["status"], "completed");
    }
}

#[test]
fn a_path_that_is_not_there_yet_is_not_met_however_it_is_asked() {
    let rig = rig_with("");
    let sentinel = rig.serve();
    let client = client_of(&sentinel);
    let ids = [
        json!({"path": "exit.code", "is": "ne", "value": 1}),
        json!({"not": {"path": "exit.code", "is": "eq", "value": 1}}),
        json!({"path": "exit.code", "is": "exists"}),
    ]
    .map(|until| start(&client, with(watch_job(), json!({"until": until}))));
    for id in &ids {
        let waiting = after_polls(&sentinel, id, 1);
        assert_eq!(waiting["status"], "polling");
        assert_mentions(&waiting["unmet"], &["exit.code is not there yet"]);
    }
    set_job(&rig.home, r#"{"exit": {"code": 0}}"#);
    ids.iter().for_each(|id| assert_eq!(attach(&client, id)["status"], "completed"));
}

#[test]
fn where_the_text_is_not_json_a_path_reads_the_structured_content() {
    let sentinel = rig_with("").serve();
    let client = client_of(&sentinel);
    let result = json!({"content": [{"type": "text", "text": "all set"}], "structuredContent": {"path": "/out"}});
    let ended = attach(&client, &start(&client, watch_tool("mirror", result)));
    assert_fields(&ended, json!({"status": "completed", "result": "all set"}));
}

#[test]
fn a_mismatched_type_and_a_pattern_that_takes_too_long_are_explained() {
    let rig = rig_with("");
    set_job(&rig.home, &json!({"code": 404, "log": "a".repeat(60) + "!"}).to_string());
    let sentinel = rig.serve();
    let why = |until: Value| {
        let id = start(&client_of(&sentinel), with(watch_job(), json!({"until": until})));
        after_polls(&sentinel, &id, 1)["unmet"].as_str().unwrap().to_owned()
    };
    assert_eq!(why(json!({"path": "code", "is": "eq", "value": "404"})), r#"code is 404, which fails `eq "404"`"#);
    assert_mentions(why(json!({"path": "log", "is": "match", "value": "^(a+)+$"})), &["which fails"]);
    assert_mentions(why(json!({"path": "log", "is": "match", "value": r"^(a+)+\1$"})), &["pattern"]);
}

#[test]
fn the_list_has_the_sessions_own_tasks_live_and_finished_or_else_the_principals() {
    let sentinel = rig_with("").serve();
    let [mine, theirs] = [(); 2].map(|()| Client::connect(&sentinel, NEWEST_LEGACY));
    let [finished, live, other] = [&mine, &mine, &theirs].map(|client| start(client, watch_job()));
    mine.call("mcp_sentinel_status", json!({"action": "cancel", "id": finished}));
    let list = |client: &Client| client.call("mcp_sentinel_status", json!({"action": "list"}));
    let ids = |client: &Client| column(&list(client)["structuredContent"]["tasks"], "id");
    assert_eq!(ids(&mine), [&*live, &finished]);
    assert_mentions(text(&list(&mine)), &[&format!("- `{live}` | sandbox/read_file | count="), "| cancelled"]);
    assert_eq!(ids(&theirs), [&*other]);
    assert_eq!(ids(&client_of(&sentinel)), [live, other, finished]);
}

#[test]
fn attach_reports_progress_and_the_end_is_pushed_to_the_session_that_started_the_task() {
    for frontend in [Frontend::Http, Frontend::Bridge, Frontend::Stdio] {
        let rig = rig_with("");
        let sentinel = rig.serve();
        let mut peer = Peer::new(&sentinel, NEWEST_LEGACY).through(frontend, &rig.home).greet();
        let mut bystander = Peer::connect(&sentinel, NEWEST_LEGACY);
        let id = task_id(&peer.call("mcp_sentinel_poll", watch_job()));
        let params = json!({"name": "mcp_sentinel_attach", "arguments": {"id": id}, "_meta": {"progressToken": "p"}});
        let request = peer.start("tools/call", params);
        let progress = [(); 2].map(|()| peer.next_notification("progress"));
        assert_fields(&json!(progress), json!([{"progressToken": "p", "progress": 1}, {"progress": 2}]));

        finish_job(&rig.home);
        assert_eq!(peer.reply_to(&request)["result"]["structuredContent"]["status"], "completed", "{frontend:?}");
        let ending = json!({"id": id, "status": "completed", "result": {"state": "done"}});
        assert_fields(&peer.next_notification("message"), json!({"logger": "sentinel.poll", "data": ending}));
        let own = task_id(&bystander.call("mcp_sentinel_poll", watch_job()));
        assert_eq!(bystander.next_notification("message")["data"]["id"], own);
    }
}

#[test]
fn the_tools_work_beside_a_server_that_has_no_prefix_either() {
    let sentinel = Home::new().serve_allowing(crate::fixture::Fixture::new().toml("t") + "prefix = \"\"\n");
    let client = client_of(&sentinel);
    assert_eq!(attach(&client, &start(&client, watch_tool("echo", json!({"path": 1}))))["status"], "completed");
    assert_eq!(text(&client.call("echo", json!({}))), "{}");
}

#[test]
fn the_tools_can_be_switched_off() {
    let has_them = |sentinel: Sentinel| client_of(&sentinel).tool_names().contains(&"mcp_sentinel_poll".into());
    assert!(has_them(Home::new().serve()));
    assert!(!has_them(Home::new().config("[builtins]\npoll = false\n").serve()));
}
