//! The values in a result that a stranger cannot choose.

use std::sync::Arc;

use crate::protocol::json::{self, Object, RawValue};
use crate::protocol::mcp::content::ResultView;

/// Past these, a result vouches for no more, which only makes later decisions stricter.
const MAX_VALUES: usize = 2000;
const MAX_VALUE_BYTES: usize = 2048;
const MAX_RESULT_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq)]
enum Step {
    Key(String),
    EachItem,
    EachMember,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ResultPath(Arc<[Step]>);

impl ResultPath {
    pub fn parse(text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        for part in text.trim().replace("[]", "[*]").split('.') {
            let key = part.trim_end_matches("[*]");
            match key {
                "" if steps.is_empty() && !part.is_empty() => {}
                "*" => steps.push(Step::EachMember),
                _ if key.is_empty() || key.contains(['[', ']']) => return None,
                _ => steps.push(Step::Key(key.into())),
            }
            steps.extend(part.matches("[*]").map(|_| Step::EachItem));
        }
        Some(Self(steps.into()))
    }
}

/// The text of a string or a number.
pub(super) fn scalar(value: &RawValue) -> Option<String> {
    let is_number = value.get().starts_with(|first: char| first == '-' || first.is_ascii_digit());
    if is_number { Some(value.get().into()) } else { json::string(value).map(Into::into) }
}

pub(super) fn values(result: &RawValue, paths: &[ResultPath]) -> Vec<String> {
    let mut found = Vec::new();
    if paths.is_empty() || result.get().len() > MAX_RESULT_BYTES {
        return found;
    }
    let view = ResultView::of(result);
    let texts = Vec::from_iter(view.texts());
    let documents =
        texts.iter().filter_map(|text| serde_json::from_str::<&RawValue>(text).ok()).chain(view.structured_content);
    for document in documents.filter(|_| !view.is_error()) {
        paths.iter().for_each(|path| collect(document, &path.0, &mut found));
    }
    found
}

fn collect(value: &RawValue, steps: &[Step], found: &mut Vec<String>) {
    match steps.split_first() {
        _ if found.len() >= MAX_VALUES => {}
        None => found.extend(scalar(value).filter(|text| (1..=MAX_VALUE_BYTES).contains(&text.len()))),
        Some((Step::EachItem, rest)) => {
            json::read::<Vec<&RawValue>>(value).into_iter().flatten().for_each(|item| collect(item, rest, found))
        }
        Some((step, rest)) => {
            let members = Object::open_or_empty(Some(value));
            let named = members.iter().filter(|(name, _)| !matches!(step, Step::Key(key) if key != name));
            named.for_each(|(_, member)| collect(member, rest, found));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn vouched(path: &str, result: serde_json::Value) -> Vec<String> {
        values(&json::raw(&result), &[ResultPath::parse(path).unwrap()])
    }

    #[test]
    fn only_the_named_field_of_a_success_counts() {
        let text = json!([{"id": 7, "body": "eve", "inner": {"id": "eve"}}, {"id": "x"}, {"id": ["eve"]}]).to_string();
        assert_eq!(vouched("[*].id", json!({"content": [{"text": text}]})), ["7", "x"]);
        assert!(vouched("id", json!({"content": [{"text": text}]})).is_empty());
        assert!(vouched("[*].id", json!({"content": [{"text": text}], "isError": true})).is_empty());
        assert_eq!(vouched("people[*].email", json!({"structuredContent": {"people": [{"email": "a"}]}})), ["a"]);
        assert_eq!(vouched("*[*]", json!({"structuredContent": {"a": ["b"], "c": "d"}})), ["b"]);
        ["", "a..b", "a[0]", "a.[*]", "a[*]b"]
            .iter()
            .for_each(|text| assert_eq!(ResultPath::parse(text), None, "{text}"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_path_finds_what_was_put_there(steps in prop::collection::vec(("[a-z]{1,3}", any::<bool>()), 1..5), value in ".{1,9}") {
            let path = Vec::from_iter(steps.iter().map(|(key, is_list)| format!("{key}{}", if *is_list { "[*]" } else { "" })));
            let wrap = |inner, (key, is_list): &(String, bool)| json!({key: if *is_list { json!([inner]) } else { inner }, "_": "other"});
            let document = steps.iter().rev().fold(json!(value), wrap);
            prop_assert_eq!(vouched(&path.join("."), json!({"structuredContent": document})), [value]);
        }
    }
}
