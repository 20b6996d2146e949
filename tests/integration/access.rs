//! Who may do what.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::http::{self, Response};
use crate::support::rig::{RULES, Rig, approval, attempt, proposal};
use crate::support::{Home, Sentinel, assert_error_code, assert_fields, assert_mentions, column, data, id_of};

const RUNS: &str = "{ runs { id } }";
const APPROVE: &str = "mutation($id: String!) { approveToolCall(toolCallId: $id) { finalStatus } }";
const DENY: &str = "mutation($id: String!) { denyToolCall(toolCallId: $id) { finalStatus } }";
const HOLD: &str = r#"mutation { proposeToolCall(tool: "t.echo", args: {held: 1}) { toolCallId } }"#;

const KEYS: [(&str, &str); 4] = [("one", "agent"), ("two", "agent"), ("judge", "approver"), ("boss", "admin")];

fn key(name: &str) -> String {
    format!("the-long-enough-secret-of-{name}")
}

fn rig_with_keys() -> Rig {
    let table = |(name, role)| format!("[keys.{name}]\nrole = \"{role}\"\nsecret = \"{}\"\n", key(name));
    Rig::new().configured(&(KEYS.map(table).concat() + RULES))
}

fn ask(sentinel: &Sentinel, headers: &[(&str, &str)], query: &str) -> Response {
    sentinel.post("/graphql", headers, &json!({"query": query}).to_string())
}

#[test]
fn the_keyless_local_agent_calls_and_lists_but_neither_decides_nor_registers() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let id = sentinel.hold("t.echo", json!({"held": 1}));
    assert_eq!(column(&data(sentinel.graphql("{ mcpServers { name } }", json!({}))), "name"), ["t"]);
    data(sentinel.graphql(r#"mutation { syncMcpTools(serverName: "t") { toolCount } }"#, json!({})));
    let register = r#"mutation { registerMcpServer(name: "a", baseUrl: "", toolPrefix: "a.") { id } }"#;
    for mutation in [APPROVE, DENY, register] {
        let refused = sentinel.graphql(mutation, json!({"id": id}));
        assert_error_code(&refused, "FORBIDDEN");
        assert_mentions(&refused["errors"][0]["message"], &["admin key"]);
    }
    assert_eq!(sentinel.record(&id)["status"], "PENDING");
    assert!(rig.received().is_empty());
}

#[test]
fn a_wrong_key_is_refused_rather_than_taken_for_the_local_agent() {
    let sentinel = Home::new().serve();
    let longer = format!("Bearer {}0", sentinel.admin_key);
    for value in ["Bearer wrong", &longer, &longer[..longer.len() - 2]] {
        assert_eq!(ask(&sentinel, &[("Authorization", value)], RUNS).status, 401);
    }
}

#[test]
fn the_admin_key_is_the_variables_or_else_lasts_over_a_restart() {
    let home = Home::new();
    let from_file = home.serve().admin_key.clone();
    let restarted = home.serve();
    assert_eq!(data(restarted.with_key(&from_file, RUNS, json!({}))), json!([]));
    assert!(!restarted.log().contains(&from_file));

    let sentinel = home.env("SENTINEL_ADMIN_KEY", key("admin")).serve();
    assert_eq!(data(sentinel.admin(RUNS, json!({}))), json!([]));
    assert_eq!(ask(&sentinel, &[("Authorization", &format!("Bearer {from_file}"))], RUNS).status, 401);
}

#[test]
fn a_browser_on_another_site_is_refused() {
    let sentinel = Home::new().serve();
    let call = r#"mutation { proposeToolCall(tool: "fs.list_dir") { result } }"#;
    for header in [("Origin", "http://elsewhere.test"), ("Origin", "null"), ("Host", "elsewhere.test")] {
        let refused = ask(&sentinel, &[header], call);
        assert_eq!(refused.status, 403, "{header:?}: {refused:?}");
        assert_eq!(refused.header("access-control-allow-origin"), None);
    }
    let refused = ask(&sentinel, &[("Sec-Fetch-Site", "cross-site")], call);
    assert!([401, 403].contains(&refused.status), "{refused:?}");
    assert!(sentinel.records().is_empty());
    assert_eq!(ask(&sentinel, &[("Origin", &sentinel.url)], call).status, 200);
}

#[test]
fn a_request_through_a_proxy_needs_a_key() {
    let sentinel = Home::new().serve();
    let admin = format!("Bearer {}", sentinel.admin_key);
    for header in [("X-Forwarded-For", "127.0.0.1"), ("Forwarded", "for=127.0.0.1"), ("X-Real-IP", "127.0.0.1")] {
        let refused = ask(&sentinel, &[header], RUNS);
        assert_eq!(refused.status, 401, "{header:?}");
        assert_mentions(refused.body, &["Bearer"]);
        assert_eq!(sentinel.get("/metrics", &[header]).status, 401);
        assert_eq!(ask(&sentinel, &[header, ("Authorization", &admin)], RUNS).status, 200);
    }
    assert_eq!(ask(&sentinel, &[("Host", "sentinel.test"), ("Authorization", &admin)], RUNS).status, 200);
}

#[test]
fn an_origin_in_cors_origins_may_call_with_a_key() {
    let sentinel = Home::new().env("CORS_ORIGINS", "http://one.test, http://two.test").serve();
    let origin = ("Origin", "http://two.test");
    let asking =
        [origin, ("Access-Control-Request-Method", "POST"), ("Access-Control-Request-Headers", "authorization")];
    let preflight = http::request("OPTIONS", &format!("{}/graphql", sentinel.url), &asking, "").unwrap();
    let answered = ask(&sentinel, &[origin, ("Authorization", &format!("Bearer {}", sentinel.admin_key))], RUNS);
    for response in [preflight, answered] {
        assert!((200..300).contains(&response.status), "{response:?}");
        assert_eq!(response.header("access-control-allow-origin"), Some(origin.1));
    }
}

#[test]
fn a_preflight_leaves_its_connection_fit_for_the_next_request() {
    let sentinel = Home::new().env("CORS_ORIGINS", "http://one.test").serve();
    let mut stream = std::net::TcpStream::connect(sentinel.url.trim_start_matches("http://")).unwrap();
    let preflight = "OPTIONS /mcp HTTP/1.1\r\nhost: localhost\r\norigin: http://one.test\r\n\r\n";
    write!(stream, "{preflight}GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n").unwrap();
    let replies = std::io::read_to_string(stream).unwrap();
    let (first, rest) = replies.split_once("\r\n\r\n").unwrap();
    assert!(first.starts_with("HTTP/1.1 204") && rest.starts_with("HTTP/1.1 200"), "{replies}");
}

#[test]
fn once_there_are_keys_a_keyless_caller_gets_only_ping_and_health() {
    let sentinel = rig_with_keys().serve();
    assert_eq!(data(sentinel.graphql("{ ping }", json!({}))), "pong");
    for query in [RUNS, HOLD, "{ ping runs { id } }", "{ __schema { types { name } } }"] {
        assert_eq!(ask(&sentinel, &[], query).status, 401, "{query}");
    }
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| sentinel.get(path, &[]).status), [200, 200, 401]);
}

#[test]
fn an_agent_sees_only_its_own_calls_and_an_approver_sees_all() {
    let sentinel = rig_with_keys().serve();
    let id = id_of(&data(sentinel.with_key(&key("one"), HOLD, json!({}))));
    let look =
        "query($id: String!) { runs { id } pendingApprovals { id } decisions { reason } toolCall(id: $id) { args } }";
    let seen_by = |name| sentinel.with_key(&key(name), look, json!({"id": id}))["data"].clone();
    assert_eq!(seen_by("two"), json!({"runs": [], "pendingApprovals": [], "decisions": [], "toolCall": null}));
    assert_fields(&seen_by("one"), json!({"runs": [{"id": id}]}));
    assert_eq!(seen_by("one")["toolCall"]["args"], Value::Null);
    assert_fields(&seen_by("judge"), json!({"pendingApprovals": [{"id": id}], "toolCall": {"args": {"held": 1}}}));

    let cancel = "mutation($id: String!) { cancelToolCall(toolCallId: $id) { reason } }";
    assert_eq!(data(sentinel.with_key(&key("two"), cancel, json!({"id": id})))["reason"], "Tool call not found");
}

#[test]
fn an_agent_cannot_approve_and_an_approver_cannot_call() {
    let sentinel = rig_with_keys().serve();
    let id = id_of(&data(sentinel.with_key(&key("one"), HOLD, json!({}))));
    assert_error_code(&sentinel.with_key(&key("two"), APPROVE, json!({"id": id})), "FORBIDDEN");
    assert_error_code(&sentinel.with_key(&key("one"), "{ mcpServers { name } }", json!({})), "FORBIDDEN");
    assert_error_code(&sentinel.with_key(&key("judge"), HOLD, json!({})), "FORBIDDEN");
    assert_eq!(data(sentinel.with_key(&key("judge"), APPROVE, json!({"id": id})))["finalStatus"], "EXECUTED");
    assert_fields(&sentinel.record(&id), json!({"principal": "one", "reviewer": "judge"}));
}

#[test]
fn only_the_installations_own_key_may_approve_its_own_call() {
    let sentinel = rig_with_keys().serve();
    let named = id_of(&data(sentinel.with_key(&key("boss"), HOLD, json!({}))));
    assert_error_code(&sentinel.with_key(&key("boss"), APPROVE, json!({"id": named})), "FORBIDDEN");
    let own = id_of(&attempt(&sentinel, &proposal("t.echo", &json!({"held": 1}))).unwrap());
    assert_eq!(attempt(&sentinel, &approval(&own)).unwrap()["finalStatus"], "EXECUTED");
}

#[test]
fn a_key_can_be_given_by_its_hash_or_through_a_variable() {
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, key("hashed").as_bytes()));
    let keys =
        format!("[keys]\na = {{ role = 'agent', sha256 = '{hash}' }}\nb = {{ role = 'agent', secret = '${{B}}' }}");
    let sentinel = Home::new().config(keys).env("B", key("variable")).serve();
    for secret in [key("hashed"), key("variable")] {
        assert_eq!(data(sentinel.with_key(&secret, RUNS, json!({}))), json!([]));
    }
    assert_eq!(ask(&sentinel, &[("Authorization", &format!("Bearer {hash}"))], RUNS).status, 401);
}

#[test]
fn auth_none_makes_everyone_admin_and_warns() {
    let sentinel = Rig::new().home.env("SENTINEL_AUTH", "none").serve();
    let id = sentinel.hold("t.echo", json!({"held": 1}));
    assert_eq!(data(sentinel.graphql(APPROVE, json!({"id": id})))["finalStatus"], "EXECUTED");
    assert_eq!(ask(&sentinel, &[("X-Forwarded-For", "127.0.0.1")], RUNS).status, 200);
    assert_eq!(ask(&sentinel, &[("Origin", "http://elsewhere.test")], RUNS).status, 403);
    assert_mentions(sentinel.log(), &["WARN", "SENTINEL_AUTH"]);
}

#[test]
fn auth_none_does_not_let_a_page_under_another_name_read_the_ledger() {
    let sentinel = Home::new().env("SENTINEL_AUTH", "none").serve();
    let (runs, host) = ("/graphql?query=%7Bruns%7Bid%7D%7D", ("Host", "elsewhere.test"));
    for path in [runs, &runs.replace("?", "/?"), &runs.replace("/g", "/%67")] {
        assert_eq!(sentinel.get(path, &[host]).status, 403, "{path}");
    }
    assert_eq!(ask(&sentinel, &[host, ("Origin", "http://elsewhere.test")], RUNS).status, 403);
    assert_eq!([sentinel.get(runs, &[]).status, ask(&sentinel, &[host], RUNS).status], [200, 200]);
}
