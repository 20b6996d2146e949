//! Bounds on what callers hold at one time, such as bytes or connections, for each principal and in all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::types::error::Error;
use crate::util::FastMap;
use crate::util::lock::Lock;

const MIB: usize = 1 << 20;
/// Past this many principals, those that hold nothing are forgotten.
const MAX_IDLE_ACCOUNTS: usize = 4096;

#[derive(Clone, Copy)]
pub struct QuotaLimits {
    /// Each principal can always have this much, however much the others hold. That is what keeps a quiet one served.
    pub reserved: usize,
    pub per_principal: usize,
    pub total: usize,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{whose} reached the limit of {limit} {what}; try again when some of that is over")]
pub struct QuotaExceeded {
    whose: String,
    limit: usize,
    what: &'static str,
}

#[doc(hidden)]
impl From<QuotaExceeded> for Error {
    fn from(exceeded: QuotaExceeded) -> Self {
        Self::Throttled(exceeded.to_string())
    }
}

struct Pool {
    /// The unit and the thing, such as "bytes of requests in flight".
    what: &'static str,
    limits: QuotaLimits,
    /// Multiplies the limits.
    scale: AtomicUsize,
    used: AtomicUsize,
}

pub struct Quota {
    pool: Arc<Pool>,
    accounts: Lock<FastMap<String, Account>>,
}

impl Quota {
    pub fn new(what: &'static str, limits: QuotaLimits) -> Self {
        Self { pool: Arc::new(Pool { what, limits, scale: 1.into(), used: 0.into() }), accounts: Lock::default() }
    }

    pub fn account(&self, principal: &str) -> Account {
        let mut accounts = self.accounts.lock();
        if let Some(account) = accounts.get(principal) {
            return account.clone();
        }
        if accounts.len() >= MAX_IDLE_ACCOUNTS && accounts.len().is_power_of_two() {
            accounts.retain(|_, account| Arc::strong_count(&account.0) > 1);
        }
        let account = Account(Arc::new(Usage { principal: principal.into(), pool: self.pool.clone(), used: 0.into() }));
        accounts.entry(principal.into()).or_insert(account).clone()
    }

    pub fn claim(&self, principal: &str, amount: usize) -> Result<Claim, QuotaExceeded> {
        self.account(principal).claim(amount)
    }
}

struct Usage {
    principal: String,
    pool: Arc<Pool>,
    used: AtomicUsize,
}

/// One principal's share of a quota.
#[derive(Clone)]
pub struct Account(Arc<Usage>);

impl Account {
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    /// The most that this principal can hold.
    pub fn limit(&self) -> usize {
        self.0.pool.limits.per_principal.saturating_mul(self.0.pool.scale.load(Relaxed))
    }

    pub fn claim(&self, amount: usize) -> Result<Claim, QuotaExceeded> {
        let claim = self.claim_anyway(amount);
        let Usage { principal, pool, .. } = &*self.0;
        let scaled = |limit: usize| limit.saturating_mul(pool.scale.load(Relaxed));
        let (whose, limit) = match self.used() {
            used if used <= pool.limits.reserved => return Ok(claim),
            used if used > scaled(pool.limits.per_principal) => (format!("{principal} has"), pool.limits.per_principal),
            _ if pool.used.load(Relaxed) > scaled(pool.limits.total) => {
                ("All callers together have".into(), pool.limits.total)
            }
            _ => return Ok(claim),
        };
        Err(QuotaExceeded { whose, limit: scaled(limit), what: pool.what })
    }

    /// Counts something that cannot be refused.
    pub fn claim_anyway(&self, amount: usize) -> Claim {
        self.0.used.fetch_add(amount, Relaxed);
        self.0.pool.used.fetch_add(amount, Relaxed);
        Claim { account: self.clone(), amount }
    }
}

/// An amount that counts against a quota until this is dropped.
pub struct Claim {
    account: Account,
    amount: usize,
}

impl Claim {
    pub fn amount(&self) -> usize {
        self.amount
    }

    pub fn grow(&mut self, more: usize) -> Result<(), QuotaExceeded> {
        self.amount += std::mem::take(&mut self.account.claim(more)?.amount);
        Ok(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.account.0.used.fetch_sub(self.amount, Relaxed);
        self.account.0.pool.used.fetch_sub(self.amount, Relaxed);
    }
}

/// The bounds on memory. docs/limits.md lists them.
pub struct Quotas {
    pub requests: Quota,
    pub replies: Quota,
    pub sessions: Quota,
    pub(crate) running: Quota,
    pub(crate) jobs: Quota,
}

impl Default for Quotas {
    fn default() -> Self {
        let mebibytes = |what, [per_principal, total]: [usize; 2]| {
            Quota::new(what, QuotaLimits { reserved: 2 * MIB, per_principal: per_principal * MIB, total: total * MIB })
        };
        Self {
            requests: mebibytes("bytes of requests in flight", [34, 52]),
            replies: mebibytes("bytes of replies that are not read yet", [64, 80]),
            sessions: mebibytes("bytes of subscriptions and client details", [16, 32]),
            running: mebibytes("bytes of arguments in running calls", [64, 96]),
            jobs: mebibytes("bytes of arguments and tasks in live polls and runs", [32, 64]),
        }
    }
}

impl Quotas {
    /// The limits are made for messages of 16 MiB, and grow with a larger `max_message_size`.
    pub fn set_max_message_size(&self, bytes: usize) {
        for quota in [&self.requests, &self.replies, &self.running, &self.jobs] {
            quota.pool.scale.store(bytes.div_ceil(16 * MIB).max(1), Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_principal_keeps_its_reserve_when_the_others_have_taken_all() {
        let quota = Quota::new("things", QuotaLimits { reserved: 2, per_principal: 6, total: 10 });
        let refusal = |principal, amount| quota.claim(principal, amount).err().map(|error| error.to_string());
        let (first, mut second) = (quota.claim("first", 6).unwrap(), quota.claim("second", 4).unwrap());
        assert!(refusal("first", 1).unwrap().starts_with("first has reached the limit of 6 things"));
        assert!(refusal("quiet", 3).unwrap().starts_with("All callers together have reached the limit of 10"));
        assert_eq!(refusal("quiet", 2), None);
        assert!(second.grow(1).is_err());
        drop(first);
        second.grow(2).unwrap();
        assert_eq!((second.amount(), quota.pool.used.load(Relaxed)), (6, 6));
    }
}
