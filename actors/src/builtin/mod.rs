//! Tools that are part of Sentinel. Each is a [`ToolServer`](crate::types::tool::ToolServer) like any remote one.

pub(crate) mod files;
pub(crate) mod hosted;
pub(crate) mod mock;
pub(crate) mod pets;
pub(crate) mod poll;
pub(crate) mod sandbox;

/// Rules can cover these, although they are left out of the servers' tools as the operator sees them.
pub const OWN_TOOLS: [&str; 5] = [poll::POLL, poll::STATUS, poll::ATTACH, poll::READ, sandbox::SESSION_TOOL];
