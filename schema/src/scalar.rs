//! The scalars `JSON` and `DateTime`.

use std::fmt;
use std::sync::Arc;

use derive_more::with_trait::{Display, From, TryInto};
use juniper::{GraphQLScalar, ScalarValue};
use sentinel_actors::Timestamp;
use sentinel_actors::json::{self, Raw, RawValue};
use serde::{Deserialize, Deserializer, Serialize};

/// juniper's standard scalar values, plus raw JSON that passes through juniper unchanged.
#[derive(Clone, Debug, Display, From, PartialEq, ScalarValue, Serialize, TryInto)]
#[serde(untagged)]
pub enum Scalar {
    #[value(to_float, to_int)]
    Int(i32),
    #[value(to_float)]
    Float(f64),
    #[value(as_str, to_string)]
    String(String),
    #[value(to_bool)]
    Boolean(bool),
    Structure(Structure),
}

#[derive(Clone, Debug, Serialize)]
pub struct Structure(Arc<RawValue>);

impl PartialEq for Structure {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

/// Hides the contents, because a validation error prints the rejected value and this one may contain secrets.
impl fmt::Display for Structure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON structure")
    }
}

impl Scalar {
    pub(crate) fn of(value: &RawValue) -> Self {
        let simple = match value.get().as_bytes().first() {
            Some(b'"') => json::read(value).map(Self::String),
            Some(b't' | b'f') => json::read(value).map(Self::Boolean),
            Some(b'{' | b'[') => None,
            _ => json::read(value).map(Self::Int).or_else(|| json::read(value).map(Self::Float)),
        };
        simple.unwrap_or_else(|| Self::Structure(Structure(value.to_owned().into())))
    }
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Raw::deserialize(deserializer).map(|value| Self::of(&value))
    }
}

/// Any JSON value. As an argument: an object variable, an inline object, or a string that holds JSON.
#[derive(Clone, Debug, GraphQLScalar)]
#[graphql(name = "JSON", scalar = Scalar, parse_token(String, i32, f64))]
pub(crate) struct Json(Scalar);

impl Json {
    pub fn new(value: &RawValue) -> Self {
        Self(Scalar::Structure(Structure(value.to_owned().into())))
    }

    pub fn empty_object() -> Self {
        Self(Scalar::String("{}".into()))
    }

    /// The JSON text that was given, which may not be valid.
    pub fn into_text(self) -> String {
        match self.0 {
            Scalar::String(text) => text,
            other => json::text(&other),
        }
    }

    fn to_output(&self) -> Scalar {
        self.0.clone()
    }

    fn from_input(value: &juniper::Scalar<Scalar>) -> Self {
        Self((**value).clone())
    }
}

impl crate::budget::Weight for Json {
    fn bytes(&self) -> usize {
        if let Scalar::Structure(Structure(value)) = &self.0 { value.get().len() } else { 0 }
    }
}

/// A moment in ISO 8601, in UTC.
#[derive(Clone, Debug, From, GraphQLScalar)]
#[graphql(scalar = Scalar, parse_token(String))]
pub(crate) struct DateTime(pub Timestamp);

impl DateTime {
    fn to_output(&self) -> String {
        self.0.to_string()
    }

    fn from_input(text: &str) -> Result<Self, Box<str>> {
        humantime::parse_rfc3339_weak(text)
            .map(|time| Self(time.into()))
            .map_err(|_| "expected a time such as 2031-05-02T14:00:00Z".into())
    }
}
