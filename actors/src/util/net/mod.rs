//! Outgoing HTTP, with pooled connections and TLS.

mod connection;
mod endpoint;
mod error;
mod pool;
mod response;

pub use endpoint::Endpoint;
pub use error::NetError;
pub use http::Method;
pub use response::{Body, Response, is_event_stream, read_body};
