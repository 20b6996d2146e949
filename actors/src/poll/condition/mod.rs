//! The condition that a poll waits for. Parsing is strict, so a condition that could never be met is rejected early.

mod coerce;
mod pattern;

use serde_json::Value;

use pattern::Pattern;

use crate::protocol::json::RawValue;
use crate::types::error::Error;

const MAX_PARTS: usize = 256;
const OPERATORS: &str = "eq, ne, gt, gte, lt, lte, contains, match or exists";

pub(crate) enum Condition {
    Test { path: Vec<String>, test: Test, text: String },
    Not(Box<Condition>),
    All(Vec<Condition>),
    Any(Vec<Condition>),
}

pub(crate) enum Test {
    /// The expected value, and `true` for `eq` or `false` for `ne`. `None` equals no value.
    Equals(Option<Value>, bool),
    Compares(fn(&f64, &f64) -> bool, f64),
    Contains(String),
    Matches(Pattern),
    Exists(bool),
}

/// The three-valued result of a condition. `Undecided` does not count as met, and `not` leaves it undecided.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Evaluation {
    Met,
    Unmet(String),
    Undecided(String),
}

impl Condition {
    pub fn from_until(until: &RawValue) -> Result<Self, Error> {
        let value = crate::protocol::json::read::<Value>(until).ok_or_else(|| "it is not JSON".to_owned());
        value.and_then(|value| Self::parse(&value)).map_err(|why| Error::Invalid(format!("until: {why}")))
    }

    pub fn parse(json: &Value) -> Result<Self, String> {
        Self::read(json, &mut 0)
    }

    fn read(json: &Value, count: &mut usize) -> Result<Self, String> {
        *count += 1;
        if *count > MAX_PARTS {
            return Err(format!("a condition may have at most {MAX_PARTS} parts"));
        }
        let forms = r#"a condition is {"path", "is", "value"}, {"not": …}, {"and": […]} or {"or": […]}"#;
        match ["is", "not", "and", "or"]
            .into_iter()
            .find_map(|key| Some((key, json.as_object()?.get(key)?)))
            .ok_or(forms)?
        {
            ("is", operator) => read_test(json, operator.as_str().unwrap_or_default()),
            ("not", inner) => Ok(Self::Not(Box::new(Self::read(inner, count)?))),
            (key, list) => {
                let parts = list.as_array().ok_or_else(|| format!("\"{key}\" takes a list of conditions"))?;
                let parts = parts.iter().map(|part| Self::read(part, count)).collect::<Result<_, _>>()?;
                Ok(if key == "and" { Self::All(parts) } else { Self::Any(parts) })
            }
        }
    }

    /// Whether evaluation can be slow enough to need a blocking thread.
    pub fn backtracks(&self) -> bool {
        match self {
            Self::Test { test, .. } => matches!(test, Test::Matches(pattern) if pattern.backtracks()),
            Self::Not(inner) => inner.backtracks(),
            Self::All(parts) | Self::Any(parts) => parts.iter().any(Self::backtracks),
        }
    }

    /// Evaluates the condition. Non-empty paths are looked up in `structure` if it is given, which is the case when a
    /// result has structured content and its text is not JSON.
    pub fn evaluate(&self, value: &Value, structure: Option<&Value>) -> Evaluation {
        match self {
            Self::Test { path, test, text } => {
                let root = structure.filter(|_| !path.is_empty()).unwrap_or(value);
                test.evaluate(
                    select(root, path),
                    &if path.is_empty() { "the result".into() } else { path.join(".") },
                    text,
                )
            }
            Self::Not(inner) => match inner.evaluate(value, structure) {
                Evaluation::Met => Evaluation::Unmet("the condition under \"not\" holds".into()),
                Evaluation::Unmet(_) => Evaluation::Met,
                undecided => undecided,
            },
            Self::All(parts) => {
                parts.iter().map(|part| part.evaluate(value, structure)).fold(Evaluation::Met, |all, next| {
                    match (all, next) {
                        (unmet @ Evaluation::Unmet(_), _) | (_, unmet @ Evaluation::Unmet(_)) => unmet,
                        (Evaluation::Met, other) | (other, _) => other,
                    }
                })
            }
            Self::Any(parts) => {
                let evaluations = parts.iter().map(|part| part.evaluate(value, structure));
                let any = evaluations.reduce(|any, next| match (any, next) {
                    (Evaluation::Met, _) | (_, Evaluation::Met) => Evaluation::Met,
                    (undecided @ Evaluation::Undecided(_), _) | (_, undecided @ Evaluation::Undecided(_)) => undecided,
                    (unmet, _) => unmet,
                });
                any.unwrap_or_else(|| Evaluation::Unmet("an empty \"or\" is never met".into()))
            }
        }
    }
}

fn read_test(json: &Value, operator: &str) -> Result<Condition, String> {
    let value = json.get("value");
    let never = |needs: &str| format!("\"{operator}\" could never be met: its \"value\" must be {needs}");
    let scalar = value.filter(|value| !value.is_array() && !value.is_object()).cloned();
    let compares = |compare| {
        Some(value.map_or(f64::NAN, coerce::number))
            .filter(|bound| !bound.is_nan())
            .map(|bound| Test::Compares(compare, bound))
            .ok_or_else(|| never("a number"))
    };
    let test = match operator {
        "eq" => Test::Equals(Some(scalar.ok_or_else(|| never("a string, a number, a boolean or null"))?), true),
        "ne" => Test::Equals(scalar, false),
        "gt" => compares(f64::gt)?,
        "gte" => compares(f64::ge)?,
        "lt" => compares(f64::lt)?,
        "lte" => compares(f64::le)?,
        "contains" => Test::Contains(value.and_then(Value::as_str).ok_or_else(|| never("a string"))?.into()),
        "match" => Test::Matches(Pattern::new(&coerce::string(value.ok_or_else(|| never("a pattern"))?))?),
        "exists" => Test::Exists(
            value.map_or(Some(true), Value::as_bool).ok_or("\"exists\" takes no \"value\", or true or false")?,
        ),
        _ => return Err(format!("{operator:?} is not an operator; use {OPERATORS}")),
    };
    let path = match json.get("path") {
        None | Some(Value::Null) => Vec::new(),
        Some(path) => segments(path.as_str().ok_or("\"path\" must be a string")?),
    };
    Ok(Condition::Test { path, test, text: format!("{operator} {}", value.map(abbreviate).unwrap_or_default()) })
}

/// Splits a path into segments. `[digits]` is the same as `.digits`, and empty segments are dropped.
fn segments(path: &str) -> Vec<String> {
    let mut pieces = path.split('[');
    let first = pieces.next().unwrap_or_default().to_owned();
    let dotted = pieces.fold(first, |dotted, piece| match piece.split_once(']') {
        Some((index, rest)) if !index.is_empty() && index.bytes().all(|digit| digit.is_ascii_digit()) => {
            format!("{dotted}.{index}{rest}")
        }
        _ => format!("{dotted}[{piece}"),
    });
    dotted.split('.').filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

/// Returns the value at `path`, or the first missing segment as the error.
fn select<'a>(root: &'a Value, path: &'a [String]) -> Result<&'a Value, &'a str> {
    path.iter().try_fold(root, |value, segment| {
        let index = Some(coerce::parse_number(segment)).filter(|index| index.fract() == 0.0 && *index >= 0.0);
        let inner =
            if value.is_array() { index.and_then(|index| value.get(index as usize)) } else { value.get(segment) };
        inner.ok_or(&**segment)
    })
}

fn abbreviate(value: &Value) -> String {
    let text = value.to_string();
    if text.len() <= 120 { text } else { format!("{}…", &text[..text.floor_char_boundary(120)]) }
}

impl Test {
    fn evaluate(&self, selected: Result<&Value, &str>, path_name: &str, text: &str) -> Evaluation {
        let met = match (self, selected) {
            (Self::Exists(wanted), _) if selected.is_ok() == *wanted => return Evaluation::Met,
            (Self::Exists(_), Ok(_)) => return Evaluation::Unmet(format!("{path_name} is still there")),
            (Self::Exists(_), Err(_)) => return Evaluation::Unmet(format!("{path_name} is not there yet")),
            (_, Err(segment)) => {
                return Evaluation::Undecided(format!("{path_name} is not there yet: the result has no \"{segment}\""));
            }
            (_, Ok(Value::Array(_) | Value::Object(_))) => {
                return Evaluation::Undecided(format!(
                    "{path_name} is a list or an object, which only \"exists\" can test; give a path into it"
                ));
            }
            (Self::Equals(expected, wanted), Ok(actual)) => {
                let equals = |expected: &Value| {
                    expected.as_f64().map_or(expected == actual, |number| actual.as_f64() == Some(number))
                };
                expected.as_ref().is_some_and(equals) == *wanted
            }
            (Self::Compares(compare, bound), Ok(actual)) => compare(&coerce::number(actual), bound),
            (Self::Contains(part), Ok(actual)) => actual.as_str().is_some_and(|whole| whole.contains(part)),
            (Self::Matches(pattern), Ok(actual)) => match pattern.is_match(&coerce::string(actual)) {
                Ok(met) => met,
                Err(why) => return Evaluation::Undecided(why),
            },
        };
        if met {
            Evaluation::Met
        } else {
            Evaluation::Unmet(format!(
                "{path_name} is {}, which fails `{text}`",
                selected.map(abbreviate).unwrap_or_default()
            ))
        }
    }
}

#[cfg(test)]
mod tests;
