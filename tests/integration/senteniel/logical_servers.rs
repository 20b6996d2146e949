//! `TOOL_BACKEND=mcp_stdio`: many logical servers behind one gateway command.

use serde_json::{Value, json};

use crate::fixture::{Fixture, entries};
use crate::support::rig::RULES;
use crate::support::{Home, Sentinel, assert_error_code, assert_fields, assert_mentions, column, data};

const SYNC: &str = "mutation($name: String!) { syncMcpTools(serverName: $name) { toolCount } }";

/// A gateway whose command ends in `words`.
fn gateway(words: &[&str]) -> Home {
    let home = Home::new().config(RULES);
    let fixture = Fixture::new().extra_tools(&["airbnb_search", "github_issues"]).log_to(home.path().join("calls"));
    let (command, (variable, options)) = (fixture.command(), fixture.env());
    let command = shlex::try_join(command.iter().map(String::as_str).chain(words.iter().copied())).unwrap();
    home.env("TOOL_BACKEND", "mcp_stdio").env("MCP_STDIO_CMD", command).env(&variable, options)
}

/// Syncs a server, and returns the names of its tools.
fn sync(sentinel: &Sentinel, name: &str) -> Vec<String> {
    let synced = data(sentinel.graphql(SYNC, json!({"name": name})));
    let listed =
        sentinel.graphql("query($name: String!) { mcpTools(serverName: $name) { name } }", json!({"name": name}));
    let names = column(&data(listed), "name");
    assert_eq!(synced["toolCount"], names.len());
    names
}

/// Calls a tool, and returns what the gateway saw.
#[track_caller]
fn call(home: &Home, sentinel: &Sentinel, tool: &str) -> Value {
    assert_fields(&sentinel.propose(tool, json!({})), json!({"finalStatus": "EXECUTED"}));
    entries(home.path().join("calls")).pop().unwrap()
}

#[test]
fn the_default_server_is_synced_by_the_first_call() {
    let home = gateway(&[]);
    let sentinel = home.serve();
    assert_fields(&call(&home, &sentinel, "gateway.echo"), json!({"name": "echo", "words": ""}));
    assert_eq!(
        data(sentinel.graphql("{ mcpServers { name baseUrl toolPrefix } }", json!({}))),
        json!([{"name": "gateway", "baseUrl": "http://docker-mcp-gateway:7001", "toolPrefix": "gateway."}])
    );
}

#[test]
fn without_auto_sync_nothing_runs_before_a_sync() {
    let home = gateway(&[]).env("MCP_STDIO_AUTO_SYNC", "off").env("MCP_STDIO_SERVER_NAME", "hub");
    let sentinel = home.serve();
    let early = sentinel.propose("hub.echo", json!({}));
    assert_eq!(early["decision"], "BLOCK");
    assert_mentions(&early["reason"], &["sync"]);
    assert!(sync(&sentinel, "hub").contains(&"hub.echo".into()));
    assert_eq!(call(&home, &sentinel, "hub.echo")["name"], "echo");
}

#[test]
fn a_new_name_gets_its_own_child_and_the_tools_that_its_words_mark() {
    let home = gateway(&[]);
    let sentinel = home.serve();
    assert_eq!(sync(&sentinel, "OpenBnB-airbnb"), ["openbnb_airbnb.airbnb_search"]);
    let first = call(&home, &sentinel, "openbnb_airbnb.airbnb_search");
    assert_fields(&first, json!({"name": "airbnb_search", "words": "--servers OpenBnB-airbnb"}));
    assert_eq!(call(&home, &sentinel, "openbnb_airbnb.airbnb_search")["pid"], first["pid"]);
    assert_ne!(call(&home, &sentinel, "gateway.echo")["pid"], first["pid"]);
    assert_eq!(sentinel.propose("openbnb_airbnb.github_issues", json!({}))["decision"], "BLOCK");
}

#[test]
fn a_name_whose_words_mark_nothing_keeps_every_tool() {
    let sentinel = gateway(&[]).serve();
    assert_eq!(sync(&sentinel, "zebra").len(), sync(&sentinel, "gateway").len());
}

#[test]
fn markers_and_prefix_overrides_are_obeyed() {
    let markers = json!({"code-host": ["GITHUB_"], "described": "its process id", "*": ["airbnb_"]});
    let home = gateway(&[])
        .env("MCP_STDIO_SERVER_TOOL_MARKERS", markers.to_string())
        .env("MCP_STDIO_SERVER_PREFIX_OVERRIDES", r#"{"code-host": "gh"}"#);
    let sentinel = home.serve();
    assert_eq!(sync(&sentinel, "code-host"), ["gh.github_issues"]);
    assert_eq!(sync(&sentinel, "described"), ["described.pid"]);
    assert_eq!(sync(&sentinel, "other"), ["other.airbnb_search"]);
    assert_eq!(call(&home, &sentinel, "gh.github_issues")["name"], "github_issues");
}

#[test]
fn a_command_that_chooses_its_servers_is_left_alone_and_shared() {
    let home = gateway(&["--enable-all-servers"]);
    let sentinel = home.serve();
    sync(&sentinel, "airbnb");
    sync(&sentinel, "github");
    let first = call(&home, &sentinel, "airbnb.airbnb_search");
    assert_eq!(first["words"], "--enable-all-servers");
    assert_eq!(call(&home, &sentinel, "github.github_issues")["pid"], first["pid"]);
}

#[test]
fn a_stripped_prefix_is_one_more_spelling_of_the_same_tool() {
    let home = gateway(&[]).env("MCP_STDIO_STRIP_PREFIXES", "mcp, docker");
    let sentinel = home.serve();
    assert_eq!(call(&home, &sentinel, "docker.echo")["name"], "echo");
    assert_eq!(sentinel.records()[0]["toolName"], "gateway.echo");
}

#[test]
fn a_logical_server_outlasts_a_restart() {
    let home = gateway(&[]);
    sync(&home.serve(), "github");
    assert_eq!(call(&home, &home.serve(), "github.github_issues")["words"], "--servers github");
}

#[test]
fn a_name_that_is_not_plain_makes_no_server() {
    let sentinel = gateway(&[]).serve();
    for name in ["--enable-all-servers", "a,b", ""] {
        assert_error_code(&sentinel.graphql(SYNC, json!({"name": name})), "INVALID");
    }
    assert_eq!(column(&data(sentinel.graphql("{ mcpServers { name } }", json!({}))), "name"), ["gateway"]);
}
