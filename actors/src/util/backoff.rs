use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Delays that double, with jitter, up to a cap, and never run out.
pub(crate) struct Backoff {
    plan: ExponentialBuilder,
    delays: ExponentialBackoff,
    cap: Duration,
}

impl Backoff {
    pub fn new(first: Duration, cap: Duration) -> Self {
        let plan =
            ExponentialBuilder::new().with_min_delay(first).with_max_delay(cap).with_jitter().without_max_times();
        Self { plan, delays: plan.build(), cap }
    }

    pub fn next(&mut self) -> Duration {
        self.delays.next().map_or(self.cap, |delay| delay.min(self.cap))
    }

    pub fn reset(&mut self) {
        self.delays = self.plan.build();
    }
}
