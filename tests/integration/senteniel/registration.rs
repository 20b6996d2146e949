//! `registerMcpServer`, `syncMcpTools` and the listings of servers and tools.

use serde_json::{Value, json};

use super::backends::plain_server;
use crate::fixture::Fixture;
use crate::support::rig::{RULES, Rig};
use crate::support::{Home, Sentinel, assert_error_code, assert_fields, assert_mentions, column, data, wait_until};

const REGISTER: &str = "mutation($name: String!, $url: String!, $prefix: String!, $header: String, $token: String) {
    registerMcpServer(name: $name, baseUrl: $url, toolPrefix: $prefix, authHeader: $header, authToken: $token) {
        id name baseUrl toolPrefix createdAt } }";
const SYNC: &str = "mutation($name: String!) { syncMcpTools(serverName: $name) { serverName toolCount } }";
const TOOLS: &str =
    "query($name: String!) { mcpTools(serverName: $name) { id serverId name description inputSchema createdAt } }";

fn register(sentinel: &Sentinel, name: &str, url: &str, prefix: &str) -> Value {
    sentinel.admin(REGISTER, json!({"name": name, "url": url, "prefix": prefix}))
}

fn server_names(sentinel: &Sentinel) -> Vec<String> {
    column(&data(sentinel.admin("{ mcpServers { name } }", json!({}))), "name")
}

#[test]
fn a_registered_server_is_synced_listed_called_and_kept_over_a_restart() {
    let upstream = Fixture::new().serve_http();
    let home = Home::new().config(RULES);
    let sentinel = home.serve();
    let server = data(register(&sentinel, "issues", &upstream.url, "gh."));
    assert_fields(&server, json!({"name": "issues", "baseUrl": upstream.url, "toolPrefix": "gh."}));

    let synced = data(sentinel.admin(SYNC, json!({"name": "issues"})));
    let tools = data(sentinel.admin(TOOLS, json!({"name": "issues"})));
    let names = column(&tools, "name");
    assert_eq!(synced, json!({"serverName": "issues", "toolCount": names.len()}));
    assert!(names.is_sorted() && names.contains(&"gh.echo".into()), "{names:?}");
    assert_fields(&tools[0], json!({"serverId": server["id"], "inputSchema": {"type": "object"}}));

    sentinel.kill();
    let sentinel = home.serve();
    assert_eq!(sentinel.propose("gh.echo", json!({"a": 1}))["result"], r#"{"a":1}"#);
    assert_eq!(data(sentinel.admin(TOOLS, json!({"name": "issues"}))), tools);
}

#[test]
fn registering_again_updates_the_server_with_that_name_or_prefix() {
    let (old, new) = (Fixture::new().serve_http(), Fixture::new().extra_tools(&["newer"]).serve_http());
    let sentinel = Home::new().config(RULES).serve();
    let first = data(register(&sentinel, "one", &old.url, "a."));
    assert_fields(&data(register(&sentinel, "one", &new.url, "b.")), json!({"id": first["id"], "toolPrefix": "b."}));
    assert_eq!(sentinel.propose("b.newer", json!({}))["finalStatus"], "EXECUTED");
    assert_eq!(sentinel.propose("a.echo", json!({}))["finalStatus"], "BLOCKED");

    data(register(&sentinel, "two", &old.url, "b."));
    let names = server_names(&sentinel);
    assert!(names.contains(&"two".into()) && !names.contains(&"one".into()), "{names:?}");
}

#[test]
fn a_server_registered_on_one_node_appears_on_another() {
    let upstream = Fixture::new().serve_http();
    let home = Home::new().config(RULES);
    let (here, there) = (home.serve(), home.serve());
    data(register(&here, "issues", &upstream.url, "gh."));
    wait_until("the other node to notice", || server_names(&there).contains(&"issues".into()));
    assert_eq!(there.propose("gh.echo", json!({}))["finalStatus"], "EXECUTED");
}

#[test]
fn a_registered_token_is_sent_to_its_server_and_shown_nowhere() {
    let (url, request) = plain_server(200, json!({"result": "done"}));
    let sentinel = Home::new().config(RULES).env("LOG_LEVEL", "debug").serve();
    let variables =
        json!({"name": "plain", "url": url, "prefix": "p.", "header": "X-Api-Key", "token": "swordfish-42"});
    let registered = data(sentinel.admin(REGISTER, variables));
    assert_eq!(sentinel.propose("p.anything", json!({}))["result"], "done");
    assert_mentions(request.join().unwrap().0, &["x-api-key: swordfish-42\r\n"]);
    assert!(!format!("{registered}{}", sentinel.log()).contains("swordfish"));
}

#[test]
fn a_bad_registration_is_refused_and_changes_nothing() {
    let upstream = Fixture::new().serve_http();
    let sentinel = Rig::new().serve();
    assert_error_code(&register(&sentinel, "a", "not a url", "a."), "INVALID");
    assert_error_code(&register(&sentinel, "two words", &upstream.url, "a."), "INVALID");
    assert_error_code(&register(&sentinel, "a", &upstream.url, ""), "INVALID");
    assert_error_code(&register(&sentinel, "t", &upstream.url, "a."), "CONFLICT");
    assert_error_code(&register(&sentinel, "a", &upstream.url, "t."), "CONFLICT");
    assert_eq!(server_names(&sentinel), ["t"]);
}

#[test]
fn an_unknown_server_has_no_tools_and_cannot_be_synced() {
    let sentinel = Home::new().serve();
    assert_eq!(data(sentinel.admin(TOOLS, json!({"name": "absent"}))), json!([]));
    assert_mentions(&sentinel.admin(SYNC, json!({"name": "absent"}))["errors"][0]["message"], &["absent"]);
}
