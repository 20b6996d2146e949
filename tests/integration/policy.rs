//! Rules from the config file and from `POLICY_PREFIX_RULES`.

use serde_json::json;

use crate::support::rig::Rig;
use crate::support::{Home, assert_fields, assert_mentions, column, data, id_of};

const DOCS: &str = r#"
[[policy.rules]]
id = "no-secrets"
tool = "t.*"
when = 'has(args.path) && args.path.glob("**/.env*")'
decision = "BLOCK"
risk = 0.9
reason = "Secret files stay private"
controls = ["C-SECRETS"]
incidents = ["INC-7"]

[[policy.rules]]
id = "docs"
tool = ["t.ec*", "t.mirror"]
when = 'args.path.under("/srv/docs")'
decision = "ALLOW"
"#;

#[test]
fn the_first_matching_rule_wins_and_is_cited() {
    let sentinel = Rig::new().configured(DOCS).serve();
    let blocked = sentinel.propose("t.echo", json!({"path": "/srv/docs/.env.local"}));
    assert_fields(
        &blocked,
        json!({"decision": "BLOCK", "reason": "Secret files stay private", "policyCitations": ["no-secrets"],
               "controlRefs": ["C-SECRETS"], "incidentRefs": ["INC-7"]}),
    );
    assert_fields(
        &sentinel.record(&id_of(&blocked))["decision"],
        json!({"risk": 0.9, "policyCitations": ["no-secrets"]}),
    );
    assert_fields(
        &sentinel.propose("t.echo", json!({"path": "/srv/docs/a"})),
        json!({"decision": "ALLOW", "policyCitations": ["docs"], "controlRefs": []}),
    );
}

#[test]
fn the_path_helpers_resolve_dots_and_compare_whole_segments() {
    let sentinel = Rig::new().configured(DOCS).serve();
    for (path, decision) in [
        ("/srv/docs", "ALLOW"),
        ("/srv//other/../docs/./a", "ALLOW"),
        ("/srv/docs/../private", "BLOCK"),
        ("/srv/docs-private/a", "BLOCK"),
        ("srv/docs/a", "BLOCK"),
        ("/srv/docs/.env/.", "BLOCK"),
    ] {
        assert_eq!(sentinel.propose("t.echo", json!({"path": path}))["decision"], decision, "{path}");
    }
}

#[test]
fn a_rule_that_cannot_be_evaluated_blocks_even_where_the_default_allows() {
    let rig = Rig::new().configured(&format!("[policy]\ndefault = \"ALLOW\"\n{DOCS}"));
    let sentinel = rig.serve();
    for (args, rule) in
        [(json!({}), "docs"), (json!({"path": 7}), "no-secrets"), (json!({"path": ["a"]}), "no-secrets")]
    {
        let decision = sentinel.propose("t.echo", args);
        assert_eq!(decision["finalStatus"], "BLOCKED");
        assert_mentions(&decision["reason"], &[rule, "could not be evaluated"]);
    }
    assert!(rig.received().is_empty());
    assert_eq!(sentinel.propose("t.pid", json!({}))["finalStatus"], "EXECUTED");
}

#[test]
fn every_spelling_of_a_name_meets_the_same_rule() {
    let rules = "[policy]\ndefault = \"ALLOW\"\n[[policy.rules]]\ntool = \"t.echo\"\ndecision = \"BLOCK\"\n";
    let rig = Rig::new().configured(rules);
    let sentinel = rig.serve();
    for name in ["t.echo", "t__echo", "T.ECHO", "t.echo ", "echo"] {
        assert_eq!(sentinel.propose(name, json!({}))["finalStatus"], "BLOCKED", "{name}");
    }
    assert!(rig.received().is_empty());
    assert_eq!(sentinel.propose("t__pid", json!({}))["finalStatus"], "EXECUTED");
    assert_eq!(sentinel.records()[0]["toolName"], "t.pid");
}

#[test]
fn a_condition_sees_the_principal_the_tool_and_its_annotations() {
    let rules = r#"
        [[policy.rules]]
        tool = "fs.*"
        when = 'principal == "local" && annotations.readOnlyHint && tool.endsWith("_dir")'
        decision = "APPROVAL_REQUIRED"
    "#;
    let sentinel = Home::new().config(rules).serve();
    assert_eq!(sentinel.propose("fs.list_dir", json!({}))["finalStatus"], "PENDING");
    let as_admin = sentinel.admin(r#"mutation { proposeToolCall(tool: "fs.list_dir") { finalStatus } }"#, json!({}));
    assert_eq!(data(as_admin)["finalStatus"], "EXECUTED");
}

#[test]
fn a_label_that_the_caller_chose_is_not_trusted_by_policy() {
    let rules = "[[policy.rules]]\ntool = \"*\"\nwhen = 'agent_role == \"writer\"'\ndecision = \"ALLOW\"\n";
    let sentinel = Rig::new().configured(rules).serve();
    assert_eq!(sentinel.propose("t.echo", json!({"__agent_role": "writer"}))["finalStatus"], "BLOCKED");
}

#[test]
fn the_longest_prefix_wins_in_either_form() {
    let map = json!({"t.": {"decision": "allow"}, "t.ec": {"decision": "Approval_Required", "risk": 0.2, "reason": "Why"},
                     "t.fa": {}});
    let list = json!([{"prefix": "t.", "decision": "allow"}, {"prefix": "t.fa"},
                      {"prefix": "t.ec", "decision": "Approval_Required", "risk": 0.2, "reason": "Why"}]);
    for rules in [map, list] {
        let sentinel = Rig::new().configured("").home.env("POLICY_PREFIX_RULES", rules.to_string()).serve();
        for tool in ["t.fail", "t.echo", "t.pid"] {
            sentinel.propose(tool, json!({}));
        }
        assert_eq!(
            data(sentinel.graphql("{ decisions { decision risk reason } }", json!({}))),
            json!([
                {"decision": "ALLOW", "risk": 0.5, "reason": "Policy prefix match"},
                {"decision": "APPROVAL_REQUIRED", "risk": 0.2, "reason": "Why"},
                {"decision": "BLOCK", "risk": 0.5, "reason": "Policy prefix match"},
            ])
        );
    }
}

#[test]
fn the_file_comes_before_prefix_rules_which_come_before_the_built_in_defaults() {
    let home = Home::new()
        .config("[[policy.rules]]\ntool = \"fs.list_dir\"\ndecision = \"BLOCK\"\nreason = \"file\"\n")
        .env("POLICY_PREFIX_RULES", r#"{"fs.list": {"reason": "prefix"}, "fs.read": {"reason": "prefix"}}"#);
    let sentinel = home.serve();
    for (tool, reason) in
        [("fs.list_dir", "file"), ("fs.read_file", "prefix"), ("fs.write_file", "Write requires approval")]
    {
        assert_eq!(sentinel.propose(tool, json!({"path": "a", "content": ""}))["reason"], reason);
    }
}

#[test]
fn an_agent_is_offered_only_the_tools_that_policy_could_permit() {
    let sentinel = Rig::new().configured(&format!("[builtins]\npoll = false\n{DOCS}")).serve();
    sentinel.propose("t.echo", json!({}));
    assert_eq!(column(&data(sentinel.graphql("{ tools { name } }", json!({}))), "name"), ["t.echo", "t.mirror"]);
}

/// A server that reads its arguments without regard to case would take `PATH` for `path`, which no rule has seen.
#[test]
fn an_argument_that_differs_only_in_case_from_a_parameter_is_blocked() {
    let home = Home::new();
    let tool = json!({"name": "read", "inputSchema": {"type": "object", "properties": {"path": {}}}});
    let sentinel =
        home.serve_allowing(format!("[servers.s]\ncommand = \"/bin/sh\"\nargs = {}", home.listing("s", &[tool])));
    for args in [json!({"PATH": ".env"}), json!({"path": "notes", "Path": ".env"})] {
        let blocked = sentinel.propose("s.read", args);
        assert_eq!(blocked["decision"], "BLOCK", "{blocked}");
        assert_mentions(&blocked["reason"], &["case"]);
    }
    assert_eq!(sentinel.execute("s.read", json!({"path": "notes", "Other": 1})), "done");
}
