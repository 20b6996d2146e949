//! Helpers shared by the tests.

mod check;
pub mod database;
mod home;
pub mod http;
mod listed;
pub mod mcp;
pub mod peer;
pub mod piped;
mod postgres;
pub mod rig;
mod sentinel;
pub mod servers;
mod wait;
pub mod websocket;

pub use check::{assert_error_code, assert_fields, assert_mentions, column};
pub use home::{Home, stderr, stdout};
pub use sentinel::{Sentinel, data, id_of};
pub use wait::{TIMEOUT, wait_for, wait_until};
