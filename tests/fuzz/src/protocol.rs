#[path = "../../../actors/src/protocol/json/mod.rs"]
pub mod json;
#[path = "../../../actors/src/protocol/mcp/mod.rs"]
pub mod mcp;
