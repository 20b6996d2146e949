//! Children that are healthy, though they do not look it.

use super::*;
use crate::support::peer::{Frontend, Peer};

fn received(home: &Home, fits: impl Fn(&Value) -> bool) -> Vec<Value> {
    entries(home.path().join("journal")).iter().map(|entry| entry["received"].clone()).filter(fits).collect()
}

#[test]
fn a_child_that_ignores_pings_is_kept() {
    let home = Home::new();
    let fixture = Fixture::new().quirk(Quirk::Ignores("ping".into())).journal_to(home.path().join("journal"));
    let sentinel = home.serve_allowing(fixture.toml("s") + "health_interval = '1s'");
    let pid = sentinel.execute("s.pid", json!({}));
    wait_until("three pings", || received(&home, |message| message["method"] == "ping").len() >= 3);
    assert_eq!(sentinel.execute("s.pid", json!({})), pid);
}

#[test]
fn a_child_that_still_works_on_a_cancelled_call_is_kept() {
    let home = Home::new();
    let busy = Fixture::new().quirk(Quirk::OneAtATime).log_to(home.path().join("calls")).toml("s");
    // The pings that this server gets show how much time has passed.
    let clock = Fixture::new().journal_to(home.path().join("journal")).toml("clock");
    let sentinel = home.serve_allowing([busy, clock].map(|table| table + "health_interval = '500ms'\n").concat());
    let pid = sentinel.execute("s.pid", json!({}));
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    let call = client.call_message("s__wait_for", json!({"path": home.path().join("gate")}));
    let _open = client.begin(&call);
    wait_until("the call to start", || entries(home.path().join("calls")).len() == 2);
    client.notify("notifications/cancelled", json!({"requestId": call["id"]}));
    let pings = || received(&home, |message| message["method"] == "ping").len();
    let before = pings();
    wait_until("several health checks", || pings() >= before + 7);
    home.write("gate", "");
    assert_eq!(sentinel.execute("s.pid", json!({})), pid);
}

#[test]
fn a_child_that_serves_one_client_sees_it_as_on_a_direct_connection() {
    for (frontend, keys) in [(Frontend::Stdio, ""), (Frontend::Http, "instances = 'per-session'")] {
        let home = Home::new();
        let fixture = Fixture::new().quirk(Quirk::AsksForRoots).journal_to(home.path().join("journal"));
        let home = home.config(format!("{}{keys}\n[policy]\ndefault = 'ALLOW'", fixture.toml("s")));
        let sentinel = if keys.is_empty() { Home::new().serve() } else { home.serve() };
        let mut peer = Peer::new(&sentinel, NEWEST_LEGACY).through(frontend, &home);
        let views = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
        peer.capabilities = json!({"roots": {"listChanged": true}, "extensions": views});
        let mut peer = peer.greet();
        peer.call("s__echo", json!({}));
        for uri in ["file:///first", "file:///second"] {
            let (question, roots) =
                (peer.take(|message| message["method"] == "roots/list"), json!({"roots": [{"uri": uri}]}));
            peer.send(&json!({"jsonrpc": "2.0", "id": question["id"], "result": roots}));
            wait_until("the roots to arrive", || !received(&home, |message| message["result"] == roots).is_empty());
            peer.notify("roots/list_changed", json!({}));
        }
        let handshake = received(&home, |message| message["method"] == "initialize").pop().unwrap();
        assert_eq!(handshake["params"]["capabilities"], peer.capabilities);
    }
}

#[test]
fn a_list_that_is_broken_costs_no_tools_and_is_not_asked_for_without_end() {
    let home = Home::new();
    let mute = Fixture::new().featured("a").quirk(Quirk::Ignores("resources/list".into()));
    let fragile = Fixture::new()
        .featured("b")
        .quirk(Quirk::ExitsOn("resources/list".into()))
        .journal_to(home.path().join("journal"));
    let sentinel = home.serve_allowing(mute.toml("a") + "startup_timeout = '10m'\n" + &fragile.toml("b"));
    sentinel.wait_for_server("b", |status| status["restarts"] == 1 && status["state"] == "READY");
    assert_eq!(["a.echo", "b.echo"].map(|tool| sentinel.execute(tool, json!({}))), ["{}", "{}"]);
    data(sentinel.admin(r#"mutation { syncMcpTools(serverName: "b") { toolCount } }"#, json!({})));
    assert_eq!(received(&home, |message| message["method"] == "resources/list").len(), 1);
    let client = Client::connect(&sentinel, NEWEST_LEGACY);
    assert_mentions(client.result("prompts/get", json!({"name": "a__greet"})), &["a greet"]);
}
