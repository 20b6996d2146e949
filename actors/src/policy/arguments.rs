//! One pass over a call's arguments. It checks their keys, and converts the parts that conditions read.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use cel::Value;
use cel::objects::Key;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::analysis::{Part, Reads};
use super::schema::{Member, Schema};
use crate::protocol::json::{RawValue, Text};

/// A converted value takes hundreds of bytes, however short its JSON is.
pub(super) const MAX_VALUES: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Undeclared {
    Keep,
    Drop,
}

#[derive(Default)]
pub(super) struct Parsed {
    /// The parts of `args` that are read. `None` if they hold more than [`MAX_VALUES`] values.
    pub value: Option<Value>,
    /// A key that a server which ignores letter case would take for another, and that other.
    pub lookalike: Option<(String, String)>,
    /// The first member that is read although the schema does not declare it.
    pub undeclared: Option<String>,
}

pub(super) fn parse(arguments: &RawValue, schema: &serde_json::Value, reads: &Reads, undeclared: Undeclared) -> Parsed {
    let mut pass = Pass { unplaced: &reads.unplaced, undeclared, values: 0, found: Parsed::default() };
    let wanted = Wanted { part: Some(&reads.root), is_whole: reads.root.is_whole };
    let value = Walk { pass: &mut pass, schema: &Schema::of(schema), wanted }.deserialize(arguments).ok();
    Parsed { value: value.filter(|_| pass.values <= MAX_VALUES), ..pass.found }
}

/// Converts all of a JSON value.
pub(super) fn whole(value: &RawValue) -> Value {
    let mut reads = Reads::default();
    reads.root.is_whole = true;
    parse(value, &serde_json::Value::Null, &reads, Undeclared::Keep).value.unwrap_or(Value::Null)
}

struct Pass<'a> {
    unplaced: &'a Part,
    undeclared: Undeclared,
    values: usize,
    found: Parsed,
}

/// What conditions read of one value.
#[derive(Clone, Copy, Default)]
struct Wanted<'a> {
    part: Option<&'a Part>,
    is_whole: bool,
}

impl Wanted<'_> {
    fn is_read(self) -> bool {
        self.is_whole || self.part.is_some()
    }

    fn member(self, key: &str) -> Self {
        let part = self.part.and_then(|part| part.members.get(key));
        Self { part, is_whole: self.is_whole || part.is_some_and(|part| part.is_whole) }
    }
}

struct Walk<'w, 'a> {
    pass: &'w mut Pass<'a>,
    schema: &'w Schema<'a>,
    wanted: Wanted<'a>,
}

impl Walk<'_, '_> {
    /// Counts a value that is about to be kept, and says whether there is room for it.
    fn has_room(&mut self) -> bool {
        self.pass.values += 1;
        self.pass.values <= MAX_VALUES
    }

    fn check_case(&mut self, key: &str) {
        if self.pass.found.lookalike.is_some() {
            return;
        }
        let unplaced = self.wanted.is_whole.then_some(self.pass.unplaced);
        let read = || self.wanted.part.into_iter().chain(unplaced).find_map(|part| part.lookalike(key));
        self.pass.found.lookalike = self.schema.lookalike(key).or_else(read).map(|other| (key.into(), other.into()));
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.wanted.is_read() || !self.schema.is_unknown() {
            deserializer.deserialize_any(self)
        } else {
            deserializer.deserialize_ignored_any(IgnoredAny).map(|_| Value::Null)
        }
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(truth.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(i64::try_from(number).map_or(Value::Float(number as f64), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(if self.wanted.is_whole { text.into() } else { Value::Null })
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Value, A::Error> {
        let (schema, wanted) = (self.schema.items(), Wanted { part: None, ..self.wanted });
        let mut kept = Vec::new();
        while let Some(item) = items.next_element_seed(Walk { pass: self.pass, schema: &schema, wanted })? {
            kept.extend((wanted.is_whole && self.has_room()).then_some(item));
        }
        Ok(if self.wanted.is_read() { Value::List(Arc::new(kept)) } else { Value::Null })
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Value, A::Error> {
        let mut kept = HashMap::new();
        while let Some(Text(key)) = members.next_key()? {
            let (member, mut wanted) = (self.schema.member(&key), self.wanted.member(&key));
            if !matches!(member, Member::Declared(_)) {
                self.check_case(&key);
            }
            let schema = match member {
                Member::Declared(schema) | Member::Unnamed(schema) => schema,
                Member::Undeclared => {
                    if self.pass.undeclared == Undeclared::Drop {
                        wanted = Wanted::default();
                    } else if wanted.is_read() {
                        self.pass.found.undeclared.get_or_insert_with(|| key.to_string());
                    }
                    self.schema.unknown()
                }
            };
            let value = members.next_value_seed(Walk { pass: self.pass, schema: &schema, wanted })?;
            if wanted.is_read() && self.has_room() {
                kept.insert(Key::from(Cow::into_owned(key)), value);
            }
        }
        Ok(if self.wanted.is_read() { kept.into() } else { Value::Null })
    }
}
