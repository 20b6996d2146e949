//! Parses a task that specifies its call: `TOOL {json}`, `TOOL key=value`, `TOOL`, or a phrase about files.

use serde_json::json;

use crate::protocol::json::{self, Object, Raw};
use crate::types::arguments::Arguments;

pub(super) struct ExplicitCall {
    pub tool: String,
    source: ArgumentSource,
}

enum ArgumentSource {
    Object(Arguments),
    /// Each key and value, with the column at which the pair starts.
    Pairs(Vec<(usize, String, String)>),
}

fn column(task: &str, part: &str) -> usize {
    task[..part.as_ptr().addr() - task.as_ptr().addr()].chars().count() + 1
}

/// Splits `rest` into shell-style words, each with its column. `rest` must be a slice of `task`.
fn words(task: &str, rest: &str) -> Result<Vec<(usize, String)>, String> {
    let (mut found, mut word) = (Vec::new(), None::<(usize, String)>);
    let mut characters = (column(task, rest)..).zip(rest.chars());
    while let Some((at, character)) = characters.next() {
        if character.is_whitespace() {
            found.extend(word.take());
            continue;
        }
        let (_, text) = word.get_or_insert((at, String::new()));
        match character {
            '\\' => text.push(characters.next().map_or('\\', |(_, escaped)| escaped)),
            '"' | '\'' => loop {
                let mut next = || {
                    characters
                        .next()
                        .map(|(_, inner)| inner)
                        .ok_or_else(|| format!("the quote at column {at} is never closed"))
                };
                match next()? {
                    inner if inner == character => break,
                    '\\' if character == '"' => match next()? {
                        escaped @ ('"' | '\\') => text.push(escaped),
                        other => text.extend(['\\', other]),
                    },
                    inner => text.push(inner),
                }
            },
            _ => text.push(character),
        }
    }
    found.extend(word);
    Ok(found)
}

fn is_name(word: &str) -> bool {
    word.starts_with(|first: char| first.is_alphanumeric() || first == '_')
        && word.chars().all(|character| character.is_alphanumeric() || "_-.:/".contains(character))
}

/// Returns the call that the task specifies, or `None` for a task in natural language.
pub(super) fn parse(task: &str, has_files: bool) -> Result<Option<ExplicitCall>, String> {
    let trimmed = task.trim();
    let (first, rest) = trimmed.split_at(
        trimmed.find(|character: char| character.is_whitespace() || character == '{').unwrap_or(trimmed.len()),
    );
    let rest = rest.trim_start();
    let is_tool = is_name(first) && first.contains('.') && !first.ends_with('.') && !first.contains("://");
    if !is_tool {
        return if has_files { parse_file_phrase(task, first, rest) } else { Ok(None) };
    }
    let source = if rest.starts_with('{') {
        // The padding makes an error's column count from the start of the task.
        let padded = format!("{}{rest}", " ".repeat(column(task, rest) - 1));
        json::check(&json::mend(padded.as_bytes()))
            .and_then(|()| rest.parse())
            .map(ArgumentSource::Object)
            .map_err(|error| format!("its JSON is not valid: {error}"))?
    } else if rest.is_empty() || rest.split_once('=').is_some_and(|(key, _)| is_name(key)) {
        let pair = |(at, word): (usize, String)| match word.split_once('=') {
            Some((key, value)) if !key.is_empty() => Ok((at, key.to_owned(), value.to_owned())),
            _ => Err(format!("the word at column {at} is not key=value; put a value with spaces in quotes")),
        };
        ArgumentSource::Pairs(words(task, rest)?.into_iter().map(pair).collect::<Result<_, _>>()?)
    } else {
        return Ok(None);
    };
    Ok(Some(ExplicitCall { tool: first.into(), source }))
}

fn parse_file_phrase(task: &str, verb: &str, rest: &str) -> Result<Option<ExplicitCall>, String> {
    // Accepts one word, or several in quotes. An apostrophe inside a sentence does not start a quote.
    let one = |part: &str| match part.trim() {
        quoted if quoted.starts_with(['"', '\'']) => {
            Ok(<[_; 1]>::try_from(words(task, quoted)?).ok().map(|[(_, word)]| word))
        }
        bare => Ok::<_, String>((!bare.is_empty() && !bare.contains(char::is_whitespace)).then(|| bare.to_owned())),
    };
    let lower = rest.to_ascii_lowercase();
    let (tool, arguments) = match &*verb.to_ascii_lowercase() {
        "list" if lower == "files" => ("fs.list_dir", Some(json!({"path": "/sandbox"}))),
        "list" => (
            "fs.list_dir",
            one(&rest[if lower.starts_with("files in ") { "files in ".len() } else { 0 }..])?
                .map(|path| json!({"path": path})),
        ),
        "read" => ("fs.read_file", one(rest)?.map(|path| json!({"path": path}))),
        "write" => {
            let Some(at) = lower.rfind(" to ") else { return Ok(None) };
            let content = one(&rest[..at])?.unwrap_or_else(|| rest[..at].trim().into());
            ("fs.write_file", one(&rest[at + " to ".len()..])?.map(|path| json!({"path": path, "content": content})))
        }
        _ => return Ok(None),
    };
    Ok(arguments
        .and_then(|arguments| Arguments::new(&arguments).ok())
        .map(|arguments| ExplicitCall { tool: tool.into(), source: ArgumentSource::Object(arguments) }))
}

impl ExplicitCall {
    /// Builds the arguments. `properties` comes from the tool's input schema.
    pub fn arguments(self, properties: &Object) -> Result<Arguments, String> {
        match self.source {
            ArgumentSource::Object(arguments) => Ok(arguments),
            ArgumentSource::Pairs(pairs) => typed_arguments(
                pairs.into_iter().map(|(at, key, text)| (format!(" at column {at}"), key, text)),
                properties,
            ),
        }
    }
}

/// Turns `key=value` pairs into arguments. A value that the schema declares as a string is not parsed as JSON. Each pair
/// comes after its place, which an error names.
pub fn typed_arguments(
    pairs: impl IntoIterator<Item = (String, String, String)>,
    properties: &Object,
) -> Result<Arguments, String> {
    let mut members = Object::new();
    for (at, key, text) in pairs {
        let schema = properties.child(&key);
        let is_string = ["type", "anyOf"].iter().any(|member| {
            schema
                .get(member)
                .is_some_and(|types| types.get().contains("\"string\"") && !types.get().contains("\"array\""))
        });
        let value = match serde_json::from_str::<Raw>(&text) {
            _ if is_string => json::raw(&text),
            Ok(typed) => typed,
            Err(error) if text.starts_with(['{', '[']) => {
                return Err(format!("the JSON of `{key}`{at} is not valid ({error}); put it in single quotes"));
            }
            Err(_) => {
                text.to_ascii_lowercase().parse::<bool>().map_or_else(|_| json::raw(&text), |truth| json::raw(&truth))
            }
        };
        if members.has(&key) {
            return Err(format!("`{key}` is given again{at}"));
        }
        members.set(key, &value);
    }
    members.to_raw().try_into().map_err(|error: json::JsonError| error.to_string())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn call(task: &str) -> Result<Option<String>, String> {
        let properties = Object::new().with("zip", &json!({"type": "string"}));
        parse(task, true)?
            .map(|explicit| Ok(format!("{} {}", explicit.tool.clone(), explicit.arguments(&properties)?.as_str())))
            .transpose()
    }

    #[test]
    fn each_form_gives_its_call() {
        for (task, expected) in [
            ("a.b", "a.b {}"),
            (r#" a.b {"n": 12345678901234567890123}"#, r#"a.b {"n": 12345678901234567890123}"#),
            (
                r#"a.b zip=1234 n=5 t=True s="two words" o='{"k":[1]}' z=007"#,
                r#"a.b {"zip":"1234","n":5,"t":true,"s":"two words","o":{"k":[1]},"z":"007"}"#,
            ),
            ("List files", r#"fs.list_dir {"path":"/sandbox"}"#),
            ("list files in 'my docs'", r#"fs.list_dir {"path":"my docs"}"#),
            ("read /sandbox/a.txt", r#"fs.read_file {"path":"/sandbox/a.txt"}"#),
            ("write it's time to go to a.txt", r#"fs.write_file {"content":"it's time to go","path":"a.txt"}"#),
        ] {
            assert_eq!(call(task), Ok(Some(expected.into())));
        }
    }

    #[test]
    fn a_sentence_is_left_to_the_model() {
        for task in ["Node.js won't start", "read the log and tell me why", "Hello.", "write a poem", ""] {
            assert_eq!(call(task), Ok(None), "{task}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_column() {
        for (task, column) in [
            (r#"a.b {"x": }"#, "column 11"),
            (r#"a.b x="open"#, "column 7"),
            ("a.b x=1 y", "column 9"),
            ("a.b x={y", "column 5"),
        ] {
            assert!(call(task).is_err_and(|why| why.contains(column)), "{task}: {:?}", call(task));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_value_arrives_as_it_was(value in "[^']*") {
            prop_assert_eq!(call(&format!("a.b zip='{value}'")), Ok(Some(format!("a.b {}", json!({"zip": value})))));
        }
    }
}
