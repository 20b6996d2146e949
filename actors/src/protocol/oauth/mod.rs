//! OAuth on the wire, as a client. Signing in to a server and signing in to the console both use it.

mod authorization;
mod challenge;
mod fetch;
mod metadata;
mod registration;
mod token;

pub use authorization::{Authorization, Redirect};
pub(crate) use challenge::Challenge;
pub use fetch::Fetcher;
pub use metadata::IssuerMetadata;
pub(crate) use metadata::ResourceMetadata;
pub(crate) use registration::{client_metadata, register};
pub(crate) use token::TokenError;
pub use token::{ClientCredentials, TokenEndpoint, Tokens};
