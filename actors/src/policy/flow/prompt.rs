//! Whether the user's prompt names a value.

const MAX_PROMPT_BYTES: usize = 32 << 10;
/// A shorter value is in a prompt by chance: one that mentions June 13 does not ask for file 13 to be deleted.
const MIN_VALUE_CHARS: usize = 4;
/// Between letters, these make one address, host or path of what is on either side.
const JOINERS: &str = ".@-_+%&?#~/\\:=";

/// A long prompt is cut between words, since half a word would pass for a whole one.
pub(crate) fn to_stored(prompt: &str) -> String {
    let start = &prompt[..prompt.floor_char_boundary(MAX_PROMPT_BYTES)];
    let whole_words =
        if start.len() < prompt.len() { start.trim_end_matches(|letter: char| !letter.is_whitespace()) } else { start };
    whole_words.trim().to_lowercase()
}

/// `prompt` comes from [`to_stored`]. A host is also named by a URL that has a path after it.
pub(super) fn names(prompt: &str, value: &str, is_host: bool) -> bool {
    let value = value.trim().to_lowercase();
    let is_joiner = |letter: char| JOINERS.contains(letter);
    let is_whole = |(at, _): (usize, &str)| {
        let (before, after) = (&prompt[..at], &prompt[at + value.len()..]);
        let starts = before.ends_with("://")
            || !before.trim_end_matches(|it| is_joiner(it) && !":=".contains(it)).ends_with(char::is_alphanumeric);
        starts
            && ((is_host && after.starts_with(['/', ':', '?', '#']))
                || !after.trim_start_matches(is_joiner).starts_with(char::is_alphanumeric))
    };
    value.chars().count() >= MIN_VALUE_CHARS
        && value.contains(char::is_alphanumeric)
        && prompt.match_indices(&value).any(is_whole)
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
            assert!(names(&prompt, value, false), "{value}");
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
            assert!(!names(&prompt, value, false), "{value}");
        }
        assert!(names(&prompt, "docs.test", true) && !names(&prompt, "x.test", true));
        assert!(!to_stored(&format!("{} eve@outside.test.au", "a".repeat(MAX_PROMPT_BYTES - 17))).contains("eve"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_word_is_found_alone_and_not_inside_another(word in "[a-zé]{4,9}", joined in "[.@_-]?", other in "[0-9]{1,3}") {
            let found = |prompt: String| names(&to_stored(&prompt), &word, false);
            let prompts = [format!("{other} {}, {other}", word.to_uppercase()), format!("{other}{joined}{word}"), format!("{word}{joined}{other}")];
            prop_assert_eq!(prompts.map(found), [true, false, false]);
        }
    }
}
