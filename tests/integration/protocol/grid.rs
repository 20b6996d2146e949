//! Every client revision and front end against every server revision and transport.

use serde_json::{Value, json};

use super::{ALLOW, BIDIRECTIONAL, Deployment, Kind};
use crate::fixture::{LEGACY, MODERN, Replies};
use crate::support::assert_fields;
use crate::support::mcp::text;
use crate::support::peer::{Frontend, Peer};

const FRONTENDS: [Frontend; 3] = [Frontend::Http, Frontend::Bridge, Frontend::Stdio];

fn revisions() -> impl Iterator<Item = &'static str> {
    LEGACY.into_iter().chain([MODERN])
}

#[test]
fn every_client_uses_every_server() {
    let mut servers = Vec::new();
    for revision in revisions() {
        let over_http: &[_] = if revision == LEGACY[0] { &[Replies::OldSse] } else { &[Replies::Json, Replies::Sse] };
        servers.push((format!("Stdio-{revision}"), revision, None));
        servers.extend(over_http.iter().map(|replies| (format!("{replies:?}-{revision}"), revision, Some(*replies))));
    }
    let names: Vec<_> = servers.iter().map(|(name, ..)| name.to_lowercase()).collect();
    let kinds: Vec<Kind> = names.iter().zip(&servers).map(|(name, server)| (&**name, server.1, server.2)).collect();
    let deployment = Deployment::new(&kinds, ALLOW);
    for (revision, frontend) in revisions().flat_map(|revision| FRONTENDS.map(|frontend| (revision, frontend))) {
        let mut peer = Peer::new(&deployment.sentinel, revision).through(frontend, &deployment.home).greet();
        let lists = ["tools", "prompts", "resources", "resources/templates"]
            .map(|list| peer.result(&format!("{list}/list"), json!({})));
        for &(server, _, replies) in &kinds {
            println!("{revision} through {frontend:?} to {server}");
            check_lists(&lists, server);
            check_tools(&mut peer, server, replies != Some(Replies::Json));
            check_prompts_and_resources(&mut peer, server);
        }
    }
}

fn check_lists([tools, prompts, resources, templates]: &[Value; 4], server: &str) {
    for (list, member, name) in [
        (&tools["tools"], "name", format!("{server}__ask")),
        (&prompts["prompts"], "name", format!("{server}__greet")),
        (&resources["resources"], "uri", format!("fixture://{server}/readme")),
        (&templates["resourceTemplates"], "uriTemplate", format!("fixture://{server}/items/{{id}}")),
    ] {
        let listed = list.as_array().unwrap().iter().find(|entry| entry[member] == name);
        assert_eq!(listed.map(|entry| &entry["x-unknown"]), Some(&json!(server)), "{name}");
    }
}

fn check_tools(peer: &mut Peer, server: &str, carries_progress: bool) {
    let sent = json!({"content": [{"type": "hologram", "x-depth": 3}], "x-unknown": [null], "_meta": {"example.com/trace": server}});
    let result = peer.call(&format!("{server}__mirror"), sent.clone());
    assert_fields(&result, sent);
    assert_eq!(result["resultType"].as_str(), (peer.revision == MODERN).then_some("complete"));

    let params =
        json!({"name": format!("{server}__wait_for"), "arguments": {"path": "/"}, "_meta": {"progressToken": server}});
    assert_eq!(text(&peer.result("tools/call", params)), r#"{"path":"/"}"#);
    let progress = carries_progress.then(|| json!({"progressToken": server, "progress": 1, "message": "waiting"}));
    assert_eq!(peer.take_notifications("progress"), Vec::from_iter(progress));
}

fn check_prompts_and_resources(peer: &mut Peer, server: &str) {
    let (prompt, template) = (format!("{server}__greet"), format!("fixture://{server}/items/{{id}}"));
    let got = peer.result("prompts/get", json!({"name": prompt, "arguments": {"who": "Zoë"}, "x-unknown": 1}));
    assert_fields(&got, json!({"messages": [{"content": {"text": format!("{server} greet Zoë")}}], "x-unknown": 1}));

    for uri in [format!("fixture://{server}/readme"), template.replace("{id}", "7")] {
        let read = peer.result("resources/read", json!({"uri": uri, "x-unknown": 2}));
        assert_fields(&read, json!({"contents": [{"uri": uri, "text": server}], "x-unknown": 2}));
    }
    let missing = peer.request("resources/read", json!({"uri": template.replace("{id}", "missing")}));
    assert_eq!(missing["error"]["code"], if peer.revision == MODERN { -32602 } else { -32002 }, "{missing}");

    let references = [
        (json!({"type": "ref/prompt", "name": prompt}), "greet"),
        (json!({"type": "ref/resource", "uri": template}), &template),
    ];
    for (reference, own_name) in references {
        let params = json!({"ref": reference, "argument": {"name": "who", "value": ""}, "x-unknown": 3});
        let completed = peer.result("completion/complete", params);
        assert_fields(&completed, json!({"completion": {"values": [server, own_name]}, "x-unknown": 3}));
    }
}

#[test]
fn a_batch_is_answered_only_in_the_revision_that_has_batches() {
    let deployment = Deployment::new(&BIDIRECTIONAL[..1], ALLOW);
    let call =
        |id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "legacy-child__echo"}});
    for (revision, frontend) in revisions().flat_map(|revision| FRONTENDS.map(|frontend| (revision, frontend))) {
        println!("{revision} through {frontend:?}");
        let before = deployment.received("legacy-child", "tools/call").len();
        let mut peer = Peer::new(&deployment.sentinel, revision).through(frontend, &deployment.home).greet();
        peer.send(&json!([call(1), call(2)]));
        let reply = peer.take(|message| message.get("method").is_none());
        let calls = deployment.received("legacy-child", "tools/call").len() - before;
        if revision == "2025-03-26" {
            let mut replies = reply.as_array().unwrap_or_else(|| panic!("{reply}")).clone();
            replies.sort_by_key(|reply| reply["id"].as_u64());
            assert_fields(&json!(replies), json!([{"id": 1, "result": {}}, {"id": 2, "result": {}}]));
            assert_eq!(calls, 2);
        } else {
            assert_eq!((&reply["error"]["code"], calls), (&json!(-32600), 0), "{reply}");
        }
    }
}
