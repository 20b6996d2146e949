//! When a listing must be fetched again before it is used.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::types::tool::Lifetime;

/// After this long, the old listing is used while the new one is still fetched.
const MAX_REFRESH_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Freshness {
    pub listed_at: Instant,
    lifetime: Option<Lifetime>,
    first_found_expired: OnceLock<Instant>,
}

#[derive(Clone, Copy)]
pub(super) enum Use {
    List,
    Call,
}

impl Default for Freshness {
    fn default() -> Self {
        Self::of(None)
    }
}

impl Freshness {
    pub(super) fn of(lifetime: Option<Lifetime>) -> Self {
        Self { listed_at: Instant::now(), lifetime, first_found_expired: OnceLock::new() }
    }

    /// How long to wait for a new listing. `None` means that this one is to be used.
    pub(super) fn wait_before(&self, purpose: Use) -> Option<Duration> {
        let lifetime = match purpose {
            Use::List => self.lifetime?.for_lists,
            Use::Call => self.lifetime?.for_calls,
        };
        self.listed_at.elapsed().checked_sub(lifetime)?;
        MAX_REFRESH_WAIT.checked_sub(self.first_found_expired.get_or_init(Instant::now).elapsed())
    }
}
