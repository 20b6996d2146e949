//! Attempts to break what Sentinel promises about a call.

mod at_most_once;
mod crashes;
mod exactness;
mod released;
mod secrets;
mod sqlite;
