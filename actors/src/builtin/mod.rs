//! Tools that are part of Sentinel. Each is a [`ToolServer`](crate::tool::ToolServer) like any remote one.

pub(crate) mod files;
pub(crate) mod hosted;
pub(crate) mod mock;
pub(crate) mod pets;
pub(crate) mod poll;
pub(crate) mod sandbox;
