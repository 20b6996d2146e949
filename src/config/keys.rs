//! `[keys]`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use anyhow::Result;
use sentinel_actors::internal::{KeyHash, LOCAL_AGENT, NamedKey};
use sentinel_actors::{Principal, Timestamp};
use toml::Spanned;

use super::expand::{self, ExpandError};
use super::file::{File, KeyTable};
use super::source::Source;

/// The names of the built-in principals, which a key cannot take.
const RESERVED: [&str; 2] = ["admin", LOCAL_AGENT];

pub fn check_name(name: &str) -> Result<(), String> {
    if RESERVED.contains(&name) {
        return Err(format!("the name {name} is Sentinel's own; choose another"));
    }
    let is_usable = !name.trim().is_empty() && name.len() <= 128 && !name.contains(char::is_control);
    is_usable.then_some(()).ok_or_else(|| "a key's name must be 1 to 128 printable characters".into())
}

/// A date means the end of that day in UTC, and so does a time with no offset.
pub fn parse_expiry(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim().replace('/', "-");
    let in_utc = || match text.contains(':') {
        true => text.parse::<jiff::civil::DateTime>(),
        false => text.parse::<jiff::civil::Date>().map(|date| date.at(23, 59, 59, 999_000_000)),
    };
    let time = text.parse().or_else(|_| in_utc().and_then(|time| jiff::tz::Offset::UTC.to_timestamp(time)));
    let advice = "write the year first, as in 2031-06-30 or 2031-06-30T12:00:00Z";
    time.map(|time: jiff::Timestamp| SystemTime::from(time).into()).map_err(|_| advice)
}

pub fn named(
    source: &Source,
    tables: &BTreeMap<Spanned<String>, KeyTable>,
    unresolved: &mut Vec<String>,
) -> Result<Vec<NamedKey>> {
    let mut keys: Vec<NamedKey> = Vec::new();
    for (name, table) in tables {
        let error =
            |span, problem: &dyn std::fmt::Display| source.error_at(span, format!("key {}: {problem}", name.get_ref()));
        check_name(name.get_ref()).map_err(|problem| error(name.span(), &problem))?;
        let hashes = match (&table.secret, &table.sha256) {
            (Some(written), None) => match expand::from_environment(written.get_ref()) {
                Ok(secret) if secret.trim().is_empty() => return Err(error(written.span(), &"its secret is empty")),
                Ok(secret) => vec![KeyHash::of(secret.trim())],
                Err(problem @ (ExpandError::Unset(_) | ExpandError::Unreadable(_))) => {
                    unresolved.push(error(written.span(), &problem).to_string());
                    Vec::new()
                }
                Err(problem) => return Err(error(written.span(), &problem)),
            },
            (None, Some(written)) => {
                let hashes =
                    written.get_ref().0.iter().map(|digits| hex::FromHex::from_hex(digits.trim()).ok().map(KeyHash));
                let hashes = hashes.collect::<Option<Vec<_>>>().filter(|hashes| !hashes.is_empty());
                hashes.ok_or_else(|| error(written.span(), &"sha256 must be 64 hex digits, or a list of such"))?
            }
            _ => return Err(error(name.span(), &"give it either `secret` or `sha256`")),
        };
        let is_shared =
            |other: &&NamedKey| other.hashes.iter().any(|known| hashes.iter().any(|own| own.matches(known)));
        if let Some(other) = keys.iter().find(is_shared) {
            return Err(error(name.span(), &format!("it has the same secret as the key {}", other.principal.name())));
        }
        let expires_at = table.expires.as_ref().map(|written| {
            let text = written.get_ref().as_str().map_or_else(|| written.get_ref().to_string(), Into::into);
            parse_expiry(&text).map_err(|advice| error(written.span(), &format!("`expires` is not a date; {advice}")))
        });
        keys.push(NamedKey {
            principal: Principal::new(name.get_ref(), table.role),
            groups: table.groups.0.iter().map(|group| group.trim().to_owned()).collect(),
            hashes,
            expires_at: expires_at.transpose()?,
        });
    }
    Ok(keys)
}

/// The key of this name in a config file, if it has one.
pub fn find(path: &Path, name: &str) -> Result<Option<NamedKey>> {
    let source = Source::read(path)?;
    let keys = named(&source, &source.parse_toml::<File>()?.keys.unwrap_or_default(), &mut Vec::new())?;
    Ok(keys.into_iter().find(|key| key.principal.name() == name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_is_read_however_it_is_spelled() {
        let read = |text| parse_expiry(text).map(|time| time.to_string());
        for date in ["2031-06-30", " 2031/06/30 ", "20310630"] {
            assert_eq!(read(date).unwrap(), "2031-06-30T23:59:59.999Z");
        }
        for time in ["2031-06-30T12:00:00Z", "2031-06-30 12:00", "2031-06-30t14:00:00+02:00"] {
            assert_eq!(read(time).unwrap(), "2031-06-30T12:00:00.000Z");
        }
        assert!(["01/02/2031", "2031-02-30", "soon", ""].iter().all(|text| read(text).is_err()));
    }
}
