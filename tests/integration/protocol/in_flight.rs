//! Large calls, progress and cancellation.

use serde_json::json;

use super::{ALLOW, BIDIRECTIONAL, Deployment, result_json};
use crate::fixture::{LEGACY, MODERN, Replies};
use crate::support::mcp::{Client, ERAS, NEWEST_LEGACY, stopped_at, text};
use crate::support::peer::Peer;
use crate::support::wait_until;

#[test]
fn large_arguments_arrive_whole_over_every_transport() {
    let kinds = [
        BIDIRECTIONAL[0],
        BIDIRECTIONAL[1],
        ("json", MODERN, Some(Replies::Json)),
        ("oldest", LEGACY[0], Some(Replies::OldSse)),
    ];
    let deployment = Deployment::new(&kinds, ALLOW);
    let client = Client::connect(&deployment.sentinel, NEWEST_LEGACY);
    for bytes in [65 << 10, 2 << 20] {
        // Each character is three bytes, so that reads end inside characters.
        let arguments = json!({"text": "€".repeat(bytes / 3)});
        for (server, ..) in kinds {
            assert!(
                result_json(&client.call(&format!("{server}__echo"), arguments.clone())) == arguments,
                "{bytes} bytes to {server}"
            );
        }
    }
}

#[test]
fn callers_with_one_token_each_receive_only_their_own_progress() {
    let deployment = Deployment::new(&BIDIRECTIONAL[..1], ALLOW);
    let params = json!({"name": "legacy-child__wait_for", "arguments": {"path": deployment.home.path().join("gate")}});
    let mut callers = ERAS.map(|revision| {
        let (mut peer, mut params) = (Peer::connect(&deployment.sentinel, revision), params.clone());
        params["_meta"] = json!({"progressToken": 1});
        let id = peer.start("tools/call", params);
        assert_eq!(peer.next_notification("progress")["progressToken"], 1);
        (peer, id)
    });
    let mut tokenless = Peer::connect(&deployment.sentinel, NEWEST_LEGACY);
    tokenless.call("legacy-child__wait_for", json!({"path": "/"}));
    assert!(tokenless.take_notifications("progress").is_empty());
    deployment.home.write("gate", "");
    for (peer, id) in &mut callers {
        peer.reply_to(id);
        assert!(peer.take_notifications("progress").is_empty());
    }
    let tokens: Vec<_> = deployment
        .received("legacy-child", "tools/call")
        .iter()
        .map(|call| call["params"]["_meta"]["progressToken"].clone())
        .collect();
    assert!(tokens[0] != tokens[1] && tokens[2].is_null(), "{tokens:?}");
}

#[test]
fn a_cancelled_call_is_cancelled_in_its_server_and_frees_its_slot() {
    for (revision, kind @ (server, ..)) in
        ERAS.into_iter().flat_map(|revision| [0, 1, 2].map(|n| (revision, BIDIRECTIONAL[n])))
    {
        println!("{revision} to {server}");
        let deployment = Deployment::new(&[kind], &format!("max_in_flight = 1\n{ALLOW}"));
        let (client, echo) = (Client::connect(&deployment.sentinel, revision), format!("{server}__echo"));
        let mut message =
            client.call_message(&format!("{server}__wait_for"), json!({"path": deployment.home.path().join("gate")}));
        message["params"]["_meta"]["progressToken"] = json!(1);
        let mut open = client.begin(&message);
        open.next_event();
        stopped_at(&client.call(&echo, json!({})), "THROTTLED");

        if revision == MODERN {
            open.hang_up();
        } else {
            client.notify("notifications/cancelled", json!({"requestId": message["id"]}));
        }
        let own_id = deployment.received(server, "tools/call")[0]["id"].clone();
        let is_told = || {
            deployment
                .received(server, "notifications/cancelled")
                .iter()
                .any(|told| told["params"]["requestId"] == own_id)
        };
        wait_until("the server to be told", is_told);
        wait_until("the slot to be free", || client.call(&echo, json!({}))["isError"] != true);
        deployment.home.write("gate", "");
        assert_eq!(text(&client.call(&echo, json!({"after": 1}))), r#"{"after":1}"#);
    }
}
