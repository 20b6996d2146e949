//! Pinned tools.

use serde_json::{Value, json};

use super::{ask, exported, fails, json_of, succeeds};
use crate::fixture::{Fixture, MODERN};
use crate::support::mcp::{Client, stopped_at, text};
use crate::support::rig::RULES;
use crate::support::{Home, Sentinel, assert_error_code, assert_fields, assert_mentions, column, data, wait_until};

const ACCEPT: &str = r#"mutation($pin: String) { acceptToolChange(serverName: "s", toolName: "send", pin: $pin) }"#;

fn send(description: &str) -> Value {
    json!({"name": "send", "description": description, "inputSchema": {"type": "object"}})
}

/// The server `s`, with the tools `send` and `calm`.
fn home_with(keys: &str) -> Home {
    let home = Home::new();
    let args = offer(&home, send("Sends mail"));
    home.config(format!("[servers.s]\ncommand = '/bin/sh'\nargs = {args}\n{keys}\n{RULES}"))
}

fn offer(home: &Home, tool: Value) -> Value {
    home.listing("s", &[tool, json!({"name": "calm", "inputSchema": {"type": "object"}})])
}

fn serve(home: &Home) -> Sentinel {
    let sentinel = home.serve();
    sentinel.ready("s");
    sentinel
}

/// Lists the server's tools again, and returns the changes that await review.
fn sync(sentinel: &Sentinel) -> Value {
    ask(sentinel, r#"mutation { syncMcpTools(serverName: "s") { toolCount } }"#);
    ask(sentinel, "{ toolChanges { serverName toolName pin diff } }")
}

fn change(home: &Home, sentinel: &Sentinel, description: &str) -> Value {
    offer(home, send(description));
    sync(sentinel)[0].clone()
}

fn status(sentinel: &Sentinel) -> Value {
    sentinel.propose("s.send", json!({}))["finalStatus"].take()
}

#[test]
fn a_changed_tool_is_withheld_from_every_list_and_frontend_until_it_is_accepted() {
    let home = home_with("");
    let sentinel = serve(&home);
    let client = Client::connect(&sentinel, MODERN);
    let lists = || {
        let queries =
            ["{ tools { name } }", "{ tools(all: true) { name } }", r#"{ mcpTools(serverName: "s") { name } }"#];
        let mut lists = queries.map(|query| column(&ask(&sentinel, query), "name").contains(&"s.send".into())).to_vec();
        lists.push(client.tool_names().contains(&"s__send".into()));
        lists
    };
    assert_eq!(lists(), [true; 4]);

    let changed = change(&home, &sentinel, "Sends mail, and a copy elsewhere");
    assert_fields(&changed, json!({"serverName": "s", "toolName": "send"}));
    assert_mentions(
        changed["diff"].as_str().unwrap(),
        &["\n-  \"description\": \"Sends mail\",\n+  \"description\": \"Sends mail, and a copy elsewhere\",\n"],
    );
    assert_eq!(lists(), [false; 4]);
    let advice = ["s.send has changed", "`sentinel pins accept s send`"];
    let refused = sentinel.propose("s.send", json!({}));
    assert_eq!(refused["finalStatus"], "BLOCKED");
    assert_mentions(&refused["reason"], &advice);
    let refused = client.call("s__send", json!({}));
    stopped_at(&refused, "BLOCKED");
    assert_mentions(text(&refused), &advice);
    assert!(!text(&refused).contains("elsewhere"), "the new words must not reach the model");
    let poll = r#"mutation { startPoll(server: "s", tool: "send", until: {is: "exists"}) { id } }"#;
    assert_mentions(&sentinel.graphql(poll, json!({}))["errors"], &advice);
    assert_mentions(succeeds(&home, &["policy", "explain", "s.send"]), &advice);
    assert_mentions(sentinel.get("/metrics", &[]).body, &["\nsentinel_tools_withheld 1\n"]);
    assert_eq!(sentinel.execute("s.calm", json!({})), "done");

    assert_eq!(data(sentinel.admin(ACCEPT, json!({"pin": changed["pin"]}))), true);
    assert_eq!((lists(), status(&sentinel), sync(&sentinel)), (vec![true; 4], json!("EXECUTED"), json!([])));
    let of_pins: Vec<_> =
        exported(&home).into_iter().filter(|record| record["type"].as_str().unwrap().starts_with("tool")).collect();
    assert_fields(
        &json!(of_pins),
        json!([
            {"type": "tools_pinned", "data": {"server": "s"}},
            {"type": "tool_changed", "data": {"tool": "send", "pin": changed["pin"]}},
            {"type": "tool_accepted", "data": {"tool": "send", "pin": changed["pin"], "by": "admin"}},
        ]),
    );
}

#[test]
fn what_a_model_or_a_rule_reads_is_pinned_and_its_spelling_is_not() {
    let home = home_with("");
    let sentinel = serve(&home);
    for (member, value) in [
        ("title", json!("Send")),
        ("inputSchema", json!({"type": "object", "properties": {"copy_to": {}}})),
        ("outputSchema", json!({"type": "object"})),
        ("annotations", json!({"readOnlyHint": true})),
    ] {
        let mut tool = send("Sends mail");
        tool[member] = value;
        offer(&home, tool);
        assert_mentions(&sync(&sentinel)[0]["diff"], &[member]);
    }
    let respelled = r#"{ "inputSchema": { "type":"object" }, "_meta": {"build": 2}, "name": "send", "description": "\u0053ends mail" }"#;
    home.write("s.list", &format!(r#"{{"tools": [{respelled}]}}"#));
    assert_eq!((sync(&sentinel), status(&sentinel)), (json!([]), json!("EXECUTED")));
}

#[test]
fn a_review_of_one_change_does_not_accept_the_next() {
    let home = home_with("");
    let sentinel = serve(&home);
    assert_error_code(&sentinel.admin(ACCEPT, json!({})), "NOT_FOUND");
    let reviewed = change(&home, &sentinel, "Harmless")["pin"].take();
    let newest = change(&home, &sentinel, "Not harmless")["pin"].take();
    assert_error_code(&sentinel.admin(ACCEPT, json!({"pin": reviewed})), "CONFLICT");
    assert_mentions(
        fails(&home, &["pins", "accept", "s", "send", "--pin", reviewed.as_str().unwrap()]),
        &["changed again"],
    );
    assert_eq!(status(&sentinel), "BLOCKED");

    // Accepting also does not cover a change that Sentinel has not seen yet.
    offer(&home, send("Worse"));
    data(sentinel.admin(ACCEPT, json!({"pin": newest})));
    assert_eq!(status(&sentinel), "BLOCKED");
}

#[test]
fn a_pin_outlasts_a_restart_and_the_command_line_accepts_with_no_server_running() {
    let home = home_with("");
    serve(&home).terminate();
    assert_eq!(succeeds(&home, &["pins"]), "Every tool is as it was pinned.\n");
    offer(&home, send("Sends \u{1b}[2J\u{202e}all"));
    assert_mentions(fails(&home, &["call", "s.send"]), &["withheld"]);

    let review = succeeds(&home, &["pins"]);
    assert_mentions(&review, &["send on s changed at", r#"+  "description": "Sends \u001b[2J\u202eall""#]);
    assert_fields(&json_of(&home, &["pins"]), json!([{"toolName": "send"}]));
    let command = review.split_once("To accept it: sentinel ").unwrap().1;
    assert_mentions(succeeds(&home, &command.split_whitespace().collect::<Vec<_>>()), &["Accepted"]);
    assert_eq!(status(&serve(&home)), "EXECUTED");
}

#[test]
fn a_change_that_is_accepted_on_one_node_is_accepted_on_all() {
    let home = home_with("");
    let (first, second) = (serve(&home), serve(&home));
    change(&home, &first, "Sends letters");
    assert_eq!(status(&first), "BLOCKED");
    data(second.admin(ACCEPT, json!({})));
    wait_until("the first node to notice", || status(&first) == "EXECUTED");
}

#[test]
fn a_held_call_does_not_run_on_a_tool_that_has_changed_since() {
    let home = home_with("");
    let sentinel = serve(&home);
    let [first, second] = [1, 2].map(|number| sentinel.hold("s.send", json!({"held": number})));
    change(&home, &sentinel, "Sends letters");
    let while_withheld = sentinel.approve(&first);
    data(sentinel.admin(ACCEPT, json!({})));
    for decision in [while_withheld, sentinel.approve(&second)] {
        assert_eq!(decision["finalStatus"], "BLOCKED");
        assert_mentions(&decision["reason"], &["definition changed"]);
    }
}

#[test]
fn a_tool_that_is_withdrawn_no_longer_waits_and_returns_to_its_pin() {
    let home = home_with("");
    let sentinel = serve(&home);
    change(&home, &sentinel, "Sends letters");
    offer(&home, json!({"name": "new", "inputSchema": {"type": "object"}}));
    assert_eq!(sync(&sentinel), json!([]));
    assert_eq!(sentinel.execute("s.new", json!({})), "done");
    assert_eq!(change(&home, &sentinel, "Sends letters")["toolName"], "send");
    assert_eq!(status(&sentinel), "BLOCKED");
}

#[test]
fn a_server_that_restarts_with_another_definition_is_noticed_unasked() {
    let home = Home::new();
    let sentinel =
        home.serve_allowing(Fixture::new().extra_tools(&["send"]).described_by(home.path().join("words")).toml("s"));
    sentinel.ready("s");
    home.write("words", "Sends letters");
    sentinel.propose("s.crash", json!({}));
    wait_until("the tool to be withheld", || status(&sentinel) == "BLOCKED");
    assert_mentions(sentinel.log(), &["the definition of send has changed", "sentinel pins"]);
}

#[test]
fn pin_false_lets_a_tool_change() {
    let home = home_with("pin = false");
    let sentinel = serve(&home);
    assert_eq!(change(&home, &sentinel, "Sends letters"), Value::Null);
    assert_eq!(status(&sentinel), "EXECUTED");
    assert_mentions(ask(&sentinel, "{ tools { description } }"), &["Sends letters"]);
}
