//! The transport-independent MCP front end. It turns a client's messages into governed calls, and their outcomes into
//! replies. It never exposes approval or administration.

mod call;
mod channel;
mod held;
mod inbound;
mod interest;
mod lists;
mod methods;
mod notices;
mod outbox;
mod receive;
mod relay;
mod render;
mod request;
mod search;
mod session;
mod tasks;

/// The tools that this front end adds to those of the servers.
pub const OWN_TOOLS: [&str; 3] = [held::AWAIT, search::SEARCH, search::CALL];

pub use inbound::{Inbound, is_modern, legacy_client, modern_client, stated_version};
pub use notices::follow_notices;
pub use outbox::{Outbound, Outbox, Queued, outbox};
pub use request::Request;
pub use session::{Session, bare_client};
