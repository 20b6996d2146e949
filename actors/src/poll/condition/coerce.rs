//! JavaScript's `Number(x)` and `String(x)` conversions, which conditions use to compare values.

use serde_json::Value;

pub(super) fn is_space(character: char) -> bool {
    (character.is_whitespace() && character != '\u{85}') || character == '\u{feff}'
}

/// Returns NaN if the value cannot be converted to a number.
pub(super) fn number(value: &Value) -> f64 {
    match value {
        Value::Null => 0.0,
        Value::Bool(truth) => f64::from(u8::from(*truth)),
        Value::Number(number) => number.as_f64().unwrap_or(f64::NAN),
        other => parse_number(&string(other)),
    }
}

pub(super) fn parse_number(text: &str) -> f64 {
    let text = text.trim_matches(is_space);
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .find(|(prefix, _)| text.get(..2).is_some_and(|start| start.eq_ignore_ascii_case(prefix)));
    match prefixed {
        _ if text.is_empty() => 0.0,
        Some((_, radix)) if text.len() > 2 => text[2..]
            .chars()
            .try_fold(0.0, |total, digit| Some(total * f64::from(radix) + f64::from(digit.to_digit(radix)?)))
            .unwrap_or(f64::NAN),
        // Rust's parser would also accept `inf` and `nan`.
        _ if text.strip_prefix(['+', '-']).unwrap_or(text) == "Infinity" || !text.contains(['i', 'I', 'n', 'N']) => {
            text.parse().unwrap_or(f64::NAN)
        }
        _ => f64::NAN,
    }
}

pub(super) fn string(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number_text(number.as_f64().unwrap_or(f64::NAN)),
        Value::Array(items) => items
            .iter()
            .map(|item| if item.is_null() { String::new() } else { string(item) })
            .collect::<Vec<_>>()
            .join(","),
        Value::Object(_) => "[object Object]".into(),
        other => other.to_string(),
    }
}

fn number_text(number: f64) -> String {
    match number.abs() {
        0.0 => "0".into(),
        1e-6..1e21 => number.to_string(),
        1e21.. => format!("{number:e}").replace('e', "e+"),
        _ => format!("{number:e}"),
    }
}
