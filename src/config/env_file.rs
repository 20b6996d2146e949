//! Files of `NAME=value` lines. Nothing in them is expanded, since a password may well hold a `$`.

use anyhow::Result;

use super::source::Source;

pub fn parse(file: &Source) -> Result<Vec<(String, String)>> {
    let (mut variables, mut rest) = (Vec::new(), file.text.trim_start());
    while !rest.is_empty() {
        if !rest.starts_with('#') {
            let at = file.text.len() - rest.len();
            let (variable, after) = assignment(rest).map_err(|problem| file.error_at(at..at, problem))?;
            variables.push(variable);
            rest = after;
        }
        rest = rest.split_once('\n').unwrap_or_default().1.trim_start();
    }
    Ok(variables)
}

/// Parses the assignment at the start of `text`. Also returns the text after its value.
fn assignment(text: &str) -> Result<((String, String), &str), &'static str> {
    let (name, value) = text.strip_prefix("export ").unwrap_or(text).split_once('=').unwrap_or_default();
    let name = name.trim_matches([' ', '\t']);
    if name.is_empty() || name.contains(char::is_whitespace) {
        return Err("expected NAME=value");
    }
    let (value, after) = match value.trim_start_matches([' ', '\t']).split_at_checked(1) {
        Some((quote @ ("\"" | "'"), inside)) => quoted(inside, quote == "\"").ok_or("a quote is never closed")?,
        _ => {
            let (line, after) = value.split_at(value.find('\n').unwrap_or(value.len()));
            (line.split(" #").next().unwrap_or(line).trim().to_owned(), after)
        }
    };
    Ok(((name.to_owned(), value), after))
}

/// Parses a quoted value, which may span lines. Escapes apply only inside double quotes.
fn quoted(text: &str, is_double: bool) -> Option<(String, &str)> {
    let (mut value, mut letters) = (String::new(), text.chars());
    loop {
        match letters.next()? {
            '"' if is_double => break,
            '\'' if !is_double => break,
            '\\' if is_double => match letters.next()? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            letter => value.push(letter),
        }
    }
    Some((value, letters.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<Vec<String>, String> {
        let variables = parse(&Source { path: ".env".into(), text: text.into(), is_derived: false });
        Ok(variables
            .map_err(|error| error.to_string())?
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect())
    }

    #[test]
    fn values_are_taken_as_written() {
        let text = "# note\nA=pa$HOME#1 two # note\n\nexport B = 'x\\n'\nC=\"1\\n\\\"2\n3\" # note\nD=\nE=é";
        assert_eq!(parsed(text).unwrap(), ["A=pa$HOME#1 two", "B=x\\n", "C=1\n\"2\n3", "D=", "E=é"]);
    }

    #[test]
    fn a_mistake_is_placed_and_not_quoted() {
        assert_eq!(parsed("A=1\nhunter2\nB=2").unwrap_err(), ".env:2:1: expected NAME=value");
        assert_eq!(parsed("A=\"hunter2").unwrap_err(), ".env:1:1: a quote is never closed");
    }
}
