//! Servers that run as supervised child processes.

mod child;
mod docker;
mod health;
mod indented;
pub(super) mod pipe;
mod stderr;
pub(super) mod supervisor;
