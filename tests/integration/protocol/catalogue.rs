//! Awkward servers, names and lists.

use serde_json::{Value, json};

use super::{ALLOW, Deployment, received, result_json};
use crate::fixture::{Fixture, MODERN, Quirk, Replies};
use crate::support::mcp::{Client, ERAS, NEWEST_LEGACY};
use crate::support::peer::{Frontend, Peer};
use crate::support::{Home, assert_mentions, column, wait_until};

const LISTS: [(&str, &str); 4] = [
    ("tools", "tools"),
    ("prompts", "prompts"),
    ("resources", "resources"),
    ("resources/templates", "resourceTemplates"),
];

fn tool(name: &str) -> Value {
    json!({"name": name, "description": name, "inputSchema": {"type": "object"}})
}

fn offering(catalogue: &Value) -> (Deployment, Peer) {
    let home = Home::new();
    home.write("s.json", &catalogue.to_string());
    let deployment = Deployment::within(home, &[("s", NEWEST_LEGACY, Some(Replies::Sse))], ALLOW);
    let peer = Peer::connect(&deployment.sentinel, NEWEST_LEGACY);
    (deployment, peer)
}

fn change(deployment: &Deployment, peer: &mut Peer, catalogue: &Value) {
    deployment.offer("s", &catalogue.to_string());
    peer.call("s__announce", json!({"method": "tools/list_changed"}));
}

fn numbered(count: usize) -> Value {
    let entry = |n| {
        let mut entry = tool(&format!("numbered{n}"));
        (entry["uri"], entry["uriTemplate"]) = (json!(format!("n://{n}")), json!(format!("n://{n}/{{part}}")));
        entry
    };
    LISTS.iter().map(|(_, member)| (*member, (0..count).map(entry).collect::<Value>())).collect()
}

/// How many numbered entries each list has on its only page.
fn counts(peer: &mut Peer) -> [usize; 4] {
    LISTS.map(|(list, member)| {
        let page = peer.result(&format!("{list}/list"), json!({}));
        assert_eq!(page.get("nextCursor"), None);
        column(&page[member], "name").iter().filter(|name| name.contains("numbered")).count()
    })
}

#[test]
fn a_child_that_ignores_the_probe_or_exits_on_it_is_probed_once_and_used() {
    for quirk in [Quirk::Ignores("server/discover".into()), Quirk::ExitsOn("server/discover".into())] {
        let home = Home::new();
        let journal = home.path().join("journal");
        let sentinel = home.serve_allowing(Fixture::new().quirk(quirk.clone()).journal_to(&journal).toml("s"));
        let first = sentinel.ready("s")["pid"].clone();
        sentinel.propose("s.crash", json!({}));
        sentinel.wait_for_server("s", |server| server["state"] == "READY" && server["pid"] != first);
        assert_eq!(sentinel.execute("s.echo", json!({})), "{}");
        assert_eq!(received(&journal, "server/discover").len(), 1, "{quirk:?}");
    }
}

#[test]
fn a_client_may_discover_and_then_initialize_twice() {
    let (deployment, _) = offering(&json!({}));
    let mut peer = Peer::new(&deployment.sentinel, NEWEST_LEGACY).through(Frontend::Stdio, &deployment.home);
    peer.send(&Client::new(&deployment.sentinel, MODERN).message("server/discover", json!({})));
    assert_mentions(&peer.take(|message| message.get("id").is_some())["result"]["supportedVersions"], &[MODERN]);
    assert_eq!(result_json(&peer.greet().greet().call("s__echo", json!({}))), json!({}));
}

#[test]
fn awkward_and_colliding_names_are_safe_stable_and_reach_their_own_tool() {
    let long = ["a", "b"].map(|last| "n".repeat(99) + last);
    let names = ["a.b", "a_b", "x/y", "p:q", "größe", "b__c", "c", &long[0], &long[1]];
    let home = Home::new();
    let catalogue = home.write("catalogue", &json!({"tools": names.map(tool)}).to_string());
    let servers = ["a", "a__b", "1st server"];
    let mut known = Vec::new();
    for count in [1, servers.len()] {
        let table = |server: &&str| Fixture::new().featured(server).catalogue(&catalogue).toml(&format!("{server:?}"));
        let sentinel = home.serve_allowing(servers[..count].iter().map(table).collect::<String>());
        servers[..count].iter().for_each(|server| drop(sentinel.ready(server)));
        let mut peer = Peer::connect(&sentinel, MODERN);
        let mut reached = Vec::new();
        for listed in peer.result("tools/list", json!({}))["tools"].as_array().unwrap() {
            let (name, own_name) =
                (listed["name"].as_str().unwrap(), listed["description"].as_str().unwrap_or_default());
            let is_safe = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter));
            assert!(is_safe && name.len() <= 48 && name.starts_with(char::is_alphabetic), "{name}");
            if names.contains(&own_name) {
                reached.push((name.to_owned(), result_json(&peer.call(name, json!({})))));
            }
        }
        let recorded = column(&json!(sentinel.records()), "toolName");
        for (server, name) in servers[..count].iter().flat_map(|server| names.map(|name| (server, name))) {
            assert!(reached.iter().any(|(_, answer)| *answer == json!([server, name])), "{server} {name}");
            assert!(recorded.contains(&format!("{server}.{name}")), "{server} {name}");
        }
        assert!(known.iter().all(|pair| reached.contains(pair)), "{known:?} became {reached:?}");
        known = reached;
        sentinel.terminate();
    }
}

#[test]
fn a_server_s_pages_become_one_and_a_failed_refresh_keeps_them() {
    let mut catalogue = numbered(500);
    let (deployment, mut peer) = offering(&catalogue);
    assert_eq!(counts(&mut peer), [500; 4]);
    catalogue["paging"] = json!("fails");
    change(&deployment, &mut peer, &catalogue);
    wait_until("the failure to be logged", || deployment.sentinel.log().contains("the second page is broken"));
    assert_eq!(counts(&mut peer), [500; 4]);
    assert_eq!(result_json(&peer.call("s__numbered499", json!({}))), json!(["s", "numbered499"]));
    change(&deployment, &mut peer, &numbered(101));
    wait_until("the lists to recover", || counts(&mut peer) == [101; 4]);
}

#[test]
fn a_cursor_that_repeats_ends_the_listing_with_a_warning() {
    let mut catalogue = numbered(60);
    catalogue["paging"] = json!("repeats");
    let (deployment, mut peer) = offering(&catalogue);
    assert_eq!(counts(&mut peer), [60; 4]);
    assert_mentions(deployment.sentinel.log(), &["repeats a cursor"]);
}

#[test]
fn a_definition_is_passed_on_whole_and_a_malformed_one_is_left_out_by_name() {
    let mut rich = json!({
        "name": "rich",
        "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"oneOf": [true]}}},
        "outputSchema": {"type": "object"},
        "annotations": {"destructiveHint": false},
        "icons": [{"src": "data:,"}],
        "_meta": {"example.com/a": 1},
        "x-unknown": [null],
    });
    let malformed = json!({"name": "lopsided", "inputSchema": {"type": "string"}});
    let (deployment, _) = offering(&json!({"tools": [malformed, 7, {"description": "nameless"}, rich]}));
    rich["name"] = json!("s__rich");
    for revision in ERAS {
        let listed = Peer::connect(&deployment.sentinel, revision).result("tools/list", json!({}))["tools"].take();
        assert!(listed.as_array().unwrap().contains(&rich) && !listed.to_string().contains("lopsided"), "{listed}");
    }
    assert_mentions(deployment.sentinel.log(), &["lopsided"]);
}

#[test]
fn the_order_in_which_a_server_lists_does_not_show() {
    let mut catalogue = numbered(20);
    let (deployment, mut peer) = offering(&catalogue);
    let lists = |peer: &mut Peer| LISTS.map(|(list, _)| peer.result(&format!("{list}/list"), json!({})));
    let before = lists(&mut peer);
    LISTS.iter().for_each(|(_, member)| catalogue[member].as_array_mut().unwrap().reverse());
    deployment.offer("s", &catalogue.to_string());
    let deployment = Deployment::within(deployment.home.clone(), &[("s", NEWEST_LEGACY, None)], ALLOW);
    assert_eq!(lists(&mut Peer::connect(&deployment.sentinel, NEWEST_LEGACY)), before);
}
