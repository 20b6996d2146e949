use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// An endless sequence of delays that double, with jitter, up to a cap.
pub(crate) struct Backoff {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
    cap: Duration,
}

impl Backoff {
    pub fn new(first: Duration, cap: Duration) -> Self {
        let builder =
            ExponentialBuilder::new().with_min_delay(first).with_max_delay(cap).with_jitter().without_max_times();
        Self { builder, delays: builder.build(), cap }
    }

    /// The delays for a request to a server that is restarting or overloaded.
    pub fn for_passing_faults() -> Self {
        Self::new(Duration::from_millis(250), Duration::from_secs(10))
    }

    pub fn next(&mut self) -> Duration {
        self.delays.next().map_or(self.cap, |delay| delay.min(self.cap))
    }

    pub fn reset(&mut self) {
        self.delays = self.builder.build();
    }
}
