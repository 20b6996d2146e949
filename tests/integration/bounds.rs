//! The bounds that keep one caller or server from exhausting the gateway. The benchmark judges their speed.

use std::io::Write;
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::fixture::{Fixture, MODERN, Quirk};
use crate::support::database::Database;
use crate::support::mcp::{Client, NEWEST_LEGACY, reply, text};
use crate::support::rig::{RULES, Rig};
use crate::support::websocket::Socket;
use crate::support::{Home, Sentinel, assert_mentions, column, data, stdout, wait_for};

const MIB: usize = 1 << 20;

fn padded(mut args: Value, bytes: usize) -> Value {
    args["text"] = "x ".repeat(bytes / 2).into();
    args
}

/// Adds 60 KB that the ledger keeps whole, as it does not one long string.
fn with_rows(mut args: Value) -> Value {
    args["rows"] = vec!["x ".repeat(500); 60].into();
    args
}

fn aliases(count: usize, field: &str) -> String {
    (0..count).map(|number| format!("a{number}: {field} ")).collect()
}

fn first_error(sentinel: &Sentinel, query: &str, variables: Value) -> Value {
    sentinel.graphql(query, variables)["errors"][0]["message"].clone()
}

/// Sends the head of a request to `/mcp` that declares a body of this size.
fn declare_body(sentinel: &Sentinel, bytes: usize) -> TcpStream {
    let mut stream = TcpStream::connect(sentinel.url.trim_start_matches("http://")).unwrap();
    write!(stream, "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: {bytes}\r\n\r\n{{").unwrap();
    stream
}

#[test]
fn a_query_is_charged_for_each_copy_of_its_data() {
    let sentinel = Rig::new().serve();
    for _ in 0..20 {
        sentinel.execute("t.pid", with_rows(json!({})));
    }
    let query = |copies| format!("{{ toolCalls(limit: 1000) {{ calls {{ {} }} }} }}", aliases(copies, "argsRedacted"));
    assert_eq!(data(sentinel.graphql(&query(3), json!({})))["calls"].as_array().unwrap().len(), 20);
    assert_mentions(first_error(&sentinel, &query(40), json!({})), &["limit of 41943040 bytes", "fewer"]);
    let searches = format!("{{ {} }}", aliases(200, "decisions { risk }"));
    assert_mentions(first_error(&sentinel, &searches, json!({})), &["limit of 41943040 bytes"]);
}

#[test]
fn a_result_that_is_selected_too_often_fails_only_those_fields() {
    let sentinel = Rig::new().serve();
    let call = format!(r#"proposeToolCall(tool: "t.repeat", args: {{text: "x ", times: {MIB}}})"#);
    let answer =
        sentinel.graphql(&format!("mutation {{ {call} {{ finalStatus {} }} }}", aliases(25, "mcpResult")), json!({}));
    assert_eq!(answer["data"]["proposeToolCall"]["finalStatus"], "EXECUTED");
    assert_mentions(&answer["errors"][0]["message"], &["limit of 41943040 bytes"]);
}

#[test]
fn a_document_cannot_multiply_a_variable_or_a_subscriptions_results() {
    let sentinel = Rig::new().serve();
    let query = format!("query($id: String!) {{ {} }}", aliases(100, "toolCall(id: $id) { id }"));
    assert_mentions(first_error(&sentinel, &query, json!({"id": "x".repeat(MIB)})), &["repeats more than the limit"]);
    let mut socket = Socket::connect(&sentinel, None);
    socket.subscribe("s", &format!("subscription {{ toolCallUpdated {{ {} }} }}", aliases(9, "result")), json!({}));
    assert_mentions(&socket.receive()["payload"][0]["message"], &["at most 8 times"]);
}

#[test]
fn history_with_large_arguments_is_read_whole_in_shorter_pages() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    for number in 0..170 {
        sentinel.hold("t.pid", with_rows(json!({"held": number})));
    }
    let page = data(sentinel.graphql("{ toolCalls(limit: 1000) { next calls { id } } }", json!({})));
    assert!(page["next"].is_string() && page["calls"].as_array().unwrap().len() < 170);
    let pending = data(sentinel.graphql("{ pendingApprovals(limit: 1000) { id } }", json!({})));
    assert_eq!(pending.as_array().unwrap().len(), 170);
    assert_eq!(stdout(&rig.home.run(&["audit", "export"])).matches(r#""PENDING""#).count(), 170);
}

#[test]
fn approvals_list_shows_a_call_behind_a_thousand_newer_ones() {
    let rig = Rig::new().configured(&format!("[approvals]\nmax_pending = 2000\n{RULES}"));
    let sentinel = rig.serve();
    let first = sentinel.hold("t.echo", json!({"held": "first"}));
    let batch = aliases(110, r#"proposeToolCall(tool: "t.echo", args: {held: 1}) { finalStatus }"#);
    crate::support::rig::simultaneously(10, |_| sentinel.admin(&format!("mutation {{ {batch} }}"), json!({})));
    let listed: Vec<Value> = serde_json::from_str(&stdout(&rig.home.run(&["--json", "approvals", "list"]))).unwrap();
    assert_eq!((listed.len(), &listed[1100]["id"]), (1101, &json!(first)));
}

#[test]
fn a_flood_of_refusals_is_recorded_without_its_arguments() {
    let sentinel = Rig::new().serve();
    let blocked = with_rows(json!({"blocked": 1}));
    for _ in 0..80 {
        assert_eq!(sentinel.propose("t.echo", blocked.clone())["finalStatus"], "BLOCKED");
    }
    sentinel.propose("t.echo", json!({"blocked": "small"}));
    let records = sentinel.records();
    let shortened = records.iter().filter(|record| record["argsRedacted"].get("blocked").is_none()).count();
    assert!(records.len() == 81 && shortened > 0, "{shortened} of {}", records.len());
    assert_eq!(
        [&records[0]["argsRedacted"]["blocked"], &records[80]["argsRedacted"]["blocked"]],
        [&json!("small"), &json!(1)]
    );
}

#[test]
fn held_calls_are_bounded_in_bytes_for_each_principal() {
    let sentinel = Rig::new().serve();
    let hold = || sentinel.propose("t.pid", padded(json!({"held": 1}), 14 * MIB));
    let decisions = [(); 5].map(|()| hold());
    assert_eq!(
        decisions.each_ref().map(|it| &it["finalStatus"]),
        ["PENDING", "PENDING", "PENDING", "PENDING", "THROTTLED"]
    );
    assert_mentions(&decisions[4]["reason"], &["67108864 bytes of calls waiting for approval"]);
    sentinel.hold("t.pid", json!({"held": "small"}));
}

#[test]
fn a_large_held_call_and_its_result_are_stored_in_parts_and_come_back_whole() {
    let sentinel = Rig::new().serve();
    let text = String::from_iter((0..250_000).map(|number| format!("{number} ")));
    let id = sentinel.hold("t.echo", json!({"held": 1, "text": text}));
    let mut database = Database::of(&sentinel.home);
    let mut parts_of =
        |slot| database.number(&format!("SELECT count(*) FROM sentinel_sealed_parts WHERE label = '{id}/{slot}'"));
    assert_eq!(parts_of("request"), 4);

    assert_eq!(sentinel.approve(&id)["finalStatus"], "EXECUTED");
    assert!(sentinel.collect(&id)["result"].as_str().unwrap().contains(&text));
    assert!(parts_of("request") == 0 && parts_of("reply") >= 4);
}

#[test]
fn half_sent_bodies_use_up_only_their_own_principals_room() {
    let sentinel = Rig::new().serve();
    let half_sent = [(); 4].map(|()| declare_body(&sentinel, 17 * MIB / 2));
    let query = json!({"query": "{ ping }", "padding": "x".repeat(8000)}).to_string();
    let post = |headers: &[(&str, &str)]| sentinel.post("/graphql", headers, &query);
    let refused = wait_for("the room to be used up", || Some(post(&[])).filter(|response| response.status == 429));
    assert_mentions(refused.body, &["local has reached the limit of 35651584 bytes of requests in flight"]);
    assert_eq!(post(&[("authorization", &format!("Bearer {}", sentinel.admin_key))]).status, 200);
    drop(half_sent);
    wait_for("the room to be free", || Some(post(&[])).filter(|response| response.status == 200));
}

#[test]
fn a_client_that_reads_no_replies_is_refused_before_its_call_runs() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let client = Client::connect(&sentinel, MODERN);
    let large = client.call_message("t__repeat", json!({"text": "x ", "times": 7 * MIB}));
    let unread = [(); 4].map(|()| client.begin(&large));
    let answer = || reply(&client.send(&client.call_message("t__pid", json!({}))));
    let refused = wait_for("a refusal", || answer().get("error").cloned());
    assert_mentions(&refused["message"], &["67108864 bytes of replies that are not read yet"]);
    let received = rig.received().len();
    assert!(answer().get("error").is_some() && rig.received().len() == received);
    let admin = Client::new(&sentinel, MODERN).with_key(&sentinel.admin_key).greet();
    assert_eq!(text(&admin.call("t__echo", json!({}))), "{}");
    drop(unread);
    wait_for("the room to be free", || answer().get("result").cloned());
}

#[test]
fn a_session_does_not_keep_a_huge_client_description() {
    let home = Home::new();
    let journal = home.path().join("journal");
    let sentinel = home.serve_allowing(Fixture::new().revisions(&[MODERN]).journal_to(&journal).toml("s"));
    for (name, bytes) in [("modest-client", 1000), ("huge-client", 100_000)] {
        let mut client = Client::new(&sentinel, NEWEST_LEGACY);
        let info = padded(json!({"name": name, "version": "1"}), bytes);
        let params = json!({"protocolVersion": NEWEST_LEGACY, "capabilities": {}, "clientInfo": info});
        client.session = client.send(&client.message("initialize", params)).header("mcp-session-id").map(Into::into);
        assert_eq!(text(&client.call("s__echo", json!({}))), "{}");
    }
    let received = std::fs::read_to_string(journal).unwrap();
    assert!(received.contains("modest-client") && !received.contains("huge-client"));
}

#[test]
fn a_noisy_child_keeps_working_and_cannot_fill_the_log() {
    let sentinel = Home::new().serve_allowing(Fixture::new().quirk(Quirk::Noisy).toml("s"));
    for _ in 0..300 {
        assert_eq!(sentinel.execute("s.echo", json!({})), "{}");
    }
    let logged = sentinel.log().matches("not MCP").count();
    assert!((60..250).contains(&logged), "{logged}");
}

#[test]
fn an_overlong_name_is_blocked_by_naming_the_limit() {
    let decision = Rig::new().serve().propose(&"t.".repeat(20_000), json!({}));
    assert_eq!(decision["finalStatus"], "BLOCKED");
    assert_mentions(&decision["reason"], &["limit of 32768 bytes"]);
}

#[test]
fn a_websocket_may_send_little_before_it_shows_a_key() {
    let sentinel = Rig::new().serve();
    let mut anonymous = Socket::open(&sentinel);
    anonymous.send(padded(json!({"type": "ping"}), 40_000));
    assert_eq!(anonymous.close_code(), 4400);
    let mut known = Socket::connect(&sentinel, Some(&sentinel.admin_key));
    known.send(padded(json!({"type": "ping"}), 900_000));
    assert_eq!(known.receive(), json!({"type": "pong"}));
}

#[test]
fn an_approved_call_that_waits_for_its_turn_says_so() {
    let rig = Rig::new().configured(&format!("[[limits]]\nconcurrent = 1\n{RULES}"));
    let sentinel = rig.serve();
    let held = sentinel.hold("t.echo", json!({"held": 1}));
    std::thread::scope(|scope| {
        scope.spawn(|| sentinel.execute("t.wait_for", rig.gated()));
        wait_for("the slow call to begin", || rig.received().pop());
        let approved = sentinel.approve(&held);
        rig.open_gate();
        assert_mentions(&approved["reason"], &["waiting for its turn"]);
    });
    sentinel.wait_for_status(&held, "EXECUTED");
}

#[test]
fn a_call_whose_grant_was_revoked_is_held_although_it_could_not_run_yet() {
    let rule = "[[policy.rules]]\ntool = 't.echo'\ndecision = 'APPROVAL_REQUIRED'\n";
    let rig = Rig::new().configured(&format!("[[limits]]\nconcurrent = 1\n{rule}{RULES}"));
    let sentinel = rig.serve();
    let as_admin =
        |field: String| data(sentinel.with_key(&sentinel.admin_key, &format!("mutation {{ {field} }}"), json!({})));
    let held = sentinel.hold("t.echo", json!({}));
    let approved = as_admin(format!("approveToolCall(toolCallId: \"{held}\", grantSeconds: 3600) {{ grantId }}"));
    sentinel.execute("t.echo", json!({}));
    assert_eq!(as_admin(format!("revokeGrant(id: {})", approved["grantId"])), true);
    std::thread::scope(|scope| {
        scope.spawn(|| sentinel.execute("t.wait_for", rig.gated()));
        wait_for("the slow call to begin", || rig.received().get(2).cloned());
        let proposed = sentinel.propose("t.echo", json!({}));
        rig.open_gate();
        assert_eq!(proposed["finalStatus"], "PENDING");
    });
}

#[test]
fn introspection_is_charged_and_an_alias_is_short() {
    let sentinel = Rig::new().serve();
    let schema = |fields: String| format!("{{ __schema {{ types {{ fields {{ {fields} }} }} }} }}");
    assert_eq!(first_error(&sentinel, &schema(aliases(20, "name")), json!({})), Value::Null);
    assert_mentions(first_error(&sentinel, &schema(aliases(900, "name")), json!({})), &["limit of 41943040 bytes"]);
    let long = schema(format!("{}: name", "a".repeat(200)));
    assert_mentions(first_error(&sentinel, &long, json!({})), &["limit of 128 characters"]);
}

#[test]
fn a_long_id_is_not_repeated() {
    let sentinel = Rig::new().serve();
    let refused =
        sentinel.post("/mcp", &[], &json!({"jsonrpc": "2.0", "id": "x".repeat(MIB), "method": "ping"}).to_string());
    assert_eq!((refused.status, &refused.json()["id"]), (400, &Value::Null));
    assert_mentions(refused.body, &["limit of 1024 bytes"]);
}

#[test]
fn calls_that_outlive_their_requests_are_bounded_in_bytes() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    for _ in 0..5 {
        let params = json!({"name": "t__wait_for", "arguments": padded(rig.gated(), 14 * MIB), "task": {}});
        client.send(&client.message("tools/call", params));
    }
    let records = sentinel.records();
    assert_eq!(column(&json!(records), "status"), ["THROTTLED", "RUNNING", "RUNNING", "RUNNING", "RUNNING"]);
    assert_mentions(&records[0]["detail"], &["bytes of arguments in running calls"]);
    rig.open_gate();
}

#[test]
fn a_response_without_a_body_is_streamed_so_that_a_client_must_read_it() {
    assert_eq!(Rig::new().serve().get("/nothing", &[]).header("transfer-encoding"), Some("chunked"));
}
