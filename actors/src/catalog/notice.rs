use std::sync::Arc;

use crate::protocol::json::Raw;
use crate::types::tool::Kind;

/// Something that connected clients may want to hear.
#[derive(Clone, Debug)]
pub enum Notice {
    ListChanged(Kind),
    ResourceUpdated {
        server: Arc<str>,
        uri: String,
    },
    /// For all of a principal's sessions, or for one.
    Log {
        principal: Arc<str>,
        session: Option<Arc<str>>,
        params: Raw,
    },
}
