//! What of a tool's definition is pinned, and how a change is shown.

use crate::protocol::json::{self, Object, RawValue};
use crate::types::time::Timestamp;

/// What a model reads or a rule relies on. Another choice needs a new version in [`hash`], and a migration.
const MEMBERS: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];

/// Those members, as canonical JSON.
pub(crate) fn pinned_json(definition: &RawValue) -> String {
    let mut members = Object::open_or_empty(Some(definition));
    members.retain(|name| MEMBERS.contains(&name));
    json::canonical(&members.to_raw())
}

pub(crate) fn hash(pinned_json: &str) -> String {
    format!("v1:{}", &blake3::hash(pinned_json.as_bytes()).to_hex()[..32])
}

/// A tool whose server offers another definition than the pinned one.
#[derive(Clone)]
pub struct ToolChange {
    pub server: String,
    /// The server's own name for it.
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
        let [before, after] = [&self.pinned, &self.offered]
            .map(|text| serde_json::from_str(text).map_or_else(|_| text.clone(), json::pretty) + "\n");
        let diff =
            similar::TextDiff::configure().timeout(std::time::Duration::from_millis(200)).diff_lines(&before, &after);
        diff.unified_diff().header("pinned", "offered").to_string()
    }
}
