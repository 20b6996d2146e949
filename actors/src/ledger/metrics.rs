//! Metrics for the ledger's commits.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// A histogram for durations from 0.1 ms to several minutes.
pub(crate) fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 4.0, 12))
}

#[derive(Clone)]
pub(crate) struct LedgerMetrics {
    pub commits: Histogram,
    pub writes: Counter,
    pub failed: Counter,
}

impl Default for LedgerMetrics {
    fn default() -> Self {
        Self { commits: seconds(), writes: Counter::default(), failed: Counter::default() }
    }
}

impl LedgerMetrics {
    pub fn committed(&self, writes: usize, took: Duration, succeeded: bool) {
        self.commits.observe(took.as_secs_f64());
        if succeeded { &self.writes } else { &self.failed }.inc_by(writes as u64);
    }
}
