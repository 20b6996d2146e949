use super::RawValue;

/// Indents JSON by two spaces. Only the whitespace between tokens changes.
pub fn pretty(value: &RawValue) -> String {
    let (mut out, mut depth, mut in_string, mut is_escaped) = (String::new(), 0usize, false, false);
    let new_line = |out: &mut String, depth: usize| out.extend(["\n", &"  ".repeat(depth.min(super::MAX_DEPTH))]);
    for letter in value.get().chars() {
        if in_string {
            (in_string, is_escaped) = (is_escaped || letter != '"', !is_escaped && letter == '\\');
        } else if letter.is_whitespace() {
            continue;
        } else {
            let (has_opened, closes) = (out.ends_with(['{', '[']), matches!(letter, '}' | ']'));
            depth = (depth + usize::from(has_opened)).saturating_sub(usize::from(closes));
            if has_opened != closes || out.ends_with(',') {
                new_line(&mut out, depth);
            } else if out.ends_with(':') {
                out.push(' ');
            }
            in_string = letter == '"';
        }
        out.push(letter);
    }
    out
}

#[cfg(test)]
mod tests {
    #[test]
    fn indents_as_serde_does() {
        let text = r#"{"a": [1,{"b":"{\",: "},[]], "c":{}}"#;
        let expected = serde_json::to_string_pretty(&serde_json::from_str::<serde_json::Value>(text).unwrap()).unwrap();
        assert_eq!(super::pretty(&crate::protocol::json::literal(text)), expected);
    }
}
