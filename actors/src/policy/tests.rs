use Decision::{Allow, ApprovalRequired, Block};

use super::*;
use crate::protocol::json::literal;
use crate::types::decision::{Decision, Verdict};

fn policy(rules: impl IntoIterator<Item = Rule>) -> Policy {
    rules.into_iter().try_fold(Policy::new(Block), Policy::with).unwrap()
}

fn decide(policy: &Policy, name: &str, arguments: &str) -> Verdict {
    let arguments = arguments.parse().unwrap();
    (*policy.decide(&Subject { name, principal: "ci", arguments: Some(&arguments), ..Subject::default() })).clone()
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
    assert_eq!(policy.decide(&Subject { annotations: Some(&hints), ..Subject::default() }).decision, Allow);
    assert!(policy.decide(&Subject::default()).reason.starts_with("Unknown tool"));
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
        ["a", "b", "c", "d"].map(|name| policy.could_permit(&Subject { name, principal, ..Subject::default() }))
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
