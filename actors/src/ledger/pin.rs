//! Defines which parts of a tool's definition are pinned, and how a change is shown.

use crate::protocol::json::{self, Object, RawValue};
use crate::types::time::Timestamp;
use crate::util::diff::hunks;

/// The fields that a model reads or a rule relies on. Changing this list needs a new version in [`hash`], and a
/// migration.
const PINNED_FIELDS: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];

/// Returns the pinned fields of a definition as canonical JSON.
pub(crate) fn pinned_json(definition: &RawValue) -> String {
    let mut fields = Object::open_or_empty(Some(definition));
    fields.retain(|name| PINNED_FIELDS.contains(&name));
    json::canonical(&fields.to_raw())
}

pub(crate) fn hash(pinned_json: &str) -> String {
    format!("v1:{}", &blake3::hash(pinned_json.as_bytes()).to_hex()[..32])
}

/// A tool whose server offers a definition that differs from the pinned one.
#[derive(Clone)]
pub struct ToolChange {
    pub server: String,
    /// The server's own name for the tool.
    pub tool: String,
    pub seen_at: Timestamp,
    pub pinned: String,
    pub offered: String,
}

impl ToolChange {
    /// The hash of the offered definition.
    pub fn pin(&self) -> String {
        hash(&self.offered)
    }

    pub fn diff(&self) -> String {
        // A description is one long line of JSON, so it is broken after each of its own line breaks.
        let readable = |text: &String| {
            serde_json::from_str(text).map_or_else(|_| text.clone(), json::pretty).replace("\\n", "\\n\n    ") + "\n"
        };
        format!("--- pinned\n+++ offered\n{}", hunks(&readable(&self.pinned), &readable(&self.offered)))
    }
}
