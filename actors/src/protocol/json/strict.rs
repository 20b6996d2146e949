use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::Text;

pub const MAX_DEPTH: usize = 128;

/// Why some text is not acceptable JSON, with the line and column. It never quotes a value.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JsonError(String);

impl JsonError {
    pub(crate) fn new(problem: impl Into<String>) -> Self {
        Self(problem.into())
    }
}

/// Accepts only JSON that every parser reads the same way: no duplicate keys, and bounded nesting.
pub fn check(text: &[u8]) -> Result<(), JsonError> {
    let text = str::from_utf8(text).map_err(|error| JsonError(error.to_string()))?;
    let mut parser = serde_json::Deserializer::from_str(text);
    Unambiguous.deserialize(&mut parser).and_then(|()| parser.end()).map_err(|error| {
        let too_deep = format!("the nesting reaches the depth limit of {MAX_DEPTH}");
        JsonError(error.to_string().replace("recursion limit exceeded", &too_deep))
    })
}

struct Unambiguous;

impl<'de> DeserializeSeed<'de> for Unambiguous {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, _: $type) -> Result<(), E> { Ok(()) })*
    };
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    accept!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Unambiguous)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut keys: Vec<Cow<str>> = Vec::new();
        while let Some(Text(key)) = members.next_key()? {
            keys.push(key);
            members.next_value_seed(Unambiguous)?;
        }
        keys.sort_unstable();
        match keys.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(de::Error::custom(format_args!("duplicate key \"{:.64}\"", pair[0]))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(text: &str) -> String {
        check(text.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn refuses_a_duplicate_key_however_it_is_spelled() {
        assert!(problem(r#"{"a":[{"path":1,"p\u0061th":2}]}"#).starts_with("duplicate key \"path\""));
    }

    #[test]
    fn names_the_depth_limit() {
        assert!(problem(&"[".repeat(100_000)).contains("depth limit of 128"));
        assert!(check(("[".repeat(127) + &"]".repeat(127)).as_bytes()).is_ok());
    }

    #[test]
    fn refuses_trailing_text() {
        assert_eq!(problem("{} x"), "trailing characters at line 1 column 4");
    }
}
