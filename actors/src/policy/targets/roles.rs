//! Which of a tool's arguments hold targets, by their names and their schemas.

use std::cell::OnceCell;

use serde_json::Value;

use super::{Override, TargetKind};
use crate::policy::schema::{Member, Schema};
use crate::protocol::json::{Object, RawValue};
use crate::util::spelling::words;

#[rustfmt::skip]
const PATH_WORDS: &[&str] = &[
    "path", "pathname", "filepath", "filename", "dir", "dirname", "directory", "directories", "folder", "cwd", "workdir",
];
/// Before `path`, these make it something else.
const OTHER_PATHS: &[&str] = &["json", "url", "uri", "api", "field", "property", "element", "css"];
/// These are paths unless their description speaks of something else.
const LIKELY_PATH_WORDS: &[&str] = &["file", "source", "destination", "src", "dst", "dest"];
const NOT_PATH_TOPICS: &[&str] = &["code", "branch", "language", "base64", "content", "contents", "id", "identifier"];
const URL_WORDS: &[&str] = &["url", "uri", "href"];
const URL_FORMATS: &[&str] = &["uri", "url", "iri", "uri-reference", "iri-reference"];
const COMMAND_WORDS: &[&str] = &["command", "cmd", "cmdline", "commandline", "argv"];
const SQL_TOPICS: &[&str] = &["sql", "sqlite", "postgres", "postgresql", "mysql", "mariadb", "mssql", "duckdb"];
const SQL_TOOLS: &[&str] = &["query", "read_query", "write_query", "run_query", "execute_query", "execute"];
/// A name that starts with one of these is a number or a switch.
const SETTINGS: &[&str] = &["max", "min", "num", "is", "has"];
/// How much of a schema is listed, since it may refer to itself.
const MAX_LISTED_DEPTH: usize = 6;
const MAX_LISTED_MEMBERS: usize = 2000;

/// An argument that holds targets.
pub struct TargetArgument {
    pub kind: TargetKind,
    /// Its place, such as `files[*].path`.
    pub name: String,
}

/// What is known of the tool that is called.
pub(crate) struct Tool<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
    definition: Option<&'a RawValue>,
    overrides: Vec<&'a Override>,
    description: OnceCell<String>,
}

fn is_in(list: &[&str], word: &str) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(word))
}

fn mentions(text: &str, topics: &[&str]) -> bool {
    text.split(|letter: char| !letter.is_alphanumeric()).any(|word| is_in(topics, word))
}

impl<'a> Tool<'a> {
    pub fn new(name: &'a str, schema: &'a Value, definition: Option<&'a RawValue>, overrides: &'a [Override]) -> Self {
        let overrides = overrides.iter().filter(|it| it.covers(name)).collect();
        Self { name, schema, definition, overrides, description: OnceCell::new() }
    }

    pub(in crate::policy) fn has_overrides(&self) -> bool {
        self.overrides.iter().any(|it| it.places.iter().any(Option::is_some))
    }

    /// The first `[[tools]]` entry that has a key for a kind decides it.
    fn configured(&self, kind: TargetKind) -> Option<&[Vec<String>]> {
        self.overrides.iter().find_map(|it| it.places[kind as usize].as_deref())
    }

    /// The kind that the config gives the argument which these keys lead to.
    pub(super) fn configured_kind(&self, keys: &[impl AsRef<str>]) -> Option<TargetKind> {
        let leads_here = |place: &Vec<String>| {
            place.len() == keys.len()
                && place.iter().zip(keys).all(|(step, key)| step == "*" || step.eq_ignore_ascii_case(key.as_ref()))
        };
        TargetKind::ALL
            .into_iter()
            .find(|kind| self.configured(*kind).is_some_and(|places| places.iter().any(leads_here)))
    }

    /// The kind of target in the member of `parent` that the last of these keys names.
    pub(super) fn kind_of(&self, keys: &[impl AsRef<str>], parent: &Schema) -> Option<TargetKind> {
        let guessed = || self.guess(keys.last()?.as_ref(), parent).filter(|kind| self.configured(*kind).is_none());
        self.configured_kind(keys).or_else(guessed)
    }

    fn guess(&self, key: &str, parent: &Schema) -> Option<TargetKind> {
        let (before, last) = words(key).fold(("", ""), |(_, before), word| (before, word));
        let ends_in = |list| is_in(list, last) || last.strip_suffix(['s', 'S']).is_some_and(|one| is_in(list, one));
        let said = |keyword| parent.keyword_of(key, keyword);
        let texts = |keyword| said(keyword).into_iter().filter_map(Value::as_str);
        let description = || Vec::from_iter(texts("description")).join(" ");
        let kind = match () {
            () if texts("format").any(|format| URL_FORMATS.contains(&format)) || ends_in(URL_WORDS) => TargetKind::Url,
            () if texts("format").any(|format| format.ends_with("path")) => TargetKind::Path,
            () if ends_in(PATH_WORDS) && !is_in(OTHER_PATHS, before) => TargetKind::Path,
            () if ends_in(&["name"]) && is_in(&["file", "dir", "directory", "folder"], before) => TargetKind::Path,
            () if ends_in(LIKELY_PATH_WORDS) && (before.is_empty() || ends_in(&["file"])) => {
                let is_other = mentions(&description(), NOT_PATH_TOPICS) && !mentions(&description(), PATH_WORDS);
                (!is_other && said("contentEncoding").is_empty()).then_some(TargetKind::Path)?
            }
            () if ends_in(COMMAND_WORDS) || (ends_in(&["line"]) && is_in(COMMAND_WORDS, before)) => TargetKind::Command,
            () if ends_in(&["sql", "ddl"]) => TargetKind::Sql,
            () if ends_in(&["query", "queries", "statement", "stmt"]) => {
                self.speaks_sql(&format!("{key} {before} {}", description())).then_some(TargetKind::Sql)?
            }
            () => return None,
        };
        let types = parent.types_of(key);
        let takes_text = types.is_empty() || types.contains(&"string");
        // A choice among a few words, such as an editor's `command`, is no command line.
        let is_choice = kind != TargetKind::Path && kind != TargetKind::Url && !said("enum").is_empty();
        let is_setting = types.is_empty() && words(key).next().is_some_and(|first| is_in(SETTINGS, first));
        (takes_text && !is_choice && !is_setting).then_some(kind)
    }

    /// Tells a query in SQL from a search, and from GraphQL and its like.
    fn speaks_sql(&self, about_argument: &str) -> bool {
        let description = self.description.get_or_init(|| {
            Object::open_or_empty(self.definition).string("description").map(Into::into).unwrap_or_default()
        });
        let speaks_of_other = |text: &str| {
            let is_language = |word: &str| word.len() > 2 && word.to_ascii_lowercase().ends_with("ql");
            text.split(|letter: char| !letter.is_alphanumeric()).any(is_language) || mentions(text, &["search"])
        };
        let own_name = self.name.rsplit('.').next().unwrap_or(self.name);
        if mentions(about_argument, &["natural"]) {
            return false;
        }
        for text in [about_argument, own_name, description] {
            if mentions(text, SQL_TOPICS) || speaks_of_other(text) {
                return mentions(text, SQL_TOPICS);
            }
        }
        mentions(self.name, SQL_TOPICS) || is_in(SQL_TOOLS, own_name)
    }

    /// The arguments that hold targets, as far as the schema and the config name them.
    pub fn target_arguments(&self) -> Vec<TargetArgument> {
        let mut found = Vec::new();
        self.list(&Schema::of(self.schema), &mut Vec::new(), "", &mut { MAX_LISTED_MEMBERS }, &mut found);
        for kind in TargetKind::ALL {
            let is_listed =
                |found: &[TargetArgument], name: &str| found.iter().any(|it| it.name.replace("[*]", "") == name);
            for name in self.configured(kind).into_iter().flatten().map(|keys| keys.join(".")) {
                if !is_listed(&found, &name) {
                    found.push(TargetArgument { kind, name });
                }
            }
        }
        found
    }

    fn list(
        &self,
        schema: &Schema<'a>,
        keys: &mut Vec<&'a str>,
        place: &str,
        left: &mut usize,
        found: &mut Vec<TargetArgument>,
    ) {
        for key in schema.names() {
            let (Member::Declared(member), 1..) = (schema.member(key), *left) else { continue };
            *left -= 1;
            keys.push(key);
            let name = format!("{place}{key}{}", if schema.keyword_of(key, "items").is_empty() { "" } else { "[*]" });
            if let Some(kind) = self.kind_of(keys, schema).filter(|_| found.iter().all(|known| known.name != name)) {
                found.push(TargetArgument { kind, name: name.clone() });
            }
            if keys.len() < MAX_LISTED_DEPTH {
                [member.items(), member]
                    .iter()
                    .for_each(|inner| self.list(inner, keys, &format!("{name}."), left, found));
            }
            keys.pop();
        }
    }

    /// Whether the schema leaves no room for a target, so that a call's arguments need not be read for one.
    pub fn has_no_targets(&self) -> bool {
        let schema = Schema::of(self.schema);
        let is_plain = |key: &String| {
            let types = schema.types_of(key);
            !types.is_empty() && !types.contains(&"object") && self.kind_of(&[key], &schema).is_none()
        };
        schema.names().next().is_some() && schema.names().all(is_plain)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(name: &str, properties: &Value) -> String {
        let schema = json!({"type": "object", "properties": properties});
        let all = Tool::new(name, &schema, None, &[]).target_arguments();
        let mut all = Vec::from_iter(all.iter().map(|it| format!("{} {}", it.kind, it.name)));
        all.sort();
        all.join(", ")
    }

    #[test]
    fn the_arguments_of_common_servers_are_told_apart() {
        let (text, texts) = (json!({"type": "string"}), json!({"type": "array", "items": {"type": "string"}}));
        let described = |description: &str| json!({"type": "string", "description": description});
        let files =
            json!({"type": "array", "items": {"type": "object", "properties": {"path": text, "content": text}}});
        for (name, properties, expected) in [
            ("files.move_file", json!({"source": text, "destination": text}), "path destination, path source"),
            ("files.search_files", json!({"path": text, "pattern": text, "excludePatterns": texts}), "path path"),
            ("git.git_add", json!({"repo_path": text, "files": texts}), "path files[*], path repo_path"),
            (
                "web.fetch",
                json!({"at": {"type": "string", "format": "uri"}, "max_length": {"type": "integer"}}),
                "url at",
            ),
            ("github.push_files", json!({"owner": text, "branch": text, "files": files}), "path files[*].path"),
            ("github.search_code", json!({"query": described("Search query")}), ""),
            ("browser.browser_navigate", json!({"url": text}), "url url"),
            ("browser.browser_file_upload", json!({"paths": texts}), "path paths[*]"),
            (
                "browser.browser_take_screenshot",
                json!({"filename": text, "fullPage": {"type": "boolean"}}),
                "path filename",
            ),
            ("db.read_query", json!({"query": text}), "sql query"),
            ("postgres.query", json!({"sql": text}), "sql sql"),
            ("api.query", json!({"query": described("A GraphQL document")}), ""),
            ("editor.edit", json!({"command": {"enum": ["view", "create"]}, "path": text}), "path path"),
            ("shell.run", json!({"command": text, "cwd": text}), "command command, path cwd"),
            ("code.compile", json!({"source": described("The code to compile")}), ""),
        ] {
            assert_eq!(found(name, &properties), expected, "{name}");
        }
    }
}
