//! Leases, and the work that a node owns for as long as it holds one.

mod heartbeat;
pub(crate) mod jobs;
pub(crate) mod node;
mod presence;

pub(crate) use heartbeat::{Heartbeat, Lease, LeaseState, RENEW_INTERVAL};
pub(crate) use presence::{NODES_FOLDER, has_exited};
pub use presence::{announced_url, serving_url};
