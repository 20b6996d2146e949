#[path = "../../../actors/src/poll/condition/mod.rs"]
mod condition;

use condition::{Condition, Evaluation};
use serde_json::{Value, json};

/// The reference engine cannot be interrupted, so it gets only small inputs.
const MAX_COMPARED_PATTERN_BYTES: usize = 48;
const MAX_COMPARED_TEXT_BYTES: usize = 8;

fn is_met(condition: &Value, result: &Value) -> Option<bool> {
    match Condition::parse(condition).ok()?.evaluate(result, None) {
        Evaluation::Met => Some(true),
        Evaluation::Unmet(_) => Some(false),
        Evaluation::Undecided(_) => None,
    }
}

/// A translated pattern matches what a JavaScript engine matches.
pub fn patterns(input: &[u8]) {
    let Some([source, text]) = crate::parts(input) else { return };
    let Some(is_match) = is_met(&json!({"is": "match", "value": source}), &text.into()) else { return };
    let is_small = source.len() <= MAX_COMPARED_PATTERN_BYTES && text.len() <= MAX_COMPARED_TEXT_BYTES;
    // The reference engine reads code points, where JavaScript reads UTF-16 units.
    let has_pairs = source.chars().chain(text.chars()).any(|letter| letter.len_utf16() > 1);
    if is_small && !has_pairs {
        assert_eq!(is_match, regress::Regex::new(source).unwrap().find(text).is_some(), "/{source}/ on {text:?}");
    }
}

/// `not`, `and` and `or` follow three-valued logic.
pub fn conditions(input: &[u8]) {
    let Some([Ok(condition), Ok(result)]) = crate::parts(input).map(|all| all.map(serde_json::from_str::<Value>))
    else {
        return;
    };
    let (plain, negated) = (is_met(&condition, &result), json!({"not": condition}));
    let (both, either) = (json!({"and": [condition, negated]}), json!({"or": [condition, negated]}));
    if Condition::parse(&both).is_ok() {
        assert_eq!(is_met(&both, &result), plain.map(|_| false));
        assert_eq!(is_met(&either, &result), plain.map(|_| true));
    }
}
