//! Outgoing HTTP, with pooled connections, TLS, proxies, redirects and cookies.

mod addresses;
mod connect;
mod connection;
mod cookies;
mod decode;
mod endpoint;
mod error;
mod pool;
mod response;
mod tls;
mod tokens;

pub use addresses::is_loopback;
pub(crate) use addresses::is_private;
pub use endpoint::Endpoint;
pub use error::NetError;
pub use http::Method;
pub(crate) use response::retry_after;
pub use response::{Body, Response, is_event_stream, read_body};
pub use tls::{crypto_provider, pin_certificate};
pub(crate) use tokens::{Token, TokenSource};
