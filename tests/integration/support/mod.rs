//! What the tests share.

mod home;
pub mod http;
pub mod mcp;
mod postgres;
mod sentinel;
pub mod servers;
mod wait;

pub use home::{Home, stderr, stdout};
pub use sentinel::{Sentinel, data, id_of};
pub use wait::{PATIENCE, wait_for, wait_until};
