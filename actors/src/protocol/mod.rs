//! MCP and JSON as they travel on the wire.

pub mod json;
pub mod mcp;
pub mod oauth;
