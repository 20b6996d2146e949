//! Tracks usage against limits. A rate uses a sliding window of call times, so it is enforced exactly.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

use super::Limit;

/// The retry delay suggested at a concurrency limit. It is fixed because the end of a running call is unpredictable.
const CONCURRENCY_RETRY_DELAY: Duration = Duration::from_secs(1);

/// A held call is charged to the rates when it is proposed, and to concurrency when it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charge {
    Rate,
    Concurrency,
    Both,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct LimitExceeded {
    pub reason: String,
    pub retry_after: Duration,
}

impl LimitExceeded {
    /// Rounds the wait up to a whole millisecond, so that a retry after `retry_after` is not too early.
    pub fn new(reason: String, wait: Duration) -> Self {
        Self { reason, retry_after: Duration::from_millis(wait.as_micros().div_ceil(1000) as u64) }
    }
}

impl fmt::Display for LimitExceeded {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}; retry in {:.1} s", self.reason, self.retry_after.as_millis().div_ceil(100) as f64 / 10.0)
    }
}

#[derive(Default)]
struct Usage {
    recent: VecDeque<Instant>,
    running: u32,
}

struct Budget {
    /// Distinguishes this budget from those of earlier configs.
    serial: u64,
    limit: Limit,
    /// Usage by principal. A shared limit uses the single key `""`.
    usage: HashMap<String, Usage>,
}

pub(super) struct Charged {
    entries: Vec<(u64, String)>,
    charge: Charge,
    at: Instant,
}

impl Charged {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Budgets {
    budgets: Vec<Budget>,
    config_version: u64,
    last_serial: u64,
}

impl Budgets {
    /// Takes up the limits of a newer config. An unchanged limit keeps its usage.
    pub fn follow(&mut self, config_version: u64, limits: &[Limit]) {
        if config_version > self.config_version {
            self.config_version = config_version;
            self.replace(limits.to_vec());
        }
    }

    fn replace(&mut self, limits: Vec<Limit>) {
        let mut before = std::mem::take(&mut self.budgets);
        for limit in limits {
            self.last_serial += 1;
            let kept =
                before.iter().position(|budget| budget.limit.spec == limit.spec).map(|index| before.swap_remove(index));
            self.budgets.push(kept.unwrap_or(Budget { serial: self.last_serial, limit, usage: HashMap::new() }));
        }
    }

    pub fn charge(
        &mut self,
        names: &[&str],
        principal: &str,
        charge: Charge,
        now: Instant,
    ) -> Result<Charged, LimitExceeded> {
        let mut covering: Vec<_> = self
            .budgets
            .iter_mut()
            .filter(|budget| names.iter().any(|name| budget.limit.globs.is_match(name)))
            .collect();
        if let Some(longest) = covering
            .iter_mut()
            .filter_map(|budget| budget.check(principal, charge, now))
            .max_by_key(|exceeded| exceeded.retry_after)
        {
            return Err(longest);
        }
        let entries = covering.into_iter().map(|budget| {
            let key = budget.key(principal).to_owned();
            let usage = budget.usage.entry(key.clone()).or_default();
            usage.recent.extend(budget.limit.spec.rate.filter(|_| charge != Charge::Concurrency).map(|_| now));
            usage.running += u32::from(charge != Charge::Rate);
            (budget.serial, key)
        });
        Ok(Charged { entries: entries.collect(), charge, at: now })
    }

    fn update_usage(&mut self, charged: &Charged, change: impl Fn(&mut Usage)) {
        for (serial, key) in &charged.entries {
            self.budgets
                .iter_mut()
                .filter(|budget| budget.serial == *serial)
                .filter_map(|budget| budget.usage.get_mut(key))
                .for_each(&change);
        }
    }

    pub fn refund(&mut self, charged: &Charged) {
        self.update_usage(charged, |usage| {
            _ = usage.recent.iter().rposition(|at| *at == charged.at).map(|index| usage.recent.remove(index))
        });
    }

    pub fn release(&mut self, charged: &Charged) {
        self.update_usage(charged, |usage| usage.running -= u32::from(charged.charge != Charge::Rate));
    }

    pub fn prune_idle(&mut self, now: Instant) {
        for Budget { limit, usage, .. } in &mut self.budgets {
            let window = limit.spec.rate.map_or(Duration::ZERO, |(_, window)| window);
            usage.retain(|_, usage| usage.running > 0 || usage.recent.back().is_some_and(|last| now - *last < window));
        }
    }
}

impl Budget {
    fn key<'a>(&self, principal: &'a str) -> &'a str {
        if self.limit.spec.is_shared { "" } else { principal }
    }

    fn check(&mut self, principal: &str, charge: Charge, now: Instant) -> Option<LimitExceeded> {
        let (key, spec) = (self.key(principal), &self.limit.spec);
        let usage = self.usage.get_mut(key)?;
        let exceeded = |bound: String, wait| {
            let whose = if spec.is_shared { "all callers together" } else { principal };
            Some(LimitExceeded::new(format!("The limit on {} is {bound} for {whose}", spec.tools.join(", ")), wait))
        };
        if let Some((calls, window)) = spec.rate.filter(|_| charge != Charge::Concurrency) {
            while usage.recent.pop_front_if(|oldest| now - *oldest >= window).is_some() {}
            if let Some(oldest) = usage.recent.front().filter(|_| usage.recent.len() >= calls.get() as usize) {
                return exceeded(
                    format!("{calls} calls in {}", humantime::format_duration(window)),
                    window - (now - *oldest),
                );
            }
        }
        let max = spec.concurrent.filter(|max| charge != Charge::Rate && usage.running >= max.get())?;
        exceeded(format!("{max} calls at once"), CONCURRENCY_RETRY_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn budgets(limits: impl IntoIterator<Item = Limit>) -> Budgets {
        let mut budgets = Budgets::default();
        budgets.replace(limits.into_iter().collect());
        budgets
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_call_is_refused_exactly_when_its_window_is_full(gaps in prop::collection::vec(0..400u64, 1..80)) {
            let mut budgets = budgets([Limit::on(["*"]).unwrap().rate(5, SECOND)]);
            let (mut now, mut admitted) = (Instant::now(), Vec::new());
            for gap in gaps {
                now += Duration::from_millis(gap);
                let in_window: Vec<Instant> = admitted.iter().copied().filter(|at| now - *at < SECOND).collect();
                match budgets.charge(&["t"], "a", Charge::Both, now) {
                    Ok(_) => {
                        prop_assert!(in_window.len() < 5);
                        admitted.push(now);
                    }
                    Err(exceeded) => prop_assert_eq!((in_window.len(), now + exceeded.retry_after), (5, in_window[0] + SECOND)),
                }
            }
        }
    }

    #[test]
    fn a_refusal_by_one_limit_costs_nothing_under_another() {
        let limits = [Limit::on(["*"]).unwrap().rate(2, SECOND).shared(), Limit::on(["t"]).unwrap().concurrent(1)];
        let (mut budgets, now) = (budgets(limits.clone()), Instant::now());
        let first = budgets.charge(&["t"], "a", Charge::Both, now).unwrap();
        assert!(budgets.charge(&["t"], "a", Charge::Both, now).is_err());
        budgets.replace(limits.into());
        budgets.release(&first);
        assert!(budgets.charge(&["t"], "a", Charge::Both, now).is_ok());
        assert!(budgets.charge(&["other"], "b", Charge::Both, now).is_err());
        budgets.refund(&first);
        assert!(budgets.charge(&["other"], "b", Charge::Both, now).is_ok());
    }
}
