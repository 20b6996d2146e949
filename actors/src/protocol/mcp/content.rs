//! Builds and reads the results of tools, prompts and resources.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::json;

use crate::protocol::json::{self, Object, Raw, RawValue};

pub fn text_result(text: &str) -> Object<'static> {
    Object::new().with("content", &[json!({"type": "text", "text": text})])
}

pub fn error_result(text: &str) -> Object<'static> {
    text_result(text).with("isError", &true)
}

/// The parts of a result that Sentinel reads. The rest is passed on unread.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResultView<'a> {
    #[serde(borrow)]
    content: Vec<Block<'a>>,
    #[serde(borrow)]
    pub structured_content: Option<&'a RawValue>,
    #[serde(borrow)]
    is_error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
}

impl<'a> ResultView<'a> {
    pub fn of(result: &'a RawValue) -> Self {
        json::read(result).unwrap_or_else(|| {
            // Malformed content must not hide that the tool reported an error.
            let failed = Object::open_or_empty(Some(result)).is_true("isError");
            Self { is_error: failed.then_some(RawValue::TRUE), ..Self::default() }
        })
    }

    pub fn is_error(&self) -> bool {
        self.is_error.is_some_and(|flag| flag.get() == "true")
    }

    pub fn texts(&self) -> impl Iterator<Item = Cow<'a, str>> {
        self.content.iter().filter_map(|block| json::string(block.text?))
    }

    /// Returns the result's text blocks. If there are none, returns the structured content or the whole result as JSON.
    pub fn summary(&self, result: &'a RawValue) -> Cow<'a, str> {
        let text = self.texts().reduce(|all, next| Cow::Owned(all.into_owned() + "\n" + &next));
        text.unwrap_or_else(|| Cow::Borrowed(self.structured_content.unwrap_or(result).get()))
    }
}

/// Converts a JSON value to a tool result. A string is sent as text, and any other value as JSON text.
pub(crate) fn value_result(value: &RawValue) -> Raw {
    text_result(&json::string(value).unwrap_or(Cow::Borrowed(value.get()))).to_raw()
}
