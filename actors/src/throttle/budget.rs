//! The arithmetic of limits. A rate is a sliding window of the calls' own times, so it holds exactly.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::time::{Duration, Instant};

use super::Limit;

/// Nobody knows when a running call will end.
const CONCURRENCY_RETRY: Duration = Duration::from_secs(1);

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
    /// The wait is rounded up to a millisecond, so that a retry on time is not too soon.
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
struct Spent {
    recent: VecDeque<Instant>,
    running: u32,
}

struct Budget {
    /// Tells it from the budgets of earlier configs.
    serial: u64,
    limit: Limit,
    /// By principal, or under `""` for all.
    spent: HashMap<String, Spent>,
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
    serials: u64,
}

impl Budgets {
    pub fn replace(&mut self, limits: Vec<Limit>) {
        let mut before = std::mem::take(&mut self.budgets);
        for limit in limits {
            self.serials += 1;
            let kept = before
                .iter()
                .position(|budget| budget.limit.terms == limit.terms)
                .map(|place| before.swap_remove(place));
            self.budgets.push(kept.unwrap_or(Budget { serial: self.serials, limit, spent: HashMap::new() }));
        }
    }

    pub fn charge(
        &mut self,
        name: &str,
        principal: &str,
        charge: Charge,
        now: Instant,
    ) -> Result<Charged, LimitExceeded> {
        let mut covering: Vec<_> = self.budgets.iter_mut().filter(|budget| budget.limit.globs.is_match(name)).collect();
        if let Some(longest) = covering
            .iter_mut()
            .filter_map(|budget| budget.check(principal, charge, now))
            .max_by_key(|exceeded| exceeded.retry_after)
        {
            return Err(longest);
        }
        let entries = covering.into_iter().map(|budget| {
            let key = budget.key(principal).to_owned();
            let spent = budget.spent.entry(key.clone()).or_default();
            spent.recent.extend(budget.limit.terms.rate.filter(|_| charge != Charge::Concurrency).map(|_| now));
            spent.running += u32::from(charge != Charge::Rate);
            (budget.serial, key)
        });
        Ok(Charged { entries: entries.collect(), charge, at: now })
    }

    fn each(&mut self, charged: &Charged, change: impl Fn(&mut Spent)) {
        for (serial, key) in &charged.entries {
            self.budgets
                .iter_mut()
                .filter(|budget| budget.serial == *serial)
                .filter_map(|budget| budget.spent.get_mut(key))
                .for_each(&change);
        }
    }

    pub fn refund(&mut self, charged: &Charged) {
        self.each(charged, |spent| {
            _ = spent.recent.iter().rposition(|at| *at == charged.at).map(|place| spent.recent.remove(place))
        });
    }

    pub fn release(&mut self, charged: &Charged) {
        self.each(charged, |spent| spent.running -= u32::from(charged.charge != Charge::Rate));
    }

    pub fn forget_idle(&mut self, now: Instant) {
        for Budget { limit, spent, .. } in &mut self.budgets {
            let window = limit.terms.rate.map_or(Duration::ZERO, |(_, window)| window);
            spent.retain(|_, spent| spent.running > 0 || spent.recent.back().is_some_and(|last| now - *last < window));
        }
    }
}

impl Budget {
    fn key<'a>(&self, principal: &'a str) -> &'a str {
        if self.limit.terms.is_shared { "" } else { principal }
    }

    fn check(&mut self, principal: &str, charge: Charge, now: Instant) -> Option<LimitExceeded> {
        let (key, terms) = (self.key(principal), &self.limit.terms);
        let spent = self.spent.get_mut(key)?;
        let exceeded = |bound: String, wait| {
            let whose = if terms.is_shared { "all callers together" } else { principal };
            Some(LimitExceeded::new(format!("The limit on {} is {bound} for {whose}", terms.tools.join(", ")), wait))
        };
        if let Some((calls, window)) = terms.rate.filter(|_| charge != Charge::Concurrency) {
            while spent.recent.pop_front_if(|oldest| now - *oldest >= window).is_some() {}
            if let Some(oldest) = spent.recent.front().filter(|_| spent.recent.len() >= calls.get() as usize) {
                return exceeded(
                    format!("{calls} calls in {}", humantime::format_duration(window)),
                    window - (now - *oldest),
                );
            }
        }
        let most = terms.concurrent.filter(|most| charge != Charge::Rate && spent.running >= most.get())?;
        exceeded(format!("{most} calls at once"), CONCURRENCY_RETRY)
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
                match budgets.charge("t", "a", Charge::Both, now) {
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
        let first = budgets.charge("t", "a", Charge::Both, now).unwrap();
        assert!(budgets.charge("t", "a", Charge::Both, now).is_err());
        budgets.replace(limits.into());
        budgets.release(&first);
        assert!(budgets.charge("t", "a", Charge::Both, now).is_ok());
        assert!(budgets.charge("other", "b", Charge::Both, now).is_err());
        budgets.refund(&first);
        assert!(budgets.charge("other", "b", Charge::Both, now).is_ok());
    }
}
