//! Validates the pet's messages, and removes sensitive details from the app's errors.

use std::sync::LazyLock;

use regex::RegexSet;

pub(super) const REACTIONS: [&str; 11] = [
    "idle",
    "thinking",
    "working",
    "editing",
    "running",
    "testing",
    "waiting",
    "waving",
    "success",
    "error",
    "celebrating",
];
/// The app measures a message in UTF-16 code units.
pub(super) const MAX_MESSAGE_UTF16_UNITS: usize = 140;
const MAX_REASON_CHARS: usize = 160;

const REFUSED: [(&str, &str); 4] = [
    (r"[\r\n]", "message must be a single line"),
    (
        r"```|<script|=>|function[\s\x{feff}]+(?-u:\w)|(?-u:\b(?:class|import|export|const|let|var)\b)",
        "message looks like code",
    ),
    (r"(?-u)https?://|www\.|[A-Za-z]:\\|/[\w.-]+/[\w./-]", "message looks like a URL or path"),
    (r"(?i-u)api[_-]?key|secret|token|passw(?:or)?d|BEGIN [A-Z ]*PRIVATE KEY", "message looks like a secret"),
];

/// Returns the trimmed message, or a description of the rule that it breaks.
pub(super) fn checked(message: &str) -> Result<&str, &'static str> {
    static PATTERNS: LazyLock<RegexSet> =
        LazyLock::new(|| RegexSet::new(REFUSED.map(|(pattern, _)| pattern)).expect("the patterns are valid"));
    let message = message.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    if !(1..=MAX_MESSAGE_UTF16_UNITS).contains(&message.encode_utf16().count()) {
        return Err("message must be 1 to 140 characters long");
    }
    PATTERNS.matches(message).iter().next().map_or(Ok(message), |rule| Err(REFUSED[rule].1))
}

pub(super) fn sanitised(reason: &str) -> String {
    let sensitive = ["/", "\\", ".sock", "pipe", "token", "ipc.json", "enoent", "econnrefused", "eacces"];
    if reason.trim().is_empty() || sensitive.iter().any(|mark| reason.to_lowercase().contains(mark)) {
        return "OpenPets is unavailable; open the desktop app and try again".into();
    }
    reason.chars().take(MAX_REASON_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_judged_as_the_app_judges_them() {
        for message in
            ["Let me look", "classic", "src/main.rs done", "1/2 done", "API key set", "HTTP://X", &"🙂".repeat(70)]
        {
            assert_eq!(checked(&format!(" {message}\n")), Ok(message));
        }
        for message in [
            "ok, let me look",
            "malfunction found",
            "Fixed the tokenizer",
            "a/b/c",
            "on 1/2/2031",
            "awww. nice",
            "a\nb",
            " ",
            &"🙂".repeat(71),
        ] {
            assert!(checked(message).is_err(), "{message}");
        }
    }
}
