//! Elicitation, sampling and roots, as legacy server requests and as modern `input_required` rounds.

use serde_json::{Value, json};

use super::{ALLOW, BIDIRECTIONAL, Deployment, KEYS, elicitation, key_tables, result_json};
use crate::fixture::{LEGACY, MODERN, Replies};
use crate::support::mcp::{ERAS, NEWEST_LEGACY};
use crate::support::peer::{Frontend, Peer};
use crate::support::{assert_fields, assert_mentions};

fn ask(server: &str, question: &Value) -> Value {
    json!({"name": format!("{server}__ask"), "arguments": {"question": question}})
}

#[test]
fn each_question_reaches_a_client_of_either_era_from_a_server_of_either() {
    let kinds = [&BIDIRECTIONAL[..], &[("oldest", LEGACY[0], Some(Replies::OldSse))]].concat();
    let deployment = Deployment::new(&kinds, ALLOW);
    let sampling = json!({"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 5}});
    let sampled = json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "hi"}, "x-unknown": 1});
    let roots = (json!({"method": "roots/list"}), json!({"roots": [{"uri": "file:///project"}]}));
    let exchanges = [elicitation(), (sampling, sampled), roots];
    for frontend in [Frontend::Http, Frontend::Bridge, Frontend::Stdio] {
        for revision in ERAS {
            let mut peer = Peer::new(&deployment.sentinel, revision).through(frontend, &deployment.home).greet();
            peer.result("tools/list", json!({}));
            for (server, ..) in &kinds {
                for (question, answer) in &exchanges {
                    println!("{server} asks {revision} through {frontend:?}: {question}");
                    let (asked, result) = peer.converse("tools/call", ask(server, question), answer);
                    assert_fields(&json!(asked), json!([question]));
                    assert_eq!(result_json(&result), *answer);
                }
            }
        }
    }
}

#[test]
fn a_request_state_works_once_unchanged_for_its_own_caller_and_arguments() {
    let deployment = Deployment::new(&BIDIRECTIONAL, &(key_tables() + ALLOW));
    let [mut owner, mut other] =
        KEYS.map(|key| Peer::new(&deployment.sentinel, MODERN).with_key(&deployment.sentinel, key));
    let (question, answer) = elicitation();
    for (server, ..) in BIDIRECTIONAL {
        let mut retry = ask(server, &question);
        let round = owner.result("tools/call", retry.clone());
        let (state, key) = (
            round["requestState"].as_str().unwrap(),
            round["inputRequests"].as_object().unwrap().keys().next().unwrap(),
        );
        (retry["requestState"], retry["inputResponses"]) = (json!(state), json!({key: answer}));
        let changed = |member: &str, value: Value| {
            let mut changed = retry.clone();
            changed[member] = value;
            changed
        };
        let refused = |peer: &mut Peer, params: Value, why: &str| {
            let reply = peer.request("tools/call", params);
            assert_eq!(reply["error"]["code"], -32602, "{server}: {reply}");
            assert_mentions(&reply["error"]["message"], &[why]);
        };
        refused(
            &mut owner,
            changed("requestState", json!(state.replacen('.', ".1", 1))),
            "not one that Sentinel issued",
        );
        refused(&mut owner, changed("arguments", json!({"question": 1})), "other arguments");
        refused(&mut owner, changed("name", json!(format!("{server}__echo"))), "another name");
        refused(&mut other, retry.clone(), "another caller");
        assert_eq!(result_json(&owner.result("tools/call", retry.clone())), answer);
        refused(&mut owner, retry.clone(), "has been used");
    }
}

#[test]
fn a_shared_child_s_request_is_refused_while_two_callers_are_in_flight() {
    let deployment = Deployment::new(&BIDIRECTIONAL[..1], ALLOW);
    let (question, answer) = elicitation();
    let [mut asker, mut bystander] = [(); 2].map(|()| Peer::connect(&deployment.sentinel, NEWEST_LEGACY));
    let arguments = json!({"path": deployment.home.path().join("gate")});
    let slow = bystander.start(
        "tools/call",
        json!({"name": "legacy-child__wait_for", "arguments": arguments, "_meta": {"progressToken": 1}}),
    );
    bystander.next_notification("progress");

    let (asked, result) = asker.converse("tools/call", ask("legacy-child", &question), &answer);
    assert!(asked.is_empty() && result_json(&result)["error"].is_object(), "{asked:?} {result}");
    deployment.home.write("gate", "");
    bystander.reply_to(&slow);
    assert!(bystander.unread.iter().all(|message| message["method"] != question["method"]));
    assert_eq!(result_json(&asker.converse("tools/call", ask("legacy-child", &question), &answer).1), answer);
}

#[test]
fn a_legacy_client_is_not_asked_what_it_did_not_declare() {
    let deployment = Deployment::new(&BIDIRECTIONAL, ALLOW);
    let (question, _) = elicitation();
    let mut peer = Peer::new(&deployment.sentinel, NEWEST_LEGACY);
    peer.capabilities = json!({});
    let mut peer = peer.greet();
    for (server, ..) in BIDIRECTIONAL {
        let id = peer.start("tools/call", ask(server, &question));
        let first = peer.take(|message| message.get("id").is_some());
        assert!(first["id"] == id && first.get("method").is_none(), "{server}: {first}");
        assert!(
            first["error"].is_object()
                || first["result"]["isError"] == true
                || result_json(&first["result"])["error"].is_object(),
            "{server}: {first}"
        );
    }
}
