//! Checks a shell line against a profile, comparing whole words. A line with unsupported syntax counts as unlisted.

use super::profile::Profile;
use crate::util::shell::{Command, Line, UNKNOWN, Word, commands_within, file_name};

const SYSTEM_FOLDERS: [&str; 4] = ["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Classification {
    Listed,
    Unlisted,
    Denied(String),
}

/// The words of an entry that is one simple command.
fn words_of(entry: &Line) -> Option<&[Word]> {
    let ([command], false) = (&entry.commands[..], entry.has_other_syntax) else { return None };
    Some(&command.words[..]).filter(|words| !words.is_empty())
}

fn matches_deny_entry(line: &Line, entry: &Line) -> bool {
    let Some(denied) = words_of(entry) else {
        return !entry.tokens.is_empty() && line.tokens.windows(entry.tokens.len()).any(|run| run == entry.tokens);
    };
    // Any variable could hold the home folder.
    let comparable = |word: &Word| word.text.replace('~', &UNKNOWN.to_string());
    let is_denied = |Command { words, assignments, .. }: &Command| {
        [0, *assignments].into_iter().filter_map(|start| words[start..].split_first()).any(|(program, rest)| {
            file_name(&program.text) == file_name(&denied[0].text)
                && denied[1..].iter().map(comparable).all(|word| rest.iter().map(comparable).any(|it| it == word))
        })
    };
    line.commands.iter().any(|command| is_denied(command) || commands_within(command).iter().any(is_denied))
}

fn begins_with(words: &[Word], entry: &Line) -> bool {
    let (Some(listed), Some((program, rest))) = (words_of(entry), words.split_first()) else { return false };
    let name = SYSTEM_FOLDERS.iter().find_map(|folder| program.text.strip_prefix(folder));
    (program.text == listed[0].text || name == Some(&listed[0].text))
        && rest.iter().map(|word| &word.text).take(listed.len() - 1).eq(listed[1..].iter().map(|word| &word.text))
}

pub(super) fn classify(text: &str, profile: &Profile) -> Classification {
    let line = Line::parse(text);
    if let Some(entry) = profile.always_deny.iter().find(|entry| matches_deny_entry(&line, &Line::parse(entry))) {
        return Classification::Denied(entry.clone());
    }
    let entries: Vec<_> = profile.auto_approve.iter().map(|entry| Line::parse(entry)).collect();
    let is_listed = !line.has_other_syntax
        && line.commands.iter().all(|command| entries.iter().any(|entry| begins_with(&command.words, entry)));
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
