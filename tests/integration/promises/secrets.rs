//! Secrets reach the tool and the approver, and nothing else.

use serde_json::json;

use crate::config::refusal;
use crate::support::rig::Rig;
use crate::support::{assert_mentions, id_of};

#[test]
fn redaction_goes_by_whole_words_and_token_shapes_at_any_depth() {
    let rig = Rig::new();
    let sentinel = rig.serve();
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let args = json!({"keyword": "plain", "deep": [{"apiKey": "first-secret", "db_password": "second-secret"}],
                      "note": format!("use {token} here")});
    let decision = sentinel.propose("t.echo", args.clone());
    assert_eq!(decision["result"], args.to_string());

    let (record, hidden) = (sentinel.record(&id_of(&decision)), "***REDACTED***");
    assert_eq!(
        record["argsRedacted"],
        json!({"keyword": "plain", "deep": [{"apiKey": hidden, "db_password": hidden}],
               "note": format!("use {hidden} here")})
    );
    assert!(!record.to_string().contains("-secret") && !record.to_string().contains(&token), "{record}");
    assert_eq!(rig.received(), [args]);
}

#[test]
fn a_node_with_another_secret_key_says_so_and_does_not_start() {
    let rig = Rig::new();
    let id = rig.serve().hold("t.echo", json!({"held": 1}));
    let said = refusal(&rig.home.clone().env("SENTINEL_SECRET_KEY", "ab".repeat(32)));
    assert_mentions(said, &["secret key is not the one", "SENTINEL_SECRET_KEY"]);
    assert_eq!(rig.serve().approve(&id)["finalStatus"], "EXECUTED");
}

#[test]
fn a_restored_database_without_its_key_gets_no_new_key() {
    let rig = Rig::new();
    let id = rig.serve().hold("t.echo", json!({"held": 1}));
    let (key, moved) = (rig.home.data().join("secret.key"), rig.home.path().join("moved"));
    std::fs::rename(&key, &moved).unwrap();
    assert_mentions(refusal(&rig.home), &["secret.key is missing", "SENTINEL_SECRET_KEY"]);
    assert!(!key.exists());
    std::fs::rename(&moved, &key).unwrap();
    assert_eq!(rig.serve().approve(&id)["finalStatus"], "EXECUTED");
}
