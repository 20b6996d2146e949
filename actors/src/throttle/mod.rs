//! Rate limits, concurrency limits and cool-downs. The Throttle actor replaces and prunes the budgets. Calls charge
//! them directly under a lock.

mod budget;
mod limit;
mod quota;
mod released;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ArbiterHandle, AsyncContext, Context};

use budget::{Budgets, Charged};
pub(crate) use budget::{Charge, LimitExceeded};
pub use limit::Limit;
pub use quota::{Account, Claim, Quota, QuotaExceeded, QuotaLimits, Quotas};

use crate::util::lock::Lock;
use crate::util::supervise::Supervised;
use crate::util::token_bucket::TokenBucket;

const LOGINS_PER_MINUTE: usize = 20;
const PRUNE_INTERVAL: Duration = Duration::from_secs(60);

const REFUSAL_BYTES_PER_MINUTE: usize = 2 << 20;
const STORED_REPLY_BYTES_PER_HOUR: usize = 256 << 20;

#[derive(Default)]
struct Shared {
    budgets: Lock<Budgets>,
    /// For each principal, how many more bytes of its refused calls are recorded.
    refusals: Lock<HashMap<String, TokenBucket>>,
    /// The same for its large replies that are stored to be collected later.
    stored_replies: Lock<HashMap<String, TokenBucket>>,
    logins: Lock<HashMap<String, TokenBucket>>,
    quotas: Quotas,
    /// When each cool-down ends, by key.
    cool_downs: Lock<HashMap<String, Instant>>,
}

#[derive(Clone)]
pub(crate) struct Throttle {
    _actor: Supervised<ThrottleActor>,
    shared: Arc<Shared>,
    released: Arc<Lock<released::Released>>,
}

impl Throttle {
    pub fn start(arbiter: &ArbiterHandle) -> Self {
        let shared = Arc::<Shared>::default();
        let owned = shared.clone();
        Self {
            _actor: Supervised::start("Throttle", arbiter, move || ThrottleActor(owned.clone())),
            shared,
            released: Arc::default(),
        }
    }

    pub fn quotas(&self) -> &Quotas {
        &self.shared.quotas
    }

    /// Whether a refused call is recorded with its arguments. Past the allowance only its name and verdict are.
    pub fn may_record_refusal(&self, principal: &str, bytes: usize) -> bool {
        let mut refusals = self.shared.refusals.lock();
        let new = || TokenBucket::new(REFUSAL_BYTES_PER_MINUTE, Duration::from_secs(60));
        refusals.entry(principal.into()).or_insert_with(new).try_take(bytes, Instant::now())
    }

    pub fn may_store_reply(&self, principal: &str, bytes: usize) -> bool {
        let mut stored = self.shared.stored_replies.lock();
        let new = || TokenBucket::new(STORED_REPLY_BYTES_PER_HOUR, Duration::from_hours(1));
        stored.entry(principal.into()).or_insert_with(new).try_take(bytes, Instant::now())
    }

    /// Starts a cool-down of length `pause` for `what`. Returns `false` if one is already active.
    pub fn begin_cool_down(&self, what: &str, pause: Duration) -> bool {
        let (mut cool_downs, now) = (self.shared.cool_downs.lock(), Instant::now());
        let is_free = cool_downs.get(what).is_none_or(|until| *until <= now);
        cool_downs.extend(is_free.then(|| (what.to_owned(), now + pause)));
        is_free
    }

    /// Cancels a cool-down because the action did not happen.
    pub fn end_cool_down(&self, what: &str) {
        self.shared.cool_downs.lock().remove(what);
    }

    /// Each login asks an issuer to register a client, and stores a row.
    pub fn may_begin_login(&self, principal: &str) -> Result<(), crate::types::error::Error> {
        let mut logins = self.shared.logins.lock();
        let allowance = logins
            .entry(principal.into())
            .or_insert_with(|| TokenBucket::new(LOGINS_PER_MINUTE, Duration::from_secs(60)));
        let refusal = || format!("{principal} has begun {LOGINS_PER_MINUTE} logins within a minute; try again shortly");
        allowance
            .try_take(1, Instant::now())
            .then_some(())
            .ok_or_else(|| crate::types::error::Error::Throttled(refusal()))
    }

    /// Charges every limit that covers one of the call's names, or none. `limits` are those of the call's snapshot, with its version.
    pub fn admit(
        &self,
        (version, limits): (u64, &[Limit]),
        names: &[&str],
        principal: &str,
        charge: Charge,
    ) -> Result<Permit, LimitExceeded> {
        let mut budgets = self.shared.budgets.lock();
        budgets.follow(version, limits);
        // The time is read under the lock, so that each window stays in order.
        let charged = budgets.charge(names, principal, charge, Instant::now())?;
        Ok(Permit((!charged.is_empty()).then(|| (self.shared.clone(), charged))))
    }
}

/// Holds a call's slot under the concurrency limits until it is dropped.
#[derive(Default)]
pub(crate) struct Permit(Option<(Arc<Shared>, Charged)>);

impl Permit {
    /// Removes the call from the rate limits because it did not happen.
    pub fn refund(&mut self) {
        if let Some((shared, charged)) = &self.0 {
            shared.budgets.lock().refund(charged);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((shared, charged)) = &self.0 {
            shared.budgets.lock().release(charged);
        }
    }
}

struct ThrottleActor(Arc<Shared>);

impl Actor for ThrottleActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(PRUNE_INTERVAL, |Self(shared), _| {
            let now = Instant::now();
            shared.budgets.lock().prune_idle(now);
            for allowances in [&shared.refusals, &shared.stored_replies, &shared.logins] {
                allowances.lock().retain(|_, allowance| !allowance.is_full(now));
            }
            shared.cool_downs.lock().retain(|_, until| *until > now);
        });
    }
}
