//! Finds the word that `grep` or `rg` searches for, since that word names no file.

use super::{Command, Word};

/// A program, its short options that take no value, and those that take one. None of them supplies a pattern.
const SEARCHES: [(&[&str], &str, &str); 3] = [
    (&["grep"], "EFHILPRchilnoqrsvwx", "ABCm"),
    (&["rg"], "FHILNPSUchilnoqsuvwx", "ABCTgmt"),
    (&["git", "grep"], "EFHILPchilnoqvw", "ABC"),
];

/// The position of the pattern among the command's words. `None` if there is any doubt about it.
pub(crate) fn search_pattern(command: &Command) -> Option<usize> {
    let words = &command.words;
    let starts_with =
        |program: &[&str]| words.iter().map(|word| &*word.text).take(program.len()).eq(program.iter().copied());
    let (program, flags, with_value) = SEARCHES.into_iter().find(|(program, ..)| starts_with(program))?;
    let mut at = program.len();
    while let Some(letters) = words.get(at)?.text.strip_prefix('-') {
        let rest = letters.trim_start_matches(|letter| flags.contains(letter));
        at += match rest.strip_prefix(|letter| with_value.contains(letter)) {
            Some("") => 2,
            Some(_) => 1,
            None if rest.is_empty() && !letters.is_empty() => 1,
            None => return None,
        };
    }
    let (known, later) = words.split_at(at + 1);
    (known.iter().all(Word::is_literal) && !later.iter().any(may_supply_pattern)).then_some(at)
}

/// With `-e`, `-f` or `--files` anywhere, the first operand is a file. A long option may be abbreviated.
fn may_supply_pattern(word: &Word) -> bool {
    let may_become_option = word.is_expanded || (word.is_pattern && word.text.starts_with(['-', '*', '?', '[', '{']));
    may_become_option
        || match word.text.strip_prefix("--") {
            Some(name) => name.starts_with(['f', 'r']),
            None => word.text.starts_with('-') && word.text.contains(['e', 'f']),
        }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::super::Line;
    use super::*;

    fn pattern(line: &str) -> Option<String> {
        let command = Line::parse(line).commands.pop().unwrap();
        search_pattern(&command).map(|at| command.words[at].text.clone())
    }

    #[test]
    fn finds_the_pattern_behind_the_usual_options() {
        for line in [
            "rg a.env",
            "grep -rn a.env src",
            "grep -A 3 -B2 'a.env' src/*.js --include=x",
            "rg -t js -ig '*.js' a.env",
            "git grep -n a.env -- src",
        ] {
            assert_eq!(pattern(line).as_deref(), Some("a.env"), "{line}");
        }
    }

    #[test]
    fn a_word_that_may_be_a_file_is_no_pattern() {
        for line in [
            "cat .env",
            "./grep .env",
            "PATH=. grep .env",
            "grep -f .env a",
            "grep -ex .env",
            "grep .env -ie x",
            "grep .env --reg=x",
            "grep .env $OPTIONS",
            "grep .env *",
            "grep .env {-e,x}",
            "grep -A $N .env",
            "grep {x,.env}",
            "grep - .env",
            "grep -- -x .env",
            "rg -r -A 3 .env",
            "rg .env --files",
            "rg --ignore-file .env x",
            "git -C x grep .env",
            "grep -A",
        ] {
            assert_eq!(pattern(line), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_pattern_is_the_first_operand_as_getopt_reads_it(
            words in prop::collection::vec(select(&["-i", "-A", "-iA", "-A1", "-e", "-ie", "-f", "--", "-", "a", "b"][..]), 0..6),
        ) {
            let (mut operands, mut has_pattern, mut unread) = (Vec::new(), false, words.iter().enumerate());
            while let Some((at, word)) = unread.next() {
                match *word {
                    "--" => operands.extend(unread.by_ref().map(|(at, _)| at)),
                    "-A" | "-iA" => _ = unread.next(),
                    "-e" | "-ie" | "-f" => (has_pattern, _) = (true, unread.next()),
                    "-i" | "-A1" => {}
                    _ => operands.push(at),
                }
            }
            let words = ["grep"].iter().chain(&words).map(|word| Word::literal(word)).collect();
            if let Some(at) = search_pattern(&Command { words, ..Command::default() }) {
                prop_assert_eq!((has_pattern, operands.first()), (false, Some(&(at - 1))));
            }
        }
    }
}
