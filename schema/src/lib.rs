//! Sentinel's GraphQL schema. The stable interface is the schema itself, in `schema.graphql`; this crate
//! exists for the `sentinel` binary, and its Rust items may change in any release.

#![doc(hidden)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod approvals;
mod at_once;
mod budget;
mod calls;
mod context;
mod contexts;
mod document;
mod execute;
mod history;
mod hooks;
mod lift;
mod logins;
mod mutation;
mod policy;
mod polls;
mod query;
mod runs;
mod scalar;
mod servers;
mod shape;
mod subscription;

pub use calls::decision_of;
pub use context::{Caller, Context};
pub use document::sdl;
pub use execute::{Refusal, Request, Response, execute, execute_anonymously, subscribe};
