//! `[approvals.webhook]`.

use base64::prelude::*;
use ring::hmac;
use serde_json::json;

use super::receiver::{Post, Receiver};
use super::{fails, json_of, rig_with};
use crate::support::rig::{RULES, Rig};
use crate::support::{Home, assert_fields, assert_mentions, id_of};

fn table(receiver: &Receiver, keys: &str) -> String {
    format!("[approvals.webhook]\nurl = '{}'\n{keys}\n", receiver.url())
}

#[track_caller]
fn assert_signed(post: &Post, secret: &[u8]) {
    let signed = format!("{}.{}.{}", post.headers["webhook-id"], post.headers["webhook-timestamp"], post.body);
    let signature = BASE64_STANDARD.decode(post.headers["webhook-signature"].strip_prefix("v1,").unwrap()).unwrap();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret), signed.as_bytes(), &signature).unwrap();
}

fn notified(receiver: &Receiver) -> Vec<String> {
    receiver.answered(200).iter().map(|post| post.headers["webhook-id"].clone()).collect()
}

#[test]
fn each_held_call_is_announced_once_with_a_signature_and_a_link() {
    let receiver = Receiver::start();
    let rig = rig_with(&table(&receiver, "secret = 'a shared secret'"));
    let (other, sentinel) = (rig.serve(), rig.serve());
    sentinel.execute("t.echo", json!({"word": "PENDING"}));
    sentinel.propose("t.echo", json!({"blocked": 1}));
    let id = sentinel.hold("t.echo", json!({"held": 1, "password": "hunter2hunter2"}));

    let (post, link) = (receiver.wait_for(&id), format!("{}/#/approvals/{id}", sentinel.url));
    assert_signed(&post, b"a shared secret");
    assert_eq!(post.headers["content-type"], "application/json");
    assert_fields(
        &post.json(),
        json!({
            "text": format!("Approval needed: local asks to call t.echo. <{link}|Review>"),
            "data": {"call": id, "tool": "t.echo", "principal": "local", "url": link},
        }),
    );
    assert!(post.body.contains("Ask first") && !post.body.contains("hunter2"), "{}", post.body);
    let next = other.hold("t.echo", json!({"held": 2}));
    receiver.wait_for(&next);
    assert_eq!(notified(&receiver), [id, next]);
}

#[test]
fn what_an_agent_or_a_server_wrote_is_never_markup() {
    let (receiver, home) = (Receiver::start(), Home::new());
    let args = home.listing("s", &[json!({"name": "<!channel>&\u{202e}", "inputSchema": {"type": "object"}})]);
    let keys =
        format!("secret = 'whsec_{}'\nconsole_url = 'http://localhost:1/s/'", BASE64_STANDARD.encode([0, 255, 7]));
    let sentinel = home
        .config(format!("[servers.s]\ncommand = '/bin/sh'\nargs = {args}\n{}{RULES}", table(&receiver, &keys)))
        .serve();
    let id =
        sentinel.hold("s.<!channel>&\u{202e}", json!({"held": format!("<!here>\u{202e}{}", "long ".repeat(2000))}));

    let post = receiver.wait_for(&id);
    assert_signed(&post, &[0, 255, 7]);
    assert!(!post.body.contains('\u{202e}'));
    let (message, link) = (post.json(), format!("<http://localhost:1/s/#/approvals/{id}|"));
    assert_mentions(message["text"].as_str().unwrap(), &[r"s.&lt;!channel&gt;&amp;\u202e", &link]);
    assert_mentions(&message["blocks"], &["<!here>"]);
    for block in message["blocks"].as_array().unwrap() {
        let text = block["text"]["text"].as_str().unwrap();
        assert!(block["text"]["type"] == "plain_text" || text == format!("{link}Review in Sentinel>"), "{block}");
        assert!((1..=3000).contains(&text.chars().count()), "Slack takes no such section: {block}");
    }
}

#[test]
fn after_an_outage_and_a_crash_only_the_calls_that_still_wait_are_announced() {
    let receiver = Receiver::start();
    let rig = rig_with(&table(&receiver, ""));
    let sentinel = rig.serve();
    receiver.answer(500);
    let [decided, waiting] = [1, 2].map(|number| sentinel.hold("t.echo", json!({"held": number})));
    receiver.wait_for_answers(500, 2);
    sentinel.deny(&decided);
    sentinel.kill();

    let _restarted = rig.serve();
    receiver.answer(200);
    assert!(!receiver.wait_for(&waiting).headers.contains_key("webhook-signature"));
    assert_eq!(notified(&receiver), [waiting]);
}

#[test]
fn a_notice_that_is_refused_outright_holds_up_no_other() {
    let receiver = Receiver::start();
    let sentinel = rig_with(&table(&receiver, "")).serve();
    receiver.answer(400);
    sentinel.hold("t.echo", json!({"held": 1}));
    receiver.wait_for_answers(400, 1);
    receiver.answer(200);
    let next = sentinel.hold("t.echo", json!({"held": 2}));
    receiver.wait_for(&next);
    assert_eq!(notified(&receiver), [next]);
}

#[test]
fn a_new_webhook_skips_the_past_and_is_called_from_a_command_with_no_server_running() {
    let (receiver, rig) = (Receiver::start(), Rig::new());
    json_of(&rig.home, &["call", "t.echo", r#"{"held": 1}"#]);
    let rig = rig.configured(&(table(&receiver, "") + RULES));
    let id = id_of(&json_of(&rig.home, &["call", "t.echo", r#"{"held": 2}"#]));
    receiver.wait_for(&id);
    assert_eq!(notified(&receiver), [id]);

    let rig = rig.configured(&table(&receiver, "secret = 'whsec_!'"));
    assert_mentions(fails(&rig.home, &["check"]), &["sentinel.toml", "not base64"]);
}

#[test]
fn a_receiver_can_ask_for_a_pause_or_for_no_more_notices_and_a_bare_secret_is_warned_of() {
    let (receiver, audit) = (Receiver::start(), Receiver::start());
    let rig = rig_with(&format!("{}[audit]\nurl = '{}'\n", table(&receiver, "secret = 'bare'"), audit.url()));
    let sentinel = rig.serve();
    assert_mentions(sentinel.log(), &["does not start with whsec_"]);
    receiver.answer(429);
    sentinel.hold("t.echo", json!({"held": 1}));
    receiver.wait_for_answers(429, 1);
    receiver.answer(410);
    receiver.wait_for_answers(410, 1);
    assert!((receiver.answered(410)[0].at - receiver.answered(429)[0].at).as_secs() >= 2);
    audit.wait_for(&sentinel.hold("t.echo", json!({"held": 2})));
    // A shutdown delivers whatever is still due.
    sentinel.terminate();
    assert_eq!(receiver.answered(410).len(), 1);
}
