use Decision::{Allow, ApprovalRequired, Block};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::protocol::json::literal;
use crate::types::decision::{Decision, Verdict};

fn policy(rules: impl IntoIterator<Item = Rule>) -> Policy {
    rules.into_iter().try_fold(Policy::new(Block), Policy::with).unwrap()
}

fn decide_for(policy: &Policy, subject: Subject, arguments: &str, schema: &Value) -> Verdict {
    (*policy.decide(&subject, &policy.inspect(&subject, &arguments.parse().unwrap(), schema, false))).clone()
}

fn decide(policy: &Policy, name: &str, arguments: &str) -> Verdict {
    decide_for(policy, Subject { name, principal: "ci", ..Subject::default() }, arguments, &Value::Null)
}

fn holds(condition: &str, arguments: &str) -> Option<bool> {
    let rules = [Rule::new(Allow).tool("*").when(condition), Rule::new(ApprovalRequired).tool("*")];
    Some(decide(&policy(rules), "t", arguments).decision)
        .filter(|decision| *decision != Block)
        .map(|decision| decision == Allow)
}

#[test]
fn the_first_match_wins_and_no_match_blocks() {
    let policy = policy([
        Rule::new(Block).tool("files.*").when("has(args.path) && args.path.glob('**/.env*')").id("no-secrets"),
        Rule::new(Allow).tool("other").tool("files.read_*"),
    ]);
    assert_eq!(decide(&policy, "files.read_file", r#"{"path":"a/.env.local"}"#).rule.as_deref(), Some("no-secrets"));
    assert_eq!(decide(&policy, "files.read_file", "{}").decision, Allow);
    assert!(decide(&policy, "files.write_file", "{}").reason.starts_with("Unknown tool"));
}

#[test]
fn a_rule_that_cannot_be_evaluated_blocks_without_quoting_arguments() {
    for condition in ["args.missing == 1", "args.secret > 3", "args.secret", "int(args.secret) > 0"] {
        let rules = [Rule::new(Allow).tool("*").when(condition), Rule::new(Allow).tool("*")];
        let verdict = decide(&policy(rules), "t", r#"{"secret":"hunter2"}"#);
        assert_eq!(verdict.decision, Block, "{condition}");
        assert!(verdict.reason.starts_with("Rule 1 could not") && !verdict.reason.contains("hunter2"), "{verdict:?}");
    }
}

#[test]
fn path_helpers_resolve_dots_and_compare_whole_segments() {
    for (condition, path, expected) in [
        ("under('/srv/docs')", "/srv/docs", Some(true)),
        ("under('/srv/docs/')", "/srv//docs/./a", Some(true)),
        ("under('/srv/docs')", "/srv/docs/../secret", Some(false)),
        ("under('/srv/docs')", "/srv/docs-private/a", Some(false)),
        ("under('/srv/docs')", "docs/a", None),
        ("under('/srv/docs')", "~/a", None),
        ("under('.')", "a/../b", Some(true)),
        ("under('.')", "a/../../b", Some(false)),
        ("glob('/srv/*.md')", "/srv/a/b.md", Some(false)),
        ("glob('/srv/**')", "/srv/../etc/passwd", Some(false)),
        ("glob('**/.env*')", ".env", Some(true)),
        ("glob('**/.env*')", "/a/.env/x/..", Some(true)),
    ] {
        assert_eq!(
            holds(&format!("args.path.{condition}"), &format!(r#"{{"path":"{path}"}}"#)),
            expected,
            "{path} {condition}"
        );
    }
}

#[test]
fn conditions_compare_numbers_across_types_and_use_macros() {
    assert_eq!(holds("args.n < 10 && args.x > 1 && args.n == 3.0", r#"{"n":3,"x":1.5}"#), Some(true));
    assert_eq!(holds("args.paths.all(p, p.under('/a'))", r#"{"paths":["/a/b","/c"]}"#), Some(false));
    assert_eq!(holds("type(args.n) == string && principal == 'ci' && tool == 't'", r#"{"n":""}"#), Some(true));
}

#[test]
fn a_tool_without_annotations_is_assumed_to_write() {
    let policy = policy([Rule::new(Allow).tool("*").when("annotations.readOnlyHint")]);
    let hints = literal(r#"{"readOnlyHint":true}"#);
    let annotated = Subject { annotations: Some(&hints), ..Subject::default() };
    assert_eq!(decide_for(&policy, annotated, "{}", &Value::Null).decision, Allow);
    assert!(decide(&policy, "t", "{}").reason.starts_with("Unknown tool"));
}

#[test]
fn a_prefix_is_taken_literally() {
    let policy = policy([Rule::new(Allow).prefix("a*[b]\\.")]);
    assert_eq!(decide(&policy, "a*[b]\\.c", "{}").decision, Allow);
    assert_eq!(decide(&policy, "axb.c", "{}").decision, Block);
}

#[test]
fn bad_rules_are_refused_when_added() {
    let problem = |rule| Policy::new(Block).with(rule).err().unwrap().to_string();
    assert!(problem(Rule::new(Allow)).contains("covers nothing"));
    assert!(problem(Rule::new(Allow).tool("a[")).contains("a["));
    assert!(problem(Rule::new(Allow).tool("*").risk(2.0)).contains("from 0 to 1"));
    assert!(problem(Rule::new(Allow).tool("*").when("args.a ==")).contains("not valid"));
    assert!(problem(Rule::new(Allow).tool("*").when("arg.a == 1")).contains("no variable `arg`"));
}

#[test]
fn knows_which_tools_a_caller_could_never_call() {
    let policy = policy([
        Rule::new(Block).tool("a").when("args.x == 1"),
        Rule::new(Allow).tool("a"),
        Rule::new(Allow).tool("b").when("principal == 'ops' && args.x == 1"),
        Rule::new(ApprovalRequired).tool("c").when("has(args.x)"),
    ]);
    let listed = |principal| {
        let mut offers = super::Offers::default();
        ["a", "b", "c", "d"]
            .map(|name| policy.could_permit(&Subject { name, principal, ..Subject::default() }, &mut offers))
    };
    assert_eq!(listed("ci"), [true, false, true, false]);
    assert_eq!(listed("ops"), [true, true, true, false]);
}

#[test]
fn a_misspelt_function_is_refused_before_any_call() {
    let problem = |when: &str| {
        Policy::new(Block).with(Rule::new(Allow).tool("*").when(when)).err().map(|error| error.to_string())
    };
    assert!(problem("args.path.undr('/')").unwrap().contains("no function `undr`"));
    assert!(problem("args.all(key, length(key) > 1)").unwrap().contains("no function `length`"));
    for unsound in ["args.l.none(x, x == 1)", "args.a.quote() == ''", "optional == 1", "timestamp(args.t) == 1"] {
        assert!(problem(unsound).is_some_and(|why| why.contains("there is no")), "{unsound}");
    }
    for sound in [
        "args.path.under('/') && glob(args.path, '*') && size(args) > int('1')",
        "args.a.lowerAscii().matches('x') || type(args.a) == string || dyn(args.a) in [1]",
        "strings.quote(args.a) != '' && optional.of(args.a).hasValue() && !optional.none().hasValue()",
        "args.l.exists(x, x.startsWith('a')) ? !has(args.b) : double(args.t) > -args['n']",
    ] {
        assert_eq!(problem(sound), None);
    }
}

#[test]
fn a_call_that_meets_no_condition_is_not_told_that_no_rule_covers_it() {
    let policy = policy([Rule::new(Allow).tool("files.read").when("args.path.under('/srv')")]);
    assert!(decide(&policy, "files.read", r#"{"path":"/etc"}"#).reason.contains("policy explain"));
    assert!(decide(&policy, "files.write", "{}").reason.contains("no rule covers files.write"));
}

#[test]
fn only_the_syntax_tree_says_what_is_a_variable() {
    let is_valid = |when: &str| Policy::new(Block).with(Rule::new(Allow).tool("*").when(when)).is_ok();
    assert!(is_valid("args.l.exists(\n\tx\n, x == 1)"));
    for invalid in ["x == '(x,'", "args.l.all(x, true) && x == 1", "'optional.of(' == optional", "[1].all(a, b)"] {
        assert!(!is_valid(invalid), "{invalid}");
    }
}

fn with_schema(rules: impl IntoIterator<Item = Rule>, schema: Value, arguments: Value) -> Decision {
    decide_for(&policy(rules), Subject::default(), &arguments.to_string(), &schema).decision
}

#[test]
fn an_undeclared_argument_can_make_a_verdict_stricter_but_never_laxer() {
    let schema = || json!({"properties": {"paths": {}}, "additionalProperties": true});
    let rule = |decision, when: &str| Rule::new(decision).tool("*").when(when);
    let otherwise = |decision| Rule::new(decision).tool("*");
    let sent = || json!({"paths": [], "dry": true});
    for when in ["has(args.dry)", "args['dry']", "'dry' in args", "size(args) == 2", "args.exists(k, k == 'dry')"] {
        assert_eq!(with_schema([rule(Allow, when)], schema(), sent()), Block, "{when}");
        assert_eq!(with_schema([rule(ApprovalRequired, when)], schema(), sent()), Block, "{when}");
        assert_eq!(with_schema([rule(Block, when), otherwise(Allow)], schema(), sent()), Block, "{when}");
        for undescribed in [Value::Null, json!({"type": "object"}), json!({"properties": {}})] {
            assert_eq!(with_schema([rule(Allow, when)], undescribed, sent()), Allow, "{when}");
        }
    }
    let unless_dry = [rule(ApprovalRequired, "!has(args.dry)"), otherwise(Allow)];
    assert_eq!(with_schema(unless_dry, schema(), sent()), ApprovalRequired);
    assert_eq!(with_schema([rule(Allow, "has(args.paths)")], schema(), sent()), Allow);
}

#[test]
fn declarations_are_found_through_references_unions_lists_and_maps() {
    let schema = json!({
        "properties": {
            "opts": {"anyOf": [{"$ref": "#/$defs/Opts"}, {"type": "null"}]},
            "list": {"items": {"$ref": "#/$defs/Opts"}},
            "map": {"additionalProperties": {"$ref": "#/$defs/Opts"}},
            "free": {"type": "object"},
        },
        "$defs": {"Opts": {"allOf": [{"$ref": "#/$defs/Opts"}, {"properties": {"path": {}}}]}},
    });
    let decide = |when: &str, key: &str| {
        let inner = json!({key: 1});
        let sent = json!({"opts": inner, "list": [inner], "map": {"any": inner}, "free": inner});
        with_schema([Rule::new(Allow).tool("*").when(when.replace("KEY", key))], schema.clone(), sent)
    };
    for when in ["has(args.opts.KEY)", "args.list.all(it, has(it.KEY))", "args.map.any.KEY == 1"] {
        assert_eq!([decide(when, "path"), decide(when, "other")], [Allow, Block], "{when}");
    }
    assert_eq!(decide("has(args.free.KEY)", "other"), Allow);
}

#[test]
fn a_key_in_another_case_is_found_at_any_depth() {
    let lookalike = |when: &str, schema: Value, arguments: Value| {
        let policy = policy([Rule::new(Allow).tool("*").when(when)]);
        policy.inspect(&Subject::default(), &arguments.to_string().parse().unwrap(), &schema, false).objection
    };
    let (both, found) = (
        json!({"path": "/ok", "Path": "/etc"}),
        Some("The argument Path differs only in case from the tool's path; spell it that way".into()),
    );
    let declared = json!({"properties": {"list": {"items": {"properties": {"path": {}}}}}});
    assert_eq!(lookalike("true", declared, json!({"list": [both]})), found);
    assert_eq!(lookalike("args.opts.path == ''", Value::Null, json!({"opts": both})), found);
    assert_eq!(lookalike("has(args.path)", Value::Null, json!({"Path": "/etc"})), found);
    assert_eq!(lookalike("args.list.all(it, it['path'] == '')", Value::Null, json!({"list": [both]})), found);
    assert_eq!(lookalike("args.path == '' && size(args.env) > 0", Value::Null, json!({"env": both})), None);
    assert_eq!(lookalike("has(args.path)", json!({"properties": {"path": {}, "Path": {}}}), both), None);
}

fn read_resource(rules: &[(Decision, &str)], uri: &str) -> Decision {
    let policy = policy(rules.iter().map(|(decision, glob)| Rule::new(*decision).resource(*glob)));
    let name = uri::normalize(uri);
    let subject = Subject { kind: Kind::Resource, name: &name, sent_uri: Some(uri), ..Subject::default() };
    decide_for(&policy, subject, "{}", &Value::Null).decision
}

#[test]
fn a_rule_that_permits_a_uri_must_permit_what_a_server_would_open() {
    let markdown = [(Allow, "file:///docs/*.md")];
    for uri in ["file:///docs/.env#.md", "file:///docs/.env?.md", "file:///docs/a.md?/../../b.md"] {
        assert_eq!(read_resource(&markdown, uri), Block, "{uri}");
    }
    let rules = [(Allow, "file:///docs/*"), (Allow, "search://docs?q=*"), (Block, "*")];
    for uri in ["file:///docs/", "file:///docs/a?line=1#top", "search://docs?q=a/../b#c"] {
        assert_eq!(read_resource(&rules, uri), Allow, "{uri}");
    }
    assert_eq!(read_resource(&[(Block, "https://a.example/*"), (Allow, "*")], "https://u@A.Example:443/x"), Block);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from), "[ab]".prop_map(Value::from)];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map("[abc]", inner, 0..3).prop_map(|members| json!(members)),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_ending_hides_a_blocked_file(ending in "(/|/\\.|%20| |%00x|;x)?([?#][a-z?#/ ]{0,4})?[ \t\n\u{a0}]?") {
        let uri = format!("file:///app/.env{ending}");
        prop_assert_eq!(read_resource(&[(Block, "*.env"), (Allow, "*")], &uri), Block, "{:?}", uri);
    }

    #[test]
    fn converting_only_what_is_read_changes_no_answer(
        a in any_json(),
        b in any_json(),
        when in prop::sample::select(&[
            "has(args.a.b)", "args.a.b == args.b", "'a' in args.a", "'b' in args && args['b'].c == 1", "args.a[0] == 'a'",
            "has(args.a.a.a) || size(args.b) > 1", "args.a.exists(args, args == 'b')", "has(args.b) && args.a.c.a == null",
        ][..]),
    ) {
        let sent = json!({"a": a, "b": b}).to_string();
        prop_assert_eq!(holds(when, &sent), holds(&format!("size(args) > 0 && ({when})"), &sent));
    }
}
