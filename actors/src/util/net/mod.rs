//! Outgoing HTTP, with pooled connections, TLS, proxies, redirects and cookies.

mod connect;
mod connection;
mod cookies;
mod decode;
mod endpoint;
mod error;
mod pool;
mod response;

pub(crate) use connect::is_loopback;
pub use endpoint::Endpoint;
pub use error::NetError;
pub use http::Method;
pub(crate) use response::retry_after;
pub use response::{Body, Response, is_event_stream, read_body};
