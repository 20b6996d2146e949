use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Raw, RawValue, Text};

/// A JSON object parsed one level deep. Unmodified members keep their text and their order.
#[derive(Clone, Debug, Default)]
pub struct Object<'a>(Vec<(Cow<'a, str>, Cow<'a, RawValue>)>);

impl<'a> Object<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    /// `None` if the value is not an object.
    pub fn open(value: &'a RawValue) -> Option<Self> {
        super::read(value)
    }

    /// Like [`Object::open`], but returns an empty object if the value is absent or is not an object.
    pub fn open_or_empty(value: Option<&'a RawValue>) -> Self {
        value.and_then(Self::open).unwrap_or_default()
    }

    pub fn get(&self, key: &str) -> Option<&RawValue> {
        self.0.iter().rfind(|(name, _)| name == key).map(|(_, value)| &**value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn string(&self, key: &str) -> Option<Cow<'_, str>> {
        super::string(self.get(key)?)
    }

    pub fn read<'s, T: Deserialize<'s>>(&'s self, key: &str) -> Option<T> {
        super::read(self.get(key)?)
    }

    /// The member `key` as an object, empty if it is not one.
    pub fn child(&self, key: &str) -> Object<'_> {
        Object::open_or_empty(self.get(key))
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value.get() == "true")
    }

    pub fn take(&mut self, key: &str) -> Option<Cow<'a, RawValue>> {
        self.0.extract_if(.., |(name, _)| name == key).last().map(|(_, value)| value)
    }

    pub fn set<T: Serialize + ?Sized>(&mut self, key: impl Into<Cow<'a, str>>, value: &T) {
        self.put(key.into(), Cow::Owned(super::raw(value)));
    }

    /// Like [`Object::set`], without copying the value.
    pub fn set_raw(&mut self, key: impl Into<Cow<'a, str>>, value: &'a RawValue) {
        self.put(key.into(), Cow::Borrowed(value));
    }

    #[must_use]
    pub fn with<T: Serialize + ?Sized>(mut self, key: impl Into<Cow<'a, str>>, value: &T) -> Self {
        self.set(key, value);
        self
    }

    fn put(&mut self, key: Cow<'a, str>, value: Cow<'a, RawValue>) {
        match self.0.iter_mut().rfind(|(name, _)| *name == key) {
            Some(member) => member.1 = value,
            None => self.0.push((key, value)),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|(name, _)| keep(name));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &RawValue)> {
        self.0.iter().map(|(name, value)| (&**name, &**value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_raw(&self) -> Raw {
        if self.iter().all(|(_, value)| value.get().len() < 1 << 20) {
            return super::raw(self);
        }
        // A buffer of the exact size is never copied, so a large member is not held three times.
        RawValue::from_string(super::text_with_capacity(super::size(self), self)).unwrap_or_else(|_| super::raw(self))
    }

    /// Serializes the object, or returns `None` if it is empty, so that optional members such as `_meta` are omitted.
    pub fn to_raw_if_any(&self) -> Option<Raw> {
        (!self.is_empty()).then(|| self.to_raw())
    }
}

/// The keys must differ. Unlike [`Object::set`], this does not search the members for each.
impl<'a, K: Into<Cow<'a, str>>> FromIterator<(K, Cow<'a, RawValue>)> for Object<'a> {
    fn from_iter<I: IntoIterator<Item = (K, Cow<'a, RawValue>)>>(members: I) -> Self {
        Self(members.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Object<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members)
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Object<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((Text(name), value)) = map.next_entry::<Text, &RawValue>()? {
            members.push((name, Cow::Borrowed(value)));
        }
        Ok(Object(members))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::json::literal;

    #[test]
    fn an_edit_leaves_the_other_members_as_written() {
        let original = literal(r#"{"z":123456789012345678901234567890,"name":"a","n":{"x": 1.10}}"#);
        let edited = Object::open(&original).unwrap().with("name", "b").with("new", &true);
        assert_eq!(
            edited.to_raw().get(),
            r#"{"z":123456789012345678901234567890,"name":"b","n":{"x": 1.10},"new":true}"#
        );
    }
}
