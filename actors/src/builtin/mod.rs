//! Tools that are part of Sentinel. Each is a [`ToolServer`](crate::types::tool::ToolServer) like any remote one.

pub(crate) mod agent_tools;
pub(crate) mod files;
pub(crate) mod hosted;
pub(crate) mod mock;
pub(crate) mod pets;
pub(crate) mod poll;
pub(crate) mod sandbox;

/// Built-in tools that rules can match, although they are left out of the tool lists that the operator sees.
pub const UNLISTED_BUILTIN_TOOLS: [&str; 5] =
    [poll::POLL, poll::STATUS, poll::ATTACH, poll::READ, sandbox::SESSION_TOOL];
