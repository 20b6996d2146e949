//! JavaScript regular expressions without flags, run with a bound on their work.
//!
//! The regress crate parses this syntax but cannot be interrupted, so it is used only to validate. The pattern is then
//! translated for the regex crate, which runs in linear time. A pattern that needs backtracking is translated for
//! fancy-regex, which has a backtracking limit.

use std::fmt::Write;

const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 100_000;
/// Each step of backtracking may scan the whole text.
const MAX_BACKTRACKING_TEXT_BYTES: usize = 16 * 1024;

const WORD: &str = "0-9A-Za-z_";
const SPACE: &str = r"\t-\r \x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}";
const ANYTHING: &str = r"\x{0}-\x{10ffff}";

pub(crate) enum Pattern {
    Linear(regex::Regex),
    Backtracking(Box<fancy_regex::Regex>),
}

/// Maps a UTF-16 code unit to a `char`, because JavaScript matches on code units. Surrogates map to a private use
/// plane, in the same order.
fn unit_to_char(unit: u16) -> char {
    char::from_u32(unit.into()).or(char::from_u32(0xf_0000 + u32::from(unit))).unwrap_or(char::REPLACEMENT_CHARACTER)
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        if source.len() > MAX_PATTERN_BYTES {
            return Err(format!("a pattern may have at most {MAX_PATTERN_BYTES} bytes"));
        }
        let units = source.encode_utf16().map(u32::from);
        regress::Regex::from_unicode(units, regress::Flags::default())
            .map_err(|error| format!("the pattern is not a JavaScript regular expression: {error}"))?;
        if let Ok(linear) = regex::RegexBuilder::new(&translate(source, false)).size_limit(MAX_COMPILED_BYTES).build() {
            return Ok(Self::Linear(linear));
        }
        let built = fancy_regex::RegexBuilder::new(&translate(source, true))
            .backtrack_limit(MAX_BACKTRACKS)
            .delegate_size_limit(MAX_COMPILED_BYTES)
            .build();
        built
            .map(|regex| Self::Backtracking(Box::new(regex)))
            .map_err(|_| "the pattern is too complex to match in bounded time; simplify it".into())
    }

    pub fn backtracks(&self) -> bool {
        matches!(self, Self::Backtracking(_))
    }

    pub fn is_match(&self, text: &str) -> Result<bool, String> {
        let text: String = text.encode_utf16().map(unit_to_char).collect();
        match self {
            Self::Linear(regex) => Ok(regex.is_match(&text)),
            Self::Backtracking(_) if text.len() > MAX_BACKTRACKING_TEXT_BYTES => Err(format!(
                "a pattern with lookaround or backreferences is tried only on texts of up to {MAX_BACKTRACKING_TEXT_BYTES} bytes"
            )),
            Self::Backtracking(regex) => {
                regex.is_match(&text).map_err(|_| "the pattern took too much work and was given up; simplify it".into())
            }
        }
    }
}

enum Atom {
    Unit(u16),
    /// The inside of a bracketed class.
    Class(String),
}

struct Translator {
    units: Vec<u16>,
    at: usize,
    /// The names of the capturing groups, in order. An unnamed group has an empty name.
    groups: Vec<String>,
}

fn translate(source: &str, can_look_around: bool) -> String {
    let mut translator = Translator { units: source.encode_utf16().collect(), at: 0, groups: Vec::new() };
    // What `\2` means depends on how many groups there are in all, which the first pass counts.
    let (_, groups) = translator.pass(can_look_around);
    translator = Translator { at: 0, groups, ..translator };
    translator.pass(can_look_around).0
}

fn literal(unit: u16) -> String {
    format!(r"\x{{{:x}}}", u32::from(unit_to_char(unit)))
}

impl Translator {
    fn rest(&self) -> String {
        self.units[self.at..].iter().copied().map(unit_to_char).collect()
    }

    fn skip(&mut self, ascii: &str) -> bool {
        let is_next = self.rest().starts_with(ascii);
        self.at += if is_next { ascii.len() } else { 0 };
        is_next
    }

    fn take_name(&mut self) -> String {
        let name: String = self.rest().chars().take_while(|character| *character != '>').collect();
        self.at = (self.at + name.chars().count() + 1).min(self.units.len());
        name
    }

    fn pass(&mut self, can_look_around: bool) -> (String, Vec<String>) {
        let (mut out, mut groups) = (String::new(), Vec::new());
        let boundary = |at: bool| match (can_look_around, at) {
            (false, _) => format!(r"(?-u:\{})", if at { 'b' } else { 'B' }),
            (true, true) => format!("(?:(?<=[{WORD}])(?![{WORD}])|(?<![{WORD}])(?=[{WORD}]))"),
            (true, false) => format!("(?:(?<=[{WORD}])(?=[{WORD}])|(?<![{WORD}])(?![{WORD}]))"),
        };
        while let Some(next) = self.rest().chars().next() {
            let piece = if let Some(opening) =
                ["(?:", "(?=", "(?!", "(?<=", "(?<!", "(?i:", "(?-i:"].into_iter().find(|opening| self.skip(opening))
            {
                opening.into()
            } else if next == '(' {
                let is_named = self.skip("(?<") || !self.skip("(");
                groups.push(if is_named { self.take_name() } else { String::new() });
                "(".into()
            } else if let Some(at) =
                [(r"\b", true), (r"\B", false)].into_iter().find_map(|(text, at)| self.skip(text).then_some(at))
            {
                boundary(at)
            } else if let Some(group) = self.backreference() {
                // A group that has not matched, or not yet, matches the empty string.
                if group <= groups.len() { format!(r"(?({group})\{group}|)") } else { "(?:)".into() }
            } else if let Some(text) = self.quantifier().or_else(|| "^$|)*+?".contains(next).then(|| next.into())) {
                self.at += text.len();
                text
            } else if self.skip(".") {
                r"[^\n\r\x{2028}\x{2029}]".into()
            } else if self.skip("[") {
                self.class()
            } else {
                match self.atom(false) {
                    Atom::Unit(unit) => literal(unit),
                    Atom::Class(inside) => format!("[{inside}]"),
                }
            };
            out.push_str(&piece);
        }
        (out, groups)
    }

    /// Returns the next `{2}`, `{2,}` or `{2,5}` quantifier. Any other brace is a literal.
    fn quantifier(&self) -> Option<String> {
        let rest = self.rest();
        let (counts, _) = rest.strip_prefix('{')?.split_once('}')?;
        let (min, max) = counts.split_once(',').unwrap_or((counts, ""));
        (!min.is_empty() && min.bytes().chain(max.bytes()).all(|digit| digit.is_ascii_digit()))
            .then(|| format!("{{{counts}}}"))
    }

    fn backreference(&mut self) -> Option<usize> {
        if self.groups.iter().any(|name| !name.is_empty()) && self.skip(r"\k<") {
            let name = self.take_name();
            return self.groups.iter().position(|known| *known == name).map(|index| index + 1);
        }
        let digits: String = self.rest().strip_prefix('\\')?.chars().take_while(char::is_ascii_digit).collect();
        let group = digits.parse().ok().filter(|group| !digits.starts_with('0') && *group <= self.groups.len())?;
        self.at += 1 + digits.len();
        Some(group)
    }

    fn class(&mut self) -> String {
        let (is_negated, mut inside) = (self.skip("^"), String::new());
        let text = |atom| match atom {
            Atom::Unit(unit) => literal(unit),
            Atom::Class(inside) => format!("[{inside}]"),
        };
        while self.at < self.units.len() && !self.skip("]") {
            let first = self.atom(true);
            let last = (!self.rest().starts_with("-]") && self.skip("-")).then(|| self.atom(true));
            match (first, last) {
                (Atom::Unit(low), Some(Atom::Unit(high))) => {
                    for (start, end) in [(0, 0xd7ff), (0xd800, 0xdfff), (0xe000, 0xffff)]
                        .into_iter()
                        .filter(|(start, end)| low <= *end && high >= *start)
                    {
                        let _ = write!(inside, "{}-{}", literal(low.max(start)), literal(high.min(end)));
                    }
                }
                (first, Some(last)) => inside.extend([text(first), literal(b'-'.into()), text(last)]),
                (first, None) => inside.push_str(&text(first)),
            }
        }
        format!(
            "[{}{}]",
            if is_negated != inside.is_empty() { "^" } else { "" },
            if inside.is_empty() { ANYTHING } else { &inside }
        )
    }

    fn atom(&mut self, in_class: bool) -> Atom {
        let is_escaped = self.skip("\\");
        let (unit, rest) = (self.units.get(self.at).copied().unwrap_or_default(), self.rest());
        self.at = (self.at + 1).min(self.units.len());
        let hex = |digits: usize| {
            rest.get(1..=digits)
                .filter(|text| !text.starts_with('+'))
                .and_then(|text| Some((u16::from_str_radix(text, 16).ok()?, digits)))
        };
        let (unit, more) = match unit_to_char(unit) {
            _ if !is_escaped => (unit, 0),
            character @ ('d' | 'D' | 'w' | 'W' | 's' | 'S') => {
                let members = match character.to_ascii_lowercase() {
                    'd' => "0-9",
                    'w' => WORD,
                    _ => SPACE,
                };
                return Atom::Class(format!("{}{members}", if character.is_uppercase() { "^" } else { "" }));
            }
            character @ ('b' | 't' | 'n' | 'v' | 'f' | 'r') => {
                (8 + "btnvfr".find(character).unwrap_or_default() as u16, 0)
            }
            'x' => hex(2).unwrap_or((unit, 0)),
            'u' => hex(4).unwrap_or((unit, 0)),
            'c' => match rest
                .as_bytes()
                .get(1)
                .copied()
                .filter(|next| next.is_ascii_alphabetic() || (in_class && (next.is_ascii_digit() || *next == b'_')))
            {
                Some(control) => (u16::from(control % 32), 1),
                None => {
                    self.at -= 1;
                    (b'\\'.into(), 0)
                }
            },
            first @ '0'..='7' => {
                let digits: String =
                    rest.chars().take(if first <= '3' { 3 } else { 2 }).take_while(|digit| digit.is_digit(8)).collect();
                (u16::from_str_radix(&digits, 8).unwrap_or_default(), digits.len() - 1)
            }
            _ => (unit, 0),
        };
        self.at += more;
        Atom::Unit(unit)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PIECES: &str = r"a|b|1|é|-| |\.|\^|\$|\||\*|\+|\?|\{|\{2\}|\{1,2\}|\]|\\[dDwWsSbBn0.8/p-]|\\x61|\\u00e9|\\cJ|\[\^?(a|a-c|\\d|\\W|-|\[|&&|\\b){0,2}\]|\((\?[:=!]|\?<[=!])?[ab.]\)\??";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1500, ..crate::seeded() })]

        #[test]
        fn agrees_with_a_javascript_engine(pieces in prop::collection::vec(PIECES, 1..5), text in "[ab1é \n.{\\]-]{0,5}") {
            let source = pieces.concat();
            if let (Ok(reference), Ok(ours)) = (regress::Regex::new(&source), Pattern::new(&source)) {
                prop_assert_eq!(ours.is_match(&text), Ok(reference.find(&text).is_some()), "/{}/", source);
            }
        }
    }

    #[test]
    fn has_javascript_s_own_ways() {
        for (source, text, expected) in [
            ("^..$", "😀", true),
            ("^\\ud83d", "😀", true),
            ("(a)?\\1b", "b", true),
            ("(?<x>a)\\k<x>", "aa", true),
            ("\\1(a)", "a", true),
            ("a{,2}", "a{,2}", true),
            ("[^]", "\n", true),
            ("[]", "a", false),
            ("\\101", "A", true),
            ("\\bé", "é", false),
            ("(?=a)\\ba", "a", true),
        ] {
            assert_eq!(Pattern::new(source).unwrap().is_match(text), Ok(expected), "/{source}/");
        }
    }

    #[test]
    fn a_runaway_pattern_ends() {
        let text = "a".repeat(5000) + "!";
        assert_eq!(Pattern::new("^(a+)+$").unwrap().is_match(&text), Ok(false));
        assert!(Pattern::new("^(a+)+\\1(?=b)").unwrap().is_match(&text).unwrap_err().contains("too much work"));
    }
}
