//! Checks a shell line against a profile, comparing whole words. A line with unsupported syntax counts as unlisted.

use brush_parser::word::{self, WordPiece, WordPieceWithSource};
use brush_parser::{ParserOptions, Token};

use super::profile::Profile;

/// Nesting is limited because the parser recurses, and backtracks over nested expansions.
const MAX_EXPANSIONS: usize = 12;
const MAX_BRACKETS: usize = 200;
/// Inside an expansion, each bracket can multiply the parser's work by three, and an array's index by twenty.
const MAX_EXPANSION_WEIGHT: usize = 10;
const MAX_SHELL_DEPTH: usize = 4;
const SYSTEM_FOLDERS: [&str; 4] = ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "su", "eval"];
/// Words after which a command may follow.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    "!", "{", "if", "then", "elif", "else", "while", "until", "do", "time", "exec", "command", "eval", "sudo", "doas", "env", "nice",
    "ionice", "nohup", "setsid", "stdbuf", "timeout", "xargs", "busybox", "chroot", "watch",
];
/// A placeholder for a part of a word whose value only the shell knows.
const UNKNOWN: char = '\u{fffd}';

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Classification {
    Listed,
    Unlisted,
    Denied(String),
}

#[derive(Default)]
struct Line {
    /// The unquoted words of each simple command, including the commands inside substitutions.
    commands: Vec<Vec<String>>,
    /// Every word and operator as it was written.
    tokens: Vec<String>,
    /// Whether the line redirects output, starts a job, or uses any syntax besides lists and pipelines.
    has_other_syntax: bool,
}

impl Line {
    fn parse(text: &str) -> Self {
        let mut line = Self::default();
        let count = |marks: &[&str]| marks.iter().map(|mark| text.matches(mark).count()).sum::<usize>();
        let is_within_limits =
            count(&["$(", "${", "$[", "`"]) <= MAX_EXPANSIONS && count(&["(", "{", "["]) <= MAX_BRACKETS;
        line.has_other_syntax |= !is_within_limits || line.read(text).is_none();
        line.commands.retain(|words| !words.is_empty());
        line
    }

    fn read(&mut self, text: &str) -> Option<()> {
        let tokens = tokenize(text)?;
        self.tokens.extend(tokens.iter().map(|token| token.to_str().to_owned()));
        let (mut tokens, mut words) = (tokens.iter().peekable(), Vec::new());
        while let Some(token) = tokens.next() {
            match token {
                Token::Word(word, _) => words.push(self.unquote(word)?),
                Token::Operator(redirection, _) if redirection.contains(['<', '>']) => {
                    let target = tokens.next_if(|token| matches!(token, Token::Word(..)));
                    let target = target.map_or(Some(String::new()), |word| self.unquote(word.to_str()))?;
                    self.has_other_syntax |=
                        !matches!((&**redirection, &*target), ("<", _) | (">" | ">>", "/dev/null") | (">&", "1" | "2"));
                }
                Token::Operator(separator, _) => {
                    self.has_other_syntax |= !["|", "||", "&&", ";", "\n"].contains(&&**separator);
                    self.commands.push(std::mem::take(&mut words));
                }
            }
        }
        self.commands.push(words);
        Some(())
    }

    fn unquote(&mut self, written: &str) -> Option<String> {
        if expansion_weight(written) > MAX_EXPANSION_WEIGHT {
            self.has_other_syntax = true;
            return Some(UNKNOWN.into());
        }
        let pieces = word::parse(written, &ParserOptions::default()).ok()?;
        self.join(written, pieces)
    }

    fn join(&mut self, written: &str, pieces: Vec<WordPieceWithSource>) -> Option<String> {
        let mut word = String::new();
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            match piece {
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) => word += &text,
                WordPiece::EscapeSequence(text) => word += text.get(1..)?,
                WordPiece::DoubleQuotedSequence(inner) => word += &self.join(written, inner)?,
                WordPiece::CommandSubstitution(inner) | WordPiece::BackquotedCommandSubstitution(inner) => {
                    self.read(&inner)?;
                    word.push(UNKNOWN);
                }
                _ => {
                    self.has_other_syntax |= written.get(start_index..end_index)?.contains(['(', '`', '\'']);
                    word.push(UNKNOWN);
                }
            }
        }
        Some(word)
    }

    fn matches_deny_entry(&self, entry: &Self, depth: usize) -> bool {
        let ([denied], false) = (&entry.commands[..], entry.has_other_syntax) else {
            return !entry.tokens.is_empty() && self.tokens.windows(entry.tokens.len()).any(|run| run == entry.tokens);
        };
        self.commands.iter().flat_map(|words| commands_within(words)).any(|words| {
            let is_match = file_name(&words[0]) == file_name(&denied[0])
                && denied[1..].iter().all(|word| words[1..].contains(word));
            let runs_text = depth < MAX_SHELL_DEPTH && SHELLS.contains(&file_name(&words[0]));
            is_match
                || (runs_text && words[1..].iter().any(|text| Self::parse(text).matches_deny_entry(entry, depth + 1)))
        })
    }
}

/// The tokenizer allocates without end if the text stops on the line that opens a here-document with an empty
/// delimiter. A final line break prevents that, provided that no backslash escapes it.
fn tokenize(text: &str) -> Option<Vec<Token>> {
    if !text.contains("<<") {
        return brush_parser::tokenize_str(text).ok();
    }
    let ending = if text.ends_with('\\') { " \n" } else { "\n" };
    let mut tokens = brush_parser::tokenize_str(&format!("{text}{ending}")).ok()?;
    tokens.pop_if(|last| last.to_str() == "\n");
    Some(tokens)
}

/// Counts the opening brackets from a word's first expansion on. A square one counts as three.
fn expansion_weight(word: &str) -> usize {
    let start = ["$(", "${", "$["].iter().filter_map(|mark| word.find(mark)).min();
    let rest = &word[start.unwrap_or(word.len())..];
    rest.matches(['(', '{']).count() + 3 * rest.matches('[').count()
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Returns the command itself, and every command that it might run as a wrapper.
fn commands_within(words: &[String]) -> impl Iterator<Item = &[String]> {
    let wraps = words[0].contains('=') || WRAPPERS.contains(&file_name(&words[0]));
    let may_start = move |at: &usize| *at == 0 || wraps || ["-exec", "-execdir"].contains(&&*words[at - 1]);
    (0..words.len()).filter(may_start).map(|at| &words[at..])
}

fn begins_with(words: &[String], entry: &Line) -> bool {
    let ([listed], false) = (&entry.commands[..], entry.has_other_syntax) else { return false };
    let name = SYSTEM_FOLDERS.iter().find_map(|folder| words[0].strip_prefix(folder));
    (words[0] == listed[0] || name == Some(&listed[0])) && words[1..].starts_with(&listed[1..])
}

pub(super) fn classify(text: &str, profile: &Profile) -> Classification {
    let line = Line::parse(text);
    if let Some(entry) = profile.always_deny.iter().find(|entry| line.matches_deny_entry(&Line::parse(entry), 0)) {
        return Classification::Denied(entry.clone());
    }
    let entries: Vec<_> = profile.auto_approve.iter().map(|entry| Line::parse(entry)).collect();
    let is_listed = !line.has_other_syntax
        && line.commands.iter().all(|words| entries.iter().any(|entry| begins_with(words, entry)));
    if is_listed { Classification::Listed } else { Classification::Unlisted }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classification(line: &str) -> Classification {
        let list = |entries: &[&str]| entries.iter().map(ToString::to_string).collect();
        let auto_approve = list(&["ls", "cat", "grep", "find", "systemctl status"]);
        classify(
            line,
            &Profile { auto_approve, always_deny: list(&["rm -rf /", "mkfs", ":(){ :|:& };:", "> /dev/sda"]) },
        )
    }

    #[test]
    fn a_line_is_listed_when_every_command_in_it_is() {
        for line in [
            "ls",
            "/bin/ls -l ~",
            "cat a | grep b && ls 2>&1",
            "grep \"rm -rf /\" a",
            "grep mkfs log 2>/dev/null",
            "cat $(find .) < b",
            "systemctl status x",
            "'l's",
        ] {
            assert_eq!(classification(line), Classification::Listed, "{line}");
        }
    }

    #[test]
    fn anything_else_is_not() {
        let nested = format!("ls {}{}", "$(ls ".repeat(500), ")".repeat(500));
        let lines = [
            "ls ; touch x",
            "ls\ntouch x",
            "cat a | sh",
            "cat a > b",
            "ls $(touch x)",
            "ls \"`touch x`\"",
            "ls ${a:-$(touch x)}",
            "./x/ls",
            "A=1 ls",
        ];
        let more = [
            "rm tools.txt",
            "rm -rf /tmp/x",
            "systemctl stop x",
            "ls &",
            "(ls)",
            "cat <(touch x)",
            "ls 'open",
            "ls$x",
            "mkfs.ext4 x",
            &nested,
        ];
        for line in lines.into_iter().chain(more) {
            assert_eq!(classification(line), Classification::Unlisted, "{line}");
        }
    }

    #[test]
    fn an_empty_command_before_unreadable_text_is_skipped() {
        assert_eq!(classification("(ls `'`)"), Classification::Unlisted);
    }

    #[test]
    fn a_here_document_with_an_empty_delimiter_ends() {
        for line in ["cat <<'' ", "cat <<\"\" && ", "cat <<'' \\", "cat <<'' \\\n", "cat <<'' #", "ls $(cat <<  a "] {
            assert_eq!(classification(line), Classification::Unlisted, "{line}");
        }
        assert_eq!(classification("mkfs <<E\ny\nE"), Classification::Denied("mkfs".into()));
        assert_eq!(classification("grep '<<' a"), Classification::Listed);
    }

    #[test]
    fn a_word_that_would_take_exponential_time_is_not_parsed() {
        for word in [format!("$(ls ${{{}}})", "(".repeat(60)), "${a[".repeat(12) + &"]}".repeat(12)] {
            assert_eq!(classification(&format!("ls {word}")), Classification::Unlisted);
            assert_eq!(classification(&format!("ls {word}; mkfs")), Classification::Denied("mkfs".into()));
        }
    }

    #[test]
    fn a_deny_entry_is_found_wherever_a_command_can_stand() {
        for line in [
            "rm -rf /",
            "ls; /bin/rm '-rf' x /",
            "sudo -n rm -rf /",
            "ls $(rm -rf /)",
            "sh -c 'rm -rf /'",
            "find . -exec rm -rf / +",
            "if ls; then rm -rf /; fi",
        ] {
            assert_eq!(classification(line), Classification::Denied("rm -rf /".into()), "{line}");
        }
        assert_eq!(classification(":(){ :|:& };:"), Classification::Denied(":(){ :|:& };:".into()));
        assert_eq!(classification("cat a >/dev/sda"), Classification::Denied("> /dev/sda".into()));
    }
}
