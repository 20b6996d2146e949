//! Shows a call that edits or writes files as diffs.

use serde_json::{Map, Value};

use crate::redact::Secrets;
use crate::util::diff::{hunks, hunks_showing};
use crate::util::spelling::words;

/// The names of the text that an edit looks for and of what it puts there. Case and underscores are ignored.
const EDIT_KEYS: [[&str; 2]; 5] =
    [["old", "new"], ["oldtext", "newtext"], ["oldstring", "newstring"], ["oldstr", "newstr"], ["search", "replace"]];
const CONTENT_KEYS: [&str; 3] = ["content", "contents", "filetext"];
/// With one of these in its name or among its arguments, a tool may not replace the whole file with that very text.
const PARTIAL_WORDS: [&str; 10] =
    ["append", "prepend", "insert", "patch", "mode", "offset", "line", "position", "encoding", "regex"];
const MAX_FILES: usize = 50;
/// Each edit searches the whole file.
const MAX_APPLIED_EDITS: usize = 200;

/// What a held call would do to one file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileDiff {
    /// The path, as the call gives it.
    pub path: String,
    /// The hunks of a unified diff.
    pub diff: String,
    /// What was compared, and what is not shown.
    pub note: String,
}

pub(super) enum OnDisk {
    Text(String),
    Missing,
    /// The text says why.
    Unknown(&'static str),
}

type Members = Map<String, Value>;

fn text_of<'a>(object: &'a Members, name: &str) -> Option<&'a str> {
    let mut named = object.iter().filter(|(key, _)| key.replace(['_', '-'], "").eq_ignore_ascii_case(name));
    // With two spellings, it is not known which one the tool takes.
    named.next().filter(|_| named.next().is_none())?.1.as_str()
}

fn edit_in(object: &Members) -> Option<[&str; 2]> {
    let mut pairs = EDIT_KEYS.iter().filter_map(|[old, new]| Some([text_of(object, old)?, text_of(object, new)?]));
    pairs.next().filter(|_| pairs.next().is_none())
}

/// The object that has the argument at this place, such as `files[2].path`.
fn owner<'a>(arguments: &'a Value, argument: &str) -> Option<&'a Members> {
    let parent =
        argument.rsplit_once('.').map(|(parent, _)| format!("/{}", parent.replace(['.', '['], "/").replace(']', "")));
    arguments.pointer(&parent.unwrap_or_default())?.as_object()
}

/// `paths` has the place and the text of each path. `read` gives the file at one of those places.
pub(super) fn diffs(
    tool: &str,
    arguments: &Value,
    paths: &[(&str, &str)],
    secrets: &Secrets,
    read: impl Fn(&str) -> OnDisk,
) -> Vec<FileDiff> {
    let is_partial = |name: &str| words(name).any(|word| PARTIAL_WORDS.contains(&&*word.to_lowercase()));
    if let (Some(patch), Some((_, path))) = (arguments["patch"].as_str(), paths.first()) {
        return vec![FileDiff {
            path: (*path).into(),
            diff: patch.into(),
            note: "The call's own patch, which may change further files.".into(),
        }];
    }
    let is_folder = |argument: &str| {
        words(argument).any(|word| ["cwd", "repo", "dir", "directory"].contains(&&*word.to_lowercase()))
    };
    let diff = |(argument, path): &(&str, &str)| {
        let object = owner(arguments, argument).filter(|_| !is_folder(argument) && !argument.ends_with(']'))?;
        let is_whole = !is_partial(tool) && !object.keys().any(|key| is_partial(key));
        let listed = object.get("edits").and_then(Value::as_array).into_iter().flatten();
        let mut edits: Vec<_> = listed.map(|edit| edit_in(edit.as_object()?)).collect::<Option<_>>()?;
        match edit_in(object) {
            // It is not known which of the two the tool takes.
            Some(_) if !edits.is_empty() => return None,
            own => edits.extend(own),
        }
        let (diff, note) = match CONTENT_KEYS.iter().find_map(|key| text_of(object, key)) {
            Some(content) if edits.is_empty() && is_whole => of_write(content, read(argument), secrets),
            None if !edits.is_empty() && is_whole => of_edits(&edits, read(argument), secrets),
            _ => return None,
        };
        Some(FileDiff { path: (*path).into(), diff, note })
    };
    let mut all = Vec::from_iter(paths.iter().filter_map(diff).take(MAX_FILES + 1));
    if let Some(last) = all.get_mut(MAX_FILES) {
        let note = format!("Only the first {MAX_FILES} files are shown as diffs. The rest are in the arguments.");
        *last = FileDiff { path: "…".into(), diff: String::new(), note };
    }
    all
}

/// An approver may see the arguments as they are, but not the secrets in a file.
fn against_file(old: &str, new: &str, shown_new: &str, secrets: &Secrets) -> Result<(String, String), &'static str> {
    let shown_old = secrets.scrub(old);
    if [&*shown_old, shown_new].map(|text| text.lines().count()) != [old, new].map(|text| text.lines().count()) {
        return Err("it holds a secret");
    }
    let note = match old == new {
        true => "The file had this content already when the call was opened.",
        false => "Compared with the file as it was when the call was opened.",
    };
    Ok((hunks_showing([old, new], [&shown_old, shown_new]), note.into()))
}

fn of_write(content: &str, file: OnDisk, secrets: &Secrets) -> (String, String) {
    let compared = match file {
        OnDisk::Text(old) => against_file(&old, content, content, secrets),
        OnDisk::Missing => Ok((hunks("", content), "A new file.".into())),
        OnDisk::Unknown(why) => Err(why),
    };
    compared.unwrap_or_else(|why| {
        (hunks("", content), format!("This replaces whatever the file holds, which is not shown: {why}."))
    })
}

fn of_edits(edits: &[[&str; 2]], file: OnDisk, secrets: &Secrets) -> (String, String) {
    // Tools differ on a text that is there several times or only nearly, so only one exact match is applied.
    let apply = |text: String, [old, new]: &[&str; 2]| {
        (!old.is_empty() && text.find(old).is_some() && text.find(old) == text.rfind(old))
            .then(|| text.replacen(old, new, 1))
    };
    let compared = match file {
        OnDisk::Text(_) if edits.len() > MAX_APPLIED_EDITS => Err("there are too many edits"),
        OnDisk::Text(old) => match edits.iter().try_fold(old.clone(), apply) {
            // An edited line keeps the rest of what the file had there.
            Some(new) => against_file(&old, &new, &secrets.scrub(&new), secrets),
            None => Err("an old text is not in it exactly once"),
        },
        OnDisk::Missing => Err("it does not exist"),
        OnDisk::Unknown(why) => Err(why),
    };
    compared.unwrap_or_else(|why| {
        let signed = |sign, text: &str| String::from_iter(text.split('\n').map(|line| format!("{sign}{line}\n")));
        let edit = |(number, [old, new]): (usize, &[&str; 2])| {
            format!("@@ edit {number} @@\n{}{}", signed('-', old), signed('+', new))
        };
        (
            (1..).zip(edits).map(edit).collect(),
            format!("The old and new text of each edit. The file is not compared: {why}."),
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shown(tool: &str, arguments: Value, file: &str) -> Vec<(String, String)> {
        let paths = [("path", "a"), ("files[1].path", "b")];
        let all = diffs(tool, &arguments, &paths, &Secrets::default(), |_| OnDisk::Text(file.into()));
        all.into_iter().map(|it| (it.diff, it.note)).collect()
    }

    #[test]
    fn edits_are_applied_in_order_to_the_file() {
        let edits = json!({"edits": [{"oldText": "b", "newText": "x"}, {"oldText": "x\nc", "newText": "y"}]});
        assert_eq!(shown("edit_file", edits, "a\nb\nc\n")[0].0, "@@ -1,3 +1,2 @@\n a\n-b\n-c\n+y\n");
    }

    #[test]
    fn an_edit_that_is_not_certain_is_shown_by_itself() {
        let [(diff, note)] = &shown("edit", json!({"old_string": "a", "new_string": "b"}), "a a")[..] else { panic!() };
        assert_eq!((&**diff, note.contains("not in it exactly once")), ("@@ edit 1 @@\n-a\n+b\n", true));
    }

    #[test]
    fn a_write_is_compared_without_showing_the_files_secrets() {
        let files = json!({"files": [{}, {"content": "PASSWORD=hunter2\nb\n"}]});
        assert_eq!(
            shown("push", files, "PASSWORD=hunter2\na\n")[0].0,
            "@@ -1,2 +1,2 @@\n PASSWORD=***REDACTED***\n-a\n+b\n"
        );
        let edited = shown("edit", json!({"oldText": "old", "newText": "new"}), "postgres://app:hunter2@old/x\n");
        assert!(edited[0].0.contains("+postgres://app:***REDACTED***@new/x"), "{edited:?}");
        let key = "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----\n";
        assert!(!shown("write", json!({"content": ""}), key)[0].0.contains("abc"));
    }

    #[test]
    fn what_may_not_replace_the_file_gets_no_diff() {
        for (tool, arguments) in [
            ("append_file", json!({"content": "a"})),
            ("write", json!({"content": "a", "mode": "append"})),
            ("edit", json!({"edits": [{"oldText": "a", "newText": "b"}], "oldText": "b", "newText": "a"})),
            ("write", json!({"content": "a", "Content": "b"})),
            ("edit", json!({"edits": [{"oldText": "a", "newText": "b"}, {"other": 1}]})),
        ] {
            assert_eq!(shown(tool, arguments, "a"), []);
        }
    }
}
