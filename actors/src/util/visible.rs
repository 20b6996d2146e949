//! Escapes terminal control codes and invisible characters in text from agents and tools, so that it is safe to show.

fn is_invisible(letter: char) -> bool {
    // Besides the control characters: zero-width marks, direction overrides and isolates, and tag characters.
    letter.is_control()
        || matches!(letter, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

fn escaped(text: &str, keep: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            _ if !is_invisible(letter) || keep.contains(&letter) => shown.push(letter),
            '\n' => shown.push_str("\\n"),
            // Use JSON's escape syntax, so that JSON text stays valid.
            _ => shown.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    shown
}

/// Escapes invisible characters, including line breaks, so that the result is one line.
pub fn visible(text: &str) -> String {
    escaped(text, &[])
}

pub fn visible_lines(text: &str) -> String {
    escaped(text, &['\n', '\t'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_overrides_are_shown_and_not_obeyed() {
        assert_eq!(visible("a\x1b[2J\r\u{202e}é\n\u{e0041}"), r"a\u001b[2J\u000d\u202eé\n\udb40\udc41");
        assert_eq!(visible_lines("a\n\tb\x07"), "a\n\tb\\u0007");
    }
}
