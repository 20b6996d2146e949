use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::protocol::json::{self, JsonError, Object, Raw, RawValue};

/// A call's arguments: a JSON object without duplicate keys, kept exactly as the caller wrote it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Raw")]
pub struct Arguments(Arc<Raw>);

impl Arguments {
    /// Creates arguments from anything that serializes as a JSON object, such as `serde_json::json!({…})`.
    pub fn new(value: &impl Serialize) -> Result<Self, JsonError> {
        serde_json::value::to_raw_value(value).map_err(|error| JsonError::new(error.to_string()))?.try_into()
    }

    /// The arguments as JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Deserializes the arguments into `T`.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, serde_json::Error> {
        serde_json::from_str(self.as_str())
    }

    #[doc(hidden)]
    pub fn raw(&self) -> &RawValue {
        &self.0
    }

    #[doc(hidden)]
    pub fn members(&self) -> Object<'_> {
        Object::open_or_empty(Some(self.raw()))
    }
}

impl Default for Arguments {
    fn default() -> Self {
        Self(Object::new().to_raw().into())
    }
}

impl TryFrom<Raw> for Arguments {
    type Error = JsonError;

    fn try_from(value: Raw) -> Result<Self, JsonError> {
        let value = match json::mend_str(value.get()) {
            Cow::Owned(mended) => RawValue::from_string(mended).map_err(|error| JsonError::new(error.to_string()))?,
            Cow::Borrowed(_) => value,
        };
        json::check(value.get().as_bytes())?;
        if !value.get().starts_with('{') {
            return Err(JsonError::new("arguments must be a JSON object"));
        }
        Ok(Self(value.into()))
    }
}

impl FromStr for Arguments {
    type Err = JsonError;

    fn from_str(text: &str) -> Result<Self, JsonError> {
        serde_json::from_str::<Raw>(text).map_err(|error| JsonError::new(error.to_string()))?.try_into()
    }
}

/// Prints only the size, because arguments may contain secrets.
impl fmt::Debug for Arguments {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "Arguments({} bytes)", self.as_str().len())
    }
}
