//! History of sessions, grants and changes of the config.

use serde_json::json;

use super::{Team, config, home_with, secret};
use crate::support::mcp::Client;
use crate::support::rig::Rig;
use crate::support::{assert_mentions, column, data, stderr, stdout, wait_until};

#[test]
fn calls_are_found_by_their_client_and_session() {
    let sentinel = Rig::new().serve();
    for calls in [1, 2] {
        let client = Client::connect(&sentinel, "2025-06-18");
        (0..calls).for_each(|_| drop(client.call("t__echo", json!({}))));
    }
    sentinel.propose("t.echo", json!({"__client": "script", "__session": "nightly"}));
    let find = |filter: &str| {
        data(sentinel.admin(
            &format!("{{ toolCalls({filter}) {{ calls {{ client session }} total {{ count complete }} }} }}"),
            json!({}),
        ))
    };
    let all = find("limit: 9")["calls"].clone();
    assert_eq!(all[0], json!({"client": "script", "session": "nightly"}));
    assert_eq!(
        find(&format!("session: {}, limit: 1", all[1]["session"]))["total"],
        json!({"count": 2, "complete": true})
    );
    assert_eq!(find(&format!("client: {}", all[1]["client"]))["total"]["count"], 3);

    let list = |limit| {
        sentinel.home.run(&["audit", "list", "--session", all[1]["session"].as_str().unwrap(), "--limit", limit])
    };
    assert_mentions(stderr(&list("1")), &["There are more"]);
    assert_eq!((stdout(&list("2")).lines().count(), &*stderr(&list("2"))), (3, ""));
    assert!(stdout(&sentinel.home.run(&["audit", "verify"])).starts_with("# ok"));
}

#[test]
fn config_changes_refusals_and_grants_are_in_history_without_secrets() {
    let home = home_with("");
    let sentinel = home.serve();
    let kinds =
        |sentinel: &crate::support::Sentinel| column(&data(sentinel.ask("eye", "{ changes { kind } }")), "kind");
    sentinel.decide("kim", "approve", &sentinel.held("/a"), "grantSeconds: 3600");
    sentinel.reload(&config(&home, "").replace(&secret("ann"), "a-new-secret"));
    home.write("sentinel.toml", &config(&home, "quorum = 0"));
    wait_until("the refusal", || kinds(&sentinel) == ["config_refused", "config_changed", "grant_given"]);
    sentinel.terminate();

    home.write("sentinel.toml", &config(&home, "[approvals]\nexpire = '1h'"));
    let sentinel = home.serve();
    wait_until("the change that was made meanwhile", || kinds(&sentinel).len() == 4);
    let listed = stdout(&home.run(&["audit", "changes"]));
    assert_mentions(
        &listed,
        &[
            "bot got a grant for s.write (by kim)",
            "changed keys.ann.secret",
            "at least 1",
            r#"added approvals.expire = "1h""#,
        ],
    );
    let exported = stdout(&home.run(&["audit", "export"]));
    assert!(
        exported.contains("config_changed") && !exported.contains("a-new-secret") && !exported.contains(&secret("ann"))
    );
}

#[test]
fn hits_add_up_to_the_calls_in_history() {
    let sentinel = home_with("[[policy.rules]]\nid = 'held'\ntool = 's.*'\ndecision = 'ALLOW'").serve();
    sentinel.held("/a");
    sentinel.call("bot", "unknown", json!({}));
    let reply = sentinel.ask("eye", "{ blockedBeforeRules policyRules { number serverName hits } }");
    let hits = Vec::from_iter(
        reply["data"]["policyRules"].as_array().unwrap().iter().map(|rule| rule["hits"].as_f64().unwrap()),
    );
    assert_eq!(
        (&hits[..3], hits.iter().sum::<f64>() + reply["data"]["blockedBeforeRules"].as_f64().unwrap()),
        (&[0.0, 1.0, 0.0][..], 2.0)
    );
}
