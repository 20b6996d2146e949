//! Renewing tokens, without ever using a refresh token twice or running a call twice.

use serde_json::json;

use super::{Issuer, call, home_with, log_in, whoami};
use crate::support::rig::{attempt, proposal, simultaneously};
use crate::support::{Sentinel, assert_fields, assert_mentions, wait_until};

fn signed_in(issuer: &Issuer) -> Sentinel {
    let sentinel = home_with(issuer, "").serve();
    log_in(&sentinel, &sentinel.admin_key, "ann");
    sentinel
}

#[test]
fn many_callers_on_two_nodes_cause_one_refresh() {
    let issuer = Issuer::start();
    let first = signed_in(&issuer);
    let second = first.home.serve();
    second.ready("s");
    for round in 1..=3 {
        issuer.state().access_tokens.clear();
        let users = simultaneously(12, |place| whoami([&first, &second][place % 2], &first.admin_key));
        assert!(users.iter().all(|user| user == "ann"));
        let state = issuer.state();
        assert_eq!((state.refreshes, state.calls.len()), (round, round * 12));
    }
}

#[test]
fn a_token_is_renewed_before_it_expires() {
    let issuer = Issuer::start();
    issuer.state().lifetime = Some(1.0);
    let sentinel = signed_in(&issuer);
    wait_until("two refreshes", || whoami(&sentinel, &sentinel.admin_key) == "ann" && issuer.state().refreshes >= 2);
}

#[test]
fn a_token_that_still_works_is_used_while_the_issuer_hangs() {
    let issuer = Issuer::start();
    issuer.state().lifetime = Some(10.0);
    let sentinel = signed_in(&issuer);
    issuer.state().holds_refreshes = true;
    wait_until("a refresh", || whoami(&sentinel, &sentinel.admin_key) == "ann" && issuer.state().held_refreshes == 1);
    issuer.release_refreshes();
}

#[test]
fn a_call_is_sent_again_only_after_a_challenge_and_only_once() {
    let issuer = Issuer::start();
    let sentinel = signed_in(&issuer);
    assert_eq!(sentinel.propose("s.backend", json!({}))["finalStatus"], "FAILED");
    assert_eq!(issuer.state().calls, ["backend"]);
    assert_eq!(issuer.state().refreshes, 0);

    issuer.state().refuses_every_token = true;
    for _ in 0..3 {
        assert_mentions(
            &sentinel.propose("s.whoami", json!({}))["reason"],
            &["refused a new token", "sentinel login s"],
        );
    }
    assert_eq!(issuer.state().refreshes, 1);
}

#[test]
fn an_outage_keeps_the_login_and_a_refusal_ends_it() {
    let issuer = Issuer::start();
    let sentinel = signed_in(&issuer);
    issuer.state().access_tokens.clear();
    issuer.state().is_down = true;
    let failed = call(&sentinel, &sentinel.admin_key, "s.whoami", json!({}));
    assert_fields(&failed, json!({"finalStatus": "FAILED"}));
    assert_mentions(&failed["reason"], &["try again later"]);
    issuer.state().is_down = false;
    assert_eq!(whoami(&sentinel, &sentinel.admin_key), "ann");

    issuer.state().access_tokens.clear();
    issuer.state().refresh_tokens.clear();
    let reason = sentinel.propose("s.whoami", json!({}))["reason"].to_string();
    assert_mentions(&reason, &["invalid_grant", "sentinel login s"]);
    assert!(!reason.contains("canary"), "{reason}");
    assert_mentions(&sentinel.propose("s.whoami", json!({}))["reason"], &["This call has not run"]);
}

/// Stops a node in the middle of a refresh, and has the next one call.
fn interrupted(stop: impl Fn(&Sentinel, &Issuer)) {
    let issuer = Issuer::start();
    let sentinel = signed_in(&issuer);
    issuer.state().access_tokens.clear();
    issuer.state().holds_refreshes = true;
    std::thread::scope(|scope| {
        scope.spawn(|| attempt(&sentinel, &proposal("s.whoami", &json!({}))));
        wait_until("the refresh to begin", || issuer.state().held_refreshes == 1);
        stop(&sentinel, &issuer);
    });
    let next = sentinel.home.serve();
    assert_eq!(whoami(&next, &next.admin_key), "ann");
    assert_eq!(issuer.state().refreshes, 1);
}

#[test]
fn the_next_node_takes_over_the_refresh_of_one_that_was_killed() {
    interrupted(|sentinel, issuer| {
        sentinel.kill();
        issuer.release_refreshes();
    });
}

#[test]
fn a_shutdown_lets_a_refresh_finish() {
    interrupted(|sentinel, issuer| {
        sentinel.signal(rustix::process::Signal::TERM);
        wait_until("the shutdown to begin", || sentinel.log().contains("stopping"));
        issuer.release_refreshes();
        assert!(sentinel.wait().success());
    });
}
