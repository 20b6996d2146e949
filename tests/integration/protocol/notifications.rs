//! Subscriptions, list changes and logs.

use serde_json::json;

use super::{ALLOW, BIDIRECTIONAL, Deployment, result_json};
use crate::fixture::MODERN;
use crate::support::mcp::{ERAS, NEWEST_LEGACY};
use crate::support::peer::Peer;
use crate::support::{Home, assert_mentions, column, wait_until};

#[test]
fn a_resource_s_updates_reach_its_subscribers_in_either_era() {
    let deployment = Deployment::new(&BIDIRECTIONAL, ALLOW);
    for (server, ..) in BIDIRECTIONAL {
        for revision in ERAS {
            println!("{revision} to {server}");
            let [watched, other] = [revision, "other"].map(|id| format!("fixture://{server}/items/{id}"));
            let mut peer = Peer::connect(&deployment.sentinel, revision);
            let subscription = (revision == MODERN).then(|| {
                let filter = json!({"resourceSubscriptions": [watched]});
                let id = peer.start("subscriptions/listen", json!({"notifications": filter}));
                assert_eq!(peer.next_notification("subscriptions/acknowledged")["notifications"], filter);
                id
            });
            if revision != MODERN {
                peer.result("resources/subscribe", json!({"uri": watched}));
            }
            for uri in [&other, &watched] {
                peer.call(
                    &format!("{server}__announce"),
                    json!({"method": "resources/updated", "params": {"uri": uri}}),
                );
            }
            let update = peer.next_notification("resources/updated");
            assert_eq!(update["uri"], watched);
            assert_eq!(update["_meta"].get("io.modelcontextprotocol/subscriptionId"), subscription.as_ref());
        }
    }
}

#[test]
fn a_server_stays_subscribed_until_the_last_watcher_leaves() {
    let deployment = Deployment::new(&BIDIRECTIONAL[..1], ALLOW);
    let resource = json!({"uri": "fixture://legacy-child/readme"});
    let [mut first, mut last] = [(); 2].map(|()| Peer::connect(&deployment.sentinel, NEWEST_LEGACY));
    first.result("resources/subscribe", resource.clone());
    last.result("resources/subscribe", resource.clone());
    first.result("resources/unsubscribe", resource.clone());
    first.call("legacy-child__announce", json!({"method": "resources/updated", "params": resource}));
    assert_eq!(last.next_notification("resources/updated"), resource);
    last.result("resources/unsubscribe", resource);
    wait_until("the server to be told", || deployment.received("legacy-child", "resources/unsubscribe").len() == 1);
    assert_eq!(deployment.received("legacy-child", "resources/subscribe").len(), 1);
}

#[test]
fn a_burst_of_list_changes_is_followed_without_the_client_listing_again() {
    let catalogue = |name| json!({"tools": [{"name": name, "inputSchema": {"type": "object"}}]}).to_string();
    for kind @ (server, ..) in BIDIRECTIONAL {
        let home = Home::new();
        home.write(&format!("{server}.json"), &catalogue("old"));
        let deployment = Deployment::within(home, &[kind], ALLOW);
        let [mut legacy, mut modern] = ERAS.map(|revision| Peer::connect(&deployment.sentinel, revision));
        modern.start("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
        modern.next_notification("subscriptions/acknowledged");

        deployment.offer(server, &catalogue("new"));
        legacy.call(&format!("{server}__announce"), json!({"method": "tools/list_changed", "times": 100}));
        for peer in [&mut legacy, &mut modern] {
            peer.next_notification("tools/list_changed");
            assert_eq!(result_json(&peer.call(&format!("{server}__new"), json!({}))), json!([server, "new"]));
            let removed = peer.request("tools/call", json!({"name": format!("{server}__old")}));
            assert_eq!(removed["error"]["code"], -32602, "{removed}");
            assert_mentions(&removed["error"]["message"], &["does not offer old"]);
        }
        let listings = deployment.received(server, "tools/list").len();
        assert!(listings < 20, "{server} was listed {listings} times");
    }
}

#[test]
fn logs_reach_their_caller_from_the_level_that_it_asked_for() {
    let deployment = Deployment::new(&BIDIRECTIONAL, ALLOW);
    let [mut legacy, mut modern] = ERAS.map(|revision| Peer::connect(&deployment.sentinel, revision));
    legacy.result("logging/setLevel", json!({"level": "warning"}));
    let levels = |peer: &mut Peer| column(&json!(peer.take_notifications("message")), "level");
    for (server, ..) in BIDIRECTIONAL {
        let mut params =
            json!({"name": format!("{server}__log"), "arguments": {"levels": ["debug", "warning", "error"]}});
        legacy.result("tools/call", params.clone());
        assert_eq!(levels(&mut legacy), ["warning", "error"], "{server}");
        modern.result("tools/call", params.clone());
        assert_eq!(levels(&mut modern), [""; 0], "{server}");
        params["_meta"] = json!({"io.modelcontextprotocol/logLevel": "error"});
        modern.result("tools/call", params);
        assert_eq!(levels(&mut modern), ["error"], "{server}");
    }
}
