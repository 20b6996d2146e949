//! The MCP door, whatever the transport: it turns a client's messages into governed calls, and outcomes into replies.
//! It never offers approval or administration.

mod call;
mod following;
mod held;
mod inbound;
mod interest;
mod lists;
mod methods;
mod notices;
mod receive;
mod render;
mod request;
mod search;
mod session;
mod tasks;

use tokio::sync::mpsc;

pub use inbound::{Inbound, greeting, is_modern, modern_client, stated_version};
pub use notices::follow_notices;
pub use request::Request;
pub use session::Session;

/// Reports that a slow client has not taken are dropped past this many. Answers and questions wait for room.
const MAX_QUEUED: usize = 1024;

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
    mpsc::channel(MAX_QUEUED)
}
