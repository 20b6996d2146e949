//! Servers that run as supervised child processes.

mod child;
mod docker;
pub(super) mod pipe;
mod reply_id;
mod stderr;
pub(super) mod supervisor;
