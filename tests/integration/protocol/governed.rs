//! Policy and audit records for requests other than calls to prefixed tools.

use serde_json::json;

use super::{BIDIRECTIONAL, Deployment, result_json};
use crate::support::mcp::{ERAS, NEWEST_LEGACY, stopped_at};
use crate::support::peer::Peer;
use crate::support::{assert_fields, column};

const SERVER: super::Kind = ("s", NEWEST_LEGACY, None);

fn rule(subject: &str, decision: &str) -> String {
    format!("[[policy.rules]]\n{subject}\ndecision = \"{decision}\"\n")
}

#[test]
fn reads_and_prompts_are_judged_and_recorded() {
    let rules = rule("resource = 'fixture://s/items/*'", "ALLOW")
        + &rule("prompt = 's.greet'\nwhen = \"args.who == 'Ada'\"", "ALLOW");
    for revision in ERAS {
        let deployment = Deployment::new(&[SERVER], &rules);
        let mut peer = Peer::connect(&deployment.sentinel, revision);
        let greet = |who| json!({"name": "s__greet", "arguments": {"who": who}});
        peer.result("resources/read", json!({"uri": "fixture://s/items/1"}));
        peer.result("prompts/get", greet("Ada"));
        for (method, params) in [
            ("resources/read", json!({"uri": "fixture://s/readme"})),
            ("resources/read", json!({"uri": "fixture://s/items/../readme"})),
            ("prompts/get", greet("Bo")),
        ] {
            let reply = peer.request(method, params);
            assert_eq!(reply["error"]["code"], -31000, "{reply}");
        }
        assert_eq!(["resources/read", "prompts/get"].map(|method| deployment.received("s", method).len()), [1, 1]);
        let records = json!(deployment.sentinel.records());
        let mut seen: Vec<_> = column(&records, "kind")
            .iter()
            .zip(column(&records, "status"))
            .map(|(kind, status)| format!("{} {status}", kind.to_lowercase()))
            .collect();
        seen.sort();
        assert_eq!(
            seen,
            ["prompt BLOCKED", "prompt EXECUTED", "resource BLOCKED", "resource BLOCKED", "resource EXECUTED"]
        );
    }
}

#[test]
fn what_the_caller_could_never_use_is_left_out() {
    let rules = rule("tool = 's.echo'", "ALLOW")
        + &rule("tool = 's.fail'", "APPROVAL_REQUIRED")
        + &rule("tool = 's.repeat'\nwhen = 'args.times < 3'", "ALLOW");
    let deployment = Deployment::new(&[SERVER], &rules);
    for revision in ERAS {
        let mut peer = Peer::connect(&deployment.sentinel, revision);
        let mut tools = column(&peer.result("tools/list", json!({}))["tools"], "name");
        tools.retain(|name| name.starts_with("s__"));
        assert_eq!(tools, ["s__echo", "s__fail", "s__repeat"]);
        assert_fields(&peer.result("prompts/list", json!({})), json!({"prompts": []}));
        assert_fields(&peer.result("resources/list", json!({})), json!({"resources": []}));
        stopped_at(&peer.call("s__pid", json!({})), "BLOCKED");
    }
}

#[test]
fn a_server_without_a_prefix_keeps_its_names_and_gets_the_unlisted_ones() {
    let more = format!("prefix = \"\"\n{}{}", super::ALLOW, rule("tool = '*pid'", "BLOCK"));
    let deployment = Deployment::new(&[BIDIRECTIONAL[2], SERVER], &more);
    for revision in ERAS {
        let mut peer = Peer::connect(&deployment.sentinel, revision);
        let tools = column(&peer.result("tools/list", json!({}))["tools"], "name");
        assert!(tools.contains(&"echo".into()) && tools.contains(&"modern-child__echo".into()), "{tools:?}");
        assert_eq!(result_json(&peer.call("unlisted", json!({}))), json!(["s", "unlisted"]));
        assert_eq!(
            peer.result("prompts/get", json!({"name": "greet"}))["messages"][0]["content"]["text"],
            "s greet nobody"
        );
        stopped_at(&peer.call("pid", json!({})), "BLOCKED");
    }
}
