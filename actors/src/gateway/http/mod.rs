//! Servers that are reached over HTTP.

mod body;
pub(super) mod post;
pub(super) mod remote;
pub(super) mod request;
pub(super) mod streams;
