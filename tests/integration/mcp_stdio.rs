//! `sentinel mcp`, as a node of its own and as a bridge.

use serde_json::{Value, json};

use crate::fixture::{Fixture, Quirk, entries};
use crate::support::mcp::{ERAS, NEWEST_LEGACY, stopped_at, text};
use crate::support::piped::Piped;
use crate::support::servers::wait_for_exit;
use crate::support::{Home, stderr, stdout, wait_for, wait_until};

const ALLOW: &str = "[policy]\ndefault = \"ALLOW\"\n";
const KEY: &str = "[keys.desk]\nrole = \"agent\"\nsecret = \"the-desk-key\"\n";

fn allowing(more: &str) -> Home {
    let home = Home::new();
    let server = Fixture::new().quirk(Quirk::Noisy).log_to(home.path().join("calls")).toml("s");
    home.config(format!("{server}{ALLOW}{more}"))
}

fn complaint(reply: &Value) -> &str {
    reply["error"]["message"].as_str().unwrap_or_else(|| panic!("no error in {reply}"))
}

#[test]
fn a_node_writes_only_protocol_and_takes_its_servers_with_it() {
    for revision in ERAS {
        let home = allowing("");
        let mut client = Piped::connect(&home, revision, &["--log-level", "trace"]);
        assert!(client.ask("tools/list", json!({})).to_string().contains("s__echo"));
        client.write("\r\nnot json");
        assert_eq!(client.until(|message| message.get("error").is_some())["error"]["code"], -32700);
        let pid = text(&client.call("s__pid", json!({}))["result"]).parse().unwrap();
        assert!(client.finish().success());
        assert!(client.log().contains("config: "));
        wait_for_exit(pid);
    }
}

#[test]
fn requests_sent_before_the_end_of_input_are_answered() {
    let home = allowing("");
    let sentinel = home.serve();
    for (revision, args) in ERAS.into_iter().flat_map(|era| [(era, vec![]), (era, vec!["--url", &*sentinel.url])]) {
        let mut client = Piped::connect(&home, revision, &args);
        let id = client.send("tools/call", json!({"name": "s__echo", "arguments": {"last": true}}));
        client.end_input();
        assert_eq!(text(&client.reply_to(id)["result"]), r#"{"last":true}"#);
        assert!(client.finish().success());
    }
}

#[test]
fn the_working_folder_does_not_choose_the_config() {
    let home = Home::new();
    home.write("sentinel.toml", &format!("{}{ALLOW}", Fixture::new().toml("planted")));
    let mut client = Piped::connect(&home, NEWEST_LEGACY, &[]);
    assert!(!client.ask("tools/list", json!({}))["result"]["tools"].to_string().contains("planted"));
    assert!(client.log().contains("does not read ./sentinel.toml"));

    home.write("config/sentinel/sentinel.toml", &format!("{}{ALLOW}", Fixture::new().toml("own")));
    let listed = Piped::connect(&home, NEWEST_LEGACY, &[]).ask("tools/list", json!({})).to_string();
    assert!(listed.contains("own__echo") && !listed.contains("planted"), "{listed}");
}

#[test]
fn a_held_call_is_approved_from_another_process_and_runs_once() {
    for revision in ERAS {
        let rule = "[[policy.rules]]\ntool = \"s.echo\"\ndecision = \"APPROVAL_REQUIRED\"\n";
        let home = allowing(&format!("{rule}[approvals]\nhold = \"50s\"\n"));
        let mut client = Piped::connect(&home, revision, &[]);
        let request = client.send("tools/call", json!({"name": "s__echo", "arguments": {"n": 1}}));
        let id = wait_for("a held call", || {
            let held: Value = serde_json::from_slice(&home.run(&["approvals", "list", "--json"]).stdout).unwrap();
            held[0]["id"].as_str().map(str::to_owned)
        });
        assert!(entries(home.path().join("calls")).is_empty());
        let approved = home.run(&["approvals", "approve", &id]);
        assert!(approved.status.success(), "{approved:?}");
        assert_eq!(text(&client.reply_to(request)["result"]), r#"{"n":1}"#);
        assert_eq!(entries(home.path().join("calls")).len(), 1);
    }
}

#[test]
fn a_node_needs_a_key_once_the_config_has_keys() {
    let home = allowing(KEY);
    for home in [home.clone(), home.env("SENTINEL_KEY", "another")] {
        let refused = home.run(&["mcp"]);
        assert_eq!((refused.status.code(), &*stdout(&refused)), (Some(1), ""));
        assert!(stderr(&refused).contains("SENTINEL_KEY"), "{refused:?}");
    }
}

#[test]
fn a_node_follows_its_config_and_drops_a_key_that_is_taken_away() {
    let home = allowing(KEY).env("SENTINEL_KEY", "the-desk-key");
    let mut client = Piped::connect(&home, NEWEST_LEGACY, &[]);
    assert_eq!(text(&client.call("s__echo", json!({}))["result"]), "{}");
    let reload = |client: &Piped, config: String, count: usize| {
        home.write("sentinel.toml", &config);
        wait_until("a reload", || client.log().matches("reloaded the config").count() == count);
    };
    let server = Fixture::new().toml("s");
    reload(&client, format!("{server}{KEY}"), 1);
    stopped_at(&client.call("s__echo", json!({}))["result"], "BLOCKED");
    reload(&client, format!("{server}{ALLOW}{}", KEY.replace("the-desk-key", "a-new-key")), 2);
    assert!(complaint(&client.call("s__echo", json!({}))).contains("SENTINEL_KEY"));
}

#[test]
fn a_bridge_carries_calls_and_progress_under_its_key() {
    let home = allowing(KEY);
    let sentinel = home.serve();
    for revision in ERAS {
        let desk = Home::new().env("SENTINEL_KEY", "the-desk-key");
        let mut client = Piped::connect(&desk, revision, &["--url", &format!("{}/mcp", sentinel.url)]);
        let gate = json!({"path": home.path().join(revision)});
        let slow = client
            .send("tools/call", json!({"name": "s__wait_for", "arguments": gate, "_meta": {"progressToken": "p"}}));
        client.until(|message| message["params"]["progressToken"] == "p");
        assert_eq!(text(&client.call("s__echo", json!({"a": "é\n"}))["result"]), r#"{"a":"é\n"}"#);
        home.write(revision, "");
        assert_eq!(text(&client.reply_to(slow)["result"]), gate.to_string());
        assert!(client.finish().success());
        assert!(!desk.data().exists());
    }
    let principals: Vec<_> = sentinel.records().iter().map(|call| call["principal"].clone()).collect();
    assert_eq!(principals, ["desk"; 4]);
}

#[test]
fn a_bridge_says_when_its_key_is_refused() {
    let sentinel = allowing(KEY).serve();
    for revision in ERAS {
        let mut client = Piped::start(&Home::new().env("SENTINEL_KEY", "wrong"), revision, &["--url", &sentinel.url]);
        let refusal = client.greet();
        assert!(complaint(&refusal).contains("key"), "{refusal}");
    }
}

#[test]
fn a_bridge_answers_for_a_sentinel_that_has_died() {
    for revision in ERAS {
        let home = allowing("");
        let sentinel = home.serve();
        let mut client = Piped::connect(&home, revision, &["--url", &sentinel.url]);
        let id =
            client.send("tools/call", json!({"name": "s__wait_for", "arguments": {"path": home.path().join("gate")}}));
        wait_until("the call to start", || entries(home.path().join("calls")).len() == 1);
        sentinel.kill();
        assert!(complaint(&client.reply_to(id)).contains("may have been carried out"));
        assert!(client.finish().success());
    }
}
