//! Clients that are old, impatient or behind a proxy.

use super::*;
use crate::support::mcp::OpenRequest;
use crate::support::rig::Rig;

#[test]
fn the_handshake_does_not_wait_for_a_slow_server_but_the_list_does() {
    let home = Home::new();
    let slow = Fixture::new().quirk(Quirk::StartsAfter(home.path().join("gate")));
    let sentinel = home.serve_allowing(slow.toml("s") + "[mcp]\nstartup_wait = '10m'");
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    let mut listing = client.begin(&client.message("tools/list", json!({})));
    home.write("gate", "");
    assert_mentions(listing.rest_of_body(), &["s__echo"]);
}

#[test]
fn the_handshake_names_the_extension_for_views_to_a_client_that_has_it() {
    let sentinel = Home::new().serve();
    let client = Client::new(&sentinel, NEWEST_LEGACY);
    let capabilities = json!({"extensions": {"io.modelcontextprotocol/ui": {}}});
    let greeting = client.result("initialize", json!({"protocolVersion": NEWEST_LEGACY, "capabilities": capabilities}));
    assert_fields(&greeting["capabilities"], capabilities);
}

#[test]
fn a_client_of_the_old_event_transport_is_governed_like_any_other() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let mut stream = OpenRequest::get(&sentinel, "/sse", "");
    assert_eq!(stream.line_after("content-type:"), "text/event-stream; charset=utf-8");
    assert_eq!(stream.line_after("event:"), "endpoint");
    let path = format!("/{}", stream.line_after("data:"));
    let mut ask = |method: &str, params: Value| {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        assert_eq!(sentinel.post(&path, &[], &message.to_string()).status, 202);
        stream.next_event()["result"].take()
    };
    assert_eq!(
        ask("initialize", json!({"protocolVersion": "2024-11-05", "capabilities": {}}))["protocolVersion"],
        "2024-11-05"
    );
    assert_eq!(text(&ask("tools/call", json!({"name": "t__echo", "arguments": {"a": "Привет"}}))), r#"{"a":"Привет"}"#);
    assert_mentions(ask("tools/call", json!({"name": "t__echo", "arguments": {"blocked": 1}})), &["Blocked"]);

    let ping = r#"{"jsonrpc":"2.0","id":2,"method":"ping"}"#;
    let (admin, foreign) = (format!("Bearer {}", sentinel.admin_key), ("Origin", "http://elsewhere.invalid"));
    for (header, status) in
        [(("Authorization", &*admin), 404), (("Authorization", "Bearer wrong"), 401), (foreign, 403)]
    {
        assert_eq!(sentinel.post(&path, &[header], ping).status, status);
    }
    assert_eq!(
        [foreign, ("Authorization", "Bearer wrong")].map(|header| sentinel.get("/sse", &[header]).status),
        [403, 401]
    );
    stream.hang_up();
    wait_until("the session to end", || sentinel.post(&path, &[], ping).status == 404);
}

#[test]
fn every_address_in_a_page_is_relative_and_leads_to_its_file() {
    let sentinel = Home::new().serve();
    for path in ["/", "/graphql", "/graphql/"] {
        let page = sentinel.get(path, &[("Accept", "text/html")]).body;
        let links: Vec<_> = page.split('"').filter(|part| part.contains("assets/")).collect();
        assert!(!links.is_empty(), "{page}");
        for link in links {
            let behind_proxy =
                url::Url::parse(&format!("http://proxy.invalid/gate{path}")).unwrap().join(link).unwrap();
            assert_eq!(sentinel.get(behind_proxy.path().strip_prefix("/gate").unwrap(), &[]).status, 200, "{link}");
        }
    }
}
