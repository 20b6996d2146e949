//! Adapts a server's messages to the client's revision. Only the parts that the revision cannot represent are changed.

use serde_json::json;

use super::{Era, Revision, RpcError, code, meta};
use crate::protocol::json::{self, Object, Raw, RawValue};

/// Removes `resultType` and the per-hop `_meta` keys from a server's result, which makes it revision-neutral.
pub fn neutral_result(result: Raw) -> Raw {
    let mentions = |marker: &str| result.get().contains(marker);
    if !mentions("\"resultType\"") && !mentions("io.modelcontextprotocol") {
        return result;
    }
    let Some(mut members) = Object::open(&result) else { return result };
    members.take("resultType");
    set_meta(&mut members, |entries| entries.retain(|key| !meta::is_per_hop(key)));
    members.to_raw()
}

/// Edits an object's `_meta`, which is dropped if that leaves it empty.
pub fn set_meta(members: &mut Object, edit: impl FnOnce(&mut Object)) {
    let mut entries = members.child("_meta");
    edit(&mut entries);
    match entries.to_raw_if_any() {
        Some(entries) => members.set("_meta", &entries),
        None => drop(members.take("_meta")),
    }
}

/// Adapts the result of `method` for a client that uses `revision`.
pub fn result(result: Raw, method: &str, revision: Revision) -> Raw {
    let needs_wrapping = || {
        result.get().contains("\"structuredContent\"")
            && Object::open_or_empty(Some(&result)).get("structuredContent").is_some_and(is_not_object)
    };
    let fits = revision.era() == Era::Legacy && revision >= Revision::V2025_06_18 && !needs_wrapping();
    let Some(mut members) = (!fits).then(|| Object::open(&result)).flatten() else { return result };
    match revision.era() {
        Era::Modern => modernize(&mut members, method),
        Era::Legacy => downgrade(&mut members, revision),
    }
    members.to_raw()
}

fn is_not_object(value: &RawValue) -> bool {
    !value.get().starts_with('{')
}

fn modernize(result: &mut Object, method: &str) {
    if !result.has("resultType") {
        result.set("resultType", "complete");
    }
    let cacheable = method.ends_with("/list") || matches!(method, "server/discover" | "resources/read");
    if cacheable && result.string("resultType").as_deref() == Some("complete") {
        if !result.has("ttlMs") {
            result.set("ttlMs", &0);
        }
        // The result depends on the policy for this caller, so a cache must not serve it to another caller.
        result.set("cacheScope", "private");
    }
    set_meta(result, |entries| entries.set(meta::SERVER_INFO, &super::implementation()));
}

fn downgrade(result: &mut Object, revision: Revision) {
    // Legacy structured content must be an object; `tool` wraps the output schema to match.
    if let Some(value) = result.get("structuredContent").filter(|value| is_not_object(value)) {
        let wrapped = Object::new().with("result", value);
        result.set("structuredContent", &wrapped);
    }
    if revision >= Revision::V2025_06_18 {
        return;
    }
    if let Some(blocks) = result.read::<Vec<&RawValue>>("content") {
        let blocks: Vec<_> = blocks.into_iter().map(|content| block(content, revision)).collect();
        result.set("content", &blocks);
    }
    if let Some(messages) = result.read::<Vec<Object>>("messages") {
        let fit = |message: Object| match message.get("content").map(|content| block(content, revision)) {
            Some(content) => message.with("content", &content).to_raw(),
            None => message.to_raw(),
        };
        let messages: Vec<_> = messages.into_iter().map(fit).collect();
        result.set("messages", &messages);
    }
}

/// Converts a content block for a client whose revision predates resource links, and possibly audio.
fn block(content: &RawValue, revision: Revision) -> Raw {
    let members = Object::open_or_empty(Some(content));
    match members.string("type").as_deref() {
        Some("resource_link") => json::raw(&json!({"type": "text", "text": content.get()})),
        Some("audio") if revision < Revision::V2025_03_26 => json::raw(&json!({
            "type": "resource",
            "resource": {"uri": "audio:inline", "mimeType": members.get("mimeType"), "blob": members.get("data")},
        })),
        _ => content.to_owned(),
    }
}

/// Adapts a tool's definition to `revision`.
pub fn tool(definition: &mut Object, revision: Revision) {
    let Some(schema) = definition.get("outputSchema").filter(|_| revision.era() == Era::Legacy) else { return };
    let mut schema = Object::open_or_empty(Some(schema));
    if schema.string("type").as_deref() == Some("object") {
        return;
    }
    // A schema that has no single type, or that uses `$ref`, cannot be wrapped without changing its meaning.
    if schema.string("type").is_none() || schema.to_raw().get().contains("\"$ref\"") {
        definition.take("outputSchema");
        return;
    }
    schema.take("$schema");
    let wrapped = Object::new()
        .with("type", "object")
        .with("properties", &Object::new().with("result", &schema))
        .with("required", &["result"]);
    definition.set("outputSchema", &wrapped);
}

/// Replaces an error code that the client's era does not define.
pub fn error(mut error: RpcError, era: Era) -> RpcError {
    match (era, error.code) {
        (Era::Modern, code::RESOURCE_NOT_FOUND) => error.code = code::INVALID_PARAMS,
        (Era::Modern, code::URL_ELICITATION_REQUIRED) => error.code = code::NOT_CARRIED_OUT,
        _ => {}
    }
    error
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::protocol::json::literal;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn unknown_fields_pass_through_every_revision(
            name in "x-[a-z]{1,8}", digits in "[1-9][0-9]{0,40}", text in "\\PC{0,20}",
        ) {
            let value = format!(r#"{{"z":{digits},"a":[{},1.50]}}"#, json::text(&text));
            let sent = format!(
                r#"{{"resultType":"complete","content":[{{"type":"{name}","{name}":{value}}}],"{name}":{value},"_meta":{{"{name}":{value}}}}}"#
            );
            for revision in Revision::NEWEST_FIRST {
                let received = result(neutral_result(literal(&sent)), "tools/call", revision);
                prop_assert_eq!(received.get().matches(&format!(r#""{name}":{value}"#)).count(), 3);
                prop_assert_eq!(received.get().contains("resultType"), revision == Revision::MODERN);
            }
        }
    }

    #[test]
    fn old_clients_get_content_they_can_read() {
        let sent = r#"{"content":[{"type":"audio","data":"AA==","mimeType":"audio/wav"},{"type":"resource_link","uri":"a:b"}]}"#;
        let kinds = |revision| {
            let received: serde_json::Value = json::read(&result(literal(sent), "tools/call", revision)).unwrap();
            [0, 1].map(|index| received["content"][index]["type"].as_str().unwrap().to_owned())
        };
        assert_eq!(kinds(Revision::V2024_11_05), ["resource", "text"]);
        assert_eq!(kinds(Revision::V2025_03_26), ["audio", "text"]);
        assert_eq!(kinds(Revision::V2025_06_18), ["audio", "resource_link"]);
    }

    #[test]
    fn a_structure_that_is_no_object_is_wrapped_along_with_its_schema() {
        let received = result(literal(r#"{"structuredContent":[1]}"#), "tools/call", Revision::V2025_11_25);
        assert_eq!(received.get(), r#"{"structuredContent":{"result":[1]}}"#);
        let definition = literal(r#"{"outputSchema":{"type":"array"}}"#);
        let mut definition = Object::open(&definition).unwrap();
        tool(&mut definition, Revision::V2025_11_25);
        assert_eq!(
            definition.child("outputSchema").child("properties").to_raw().get(),
            r#"{"result":{"type":"array"}}"#
        );
    }
}
