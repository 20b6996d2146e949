//! Servers that run as supervised child processes.

mod child;
mod docker;
mod pipe;
mod stderr;
pub(super) mod supervisor;
