//! `sentinel hook`: puts a coding agent's own tools to Sentinel's policy.
//!
//! An agent starts the hook before and after each use of a tool, and writes one event to it. `agents.rs` holds all that
//! differs between the agents.

mod agents;
mod event;
mod install;
mod paths;
mod program;
mod tools;

pub use agents::Agent;
pub use event::{Event, Stage};
pub use install::{Installation, Scope};
pub use program::{HOOK_PROGRAM, sentinel_beside};
pub use tools::{AgentCall, Mapped, map};
