use std::sync::Arc;

use crate::protocol::json::Raw;
use crate::types::tool::Kind;

/// A notification for connected clients.
#[derive(Clone, Debug)]
pub enum Notice {
    ListChanged(Kind),
    ResourceUpdated {
        server: Arc<str>,
        uri: String,
        only_for: Option<Arc<str>>,
    },
    /// A log message for one of a principal's sessions, or for all of them if `session` is `None`.
    Log {
        principal: Arc<str>,
        session: Option<Arc<str>>,
        params: Raw,
    },
}
