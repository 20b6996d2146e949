//! A call that its caller runs counts against `concurrent` limits until its outcome is known.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::{Permit, Throttle};
use crate::types::ids::CallId;

/// A list of open calls that was read a moment ago may lack a call that is newer than this.
const RECENT: Duration = Duration::from_secs(3);

pub(super) type Released = HashMap<CallId, (Instant, Permit)>;

impl Throttle {
    pub fn keep_for_released(&self, call: CallId, permit: Permit) {
        if permit.0.is_some() {
            self.released.lock().insert(call, (Instant::now(), permit));
        }
    }

    pub fn end_released(&self, call: CallId) {
        self.released.lock().remove(&call);
    }

    /// Frees the permits of the calls that were reported to another node, or never.
    pub fn retain_released(&self, open: impl Iterator<Item = CallId>) {
        let open: HashSet<_> = open.collect();
        self.released.lock().retain(|call, (since, _)| open.contains(call) || since.elapsed() < RECENT);
    }
}
