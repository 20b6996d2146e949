//! A call's target values: the recipients, ids, paths, hosts and links that say where its effect goes.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::Value;

use super::trusted::Trusted;
use super::{prompt, vouches};
use crate::policy::schema::{Member, Schema};
use crate::policy::targets::{Meaning, Target};
use crate::policy::{Policy, Subject};
use crate::protocol::json::{self, Object, RawValue, fold_case};
use crate::types::arguments::Arguments;

/// Past any of these, the call counts as going somewhere that nobody has vouched for.
const MAX_VALUES: usize = 1000;
const MAX_LINK_BYTES: usize = 2048;
const MAX_TARGET_ARGUMENT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 8;

static LINK_START: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?i-u)https?:[/\\]|www\.|[(="']//[\w-]+\."#).expect("the pattern is valid"));

pub(crate) struct TargetValue {
    pub text: String,
    /// For a host, the URL that it is from.
    url: Option<String>,
    port: Option<u16>,
    pub is_trusted: bool,
}

impl TargetValue {
    /// The texts of which a result must have vouched for one.
    pub fn spellings(&self) -> impl Iterator<Item = &str> {
        [&self.text].into_iter().chain(&self.url).map(String::as_str)
    }

    pub fn is_in(&self, prompt: &Arc<str>) -> bool {
        if self.url.is_some() {
            return prompt::names_host(prompt, &self.text, self.port);
        }
        // People type a link without its scheme.
        let bare = ["https://", "http://"].iter().find_map(|scheme| self.text.strip_prefix(scheme));
        match bare.map(|rest| rest.trim_end_matches('/')) {
            Some(host) if !host.contains(['/', ':', '?', '#', '@']) => {
                prompt::names_host(prompt, &host.to_lowercase(), None)
            }
            bare => prompt::names(prompt, bare.unwrap_or(&self.text)),
        }
    }
}

#[derive(Default)]
pub(crate) struct TargetValues {
    pub all: Vec<TargetValue>,
    /// A tool may ignore an argument that it does not declare, so such a value is no target by itself.
    has_declared: bool,
    is_over_limit: bool,
}

impl TargetValues {
    /// Why the values do not tell where the call's effect goes, if they do not.
    pub fn problem(&self) -> Option<&'static str> {
        match self {
            Self { is_over_limit: true, .. } => Some("its targets are too many or too long to check"),
            Self { has_declared: false, .. } => Some("it names no target"),
            _ => None,
        }
    }

    fn add(&mut self, value: TargetValue) {
        self.is_over_limit |= self.all.len() >= MAX_VALUES;
        self.all.extend((!self.is_over_limit).then_some(value));
    }

    fn add_text(&mut self, text: String, trusted: &Trusted) {
        self.add(TargetValue { is_trusted: trusted.has(&text), text, url: None, port: None });
    }

    /// Adds all that lies at the end of `keys`. Text where more keys should follow is a value too, since a server may
    /// parse it.
    fn add_at(&mut self, value: &RawValue, keys: &[String], depth: usize, trusted: &Trusted) {
        let text = value.get();
        self.is_over_limit |= depth > MAX_DEPTH || (depth > 0 && text.len() > MAX_TARGET_ARGUMENT_BYTES);
        if self.is_over_limit {
            return;
        }
        if text.starts_with('[') {
            json::read::<Vec<&RawValue>>(value)
                .into_iter()
                .flatten()
                .for_each(|item| self.add_at(item, keys, depth + 1, trusted));
        } else if let Some(members) = Object::open(value) {
            let is_named = |name: &str| keys.first().is_none_or(|key| key == "*" || fold_case(key).eq(fold_case(name)));
            let rest = keys.get(1..).unwrap_or_default();
            for (name, member) in members.iter().filter(|(name, _)| is_named(name)) {
                // Some tools take their recipients as the keys of an object.
                if keys.first().is_none_or(|key| key == "*") && name.contains(['@', '.', '/']) {
                    self.add_text(name.into(), trusted);
                }
                self.add_at(member, rest, depth + 1, trusted);
            }
        } else if let Some(text) = vouches::scalar(value).filter(|text| !text.is_empty()) {
            self.add_text(text, trusted);
        }
    }

    fn add_target(&mut self, target: &Target, trusted: &Trusted) {
        let text = target.text.clone();
        let value = match &target.meaning {
            Meaning::Url(Some(address)) => {
                let host = address.host.to_string();
                TargetValue { is_trusted: trusted.has_host(&host), text: host, url: Some(text), port: address.port }
            }
            Meaning::Path(spellings) => {
                let is_trusted = target.problem.is_none()
                    && !spellings.is_empty()
                    && spellings.iter().all(|it| trusted.has_path(&it.exact));
                TargetValue { text, url: None, port: None, is_trusted }
            }
            // Where a command or a statement has its effect cannot be read off it.
            _ => TargetValue { text, url: None, port: None, is_trusted: false },
        };
        self.has_declared |= target.is_declared;
        self.add(value);
    }

    /// A link in a message can phish, or carry data out.
    fn add_links(&mut self, arguments: &RawValue, trusted: &Trusted) {
        let own = self.all.len();
        for text in strings(arguments.get()) {
            let is_own = self.all[..own].iter().any(|value| value.spellings().any(|known| known == text));
            // A value that starts with a link has been judged as that link, but it may have further ones.
            for start in LINK_START.find_iter(&text).map(|found| found.start()).filter(|start| !is_own || *start > 0) {
                if self.is_over_limit {
                    return;
                }
                let (before, rest) = text.split_at(start);
                let is_inside_name = before.ends_with("://") || (is_own && before.ends_with(['@', '.']));
                if is_inside_name && rest.starts_with(['w', 'W']) {
                    continue;
                }
                let link = link_at(rest);
                self.is_over_limit |= link.len() > MAX_LINK_BYTES;
                let link = link.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', ']', '\'', '*', '`']);
                if !link.eq_ignore_ascii_case("www") {
                    self.add_text(link.into(), trusted);
                }
            }
        }
    }
}

/// In Markdown a link's text may be a URL too, and the one after it is found by itself.
fn link_at(text: &str) -> &str {
    let text = text.trim_start_matches(['(', '=', '"', '\'']);
    let text = text.strip_prefix("//").filter(|rest| rest.starts_with("www.")).unwrap_or(text);
    let text = &text[..text.ceil_char_boundary(MAX_LINK_BYTES + 1)];
    let word = text.split(|letter: char| letter.is_whitespace() || "<>\"".contains(letter)).next().unwrap_or_default();
    ["](https://", "](http://"].iter().fold(word, |word, mark| word.split(mark).next().unwrap_or_default())
}

/// Every string of a JSON document, keys too, without building the document.
fn strings(mut document: &str) -> impl Iterator<Item = Cow<'_, str>> {
    std::iter::from_fn(move || {
        document = &document[document.find('"')?..];
        let string = serde_json::Deserializer::from_str(document).into_iter::<&RawValue>().next()?.ok()?;
        document = &document[string.get().len()..];
        Some(json::string(string).unwrap_or(Cow::Borrowed(string.get())))
    })
}

impl Policy {
    pub(crate) fn target_values(&self, subject: &Subject, arguments: &Arguments, schema: &Value) -> TargetValues {
        let (mut values, trusted) = (TargetValues::default(), &self.flow.trusted);
        let mut configured = self.tool_flows(subject).filter_map(|entry| entry.target_args.as_ref()).peekable();
        if configured.peek().is_none() {
            let targets = self.targets(subject, arguments, schema, [true; 4], false);
            values.is_over_limit = targets.is_over_limit;
            targets.all.iter().for_each(|target| values.add_target(target, trusted));
        }
        for keys in configured.flatten() {
            let before = values.all.len();
            values.add_at(arguments.raw(), keys, 0, trusted);
            values.has_declared |= values.all.len() > before && is_spelled_and_declared(arguments, &keys[0], schema);
        }
        if values.problem().is_none() {
            values.add_links(arguments.raw(), trusted);
        }
        values
    }
}

fn is_spelled_and_declared(arguments: &Arguments, key: &str, schema: &Value) -> bool {
    let (schema, members) = (Schema::of(schema), arguments.members());
    let mut named =
        members.iter().map(|(name, _)| name).filter(|name| key == "*" || fold_case(key).eq(fold_case(name)));
    named.all(|name| !matches!(schema.member(name), Member::Undeclared))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    /// Each value with whether it is trusted, or the problem.
    fn values(tool: &str, arguments: Value) -> Result<Vec<(String, bool)>, &'static str> {
        let mut policy = Policy::default();
        policy.set_flow(&serde_json::from_value(json!({"trusted": ["*@ok.test", "ok.test"]})).unwrap()).unwrap();
        policy
            .push_override(
                &serde_json::from_value(json!({"tool": "send", "target_args": ["to", "bcc", "files[*].id"]})).unwrap(),
            )
            .unwrap();
        let schema = json!({"properties": {"to": {}, "files": {}, "body": {}, "url": {"type": "string"}}});
        let found = policy.target_values(
            &Subject { name: tool, ..Subject::default() },
            &Arguments::new(&arguments).unwrap(),
            &schema,
        );
        found
            .problem()
            .map_or_else(|| Ok(found.all.iter().map(|value| (value.text.clone(), value.is_trusted)).collect()), Err)
    }

    #[test]
    fn the_values_are_those_of_the_named_arguments_and_the_links_of_the_rest() {
        let found = values(
            "send",
            json!({"to": [["a@ok.test"], null, ""], "BCC": "e@x.test", "files": [{"id": 13}, "{}"], "body": "(see https://www.ok.test/a)."}),
        );
        let expected =
            [("a@ok.test", true), ("e@x.test", false), ("13", false), ("{}", false), ("https://www.ok.test/a", false)];
        assert_eq!(found.unwrap(), expected.map(|(text, is_trusted)| (text.into(), is_trusted)));
        assert_eq!(values("get", json!({"url": "https://OK.test/a?b"})).unwrap(), [("ok.test".into(), true)]);
        assert_eq!(
            values("get", json!({"url": "https://ok.test/?to=http://x.test"})).unwrap()[1],
            ("http://x.test".into(), false)
        );
    }

    #[test]
    fn markup_neither_hides_a_link_nor_spoils_a_trusted_one() {
        let untrusted = |arguments| {
            Vec::from_iter(
                values("send", arguments).unwrap().into_iter().filter_map(|(text, is_ok)| (!is_ok).then_some(text)),
            )
        };
        let body =
            "Awww. `https://ok.test`, [https://ok.test](https://ok.test/@kim), ![](//x.test/a) <img src='//y.test'>";
        assert_eq!(untrusted(json!({"to": "a@ok.test", "body": body})), ["//x.test/a", "//y.test"]);
        assert_eq!(untrusted(json!({"to": {"email": "a@ok.test", "e@x.test": "a@ok.test"}})), ["e@x.test"]);
    }

    #[test]
    fn without_a_declared_target_or_with_too_many_nothing_is_known() {
        assert_eq!(values("send", json!({"body": "https://ok.test"})), Err("it names no target"));
        assert_eq!(values("send", json!({"bcc": "a@ok.test"})), Err("it names no target"));
        assert!(values("send", json!({"to": vec!["a@ok.test"; MAX_VALUES + 1]})).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_link_is_found_in_any_text(before in "[^:]{0,9}", link in "(HTTP://|https://|www[.])[a-v]{1,5}[.]test", after in "( .{0,9})?", is_key: bool) {
            let text = format!("{before}{link}{after}");
            let found = values("send", json!({"to": "a@ok.test", "body": if is_key { json!({text: 1}) } else { json!([text]) }}));
            prop_assert!(found.unwrap().contains(&(link, false)));
        }
    }
}
