//! The values that the other modules share: ids, principals, decisions, statuses and errors.

pub mod arguments;
pub mod decision;
pub mod error;
pub mod flow;
pub mod ids;
pub mod principal;
pub mod status;
pub mod time;
pub mod tool;
