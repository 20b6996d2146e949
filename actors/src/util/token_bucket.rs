//! An allowance that refills at a steady rate.

use std::time::{Duration, Instant};

pub struct TokenBucket {
    capacity: f64,
    per_second: f64,
    /// This is negative after [`TokenBucket::take`] has overdrawn it.
    tokens: f64,
    updated: Instant,
}

impl TokenBucket {
    /// Starts full, and refills from empty in `period`.
    pub fn new(capacity: usize, period: Duration) -> Self {
        let capacity = capacity as f64;
        Self { capacity, per_second: capacity / period.as_secs_f64(), tokens: capacity, updated: Instant::now() }
    }

    fn refill(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.updated);
        self.tokens = self.capacity.min(self.tokens + elapsed.as_secs_f64() * self.per_second);
        self.updated += elapsed;
    }

    pub fn try_take(&mut self, amount: usize, now: Instant) -> bool {
        self.refill(now);
        let has_enough = self.tokens >= amount as f64;
        self.tokens -= if has_enough { amount as f64 } else { 0.0 };
        has_enough
    }

    /// Takes the amount in any case, and returns how long it is until the bucket is no longer overdrawn.
    pub fn take(&mut self, amount: usize, now: Instant) -> Duration {
        self.refill(now);
        self.tokens -= amount as f64;
        Duration::from_secs_f64((-self.tokens).max(0.0) / self.per_second)
    }

    pub fn is_full(&mut self, now: Instant) -> bool {
        self.refill(now);
        self.tokens >= self.capacity
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_refills_steadily_up_to_its_capacity() {
        let mut bucket = TokenBucket::new(10, Duration::from_secs(10));
        let now = bucket.updated;
        let after = |seconds| now + Duration::from_secs(seconds);
        assert_eq!([8, 3, 2].map(|amount| bucket.try_take(amount, now)), [true, false, true]);
        assert_eq!(bucket.take(4, after(1)), Duration::from_secs(3));
        assert!(!bucket.try_take(11, after(100)) && bucket.is_full(after(100)));
    }
}
