//! `${VARIABLE}` in the strings of `sentinel.toml`. Expansion happens once, after parsing.

use toml::Spanned;

use super::source::Source;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExpandError {
    #[error("the variable {0} is not set; set it, or write ${{{0}:-default}}")]
    Unset(String),
    #[error("the file {0} cannot be read; its path must start with / or ~/")]
    Unreadable(String),
    #[error("a `${{` is not followed by a variable's name and `}}`; write `$${{` for the characters themselves")]
    Malformed,
    #[error(
        "${{caller:name}} works only in a server's args, env and cwd, with instances = \"per-principal\" or \"per-session\""
    )]
    NoCaller,
}

/// The reference to the name of the caller that an instance serves.
pub const CALLER: &str = "caller:name";

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// Expands `${NAME}` and `${NAME:-default}`; `$${` stands for `${`.
pub fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Result<String, ExpandError> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (reference, after) = after.split_once('}').ok_or(ExpandError::Malformed)?;
        rest = after;
        if let Some(text) =
            special(reference).or_else(|| (reference == CALLER).then(|| lookup(CALLER).ok_or(ExpandError::NoCaller)))
        {
            expanded.extend([before, &text?]);
            continue;
        }
        let (name, default) =
            reference.split_once(":-").map_or((reference, None), |(name, default)| (name, Some(default)));
        if !is_variable_name(name) {
            return Err(ExpandError::Malformed);
        }
        let value = lookup(name).filter(|value| !value.is_empty() || default.is_none()).or(default.map(str::to_owned));
        expanded.extend([before, &value.ok_or_else(|| ExpandError::Unset(name.into()))?]);
    }
    Ok(expanded + rest)
}

/// Expands `${file:PATH}` to the file's trimmed text, and `${$}` to a dollar sign that can precede a reference.
fn special(reference: &str) -> Option<Result<String, ExpandError>> {
    if reference == "$" {
        return Some(Ok("$".into()));
    }
    let path = reference.strip_prefix("file:")?;
    let in_home = path.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let file = in_home.or_else(|| path.starts_with('/').then(|| path.into()));
    let text = file.and_then(|file| std::fs::read_to_string(file).ok());
    Some(text.map(|text| text.trim().to_owned()).ok_or_else(|| ExpandError::Unreadable(path.into())))
}

/// Returns the text that expands to `literal`.
pub fn escape(literal: &str) -> String {
    literal.replace("${", "$${")
}

pub fn from_environment(text: &str) -> Result<String, ExpandError> {
    expand(text, |name| std::env::var(name).ok())
}

/// Expands a path that must be there, and resolves it.
pub fn path(source: &Source, written: &Spanned<String>) -> anyhow::Result<std::path::PathBuf> {
    let path = from_environment(written.get_ref()).map_err(anyhow::Error::from).and_then(|path| source.resolve(&path));
    path.map_err(|problem| source.error_at(written.span(), problem))
}

/// Returns `NAME` for a value that is just `${NAME?}`, which is left out if that variable is not set.
pub fn optional_variable(text: &str) -> Option<&str> {
    text.strip_prefix("${")?.strip_suffix("?}").filter(|name| is_variable_name(name))
}

/// Expands an optional setting. If it refers to an unset variable or an unreadable file, returns `None` and adds the
/// problem to `unresolved`.
pub fn expanded(
    source: &Source,
    written: Option<&Spanned<String>>,
    unresolved: &mut Vec<String>,
) -> anyhow::Result<Option<String>> {
    let Some(written) = written else { return Ok(None) };
    match from_environment(written.get_ref()) {
        Ok(text) => return Ok(Some(text)),
        Err(problem @ (ExpandError::Unset(_) | ExpandError::Unreadable(_))) => {
            unresolved.push(source.error_at(written.span(), problem).to_string())
        }
        Err(problem) => return Err(source.error_at(written.span(), problem)),
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str) -> Result<String, ExpandError> {
        expand(text, |name| {
            [("A", "\"${B}\\"), ("EMPTY", "")]
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn a_value_is_not_expanded_again() {
        assert_eq!(expanded("<${A}> $A $${A} ${EMPTY}|${EMPTY:-x}|${B:-}").unwrap(), "<\"${B}\\> $A ${A} |x|");
    }

    #[test]
    fn what_cannot_be_expanded_is_an_error() {
        assert_eq!(expanded("${B}"), Err(ExpandError::Unset("B".into())));
        assert_eq!(
            [expanded("${A"), expanded("${input:x}"), expanded("${}")],
            [const { Err(ExpandError::Malformed) }; 3]
        );
    }
}
