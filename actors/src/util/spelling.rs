//! The words in a name, and the name that a misspelt one was meant to be.

pub fn nearest<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let similarity = |name: &&str| (strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase()) * 1000.0) as u32;
    valid.into_iter().max_by_key(similarity)
}

/// The end of a message about a misspelt name. It is empty if there is nothing to suggest.
pub(crate) fn did_you_mean<'a>(wrong: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let is_close = |name: &&str| strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase()) > 0.6;
    nearest(wrong, valid).filter(is_close).map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
}

/// Splits a name at non-letters and at the case changes in `camelCase` and `APIKey`.
pub fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_ascii_alphabetic()).flat_map(|mut run| {
        std::iter::from_fn(move || {
            let letters = run.as_bytes();
            let starts_word = |at: &usize| {
                letters[*at].is_ascii_uppercase()
                    && (letters[at - 1].is_ascii_lowercase() || letters.get(at + 1).is_some_and(u8::is_ascii_lowercase))
            };
            let (word, rest) = run.split_at((1..letters.len()).find(starts_word).unwrap_or(letters.len()));
            run = rest;
            (!word.is_empty()).then_some(word)
        })
    })
}
