//! Slows down a server that sends more than anybody asked for, so that it cannot take the time of the others.

use std::time::{Duration, Instant};

use crate::util::lock::Lock;
use crate::util::token_bucket::TokenBucket;

/// A short line costs one unit.
const UNITS_PER_SECOND: usize = 10_000;
const BYTES_PER_UNIT: usize = 4096;
/// A request costs more than a line, because it has to be answered.
pub(super) const REQUEST_UNITS: usize = 25;
/// A shorter pause is not worth a timer.
const MIN_PAUSE: Duration = Duration::from_millis(5);
const LOGGED_LINES_PER_MINUTE: usize = 60;

pub(super) struct Pacer {
    work: Lock<TokenBucket>,
    /// Also counts the lines that were left out since the last one that was logged.
    log: Lock<(TokenBucket, u64)>,
}

impl Default for Pacer {
    fn default() -> Self {
        Self {
            work: Lock::new(TokenBucket::new(UNITS_PER_SECOND / 4, Duration::from_millis(250))),
            log: Lock::new((TokenBucket::new(LOGGED_LINES_PER_MINUTE, Duration::from_secs(60)), 0)),
        }
    }
}

impl Pacer {
    pub fn charge(&self, units: usize, bytes: usize) {
        self.work.lock().take(units + bytes / BYTES_PER_UNIT, Instant::now());
    }

    /// Waits until what was charged is paid for. Nothing is lost, because the server waits for its reader.
    pub async fn wait(&self) {
        let pause = self.work.lock().take(0, Instant::now());
        if pause >= MIN_PAUSE {
            tokio::time::sleep(pause).await;
        }
    }

    /// If one more line may be logged, returns how many were left out before it.
    pub fn may_log(&self) -> Option<u64> {
        let (allowance, left_out) = &mut *self.log.lock();
        if allowance.try_take(1, Instant::now()) {
            return Some(std::mem::take(left_out));
        }
        *left_out += 1;
        None
    }
}
