//! Matchers in a config file, and what the commands show of them.

use serde_json::json;

use super::{home_with, no_secrets, rule, server};
use crate::fixture::Fixture;
use crate::support::mcp::{Client, NEWEST_LEGACY};
use crate::support::{Home, assert_fields, assert_mentions, data, id_of, stderr, stdout};

#[test]
fn a_block_finds_its_path_in_any_tool_and_the_record_names_it() {
    let sentinel = home_with(&(no_secrets() + &rule("tool = '*'", "ALLOW"))).serve();
    for (tool, args, target) in [
        ("s.read_many", json!({"paths": ["a", "b/.env"]}), "path in paths[1]: b/.env"),
        ("s.move", json!({"source": "a", "destination": ".env"}), "path in destination: .env"),
        ("s.run", json!({"command": "cat .env"}), "path in command: .env"),
    ] {
        let blocked = sentinel.propose(tool, args);
        assert_fields(&blocked, json!({"finalStatus": "BLOCKED", "policyCitations": ["no-secrets"]}));
        let query = "query($id: String!) { toolCall(id: $id) { decision { target } } }";
        assert_eq!(data(sentinel.admin(query, json!({"id": id_of(&blocked)})))["decision"]["target"], target);
    }
    assert_eq!(sentinel.propose("s.ask", json!({"text": ".env"}))["finalStatus"], "EXECUTED");
}

#[test]
fn relative_paths_start_at_the_root_and_relative_patterns_at_the_config() {
    let home = home_with(&format!("root = 'app'\n{}", rule("tool = '*'\npaths = './app/'", "ALLOW")));
    home.write("app/a", "");
    std::os::unix::fs::symlink("..", home.path().join("app/up")).unwrap();
    let sentinel = home.serve();
    let statuses = ["a", "~/app/a", "../a", "up/a"]
        .map(|path| sentinel.propose("s.read", json!({"path": path}))["finalStatus"].clone());
    assert_eq!(statuses, ["EXECUTED", "EXECUTED", "BLOCKED", "BLOCKED"]);
}

#[test]
fn a_link_made_while_a_call_is_held_is_seen_at_approval() {
    let home = home_with(&(no_secrets() + &rule("tool = '*'", "APPROVAL_REQUIRED")));
    let (sentinel, notes) = (home.serve(), home.path().join("notes"));
    let id = sentinel.hold("s.read", json!({"path": notes}));
    std::os::unix::fs::symlink(".env", notes).unwrap();
    assert_eq!(sentinel.approve(&id)["finalStatus"], "BLOCKED");
}

#[test]
fn resource_uris_count_as_paths() {
    let rules = rule("resource = '*'\npaths = '**/.env'", "BLOCK") + &rule("resource = '*'", "ALLOW");
    let home = Home::new().config(Fixture::new().featured("s").toml("s") + &rules);
    let decision =
        |uri| stdout(&home.run(&["policy", "explain", "--kind", "resource", uri])).lines().last().unwrap().to_owned();
    assert_mentions(decision("file:///app/x/../%2Eenv"), &["BLOCK"]);
    assert_mentions(decision("file:///app/a"), &["ALLOW"]);
}

#[test]
fn principals_are_named_by_key_or_by_group() {
    let secret = |name: &str| format!("the-long-enough-secret-of-{name}");
    let key =
        |name, groups| format!("[keys.{name}]\nrole = 'agent'\nsecret = '{}'\ngroups = [{groups}]\n", secret(name));
    let keys = key("ann", "") + &key("bo", "'dba'") + &key("cy", "'dba'") + &key("ci", "");
    let sentinel =
        home_with(&(keys + &rule("tool = 's.ask'\nprincipals = ['ann', 'group:dba', '!cy']", "ALLOW"))).serve();
    let query = "mutation { proposeToolCall(tool: \"s.ask\", args: {}) { finalStatus } }";
    let status = |name| data(sentinel.with_key(&secret(name), query, json!({})))["finalStatus"].clone();
    assert_eq!(["ann", "bo", "cy", "ci"].map(status), ["EXECUTED", "EXECUTED", "BLOCKED", "BLOCKED"]);
    sentinel.ready("s");
    let is_offered = |name| {
        Client::new(&sentinel, NEWEST_LEGACY).with_key(&secret(name)).greet().tool_names().contains(&"s__ask".into())
    };
    assert_eq!(["bo", "ci"].map(is_offered), [true, false]);
}

#[test]
fn the_config_corrects_which_arguments_hold_targets() {
    let tools = "[[tools]]\ntool = 's.ask'\nsql_args = ['text']\n[[tools]]\ntool = 's.move'\npath_args = 'source'\n";
    let home = home_with(&format!(
        "{tools}{}{}{}",
        no_secrets(),
        rule("tool = '*'\nsql = 'write'", "BLOCK"),
        rule("tool = '*'", "ALLOW")
    ));
    let sentinel = home.serve();
    assert_eq!(sentinel.propose("s.ask", json!({"text": "DELETE FROM t"}))["finalStatus"], "BLOCKED");
    assert_eq!(sentinel.propose("s.move", json!({"source": "a", "destination": ".env"}))["finalStatus"], "EXECUTED");
    assert_mentions(stdout(&home.run(&["tools"])), &["sql: text", "path: source\n", "path: paths[*]", "url: url"]);
}

#[test]
fn a_mistake_stops_the_config_at_its_line() {
    for (toml, line, advice) in [
        (rule("tool = '*'\npaths = [\n'/a',\n'.env',\n]", "BLOCK"), 8, "write `**/.env`"),
        (rule("tool = '*'\nhosts = 'https://docs.rs'", "ALLOW"), 6, "the host alone"),
        (rule("tool = '*'\ncommands = ['a; b']", "ALLOW"), 6, "write one command"),
        (rule("tool = '*'\nsql = ['select']", "ALLOW"), 6, "write read, write, schema or other"),
        (rule("tool = '*'\npaths = ['${UNSET}/a']", "ALLOW"), 6, "UNSET"),
        ("[[tools]]\ntool = 's.*'\npath_args = ['a..b']\n".into(), 6, "files[*].name"),
        ("[[masks]]\nfind = ['phones']\n".into(), 5, "secrets, emails or cards"),
        ("[[masks]]\npatterns = ['(a']\n".into(), 5, "unclosed group"),
        ("[[policy.tests]]\nexpect = 'BLOCK'\n".into(), 4, "one `tool`"),
    ] {
        let refused = home_with(&toml).run(&["check"]);
        assert!(!refused.status.success(), "{toml}");
        assert_mentions(stderr(&refused), &[&format!("sentinel.toml:{line}:"), advice]);
    }
}

#[test]
fn explain_shows_the_targets_and_follows_the_config_that_it_is_given() {
    let home = home_with(&rule("tool = '*'", "ALLOW"));
    let _sentinel = home.serve();
    let other = home.write("other.toml", &(server(&home) + &no_secrets()));
    let call = ["policy", "explain", "s.read_many", r#"{"paths": ["/a/b", "/a/x/../.env"]}"#];
    assert_mentions(stdout(&home.run(&call)), &["ALLOW  s.read_many", "path in paths[0]: /a/b"]);
    let explained = stdout(&home.run(&[&call[..], &["--config", other.to_str().unwrap()]].concat()));
    assert_mentions(
        explained,
        &[
            "paths [**/.env*]",
            "    path in paths[0]",
            "* path in paths[1]: /a/x/../.env  (read as /a/.env)",
            "BLOCK  s.read_many",
        ],
    );
}

#[test]
fn replay_uses_the_candidates_matchers() {
    let home = home_with(&rule("tool = '*'", "ALLOW"));
    let sentinel = home.serve();
    for text in ["a", ".env"] {
        sentinel.propose("s.ask", json!({"text": text}));
    }
    home.write(
        "next.toml",
        &format!("[[tools]]\ntool = 's.ask'\npath_args = 'text'\n{}{}", no_secrets(), rule("tool = '*'", "ALLOW")),
    );
    assert_mentions(
        stdout(&home.run(&["policy", "replay", "next.toml"])),
        &["ALLOW -> BLOCK", "2 calls replayed: 1 would be"],
    );
}
