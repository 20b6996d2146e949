//! What the tests share.

mod home;
pub mod http;
mod postgres;
mod sentinel;
mod wait;

pub use home::{Home, stderr, stdout};
pub use sentinel::{Sentinel, data, id_of};
pub use wait::{PATIENCE, wait_for, wait_until};
