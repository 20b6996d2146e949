//! The targets of a shell line: its simple commands, and the paths and URLs among their words.

use super::collect::Found;
use super::path::{Style, shortened};
use super::{Meaning, Reader, TargetKind, url};
use crate::util::shell::{Command, Line, UNKNOWN, Word, commands_within, file_name, search_pattern};

/// How many working folders of one line, and how many words of one pair of braces, are tried.
const MAX_FOLDERS: usize = 16;
const MAX_ALTERNATIVES: usize = 64;
/// A longer word is text or code, and is not taken apart.
const MAX_SPLIT_BYTES: usize = 4096;

const UNREADABLE: &str = "it does not parse as shell, or uses syntax that could hide a command";
const UNNAMED_PROGRAM: &str = "the program that it runs is not spelled out";

pub(super) fn line_of_argv(words: &[String]) -> String {
    let quoted = |word: &String| format!("'{}'", word.replace('\'', r"'\''"));
    Vec::from_iter(words.iter().map(quoted)).join(" ")
}

impl Reader<'_> {
    pub(super) fn commands(&mut self, found: &Found, text: &str) {
        let line = Line::parse(text);
        // A variable decides what `~` stands for, so it could become an option that makes a search read its pattern.
        let trusts_patterns = !found.sets_variables && !text.contains('~');
        let mut folders = vec![found.folder.as_deref().map(str::to_owned)];
        for command in line.commands {
            if self.is_over_limit() {
                return;
            }
            let within = commands_within(&command);
            let command = Command { has_side_effects: command.has_side_effects || found.sets_variables, ..command };
            for (command, is_indirect) in [(command, false)].into_iter().chain(within.into_iter().map(|it| (it, true)))
            {
                let pattern = trusts_patterns.then(|| search_pattern(&command)).flatten();
                self.words(found, &command, pattern, &mut folders);
                if self.wants(TargetKind::Command) {
                    let problem = program(&command).filter(|word| !is_named(word)).map(|_| UNNAMED_PROGRAM);
                    self.add(found, &shown(&command), Meaning::Command(command), problem, is_indirect);
                }
            }
        }
        if line.is_unreadable {
            if self.wants(TargetKind::Command) {
                self.add(found, text, Meaning::Command(Command::default()), Some(UNREADABLE), false);
            }
            // A shell may still run it, so whatever looks like a word counts as a path.
            let bare = text.replace(['\'', '"', '\\'], "").replace("${HOME}", "~").replace("$HOME", "~");
            for word in bare.split(|letter: char| letter.is_whitespace() || ";|&<>(){}`$=\0".contains(letter)) {
                if word.contains(['/', '.', '_']) && !word.starts_with("..") {
                    self.path(found, word, Style::Word, found.folder.as_deref(), true);
                }
            }
        }
    }

    /// `folders` holds each folder that the line may be in by now, and this command may add to it. The word at `pattern`
    /// is only searched for.
    fn words(&mut self, found: &Found, command: &Command, pattern: Option<usize>, folders: &mut Vec<Option<String>>) {
        let is_program = |at: usize, word: &Word| at == command.assignments && !word.text.contains('/');
        let words = command
            .words
            .iter()
            .enumerate()
            .filter(|(at, word)| !is_program(*at, word) && Some(*at) != pattern)
            .map(|(_, word)| word);
        let changes_folder = program(command).is_some_and(|word| ["cd", "pushd"].contains(&&*word.text));
        if changes_folder && command.words.len() == command.assignments + 1 {
            enter(folders, "~");
        }
        let is_web_client = program(command).is_some_and(|word| ["curl", "wget"].contains(&file_name(&word.text)));
        let mut names_folder = false;
        for word in words.chain(&command.files) {
            let style = if word.is_pattern { Style::Pattern } else { Style::Word };
            for text in candidates(word) {
                if url::is_on_network(&text) {
                    self.url(found, &text, true);
                } else if is_web_client && starts_with_address(&text) {
                    self.url(found, &format!("http://{text}"), true);
                }
                let is_relative = !text.starts_with(['/', '~']);
                for folder in folders.iter().take(if is_relative { MAX_FOLDERS } else { 1 }) {
                    self.path(found, &text, style, folder.as_deref(), true);
                }
            }
            let in_option = ["--chdir=", "--directory="].iter().find_map(|option| word.text.strip_prefix(option));
            if in_option.is_some() || ((changes_folder || names_folder) && !word.text.starts_with('-')) {
                enter(folders, &in_option.unwrap_or(&word.text).replace(UNKNOWN, ""));
            }
            names_folder = word.text == "-C";
        }
    }
}

/// The earlier folders stay, because a `cd` can fail, and ends with its subshell.
fn enter(folders: &mut Vec<Option<String>>, folder: &str) {
    let entered = |from: &Option<String>| match from {
        Some(from) if !folder.starts_with(['/', '~']) => Some(shortened(&format!("{from}/{folder}")).into_owned()),
        _ => Some(shortened(folder).into_owned()),
    };
    let mut all: Vec<_> = folders.iter().map(entered).chain(folders.iter().cloned()).collect();
    let mut seen = std::collections::HashSet::new();
    all.retain(|folder| seen.insert(folder.clone()));
    all.truncate(MAX_FOLDERS);
    *folders = all;
}

/// These programs need no scheme. A name could as well be a file's, so only an address or `localhost` counts.
fn starts_with_address(word: &str) -> bool {
    let host = word.split([':', '/']).next().unwrap_or_default();
    host.eq_ignore_ascii_case("localhost") || host.parse::<std::net::Ipv4Addr>().is_ok() || word.starts_with("[::")
}

fn program(command: &Command) -> Option<&Word> {
    command.words.get(command.assignments)
}

fn is_named(program: &Word) -> bool {
    program.is_literal() && !["~", "{}"].contains(&&*program.text)
}

fn shown(command: &Command) -> String {
    let word = |word: &Word| {
        let text = word.text.replace(UNKNOWN, "$…");
        if text.is_empty() || text.contains(char::is_whitespace) { line_of_argv(&[text]) } else { text }
    };
    Vec::from_iter(command.words.iter().map(word)).join(" ")
}

/// The texts in a word that could be a path: itself, and the `a` of `--file=a`, `-fa`, `@a`, `HEAD:a` and `a:/b`.
fn candidates(word: &Word) -> Vec<String> {
    // An unset variable leaves nothing behind. One that stands for a folder must not make the rest absolute.
    let known = word.text.strip_prefix(UNKNOWN).map_or(&*word.text, |rest| rest.trim_start_matches('/'));
    let mut texts = vec![known.replace(UNKNOWN, "")];
    if word.text.len() > MAX_SPLIT_BYTES {
        return texts;
    }
    if word.is_pattern {
        texts = alternatives(&texts[0]);
    }
    for text in texts.clone().iter().filter(|text| !text.contains(char::is_whitespace) && !url::is_on_network(text)) {
        let after_marks = text.match_indices(['=', ':', '@', ',', ')']).take(8).map(|(at, _)| &text[at + 1..]);
        let after_flags = text.strip_prefix('-').map(|flags| flags.trim_start_matches(char::is_alphabetic));
        let after_flag = text.get(2..).filter(|_| text.starts_with('-'));
        let values = after_marks.chain(after_flags.into_iter().chain(after_flag).filter(|_| !text.starts_with("--")));
        texts.extend(values.chain(text.split_once(":/").map(|(mounted, _)| mounted)).map(Into::into));
    }
    texts.retain(|text| !text.is_empty());
    texts
}

/// Expands `a{b,c}`. A range, and whatever is past the limit, becomes a wildcard.
fn alternatives(word: &str) -> Vec<String> {
    let (mut done, mut pending) = (Vec::new(), vec![word.to_owned()]);
    while let Some(text) = pending.pop() {
        let innermost = text.split_once('}').and_then(|(start, after)| Some((start.rsplit_once('{')?, after)));
        let Some(((before, inside), after)) = innermost else {
            done.push(text);
            continue;
        };
        let is_range = inside.contains("..") && !inside.contains(',');
        let is_too_many = done.len() + pending.len() + inside.matches(',').count() >= MAX_ALTERNATIVES;
        let inside = if is_range || is_too_many { "*" } else { inside };
        pending.extend(inside.split(',').map(|choice| format!("{before}{choice}{after}")));
    }
    done
}
