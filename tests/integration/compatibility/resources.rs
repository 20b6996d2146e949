//! What a server hands out leads back to that server.

use super::*;
use crate::support::mcp::reply;

fn server(home: &Home, name: &str, lists: Value) -> String {
    Fixture::new().featured(name).catalogue(home.write(name, &lists.to_string())).toml(name)
}

fn with_view(name: &str, uri: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}, "_meta": {"ui": {"resourceUri": uri}}})
}

#[test]
fn a_link_is_read_from_the_server_that_gave_it_and_is_judged_so() {
    let home = Home::new();
    let listed = |uris: &[&str]| json!({"resources": uris.iter().map(|uri| json!({"name": uri, "uri": uri})).collect::<Vec<_>>()});
    let rules = "[[policy.rules]]\nresource = 'file:///secret'\nwhen = \"server == 'b'\"\ndecision = 'BLOCK'\n";
    let servers = server(&home, "a", listed(&["file:///a", "doc://both", "http://a.invalid/"]))
        + &server(&home, "b", listed(&["doc://both"]));
    let sentinel = home.serve_allowing(servers + rules);
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    client.tool_names();
    let link = |server: &str, uri: &str| {
        let result = json!({"content": [{"type": "resource_link", "name": "it", "uri": uri}]});
        client.call(&format!("{server}__mirror"), result)["content"][0]["uri"].clone()
    };
    for server in ["a", "b"] {
        for uri in ["file:///report.txt", "doc://both", "new://thing", "http://b.invalid/", "sentinel:a:file:///a"] {
            let shown = link(server, uri);
            let read = client.result("resources/read", json!({"uri": shown}));
            assert_fields(&read, json!({"contents": [{"uri": shown, "text": server}]}));
        }
    }
    assert_eq!(
        [link("a", "file:///report.txt"), link("b", "https://example.invalid/")],
        ["file:///report.txt", "https://example.invalid/"]
    );
    let secret = client.message("resources/read", json!({"uri": link("b", "file:///secret")}));
    assert_mentions(&reply(&client.send(&secret))["error"], &["Blocked"]);
}

#[test]
fn a_view_keeps_its_scheme_and_calls_its_own_tools_by_their_bare_names() {
    let (home, view) = (Home::new(), "ui://chart/view.html");
    let a = server(&home, "a", json!({"resources": [{"name": "view", "uri": view}], "tools": [tool("both")]}));
    let b =
        server(&home, "b", json!({"tools": [with_view("chart", view), tool("refresh"), tool("wipe"), tool("both")]}));
    let plain = server(&home, "c", json!({"tools": [tool("refresh"), tool("only_here")]}));
    let sentinel = home.serve_allowing(a + &b + &plain + "[[policy.rules]]\ntool = 'b.wipe'\ndecision = 'BLOCK'\n");
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    let tools = client.result("tools/list", json!({}));
    let chart = tools["tools"].as_array().unwrap().iter().find(|tool| tool["name"] == "b__chart").unwrap();
    let uri = chart["_meta"]["ui"]["resourceUri"].as_str().unwrap();
    assert!(uri.starts_with("ui://"), "{uri}");
    for uri in [uri, &format!("sentinel:b:{view}")] {
        assert_eq!(client.result("resources/read", json!({"uri": uri}))["contents"][0]["text"], "b");
    }

    assert_eq!(text(&client.call("refresh", json!({}))), r#"["b","refresh"]"#);
    let refusal = |name| reply(&client.send(&client.call_message(name, json!({}))));
    assert_mentions(refusal("wipe"), &["Blocked"]);
    assert_mentions(refusal("both"), &["a__both, b__both"]);
    assert_mentions(refusal("only_here"), &["no server offers"]);
}
