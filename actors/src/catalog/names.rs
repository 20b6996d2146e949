//! The names that clients see. Each depends only on its own prefix and name, so adding a server renames nothing.

use std::collections::BTreeMap;

/// Model APIs allow 64 characters, and clients add a prefix of their own.
const MAX_NAME_CHARS: usize = 48;
const MAX_STEM_CHARS: usize = 24;
const HASH_DIGITS: usize = 10;
const SEPARATOR: &str = "__";

fn is_safe(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

fn sanitize(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|letter| if is_safe(letter) { letter } else { '_' })
}

/// Clients replace the characters that model APIs refuse, and their users write rules for the result.
pub fn as_clients_spell(name: &str) -> String {
    sanitize(name).collect()
}

/// Returns the text that every exposed name with this prefix starts with.
pub(super) fn exposed_stem(prefix: &str) -> String {
    let bare = prefix.strip_suffix('.').unwrap_or(prefix);
    let lead = (!bare.starts_with(|first: char| first.is_ascii_alphabetic())).then_some('x');
    lead.into_iter().chain(sanitize(bare)).take(MAX_STEM_CHARS).chain(SEPARATOR.chars()).collect()
}

/// Returns a name that matches `^[A-Za-z][A-Za-z0-9_-]{0,47}$`: `files__read_file` where that is unambiguous,
/// and otherwise the sanitized name followed by a hash of the original.
pub(super) fn exposed(prefix: &str, name: &str) -> String {
    let stem = exposed_stem(prefix);
    let stem_is_exact =
        prefix.strip_suffix('.').is_some_and(|bare| stem.find(SEPARATOR) == Some(bare.len()) && stem.starts_with(bare));
    if stem_is_exact && name.chars().all(is_safe) && stem.len() + name.len() <= MAX_NAME_CHARS {
        return stem + name;
    }
    hashed(&stem, prefix, name)
}

/// The name of an unprefixed server's tool stays as it is, unless it is too long.
pub(super) fn exposed_without_prefix(name: &str) -> String {
    if name.len() <= MAX_NAME_CHARS { name.into() } else { hashed("", "", name) }
}

fn hashed(stem: &str, prefix: &str, name: &str) -> String {
    let hash = blake3::hash(format!("{}:{prefix}{name}", prefix.len()).as_bytes()).to_hex();
    let readable: String = stem.chars().chain(sanitize(name)).take(MAX_NAME_CHARS - HASH_DIGITS - 1).collect();
    format!("{readable}_{}", &hash[..HASH_DIGITS])
}

/// Puts the known values into an RFC 6570 template, unescaped. The other expressions stay as they are.
pub(crate) fn fill_template(template: &str, values: &BTreeMap<String, String>) -> String {
    let mut pieces = template.split('{');
    let mut uri = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (expression, literal) = piece.split_once('}').unwrap_or((piece, ""));
        let names = expression.trim_start_matches(['+', '#', '.', '/', ';', '?', '&']);
        let operator = expression[..expression.len() - names.len()].trim_start_matches('+');
        let known = names.split(',').filter_map(|name| values.get_key_value(name.split(['*', ':']).next()?));
        let filled: Vec<_> = match operator {
            "?" | "&" | ";" => known.map(|(name, value)| format!("{name}={value}")).collect(),
            _ => known.map(|(_, value)| value.clone()).collect(),
        };
        let separator = match operator {
            "" | "#" => ",",
            "?" => "&",
            other => other,
        };
        uri += &if filled.is_empty() {
            format!("{{{expression}}}")
        } else {
            format!("{operator}{}", filled.join(separator))
        };
        uri += literal;
    }
    uri
}

/// Whether a URI matches an RFC 6570 template, with each expression matching any text.
pub(super) fn matches_template(template: &str, uri: &str) -> bool {
    let mut literals = template.split('{').enumerate().map(|(position, piece)| match position {
        0 => piece,
        _ => piece.split_once('}').map_or(piece, |(_, literal)| literal),
    });
    let Some(rest) = literals.next().and_then(|start| uri.strip_prefix(start)) else { return false };
    let literals: Vec<_> = literals.collect();
    let Some((end, middle)) = literals.split_last() else { return rest.is_empty() };
    middle
        .iter()
        .try_fold(rest, |rest, literal| Some(rest.split_once(literal)?.1))
        .is_some_and(|rest| rest.ends_with(end))
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn exposed_names_are_safe_and_distinct(
            pairs in prop::collection::hash_set(("[ab_. 1ö]{1,4}\\.?|[a-c]{30}\\.", "[ab_./:ö]{1,4}|a{99}[ab]"), 1..200),
        ) {
            let safe = regex::Regex::new("^[A-Za-z][A-Za-z0-9_-]{0,47}$").unwrap();
            let mut seen = HashMap::new();
            for (prefix, name) in &pairs {
                let exposed = exposed(prefix, name);
                prop_assert!(safe.is_match(&exposed) && exposed.starts_with(&exposed_stem(prefix)), "{}", exposed);
                prop_assert_eq!(seen.insert(exposed, (prefix, name)), None);
            }
        }
    }

    #[test]
    fn ordinary_names_stay_readable_and_hashed_ones_never_change() {
        assert_eq!(exposed("files.", "read_file"), "files__read_file");
        assert_eq!(exposed("a.", "b__c"), "a__b__c");
        assert_eq!(exposed("a__b.", "c"), "a__b__c_ecc505be25");
        assert_eq!(exposed("1st server.", "größe"), "x1st_server__gr__e_7b658b380a");
    }

    #[test]
    fn fills_the_expressions_whose_values_are_known() {
        let values = [("a", "../x"), ("q", "1")].map(|(name, value)| (name.into(), value.into())).into();
        assert_eq!(fill_template("f:///{+a}/{b}.md{/a*}{?q,r,a}", &values), "f:///../x/{b}.md/../x?q=1&a=../x");
    }

    #[test]
    fn matches_uris_to_templates() {
        assert!(matches_template("test://template/{id}/data", "test://template/7/data"));
        assert!(matches_template("db://{a}/{b}{?q}", "db://x/y"));
        assert!(!matches_template("test://template/{id}/data", "test://template/7/other"));
        assert!(!matches_template("test://plain", "test://plainer"));
    }
}
