//! Whether the user's prompt names a value.

const MAX_PROMPT_BYTES: usize = 32 << 10;
/// A shorter value is in a prompt by chance: one that mentions June 13 does not ask for file 13 to be deleted.
const MIN_VALUE_CHARS: usize = 4;
/// Between letters, these make one address, host or path of what is on either side.
const JOINERS: &str = ".@-_+%&?#~/\\:=";
/// These are top-level domains too. A prompt about `main.py` does not name a host, which a stranger could register.
#[rustfmt::skip]
const FILE_ENDINGS: &[&str] = &[
    "ac", "am", "cc", "data", "id", "in", "java", "md", "mk", "ml", "mm", "mov", "name", "new", "pl", "pm", "properties", "ps", "pub",
    "py", "rs", "run", "sh", "so", "tf", "zip",
];

/// A long prompt is cut between words, since half a word would pass for a whole one.
pub(crate) fn to_stored(prompt: &str) -> String {
    let start = &prompt[..prompt.floor_char_boundary(MAX_PROMPT_BYTES)];
    let whole_words =
        if start.len() < prompt.len() { start.trim_end_matches(|letter: char| !letter.is_whitespace()) } else { start };
    whole_words.trim().to_lowercase()
}

/// `prompt` comes from [`to_stored`].
pub(super) fn names(prompt: &str, value: &str) -> bool {
    mentions(prompt, &value.trim().to_lowercase()).any(|(_, after)| is_end(after))
}

/// A host is also named by a URL that has a path after it. With no port in the prompt, it stands for every port.
pub(super) fn names_host(prompt: &str, host: &str, port: Option<u16>) -> bool {
    let may_be_other = host.rsplit_once('.').map_or(host != "localhost", |(_, ending)| FILE_ENDINGS.contains(&ending));
    mentions(prompt, host).any(|(before, after)| {
        let digits =
            after.strip_prefix(':').and_then(|rest| rest.split(|letter: char| !letter.is_ascii_digit()).next());
        let named_port = digits.filter(|digits| !digits.is_empty());
        let is_url =
            before.ends_with("://") || host.starts_with("www.") || (after.starts_with('/') && host.contains('.'));
        (is_url || !may_be_other)
            && named_port
                .map_or(after.starts_with(['/', '?', '#']) || is_end(after), |named| named.parse().ok() == port)
    })
}

/// What stands before and after each place where a word starts with the value.
fn mentions<'a>(prompt: &'a str, value: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let is_telling = value.chars().count() >= MIN_VALUE_CHARS && value.contains(char::is_alphanumeric);
    let places = prompt.match_indices(value).take_while(move |_| is_telling);
    places.map(move |(at, _)| (&prompt[..at], &prompt[at + value.len()..])).filter(|(before, _)| {
        before.ends_with("://")
            || !before
                .trim_end_matches(|it| JOINERS.contains(it) && !":=".contains(it))
                .ends_with(char::is_alphanumeric)
    })
}

fn is_end(after: &str) -> bool {
    !after.trim_start_matches(|letter| JOINERS.contains(letter)).starts_with(char::is_alphanumeric)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_value_counts_only_as_whole_words() {
        let prompt = to_stored(
            "On June 13, mail Jim.Bob@Example.com. See (https://docs.test/a/b), then ask Kim Lee's team to:ops@x.test",
        );
        for value in
            ["jim.bob@example.com", "KIM LEE", "https://docs.test/a/b", "docs.test/a/b", "june 13", "ops@x.test"]
        {
            assert!(names(&prompt, value), "{value}");
        }
        for value in [
            "13",
            "bob@example.com",
            "example.com",
            "jim.bob@example.co",
            "jim.bob@example",
            "docs.test",
            "docs.test/a",
            "/a/b",
            "    ",
        ] {
            assert!(!names(&prompt, value), "{value}");
        }

        assert!(!to_stored(&format!("{} eve@outside.test.au", "a".repeat(MAX_PROMPT_BYTES - 17))).contains("eve"));
    }

    #[test]
    fn a_host_is_named_with_its_port_and_not_by_a_files_name() {
        let prompt = to_stored(
            "Fix main.py:3 and README.md, then deploy. See docs.rs/a, https://astral.sh, ok.test, localhost:3000, ops@x.test",
        );
        let is_named = |(host, port)| names_host(&prompt, host, Some(port));
        assert_eq!(
            [("docs.rs", 443), ("astral.sh", 443), ("ok.test", 8443), ("localhost", 3000)].map(is_named),
            [true; 4]
        );
        assert_eq!(
            [("main.py", 3), ("readme.md", 443), ("deploy", 80), ("localhost", 300), ("x.test", 80)].map(is_named),
            [false; 5]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_word_is_found_alone_and_not_inside_another(word in "[a-zé]{4,9}", joined in "[.@_-]?", other in "[0-9]{1,3}") {
            let found = |prompt: String| names(&to_stored(&prompt), &word);
            let prompts = [format!("{other} {}, {other}", word.to_uppercase()), format!("{other}{joined}{word}"), format!("{word}{joined}{other}")];
            prop_assert_eq!(prompts.map(found), [true, false, false]);
        }
    }
}
