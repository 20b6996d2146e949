//! Attempts to get something to a server, or from it, that the rules did not see.

use serde_json::{Value, json};

use super::{ALLOW, Deployment, KEYS, elicitation, key_tables, result_json};
use crate::fixture::{Fixture, MODERN, Quirk, entries};
use crate::support::mcp::{NEWEST_LEGACY, stopped_at};
use crate::support::peer::Peer;
use crate::support::{Home, assert_fields, assert_mentions, data, wait_until};

const SERVER: super::Kind = ("s", NEWEST_LEGACY, None);

fn rule(subject: &str, decision: &str) -> String {
    format!("[[policy.rules]]\n{subject}\ndecision = \"{decision}\"\n")
}

/// A server whose tool `read` has these properties.
fn with_tool(properties: Value, rules: &str) -> Deployment {
    let home = Home::new();
    let tool = json!({"name": "read", "inputSchema": {"type": "object", "properties": properties}});
    home.write("s.json", &json!({"tools": [tool]}).to_string());
    Deployment::within(home, &[SERVER], rules)
}

#[test]
fn an_argument_that_the_tool_does_not_declare_permits_nothing() {
    let rules = rule("tool = '*'\nwhen = \"has(args.path) && args.path.under('/srv')\"", "ALLOW");
    let deployment = with_tool(json!({"paths": {"type": "array"}}), &rules);
    let (sentinel, sent) = (&deployment.sentinel, json!({"path": "/srv/a", "paths": ["/etc/passwd"]}));
    let refused = sentinel.propose("s.read", sent.clone());
    assert_eq!(refused["finalStatus"], "BLOCKED");
    assert_mentions(&refused["reason"], &["does not declare the argument path"]);
    assert_eq!(deployment.received("s", "tools/call").len(), 0);
    assert_eq!(sentinel.propose("s.echo", sent.clone())["finalStatus"], "EXECUTED");

    let explain = "query($args: JSON!) { explainToolCall(tool: \"s.read\", args: $args) { reason } }";
    assert_eq!(data(sentinel.admin(explain, json!({"args": sent})))["reason"], refused["reason"]);
    let replay = "query($policy: JSON!) { replayPolicy(policy: $policy) { examined findings { decision } } }";
    let same = json!({"rules": [{"tool": "*", "when": "has(args.path)", "decision": "allow"}]});
    assert_eq!(data(sentinel.admin(replay, json!({"policy": same}))), json!({"examined": 2, "findings": []}));
}

#[test]
fn a_nested_key_in_another_case_is_blocked() {
    let rules = rule("tool = '*'\nwhen = \"args.opts.path.under('/ok')\"", "ALLOW");
    let deployment = with_tool(json!({"opts": {"type": "object", "properties": {"path": {}}}}), &rules);
    for tool in ["s.read", "s.echo"] {
        let refused = deployment.sentinel.propose(tool, json!({"opts": {"path": "/ok/a", "Path": "/etc"}}));
        assert_mentions(&refused["reason"], &["Path differs only in case"]);
        assert_eq!(deployment.sentinel.propose(tool, json!({"opts": {"path": "/ok/a"}}))["finalStatus"], "EXECUTED");
    }
    assert_eq!(deployment.received("s", "tools/call").len(), 2);
}

#[test]
fn a_blocked_resource_stays_blocked_whatever_follows_its_path() {
    let deployment = Deployment::new(&[SERVER], &(rule("resource = '*.env'", "BLOCK") + ALLOW));
    let mut peer = Peer::connect(&deployment.sentinel, NEWEST_LEGACY);
    for ending in ["", "#x", "?x", " ", "/", "%00.txt"] {
        for method in ["resources/read", "resources/subscribe"] {
            let reply = peer.request(method, json!({"uri": format!("fixture://s/.env{ending}")}));
            assert!(reply.get("error").is_some(), "{ending:?}: {reply}");
            assert_eq!(deployment.received("s", method).len(), 0);
        }
    }
    peer.result("resources/read", json!({"uri": "fixture://s/readme?x#y"}));
}

#[test]
fn a_completion_or_subscription_reaches_a_server_only_if_its_call_is_allowed_outright() {
    let rules = rule("prompt = '*'\nwhen = \"args.who == 'Ada'\"", "ALLOW")
        + &rule("resource = 'fixture://s/items/*'", "ALLOW")
        + &rule("prompt = '*'\nresource = '*'", "APPROVAL_REQUIRED");
    let deployment = Deployment::new(&[SERVER], &rules);
    let mut peer = Peer::connect(&deployment.sentinel, NEWEST_LEGACY);
    let (prompt, template) = (
        json!({"type": "ref/prompt", "name": "s__greet"}),
        json!({"type": "ref/resource", "uri": "fixture://s/items/{id}"}),
    );
    let mut complete = |about: &Value, name: &str, value: &str| {
        let argument = json!({"name": name, "value": value, "Value": "smuggled"});
        let params = json!({"ref": about, "argument": argument, "Argument": {"value": "smuggled"}});
        peer.result("completion/complete", params)["completion"]["values"].as_array().unwrap().len()
    };
    assert_eq!([complete(&prompt, "who", "private"), complete(&template, "id", "../private")], [0, 0]);
    assert_eq!([complete(&prompt, "who", "Ada"), complete(&template, "id", "7")], [2, 2]);
    assert_mentions(peer.request("resources/subscribe", json!({"uri": "fixture://s/private"})), &["approval"]);
    let seen = json!(entries(deployment.home.path().join("s.journal"))).to_string();
    assert!(!seen.contains("private") && !seen.contains("smuggled"), "{seen}");
}

#[test]
fn a_call_that_has_come_to_need_approval_does_not_go_on_after_its_question() {
    let deployment = Deployment::new(&[("s", MODERN, None)], ALLOW);
    let (mut peer, (question, answer)) = (Peer::connect(&deployment.sentinel, MODERN), elicitation());
    let mut call = json!({"name": "s__ask", "arguments": {"question": question}});
    let round = peer.result("tools/call", call.clone());
    let config = std::fs::read_to_string(deployment.home.path().join("sentinel.toml")).unwrap();
    deployment.sentinel.reload(&config.replace("ALLOW", "APPROVAL_REQUIRED"));

    (call["requestState"], call["inputResponses"]) = (round["requestState"].clone(), json!({"q": answer}));
    let refused = peer.result("tools/call", call);
    stopped_at(&refused, "BLOCKED");
    assert_mentions(refused, &["needs a person's approval"]);
    assert_eq!(deployment.received("s", "tools/call").len(), 1);
}

#[test]
fn a_retry_joins_its_held_call_on_a_node_whose_rules_allow_it() {
    let deployment = Deployment::new(&[SERVER], "[approvals]\nhold = '1ms'\n[policy]\ndefault = 'APPROVAL_REQUIRED'\n");
    let config = std::fs::read_to_string(deployment.home.path().join("sentinel.toml")).unwrap();
    let newer = deployment.home.write("newer.toml", &config.replace("APPROVAL_REQUIRED", "ALLOW"));
    let other = deployment.home.clone().env("SENTINEL_CONFIG", newer).serve();
    other.ready("s");
    let [mut old, mut new] = [&deployment.sentinel, &other].map(|node| Peer::connect(node, MODERN));
    for tool in ["s__echo", "s__pid", "s__fail", "s__mirror"] {
        let held = stopped_at(&old.call(tool, json!({})), "PENDING");
        assert_eq!(stopped_at(&new.call(tool, json!({})), "PENDING"), held);
    }
    assert_eq!(deployment.received("s", "tools/call").len(), 0);
    assert_eq!(result_json(&new.call("s__echo", json!({"other": 1}))), json!({"other": 1}));
}

#[test]
fn what_a_shared_child_says_of_no_call_in_particular_goes_to_no_principal() {
    let deployment = Deployment::new(&[SERVER], &(key_tables() + ALLOW));
    let [mut first, mut second] =
        KEYS.map(|key| Peer::new(&deployment.sentinel, NEWEST_LEGACY).with_key(&deployment.sentinel, key).greet());
    first.call("s__log", json!({"levels": ["info"]}));
    assert_eq!(first.take_notifications("message").len(), 1);

    // The child cannot say whose call this is about, so it may be about the first principal's.
    second.call("s__log", json!({"levels": ["info"]}));
    assert_eq!(second.take_notifications("message").len(), 0);
    let crashed = second.call("s__crash", json!({"last_words": "about the first call"}));
    stopped_at(&crashed, "UNKNOWN");
    assert!(!crashed.to_string().contains("about the first call"), "{crashed}");
}

#[test]
fn an_unprefixed_name_means_the_same_server_whichever_are_up() {
    let home = Home::new();
    let table = |name: &str, fixture: Fixture| fixture.log_to(home.path().join(name)).toml(name) + "prefix = ''\n";
    let first = table("first", Fixture::new().quirk(Quirk::ExitsWithout(home.path().join("up"))));
    let second = table("second", Fixture::new().extra_tools(&["own", "secret"]));
    let sentinel = home.serve_allowing(first + &second + &rule("tool = 'secret'", "BLOCK"));
    let status = |tool: &str| sentinel.propose(tool, json!({}))["finalStatus"].clone();
    let calls = || ["first", "second"].map(|name| entries(home.path().join(name)).len());
    sentinel.ready("second");
    assert_eq!(["echo", "second.echo", "second.secret"].map(status), ["FAILED", "EXECUTED", "BLOCKED"]);
    assert_eq!(calls(), [0, 1]);

    home.write("up", "");
    sentinel.ready("first");
    assert_eq!(["echo", "second.echo", "own", "second.own"].map(status), ["EXECUTED"; 4]);
    assert_eq!(["secret", "second.secret"].map(status), ["BLOCKED"; 2]);
    assert_eq!(calls(), [1, 4]);
}

#[test]
fn a_limit_covers_an_unprefixed_name_while_an_earlier_server_is_down() {
    let home = Home::new();
    let first = Fixture::new().quirk(Quirk::ExitsWithout(home.path().join("up"))).toml("first") + "prefix = ''\n";
    let second = Fixture::new().toml("second") + "prefix = ''\n";
    let sentinel = home.serve_allowing(first + &second + "[[limits]]\ntool = 'echo'\nrate = '1/min'\n");
    sentinel.ready("second");
    let statuses = [(); 2].map(|()| sentinel.propose("second.echo", json!({}))["finalStatus"].clone());
    assert_eq!(statuses, ["EXECUTED", "THROTTLED"]);
}

#[test]
fn a_call_that_is_answered_with_400_is_not_sent_again() {
    let home = Home::new();
    let upstream = Fixture::new().quirk(Quirk::RunsThenAnswers400).log_to(home.path().join("calls")).serve_http();
    let sentinel = home.serve_allowing(upstream.toml("s"));
    assert_fields(&sentinel.propose("s.echo", json!({})), json!({"finalStatus": "UNKNOWN"}));
    assert_eq!(entries(home.path().join("calls")).len(), 1);
}

#[test]
fn a_quiet_session_that_a_server_refuses_with_400_is_renewed_before_the_call() {
    let upstream = Fixture::new().quirk(Quirk::ForgetsWith400).serve_http();
    let sentinel = Home::new().serve_allowing(upstream.toml("s"));
    sentinel.execute("s.echo", json!({}));
    upstream.forget_sessions();
    let forgotten = std::time::Instant::now();
    wait_until("the session to count as quiet", || forgotten.elapsed().as_millis() > 1100);
    assert_eq!(sentinel.execute("s.echo", json!({"a": 1})), r#"{"a":1}"#);
}
