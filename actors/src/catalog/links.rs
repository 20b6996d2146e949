//! Replaces the resource URIs in a server's results and definitions. All other text stays as the server wrote it.

use crate::protocol::json::{self, Object, Raw, RawValue};

/// The places of URIs in the result of a tool, a prompt or a resource. A list stands for each of its members.
const IN_RESULTS: &[&[&str]] = &[
    &["content", "uri"],
    &["content", "resource", "uri"],
    &["messages", "content", "uri"],
    &["messages", "content", "resource", "uri"],
    &["contents", "uri"],
];
/// The places where a tool or a result names its view, in the MCP Apps extension and its forerunners.
const VIEWS: &[&[&str]] =
    &[&["_meta", "ui", "resourceUri"], &["_meta", "ui/resourceUri"], &["_meta", "openai/outputTemplate"]];

type Replace<'a> = &'a dyn Fn(&str) -> Option<String>;

fn may_have_view(value: &RawValue) -> bool {
    value.get().contains("\"ui:")
}

/// A quick test that spares most results from being parsed.
pub(crate) fn may_have_uris(result: &RawValue) -> bool {
    result.get().contains("\"uri\"") || may_have_view(result)
}

/// Returns `None` if nothing was replaced.
pub(crate) fn replace_in_result(result: &RawValue, replace: Replace) -> Option<Raw> {
    replace_at(result, &[IN_RESULTS, VIEWS].concat(), replace)
}

pub(super) fn replace_view(definition: &RawValue, replace: Replace) -> Option<Raw> {
    may_have_view(definition).then(|| replace_at(definition, VIEWS, replace)).flatten()
}

pub(super) fn has_view(definition: &RawValue) -> bool {
    replace_view(definition, &|_| Some(String::new())).is_some()
}

fn replace_at(value: &RawValue, paths: &[&[&'static str]], replace: Replace) -> Option<Raw> {
    if paths.iter().any(|path| path.is_empty()) {
        return replace(&json::string(value)?).map(|uri| json::raw(&uri));
    }
    if !value.get().starts_with('[') {
        return replace_in_object(value, paths, replace);
    }
    let members: Vec<&RawValue> = json::read(value)?;
    let replaced: Vec<_> = members.iter().map(|member| replace_in_object(member, paths, replace)).collect();
    let all = members.iter().zip(&replaced).map(|(old, new)| new.as_deref().unwrap_or(old));
    replaced.iter().any(Option::is_some).then(|| json::raw(&all.collect::<Vec<_>>()))
}

fn replace_in_object(value: &RawValue, paths: &[&[&'static str]], replace: Replace) -> Option<Raw> {
    let (mut object, mut has_changed) = (Object::open(value)?, false);
    let mut keys: Vec<_> = paths.iter().filter_map(|path| path.first().copied()).collect();
    keys.sort_unstable();
    keys.dedup();
    for key in keys {
        let below: Vec<_> = paths.iter().filter_map(|path| path.strip_prefix(&[key])).collect();
        if let Some(new) = object.get(key).and_then(|member| replace_at(member, &below, replace)) {
            object.set(key, &new);
            has_changed = true;
        }
    }
    has_changed.then(|| object.to_raw())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::json::literal;

    #[test]
    fn only_the_protocols_own_uris_are_replaced() {
        let result = |mark: &str| {
            format!(
                r#"{{"content":[{{"uri":"{mark}a"}},{{"text": "a"}},{{"resource":{{"uri":"{mark}b"}}}}],"structuredContent":{{"uri":"a","n":1.10}},"_meta":{{"ui":{{"resourceUri":"{mark}ui://c"}}}}}}"#
            )
        };
        let replaced = replace_in_result(&literal(&result("")), &|uri| Some(format!("+{uri}")));
        assert_eq!(replaced.unwrap().get(), result("+"));
        assert!(replace_in_result(&literal(&result("")), &|_| None).is_none());
    }
}
