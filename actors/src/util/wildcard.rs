//! Patterns for names, in which `*` stands for any text and `?` for one character. Nothing else is special.

/// Returns what is left of `pattern` to match once it has matched `start`, in each way that it can.
pub fn remainders<'a>(pattern: &'a str, start: &str) -> Vec<&'a str> {
    let with_stars_skipped = |rest: &'a str| [rest, rest.trim_start_matches('*')];
    start.chars().fold(vec![pattern], |rests, letter| {
        let advance = |rest: &'a str| match rest.chars().next()? {
            '*' => Some(rest),
            first => (first == '?' || first == letter).then(|| &rest[first.len_utf8()..]),
        };
        let mut next: Vec<_> = rests.into_iter().flat_map(with_stars_skipped).filter_map(advance).collect();
        next.sort_by_key(|rest| rest.len());
        next.dedup();
        next
    })
}

pub fn matches(pattern: &str, name: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern == name;
    }
    remainders(pattern, name).iter().any(|rest| rest.trim_start_matches('*').is_empty())
}

/// Whether a shell could replace this segment of a pattern with this file name. A class counts as any character.
pub(crate) fn shell_matches(pattern: &str, name: &str) -> bool {
    let (mut simple, mut rest) = (String::new(), pattern);
    while let Some((before, class)) = rest.split_once('[') {
        let end = if class.starts_with("[:") { class.find(":]]").map(|at| at + 2) } else { class.find(']') };
        simple.extend([before, if end.is_some() { "?" } else { "[" }]);
        rest = &class[end.map_or(0, |end| end + 1)..];
    }
    // A wildcard does not match the dot that starts a name.
    (pattern.starts_with('.') || !name.starts_with('.')) && matches(&(simple + rest), name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn agrees_with_a_regular_expression(pattern in "[aé*?]{0,5}", start in "[aé]{0,3}", end in "[aé]{0,3}") {
            let expression = regex::Regex::new(&format!("^{}$", pattern.replace('?', ".").replace('*', ".*"))).unwrap();
            let expected = expression.is_match(&format!("{start}{end}"));
            prop_assert_eq!(matches(&pattern, &format!("{start}{end}")), expected);
            prop_assert_eq!(remainders(&pattern, &start).iter().any(|rest| matches(rest, &end)), expected);
        }
    }
}
