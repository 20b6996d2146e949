//! The exported form of a history event.

use serde::Serialize;

use crate::ledger::StoredEvent;
use crate::protocol::json::{self, Object, Raw, RawValue};
use crate::types::time::Timestamp;

/// One record of history. It serializes as `{"id", "at", "type", "v", "hash", "data"}`, and holds no secrets.
#[derive(Clone, Debug, Serialize)]
pub struct AuditRecord {
    id: String,
    #[serde(serialize_with = "as_text")]
    at: Timestamp,
    #[serde(rename = "type")]
    kind: String,
    v: u32,
    hash: String,
    data: Raw,
}

fn as_text<S: serde::Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(time)
}

impl AuditRecord {
    /// Converts a stored event. A damaged body is exported unchanged, so that the export has no gaps.
    pub(crate) fn of(event: &StoredEvent) -> Self {
        let body = Object::open_or_empty(serde_json::from_str::<&RawValue>(&event.body).ok());
        let data = body.child("event").iter().next().map(|(kind, data)| (kind.to_owned(), data.to_owned()));
        let (kind, data) = data.unwrap_or_else(|| ("unreadable".into(), json::raw(&event.body)));
        // Arguments keep the caller's line breaks, but a JSON Lines record must be a single line.
        let data = match data.get().contains(['\n', '\r']) {
            true => RawValue::from_string(data.get().replace(['\n', '\r'], " ")).unwrap_or(data),
            false => data,
        };
        Self {
            id: event.id.to_string(),
            at: body.read("at").unwrap_or_default(),
            kind,
            v: body.read("v").unwrap_or_default(),
            hash: hex::encode(&event.hash),
            data,
        }
    }

    /// The record's unique id, `NODE:NUMBER`. Each node numbers its records from 1, without gaps.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// When the record was written.
    pub fn at(&self) -> Timestamp {
        self.at
    }

    /// What happened, such as `call_proposed` or `call_moved`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The event's details, as JSON text.
    pub fn data(&self) -> &str {
        self.data.get()
    }
}
