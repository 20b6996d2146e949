//! The transport-independent MCP front end. It turns a client's messages into governed calls, and their outcomes into
//! replies. It never exposes approval or administration.

mod call;
mod held;
mod inbound;
mod interest;
mod lists;
mod methods;
mod notices;
mod receive;
mod relay;
mod render;
mod request;
mod search;
mod session;
mod tasks;

use tokio::sync::mpsc;

pub use inbound::{Inbound, is_modern, legacy_client, modern_client, stated_version};
pub use notices::follow_notices;
pub use request::Request;
pub use session::Session;

/// The most messages queued for a client. When the queue is full, a call's progress and log reports are dropped, while
/// answers and questions wait.
const MAX_QUEUED_MESSAGES: usize = 1024;

pub enum Outbound {
    /// A notification, or a request to the client.
    Interim(Vec<u8>),
    /// The response to the client's request, with its error code if it is an error.
    Answer { message: Vec<u8>, error: Option<i64> },
}

impl Outbound {
    pub fn into_message(self) -> Vec<u8> {
        let (Self::Interim(message) | Self::Answer { message, .. }) = self;
        message
    }
}

pub type Outbox = mpsc::Sender<Outbound>;

pub fn outbox() -> (Outbox, mpsc::Receiver<Outbound>) {
    mpsc::channel(MAX_QUEUED_MESSAGES)
}
