//! The patterns of `commands`.

use super::Certainty;
use crate::util::shell::{Command, Line, UNKNOWN, Word, file_name};
use crate::util::wildcard;

pub(super) struct CommandPattern {
    words: Vec<Word>,
    /// It ends in `*`, which is not among its words.
    is_open: bool,
    /// It ends in `$*`, so the command must have a word whose value only the shell knows.
    needs_unknown: bool,
    certainty: Certainty,
}

/// Whether running it does nothing but start its program.
pub(super) fn is_plain(command: &Command) -> bool {
    command.assignments == 0 && !command.has_side_effects && !command.words.is_empty()
}

impl CommandPattern {
    pub fn compile(text: &str, certainty: Certainty) -> Result<Self, String> {
        let start = text.strip_suffix(" $*");
        if start.is_some() && certainty == Certainty::Surely {
            return Err("`$*` can only stop a command; write `*` for any further words".into());
        }
        let line = Line::parse(&start.map_or_else(|| text.into(), |start| format!("{start} *")));
        let command = match &line.commands[..] {
            _ if line.is_unreadable => return Err("it does not parse as shell; check its quotes".into()),
            [command] if !line.has_other_syntax && is_plain(command) && command.files.is_empty() => command,
            _ => return Err("write one command, without `;`, `|`, a redirection or an assignment".into()),
        };
        if command.words.iter().any(|word| word.text.contains(UNKNOWN)) {
            return Err("a variable has no value here; write `*` for any word".into());
        }
        let mut words = command.words.clone();
        let is_open = words.pop_if(|last| last.is_pattern && last.text == "*").is_some()
            // Whoever blocks `git push*` also means `git push origin`.
            || (certainty == Certainty::Possibly && words.last().is_some_and(|last| last.is_pattern && last.text.ends_with('*')));
        Ok(Self { words, is_open, needs_unknown: start.is_some(), certainty })
    }

    pub fn matches(&self, command: &Command) -> bool {
        let words = &command.words[command.assignments..];
        match self.certainty {
            _ if self.needs_unknown && !words.iter().any(|word| word.text.contains(UNKNOWN)) => false,
            Certainty::Surely => self.matches_exactly(words),
            Certainty::Possibly => self.matches_loosely(words),
        }
    }

    fn matches_exactly(&self, words: &[Word]) -> bool {
        (words.len() == self.words.len() || (self.is_open && words.len() > self.words.len()))
            && self
                .words
                .iter()
                .zip(words)
                .all(|(pattern, word)| word.is_literal() && matches_text(pattern, &word.text))
    }

    /// The program may be in any folder, and options may stand anywhere, so `git push *` covers `git -C app push`.
    fn matches_loosely(&self, words: &[Word]) -> bool {
        let Some((wanted, rest)) = self.words.split_first() else { return true };
        let Some((program, words)) = words.split_first() else { return false };
        let name = |word: &Word| file_name(&word.text).to_lowercase();
        if !wildcard::matches(&name(wanted), &name(program)) {
            return false;
        }
        let (options, operands): (Vec<_>, Vec<_>) = rest.iter().partition(|word| is_option(word));
        options.iter().all(|option| has_option(words, option)) && self.has_operands(words, &operands)
    }

    fn has_operands(&self, words: &[Word], operands: &[&Word]) -> bool {
        // Whether the words so far can have matched that many operands.
        let mut matched = vec![false; operands.len() + 1];
        matched[0] = true;
        let mut may_be_value = false;
        for word in words {
            if is_option(word) {
                may_be_value = !word.text.contains('=');
                continue;
            }
            // What the shell expands can turn into any number of words.
            let is_elastic = !word.is_literal();
            let before = matched.clone();
            for count in 0..matched.len() {
                let is_skipped = may_be_value || is_elastic || (self.is_open && count == operands.len());
                let comes_next = count > 0
                    && (before[count - 1] || (is_elastic && matched[count - 1]))
                    && could_be(word, operands[count - 1]);
                matched[count] = comes_next || (before[count] && is_skipped);
            }
            may_be_value = false;
        }
        matched[operands.len()]
    }
}

fn is_option(word: &Word) -> bool {
    word.text.starts_with('-') && word.text.len() > 1
}

fn matches_text(pattern: &Word, text: &str) -> bool {
    if pattern.is_pattern { wildcard::matches(&pattern.text, text) } else { pattern.text == text }
}

fn could_be(word: &Word, pattern: &Word) -> bool {
    let tidy = |text: &str| if text.contains('/') { crate::util::paths::normalize(text) } else { text.into() };
    let start = word.text.split([UNKNOWN, '{', '[', '*', '?']).next().unwrap_or_default();
    matches_text(pattern, &word.text)
        || tidy(&word.text) == tidy(&pattern.text)
        || (word.is_pattern && !word.text.contains('{') && wildcard::shell_matches(&word.text, &pattern.text))
        || (word.text.contains([UNKNOWN, '{']) && !word.is_literal() && pattern.text.starts_with(start))
}

/// `-rf` is found in `-fr` and in `-r -f`, and `--force` in `--force=yes` and in `--forc`.
fn has_option(words: &[Word], option: &Word) -> bool {
    let is_same = |word: &Word| {
        let name = word.text.split('=').next().unwrap_or_default();
        let is_abbreviated =
            name.len() > 2 && name.starts_with("--") && option.text.starts_with(name) && !option.text.contains('=');
        is_abbreviated
            || matches_text(option, name)
            || ((is_option(word) || word.text.starts_with([UNKNOWN, '{'])) && could_be(word, option))
    };
    let is_short = |word: &&Word| is_option(word) && !word.text.starts_with("--");
    let has_letter = |letter| words.iter().filter(is_short).any(|word| word.text.contains(letter));
    words.iter().any(is_same)
        || (is_short(&option) && !option.is_pattern && option.text.chars().skip(1).all(has_letter))
}
