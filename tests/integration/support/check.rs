//! Assertions that show the whole value when they fail.

use serde_json::Value;

/// Asserts that `actual` has every field of `expected`, at any depth. Lists must have the same length.
#[track_caller]
pub fn assert_fields(actual: &Value, expected: Value) {
    assert!(includes(actual, &expected), "expected the fields\n{expected:#}\nin\n{actual:#}");
}

fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(key, expected)| actual.get(key).is_some_and(|actual| includes(actual, expected)))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|pair| includes(pair.0, pair.1))
        }
        _ => actual == expected,
    }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in: {text:.4000}");
    }
}

#[track_caller]
pub fn assert_error_code(reply: &Value, code: &str) {
    assert_eq!(reply["errors"][0]["extensions"]["code"], code, "{reply}");
}

/// Returns one string field from every item of a list.
#[track_caller]
pub fn column(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap().to_owned()).collect()
}
