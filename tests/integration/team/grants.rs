//! One approval covers later calls, within its scope and its time.

use serde_json::json;

use super::{Team, config, home_with, secret, tools};
use crate::support::mcp::{Client, text};
use crate::support::{
    Sentinel, assert_error_code, assert_fields, assert_mentions, data, id_of, stderr, stdout, wait_until,
};

const SOURCES: &str = r#"grantSeconds: 3600, grantScope: {paths: ["/srv/app/src/**"]}"#;

#[track_caller]
fn give(sentinel: &Sentinel) -> String {
    let approved = data(sentinel.decide("kim", "approve", &sentinel.held("/srv/app/src/a"), SOURCES));
    assert_eq!(approved["finalStatus"], "EXECUTED");
    approved["grantId"].as_str().unwrap().into()
}

#[test]
fn it_covers_the_same_caller_tool_and_scope_until_it_is_revoked() {
    let sentinel = home_with("").serve();
    let (older, outside) = (sentinel.held("/srv/app/src/older"), sentinel.held("/srv/app/b"));
    let grant = give(&sentinel);
    sentinel.wait_for_status(&older, "EXECUTED");
    assert_eq!(sentinel.record(&outside)["status"], "PENDING");

    let later = sentinel.write("/srv/app/src/deep/b");
    assert_fields(
        &later,
        json!({"finalStatus": "EXECUTED", "reason": "Approved by a grant from kim", "result": "done"}),
    );
    for id in [id_of(&later), older] {
        assert_eq!(sentinel.show("eye", &id, "grantId reviewer"), json!({"grantId": grant, "reviewer": "kim"}));
    }
    let client = Client::new(&sentinel, "2025-06-18").with_key(&secret("bot")).greet();
    assert_eq!(text(&client.call("s__write", json!({"path": "/srv/app/src/c"}))), "done");

    sentinel.held("/srv/app/src/../c");
    assert_eq!(sentinel.write("/srv/app/src/.env")["finalStatus"], "BLOCKED");
    let inside = json!({"path": "/srv/app/src/a"});
    for (who, tool, args) in [("bot2", "write", &inside), ("bot", "delete", &inside), ("bot", "write", &json!({}))] {
        assert_eq!(sentinel.call(who, tool, args.clone())["finalStatus"], "PENDING", "{who} {tool} {args}");
    }

    assert_fields(
        &sentinel.grants(),
        json!([{"id": grant, "principal": "bot", "toolName": "s.write", "rule": "held", "grantedBy": ["kim"]}]),
    );
    assert_eq!(data(sentinel.ask("bot2", "{ grants { id } }")), json!([]));
    let revoke = |who| sentinel.ask(who, &format!("mutation {{ revokeGrant(id: \"{grant}\") }}"));
    assert_error_code(&revoke("eye"), "FORBIDDEN");
    assert_eq!([data(revoke("ann")), data(revoke("ann"))], [true, false]);
    sentinel.held("/srv/app/src/a");
    assert!(stdout(&sentinel.home.run(&["audit", "verify"])).starts_with("# ok"));
}

#[test]
fn its_default_scope_is_the_calls_own_and_its_time_ends_it() {
    let sentinel = home_with("").serve();
    let send = |text| sentinel.call("bot", "send", json!({"text": text}));
    sentinel.decide("kim", "approve", &id_of(&send("a")), "grantSeconds: 3600");
    assert_eq!(send("b")["finalStatus"], "EXECUTED");
    sentinel.decide("kim", "approve", &sentinel.held("/srv/a"), "grantSeconds: 3600");
    assert_eq!(sentinel.write("/srv/./a")["finalStatus"], "EXECUTED");
    assert_fields(
        &sentinel.grants(),
        json!([{"scope": {"paths": ["/srv/a"]}}, {"scope": {"summary": "any arguments"}}]),
    );

    sentinel.decide("kim", "approve", &sentinel.held("/srv/b"), "grantSeconds: 1");
    wait_until("the grant to end", || sentinel.write("/srv/b")["finalStatus"] == "PENDING");
}

#[test]
fn one_that_may_not_be_given_leaves_the_call_held() {
    for (terms, asked, why) in [
        ("", "grantSeconds: 28801", "from 1s to 8h"),
        ("", "grantSeconds: -1", "from 1s to 8h"),
        ("max_grant = '10m'\n[approvals]\nmax_grant = '1h'", "grantSeconds: 601", "from 1s to 10m"),
        ("[approvals]\nmax_grant = '0s'", "grantSeconds: 1", "is 0s"),
        ("quorum = 2", "grantSeconds: 1", "has a quorum"),
        ("", r#"grantSeconds: 1, grantScope: {paths: ["src/**"]}"#, "must start with"),
        ("", r#"grantSeconds: 1, grantScope: {hosts: ["a.test"]}"#, "has no URL"),
        ("", r#"grantSeconds: 1, grantScope: {path: ["/a"]}"#, "paths, hosts and commands"),
        ("", r#"grantScope: {paths: ["/a"]}"#, "needs grantSeconds"),
    ] {
        let sentinel = home_with(terms).serve();
        let id = sentinel.held("/srv/a");
        assert_mentions(&sentinel.decide("kim", "approve", &id, asked)["errors"], &["INVALID", why]);
        assert_eq!(sentinel.show("kim", &id, "status approvals"), json!({"status": "PENDING", "approvals": []}));
    }
}

#[test]
fn it_never_reaches_sentinels_own_files() {
    let sentinel = home_with("").serve();
    sentinel.decide("kim", "approve", &sentinel.held("/srv/a"), r#"grantSeconds: 60, grantScope: {paths: ["/**"]}"#);
    assert_eq!(sentinel.write("~/other")["finalStatus"], "EXECUTED");
    assert_eq!(sentinel.write("~/data/sentinel/admin.key")["finalStatus"], "BLOCKED");
    let config = sentinel.held("~/sentinel.toml");
    assert_mentions(sentinel.decide("kim", "approve", &config, "grantSeconds: 60"), &["Sentinel's own files"]);
    assert!(!sentinel.show("kim", &config, "preview { diffs { diff } }").to_string().contains("keys."));
}

#[test]
fn it_holds_on_every_replica_and_through_a_restart() {
    let home = home_with("");
    let (one, other) = (home.serve(), home.serve());
    let waiting = other.held("/srv/app/src/waiting");
    let grant = give(&one);
    other.wait_for_status(&waiting, "EXECUTED");
    assert_eq!(other.write("/srv/app/src/b")["finalStatus"], "EXECUTED");
    one.kill();
    let again = home.serve();
    assert_eq!(again.write("/srv/app/src/c")["finalStatus"], "EXECUTED");
    again.ask("kim", &format!("mutation {{ revokeGrant(id: \"{grant}\") }}"));
    other.held("/srv/app/src/d");
}

#[test]
fn a_change_of_its_rule_key_or_tool_ends_it_for_good() {
    let sentinel = home_with("").serve();
    let original = config(&sentinel.home, "");
    let wait_for_end = |why: &str| {
        wait_until(why, || data(sentinel.ask("eye", "{ changes { details } }")).to_string().contains(why));
        assert_eq!(sentinel.grants(), json!([]));
    };
    for (changed, why) in [
        (format!("{original}principals = ['bot*']\n"), "its rule has changed"),
        (original.replace(&secret("kim"), "another"), "the key kim has changed"),
        (original.replace("[keys.bot]", "[keys.other]"), "the key bot is no longer in the config"),
        (format!("{original}[approvals]\nmax_grant = '1m'\n"), "now shorter"),
    ] {
        give(&sentinel);
        sentinel.reload(&original.replace("'BLOCK'", "'BLOCK'\nreason = 'Another rule is no reason'"));
        assert_eq!(sentinel.write("/srv/app/src/b")["finalStatus"], "EXECUTED");
        sentinel.reload(&changed);
        wait_for_end(why);
        sentinel.reload(&original);
    }
    give(&sentinel);
    sentinel.home.listing("s", &tools("Another tool"));
    sentinel.ask("admin", r#"mutation { syncMcpTools(serverName: "s") { toolCount } }"#);
    wait_for_end("definition has changed");
}

#[test]
fn under_a_quorum_every_approver_must_ask_for_it() {
    let sentinel = home_with("quorum = 2\nmax_grant = '1h'").serve();
    let alone = sentinel.held("/srv/app/src/a");
    sentinel.decide("kim", "approve", &alone, "note: null");
    assert_fields(
        &data(sentinel.decide("lee", "approve", &alone, SOURCES)),
        json!({"finalStatus": "EXECUTED", "grantId": null}),
    );

    let leaked = sentinel.held("/srv/app/src/a");
    sentinel.decide("ann", "approve", &leaked, SOURCES);
    sentinel.reload(&config(&sentinel.home, "quorum = 2\nmax_grant = '1h'").replace(&secret("ann"), "replaced"));
    assert_eq!(data(sentinel.decide("lee", "approve", &leaked, SOURCES))["grantId"], json!(null));

    let both = sentinel.held("/srv/app/src/a");
    assert_mentions(sentinel.decide("kim", "approve", &both, SOURCES), &["PENDING", "asks for a grant of 1h"]);
    let waiting = sentinel.held("/srv/app/src/b");
    sentinel.decide("lee", "approve", &both, SOURCES);
    sentinel.wait_for_status(&waiting, "EXECUTED");
    assert_eq!(sentinel.write("/srv/app/src/c")["reason"], "Approved by a grant from kim, lee");
}

#[test]
fn the_command_line_gives_lists_and_revokes_one_with_no_server_running() {
    let home = home_with("");
    let run = |args: &[&str]| {
        let output = home.run(args);
        assert!(output.status.success(), "{args:?}: {}", stderr(&output));
        stdout(&output)
    };
    let hold = |path: &str| {
        run(&["call", "s.write", &format!("path=/srv/app/{path}"), "content=1"])
            .split_whitespace()
            .nth(1)
            .unwrap()
            .to_owned()
    };
    let [first, second, third] = ["a", "b", "c"].map(hold);
    let approved = run(&["approvals", "approve", &second[24..], &first[24..], "--for", "1h", "--paths", "/srv/app/**"]);
    assert_mentions(
        approved,
        &[&format!("EXECUTED  {first}"), &format!("EXECUTED  {second}"), "may call s.write with paths /srv/app/**"],
    );
    assert_mentions(run(&["approvals", "show", &third[24..]]), &["EXECUTED", "Grant:", r#""content":"1""#]);
    let listed = run(&["grants"]);
    let id = listed.lines().nth(1).unwrap().split(' ').next().unwrap();
    assert_mentions(run(&["grants", "revoke", &id[28..]]), &[id]);
    assert_mentions(run(&["grants", "list"]), &["no grants"]);
}
