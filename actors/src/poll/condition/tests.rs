use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn evaluate(value: &Value, until: &Value) -> Evaluation {
    Condition::parse(until).unwrap().evaluate(value, None)
}

/// The expected verdicts were recorded from mcp-sentinel 1.3.0. A condition that could never be met there may be
/// rejected here instead.
#[test]
fn agrees_with_every_recorded_verdict() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("verdicts.json")).unwrap();
    let mut refused = Vec::new();
    for case in &cases {
        match Condition::parse(&case["until"]) {
            Ok(condition) => {
                assert_eq!(condition.evaluate(&case["value"], None) == Evaluation::Met, case["met"], "{case}")
            }
            Err(_) if case["met"] == false => refused.push(case["until"]["is"].as_str().unwrap()),
            Err(why) => panic!("{case}: {why}"),
        }
    }
    assert_eq!((cases.len(), refused), (63, vec!["eq", "eq", "gt", "gt", "contains", "match"]));
}

#[test]
fn a_missing_path_is_not_met_whichever_way_it_is_asked() {
    let missing = json!({"path": "a.z", "is": "ne", "value": 1});
    for until in [missing.clone(), json!({"not": missing}), json!({"not": {"or": [missing]}})] {
        assert_eq!(
            evaluate(&json!({"a": {}}), &until),
            Evaluation::Undecided("a.z is not there yet: the result has no \"z\"".into())
        );
    }
    assert_eq!(evaluate(&json!({"a": 1}), &json!({"or": [missing, {"path": "a", "is": "exists"}]})), Evaluation::Met);
    assert_eq!(evaluate(&json!({}), &json!({"not": {"path": "a", "is": "exists"}})), Evaluation::Met);
}

#[test]
fn a_malformed_condition_is_refused() {
    for until in [
        json!([]),
        json!({}),
        json!({"is": "equals"}),
        json!({"and": {}}),
        json!({"not": 1}),
        json!({"is": "match", "value": "(?i)a"}),
        json!({"is": "exists", "path": 1}),
    ] {
        assert!(Condition::parse(&until).is_err(), "{until}");
    }
}

fn conditions() -> impl Strategy<Value = Value> {
    let test =
        ("[abz]", "eq|ne|gt|lte", 0..3).prop_map(|(path, is, value)| json!({"path": path, "is": is, "value": value}));
    test.prop_recursive(3, 12, 3, |inner| {
        let list = prop::collection::vec(inner.clone(), 0..3);
        prop_oneof![
            inner.prop_map(|one| json!({"not": one})),
            list.clone().prop_map(|all| json!({"and": all})),
            list.prop_map(|any| json!({"or": any}))
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn obeys_the_laws_of_logic(one in conditions(), other in conditions(), a in 0..3, b in 0..3) {
        let met = |until: Value| evaluate(&json!({"a": a, "b": b}), &until) == Evaluation::Met;
        prop_assert_eq!(met(json!({"not": {"not": one}})), met(one.clone()));
        prop_assert_eq!(met(json!({"not": {"and": [one, other]}})), met(json!({"or": [{"not": other}, {"not": one}]})));
        prop_assert!(!met(json!({"and": [one, {"not": one}]})), "both a condition and its negation");
    }

    #[test]
    fn a_number_survives_being_a_string(number: f64) {
        prop_assume!(number.is_finite());
        prop_assert_eq!(coerce::parse_number(&coerce::string(&json!(number))), number);
    }
}
