//! `[mcp] tools = "search"`.

use serde_json::{Value, json};

use crate::fixture::{Fixture, entries};
use crate::support::mcp::{Client, ERAS, NEWEST_LEGACY, stopped_at, text};
use crate::support::{Home, Sentinel};

const SEARCH: &str = "[mcp]\ntools = \"search\"\n";
const SERVERS: [&str; 10] = ["code", "tracker", "chat", "wiki", "billing", "crm", "cloud", "mail", "drive", "alerts"];
const THINGS: [&str; 10] =
    ["issue", "branch", "comment", "invoice", "user", "label", "page", "webhook", "report", "policy"];

/// Five tools for each thing, shaped like those of a server that wraps a web API.
fn catalogue(server: &str) -> Vec<Value> {
    let tool = |thing: &str, (verb, does, fields): (&str, &str, &[&str])| {
        let field = |name: &&str| {
            let meaning = format!("The {name} of the {thing}, as the {server} service shows it");
            (name.to_string(), json!({"type": "string", "description": meaning}))
        };
        json!({
            "name": format!("{verb}_{thing}"),
            "description": format!("{does} {thing} in the {server} service. The account needs access to the workspace, and the answer is JSON."),
            "inputSchema": {"type": "object", "properties": fields.iter().map(field).collect::<Value>(), "required": fields[..2]},
            "annotations": {"readOnlyHint": matches!(verb, "get" | "list")},
        })
    };
    let actions: [(_, _, &[_]); 5] = [
        ("get", "Fetch the details of one", &["workspace", "id"]),
        ("list", "Browse, filter and sort every", &["workspace", "state", "owner", "date", "cursor"]),
        ("create", "Add a new", &["workspace", "title", "body", "owner", "parent", "tags"]),
        ("update", "Change the fields of an existing", &["workspace", "id", "title", "body", "owner", "state"]),
        ("delete", "Permanently remove one", &["workspace", "id"]),
    ];
    THINGS.into_iter().flat_map(|thing| actions.map(|action| tool(thing, action))).collect()
}

fn serve_500_tools(more: &str) -> Sentinel {
    let home = Home::new();
    let table =
        |name| format!("[servers.{name}]\ncommand = \"/bin/sh\"\nargs = {}\n", home.listing(name, &catalogue(name)));
    let sentinel = home.serve_allowing(SERVERS.map(table).concat() + "[builtins]\npoll = false\n" + more);
    SERVERS.iter().for_each(|name| drop(sentinel.ready(name)));
    sentinel
}

fn found(client: &Client, arguments: Value) -> Vec<String> {
    let result: Value = serde_json::from_str(text(&client.call("sentinel_search", arguments))).unwrap();
    result["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn search_shrinks_a_list_of_500_tools() {
    let (all, searching) = (serve_500_tools(""), serve_500_tools(SEARCH));
    let [all, searching] = [&all, &searching].map(|sentinel| Client::connect(sentinel, NEWEST_LEGACY));
    assert_eq!(all.tool_names().iter().filter(|name| *name != "sentinel_await").count(), 500);
    assert_eq!(searching.tool_names(), ["sentinel_search", "sentinel_call"]);
    let [full, short] = [&all, &searching].map(|client| client.result("tools/list", json!({})).to_string().len());
    let one_search = text(&searching.call("sentinel_search", json!({"query": "create issue"}))).len();
    println!("bytes: {full} for all tools, {short} with search, {one_search} for the text of one search");
    assert!(short * 100 < full);
}

#[test]
fn the_best_match_comes_first_and_blocked_tools_are_not_found() {
    let sentinel =
        serve_500_tools(&format!("{SEARCH}[[policy.rules]]\ntool = \"billing.delete_*\"\ndecision = \"BLOCK\"\n"));
    for client in ERAS.map(|revision| Client::connect(&sentinel, revision)) {
        for (query, best) in [
            ("creating issues in the tracker", "tracker__create_issue"),
            ("list code branches", "code__list_branch"),
            ("Remove Wiki Pages", "wiki__delete_page"),
            ("cloud updatePolicies", "cloud__update_policy"),
            ("mail.get_user", "mail__get_user"),
        ] {
            assert_eq!(found(&client, json!({"query": query}))[0], best);
        }
        let counts = [
            json!({"query": "user"}),
            json!({"query": "user", "limit": 2}),
            json!({"query": "workspace", "limit": 999}),
            json!({"query": "zebra"}),
        ];
        assert_eq!(counts.map(|arguments| found(&client, arguments).len()), [8, 2, 50, 0]);
        assert!(
            !found(&client, json!({"query": "billing.delete_invoice", "limit": 50}))
                .join(" ")
                .contains("billing__delete")
        );
        assert_eq!(client.call("sentinel_search", json!({}))["isError"], true);
    }
}

#[test]
fn policy_judges_the_inner_call() {
    for revision in ERAS {
        let home = Home::new();
        let rules = "[approvals]\nhold = \"50ms\"\n\
            [[policy.rules]]\ntool = \"s.pay\"\nwhen = \"args.amount > 10\"\ndecision = \"APPROVAL_REQUIRED\"\n\
            [[policy.rules]]\ntool = \"s.pid\"\ndecision = \"BLOCK\"\n";
        let server = Fixture::new().extra_tools(&["pay"]).log_to(home.path().join("calls")).toml("s");
        let sentinel = home.serve_allowing(format!("{server}{SEARCH}{rules}"));
        let client = Client::connect(&sentinel, revision);
        let call = |name, arguments| client.call("sentinel_call", json!({"name": name, "arguments": arguments}));

        assert_eq!(text(&call("s__pay", json!({"amount": 1}))), r#"{"amount":1}"#);
        let blocked = stopped_at(&call("s__pid", json!({})), "BLOCKED");
        assert_eq!(sentinel.record(&blocked)["toolName"], "s.pid");
        assert_eq!(call("s__pay", json!([1]))["isError"], true);
        let held = stopped_at(&call("s__pay", json!(r#"{"amount":11}"#)), "PENDING");
        assert_eq!(entries(home.path().join("calls")).len(), 1);
        sentinel.approve(&held);
        assert_eq!(text(&call("sentinel_await", json!({"call_id": held}))), r#"{"amount":11}"#);
        assert_eq!(entries(home.path().join("calls")).len(), 2);
    }
}
