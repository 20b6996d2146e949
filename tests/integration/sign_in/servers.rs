//! Signing in to a server, and out again.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::json;

use super::{FINISH, Issuer, START, authorize, call, home_with, log_in, whoami};
use crate::fixture::MODERN;
use crate::support::mcp::{Client, text};
use crate::support::{assert_error_code, assert_fields, assert_mentions, column, data, http, id_of, stderr, stdout};

const KEYS: &str =
    "[keys]\nann = { role = 'agent', secret = 'key-of-ann' }\nbob = { role = 'agent', secret = 'key-of-bob' }\n";

#[test]
fn a_url_and_one_login_are_enough() {
    let issuer = Issuer::start();
    let sentinel = home_with(&issuer, "").serve();
    let refused = Client::connect(&sentinel, MODERN).call("s__whoami", json!({"held": true}));
    let advice =
        format!("This call has not run. Ask your user to run `sentinel login s`, or open {}/#/login/s,", sentinel.url);
    assert_mentions(text(&refused), &[&advice]);
    assert_eq!(column(&json!(sentinel.records()), "status"), ["FAILED"]);
    assert_mentions(stdout(&sentinel.home.run(&["servers"])), &["s: it needs a login; run `sentinel login s`"]);
    assert!(sentinel.home.run(&["check"]).status.success());

    let mut login =
        sentinel.home.command().args(["login", "s", "--no-browser"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(login.stdout.take().unwrap()).lines().map(Result::unwrap);
    let back = authorize(&lines.next().unwrap(), "ann");
    assert_mentions(
        http::request("GET", &back.replace("state=", "state=x"), &[], "").unwrap().body,
        &["still waiting"],
    );
    assert_mentions(http::request("GET", &back, &[], "").unwrap().body, &["Signed in to s"]);
    assert_eq!(lines.next().unwrap(), "Signed in to s. It has 5 tools.");
    assert!(login.wait().unwrap().success());
    assert_fields(&json!(issuer.state().codes[0]), json!({"resource": issuer.url, "scope": "read"}));

    sentinel.kill();
    let sentinel = sentinel.home.serve();
    assert_eq!(sentinel.execute("s.whoami", json!({})), "ann");
    assert_eq!(sentinel.execute("s.echo_token", json!({})), "***REDACTED***");
    assert_eq!(stdout(&sentinel.home.run(&["logout", "s"])), "Signed out of s.\n");
    assert!(issuer.state().refresh_tokens.is_empty());
    assert_mentions(&sentinel.propose("s.whoami", json!({}))["reason"], &["sentinel login s"]);
    assert_eq!(column(&data(sentinel.admin("{ changes { kind } }", json!({}))), "kind"), ["signed_out", "signed_in"]);
    let everything = stdout(&sentinel.home.run(&["audit", "export"])) + &sentinel.log();
    assert!(!everything.contains("canary") && !everything.contains("the-code"), "{everything}");
}

#[test]
fn the_address_can_be_pasted_with_no_server_running() {
    let issuer = Issuer::start();
    let home = home_with(&issuer, "oauth = { scopes = 'a b', params = { resource = '', audience = 'x' } }");
    let mut command = home.command();
    let mut login =
        command.args(["login", "s", "--no-browser"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(login.stdout.take().unwrap()).lines().map(Result::unwrap);
    write!(login.stdin.take().unwrap(), "\r\nnonsense\r\n {}\r\n", authorize(&lines.next().unwrap(), "ann")).unwrap();
    assert!(login.wait().unwrap().success());
    assert_fields(&json!(issuer.state().codes[0]), json!({"audience": "x", "scope": "a b"}));
    assert!(!issuer.state().codes[0].contains_key("resource"));
    assert_mentions(stdout(&home.run(&["call", "s.whoami"])), &["EXECUTED", "ann"]);
}

#[test]
fn a_login_is_finished_once_and_only_by_who_began_it() {
    let issuer = Issuer::start();
    let sentinel = home_with(&issuer, &format!("oauth.account = 'per-principal'\n{KEYS}")).serve();
    let back =
        json!({"to": authorize(data(sentinel.with_key("key-of-ann", START, json!({}))).as_str().unwrap(), "victim")});
    assert_error_code(&sentinel.with_key("key-of-bob", FINISH, back.clone()), "FORBIDDEN");
    assert_error_code(&sentinel.admin(FINISH, back.clone()), "FORBIDDEN");
    data(sentinel.with_key("key-of-ann", FINISH, back.clone()));
    assert_error_code(&sentinel.with_key("key-of-ann", FINISH, back), "NOT_FOUND");

    let shared = home_with(&issuer, KEYS).serve();
    assert_error_code(&shared.with_key("key-of-ann", START, json!({})), "FORBIDDEN");
    assert_error_code(&shared.admin(&START.replace("127.0.0.1:1", "elsewhere.test"), json!({})), "INVALID");
}

#[test]
fn each_principal_acts_as_its_own_account() {
    let issuer = Issuer::start();
    let sentinel = home_with(&issuer, &format!("oauth.account = 'per-principal'\n{KEYS}")).serve();
    log_in(&sentinel, "key-of-ann", "ann");
    assert_fields(&call(&sentinel, "key-of-bob", "s.whoami", json!({"held": 1})), json!({"finalStatus": "FAILED"}));
    log_in(&sentinel, "key-of-bob", "bob");
    log_in(&sentinel, &sentinel.admin_key, "approver");
    assert_eq!([whoami(&sentinel, "key-of-ann"), whoami(&sentinel, "key-of-bob")], ["ann", "bob"]);
    let held = call(&sentinel, "key-of-bob", "s.whoami", json!({"held": 1}));
    assert_eq!(sentinel.approve(&id_of(&held))["result"], "bob");
    assert_mentions(stdout(&sentinel.home.run(&["tools"])), &["s.only_ann", "s.only_bob"]);

    data(sentinel.with_key("key-of-ann", r#"mutation { logout(serverName: "s") { revoked } }"#, json!({})));
    assert_mentions(&call(&sentinel, "key-of-ann", "s.whoami", json!({}))["reason"], &["sentinel login s"]);
    assert_eq!(whoami(&sentinel, "key-of-bob"), "bob");
}

#[test]
fn the_local_agent_can_be_given_an_account_of_its_own() {
    let issuer = Issuer::start();
    let sentinel = home_with(&issuer, "oauth.account = 'per-principal'").serve();
    let whoami = || text(&Client::connect(&sentinel, MODERN).call("s__whoami", json!({}))).to_owned();
    assert_mentions(whoami(), &["`sentinel login s --local`"]);
    let mut login =
        sentinel.home.command().args(["login", "s", "--local", "--no-browser"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(login.stdout.take().unwrap()).lines().map(Result::unwrap);
    http::request("GET", &authorize(&lines.next().unwrap(), "ann"), &[], "").unwrap();
    assert!(login.wait().unwrap().success());
    assert_eq!(whoami(), "ann");
    assert_eq!(stdout(&sentinel.home.run(&["logout", "s", "--local"])), "Signed out of s.\n");
}

#[test]
fn a_challenge_may_first_come_with_a_call_and_may_ask_for_more() {
    let issuer = Issuer::start();
    issuer.state().lists_without_token = true;
    let sentinel = home_with(&issuer, "").serve();
    let reason = |tool: &str| sentinel.propose(tool, json!({}))["reason"].to_string();
    assert_mentions(reason("s.whoami"), &["sentinel login s"]);
    assert_eq!(sentinel.propose("s.whoami", json!({"held": 1}))["finalStatus"], "FAILED");
    log_in(&sentinel, &sentinel.admin_key, "ann");
    assert_mentions(reason("s.write"), &["more rights (write)", "sentinel login s"]);

    issuer.state().only_scope = Some("read".into());
    log_in(&sentinel, &sentinel.admin_key, "ann");
    assert_eq!(issuer.state().codes[1]["scope"], "read write");
    assert_mentions(reason("s.write"), &["cannot help"]);
    assert!(issuer.state().calls.is_empty());
    issuer.state().only_scope = None;
    log_in(&sentinel, &sentinel.admin_key, "ann");
    assert_eq!(sentinel.execute("s.write", json!({})), "ann");
}

#[test]
fn client_credentials_need_no_login() {
    let issuer = Issuer::start();
    let sentinel =
        home_with(&issuer, "oauth = { grant = 'client_credentials', client_id = 'machine', client_secret = 'a+b' }")
            .serve();
    assert_eq!(sentinel.execute("s.whoami", json!({})), "machine");
    issuer.state().access_tokens.clear();
    assert_eq!(sentinel.execute("s.whoami", json!({})), "machine");
    assert_eq!(issuer.state().issued, 2);
    assert_mentions(stderr(&sentinel.home.run(&["login", "s"])), &["needs no login"]);
}

#[test]
fn a_mistake_in_the_settings_is_named() {
    let issuer = Issuer::start();
    for (table, problem) in [
        ("oauth.client_secret = 'x'", "needs a `client_id`"),
        ("oauth.params.state = 'x'", "sets the parameter state itself"),
        ("oauth = {}\nheaders.Authorization = 'x'", "turns OAuth off"),
        ("oauth.acount = 'shared'", "did you mean `account`"),
    ] {
        assert_mentions(stderr(&home_with(&issuer, table).run(&["check"])), &["sentinel.toml:", problem]);
    }
}
