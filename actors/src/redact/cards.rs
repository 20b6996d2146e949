//! Recognizes payment card numbers, by their length, first digits and check digit.

use std::ops::{Range, RangeInclusive};
use std::sync::LazyLock;

use regex::Regex;

const LENGTHS: RangeInclusive<usize> = 13..=19;
const MIN_GROUP_DIGITS: usize = 3;

/// Enough digits for a card, perhaps in groups.
static RUNS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9](?:[ .\u{a0}-]? ?[0-9]){12,}").expect("the pattern is valid"));

pub(super) fn places_in(text: &str) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    for run in RUNS.find_iter(text) {
        let offset = |group: &str| group.as_ptr().addr() - text.as_ptr().addr();
        let mut groups = run.as_str().split(|letter: char| !letter.is_ascii_digit()).filter(|it| !it.is_empty());
        // A card may be followed by more groups, such as its expiry date.
        loop {
            let (mut digits, mut end, ahead) = (String::new(), None, groups.clone());
            let Some(first) = groups.next() else { break };
            let start = offset(first);
            for group in ahead.take_while(|group| (MIN_GROUP_DIGITS..=*LENGTHS.end()).contains(&group.len())) {
                digits += group;
                if digits.len() > *LENGTHS.end() {
                    break;
                }
                let place = start..offset(group) + group.len();
                end = (is_card(&digits) && stands_alone(text, &place)).then_some(place.end).or(end);
            }
            places.extend(end.map(|end| start..end));
        }
    }
    places
}

/// Digits that are part of a word, a hash or a decimal number are no card.
fn stands_alone(text: &str, place: &Range<usize>) -> bool {
    let (before, after) = (&text[..place.start], &text[place.end..]);
    let is_fraction = before.strip_suffix('.').is_some_and(|whole| whole.ends_with(|last: char| last.is_ascii_digit()));
    // In text that was escaped once too often, a line break is a backslash and a letter.
    let follows_escape = ["\\n", "\\t", "\\r"].iter().any(|escape| before.ends_with(escape));
    // With one dot it is a decimal number, and with more it is in groups.
    !is_fraction
        && text[place.clone()].matches('.').count() != 1
        && (follows_escape || !before.ends_with(|last: char| last.is_ascii_alphanumeric()))
        && !after.starts_with(|first: char| first.is_ascii_alphanumeric())
}

fn is_card(digits: &str) -> bool {
    let weighed = |(place, digit): (usize, u8)| match u32::from(digit - b'0') {
        digit if place % 2 == 0 => digit,
        digit => digit * 2 % 10 + digit / 5,
    };
    // A time in milliseconds starts with 1, and one written as a date with 20.
    LENGTHS.contains(&digits.len())
        && matches!(digits.as_bytes(), [b'3'..=b'6', ..] | [b'2', b'2'..=b'7', ..])
        && digits.bytes().rev().enumerate().map(weighed).sum::<u32>() % 10 == 0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn other_long_numbers_are_left_alone() {
        for text in [
            "4111111111111112",
            "0.4111111111111111",
            "a4111111111111111",
            "4111.111111111111",
            "41111111111111110000",
            "20260101000006",
        ] {
            assert!(places_in(text).is_empty(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn one_check_digit_makes_a_card_however_it_is_grouped(start in "[3-6][0-9]{14}", separator in "[ -]?") {
            let is_found = |last: &u8| {
                let digits = format!("{start}{last}");
                let grouped = [&digits[..4], &digits[4..8], &digits[8..12], &digits[12..]].join(&separator);
                places_in(&format!("no. {grouped}, 12")).contains(&(4..4 + grouped.len()))
            };
            prop_assert_eq!((0..10).filter(is_found).count(), 1);
        }
    }
}
