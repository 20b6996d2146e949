//! `key new`, and the console's one-time link.

use ring::hmac;
use serde_json::{Value, json};

use super::{fails, json_of};
use crate::support::rig::simultaneously;
use crate::support::{Home, Sentinel, assert_mentions, data, stderr, stdout};

fn viewer(sentinel: &Sentinel, key: &str) -> Value {
    data(sentinel.with_key(key, "{ viewer { name role } }", json!({})))
}

fn status_with(sentinel: &Sentinel, key: &str) -> u16 {
    sentinel.get("/metrics", &[("Authorization", &format!("Bearer {key}"))]).status
}

fn link_token(sentinel: &Sentinel) -> String {
    let log = sentinel.log();
    log.split_once(&format!("{}/#login=", sentinel.url)).unwrap().1.lines().next().unwrap().to_owned()
}

fn log_in(sentinel: &Sentinel, token: &str) -> crate::support::http::Response {
    sentinel.post("/console/login", &[], &json!({"token": token}).to_string())
}

#[test]
fn a_new_key_works_once_its_table_is_in_the_config() {
    let home = Home::new();
    let made = home.run(&["key", "new", "on call", "--role", "Approver"]);
    let key = stderr(&made).split_whitespace().find(|word| word.starts_with("snt_")).unwrap().to_owned();
    assert!(!stdout(&made).contains(&key), "the key would end up in the config");
    let agent = json_of(&home, &["key", "new", "ci"]);

    let sentinel = home.config(stdout(&made) + agent["config"].as_str().unwrap()).serve();
    assert_eq!(viewer(&sentinel, &key), json!({"name": "on call", "role": "approver"}));
    assert_eq!(viewer(&sentinel, agent["key"].as_str().unwrap()), json!({"name": "ci", "role": "agent"}));
    assert_eq!(status_with(&sentinel, agent["sha256"].as_str().unwrap()), 401);
}

#[test]
fn a_key_needs_a_usable_name_and_role() {
    let home = Home::new();
    assert_mentions(fails(&home, &["key", "new", "admin"]), &["Sentinel's own"]);
    assert_mentions(fails(&home, &["key", "new", "a\nb"]), &["printable"]);
    assert_mentions(fails(&home, &["key", "new", "a", "--role", "root"]), &["agent, approver or admin"]);
}

#[test]
fn the_link_works_once_and_its_key_stands_in_for_the_admin_key() {
    let sentinel = Home::new().serve();
    let token = link_token(&sentinel);
    assert_eq!(status_with(&sentinel, &token), 401);
    assert_eq!(log_in(&sentinel, &token[1..]).status, 401);
    assert_eq!(sentinel.post("/console/login", &[], "not JSON").status, 401);

    let (taken, refused): (Vec<_>, Vec<_>) =
        simultaneously(8, |_| log_in(&sentinel, &token)).into_iter().partition(|response| response.status == 200);
    assert_eq!(taken.len(), 1);
    assert_mentions(&refused[0].body, &["has been used", "admin.key"]);
    assert_eq!(taken[0].header("cache-control"), Some("no-store"));
    let key = taken[0].json()["key"].as_str().unwrap().to_owned();
    assert_eq!(viewer(&sentinel, &key), json!({"name": "admin", "role": "admin"}));
    assert!(
        key != sentinel.admin_key && !sentinel.log().contains(&key) && !sentinel.log().contains(&sentinel.admin_key)
    );
}

#[test]
fn the_links_key_works_on_another_node_and_ends_with_the_admin_key() {
    let home = Home::new();
    let (first, second) = (home.serve(), home.serve());
    assert_eq!(log_in(&second, &link_token(&first)).status, 401);
    let key = log_in(&first, &link_token(&first)).json()["key"].as_str().unwrap().to_owned();
    assert_eq!(status_with(&second, &key), 200);
    assert_eq!(status_with(&home.env("SENTINEL_ADMIN_KEY", "another-admin-key-altogether").serve(), &key), 401);
}

#[test]
fn the_links_key_expires_and_cannot_be_prolonged() {
    let sentinel = Home::new().serve();
    let signer = hmac::Key::new(hmac::HMAC_SHA256, sentinel.admin_key.as_bytes());
    let key = |stated: i64, signed: i64| {
        let signature = hmac::sign(&signer, format!("console until {signed:016x}").as_bytes());
        format!("snt_{stated:016x}{}", hex::encode(&signature.as_ref()[..24]))
    };
    let (past, future) = (1_000, i64::MAX);
    let statuses = [key(future, future), key(past, past), key(future, past)].map(|key| status_with(&sentinel, &key));
    assert_eq!(statuses, [200, 401, 401]);
}
