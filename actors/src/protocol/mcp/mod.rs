//! The Model Context Protocol on the wire: framing, revisions, and translation between them.
//! Nothing here does I/O or holds an actor.

mod client;
pub mod content;
pub mod framing;
pub mod headers;
mod message;
pub mod meta;
mod revision;
pub(crate) mod salvage;
pub mod translate;

pub use client::{Abilities, Channel, Client, LogLevel, Soon};
pub use message::{Answer, MAX_ID_BYTES, Message, RpcError, code, encode};
pub use revision::{Era, Revision};

/// The default size limit for one message, in either direction.
pub const MAX_MESSAGE_SIZE: usize = 16 * 1024 * 1024;

/// The name and version that Sentinel reports to clients and servers.
pub fn implementation() -> serde_json::Value {
    serde_json::json!({"name": "sentinel", "version": env!("CARGO_PKG_VERSION")})
}
