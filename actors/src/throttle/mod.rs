//! Limits on rate and concurrency, and cool-downs. The Throttle actor owns the budgets; calls charge them in place.

mod budget;
mod limit;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ArbiterHandle, AsyncContext, Context, Handler};

use budget::{Budgets, Charged};
pub(crate) use budget::{Charge, LimitExceeded};
pub use limit::Limit;

use crate::types::error::Result;
use crate::util::lock::Lock;
use crate::util::supervise::{Supervised, message};

const TIDY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Shared {
    budgets: Lock<Budgets>,
    /// When each thing may next be done.
    cooling: Lock<HashMap<String, Instant>>,
}

#[derive(Clone)]
pub(crate) struct Throttle {
    actor: Supervised<ThrottleActor>,
    shared: Arc<Shared>,
}

impl Throttle {
    pub fn start(arbiter: &ArbiterHandle) -> Self {
        let shared = Arc::<Shared>::default();
        let owned = shared.clone();
        Self { actor: Supervised::start("Throttle", arbiter, move || ThrottleActor(owned.clone())), shared }
    }

    /// A limit that stays the same keeps what has been spent of it.
    pub async fn replace(&self, limits: Vec<Limit>) -> Result<()> {
        Ok(self.actor.ask(Replace(limits)).await?)
    }

    /// Says whether `what` may be done now. If so, it may not be again until `pause` is over.
    pub fn begin_cool_down(&self, what: &str, pause: Duration) -> bool {
        let (mut cooling, now) = (self.shared.cooling.lock(), Instant::now());
        let is_free = cooling.get(what).is_none_or(|until| *until <= now);
        cooling.extend(is_free.then(|| (what.to_owned(), now + pause)));
        is_free
    }

    /// It was not done after all.
    pub fn end_cool_down(&self, what: &str) {
        self.shared.cooling.lock().remove(what);
    }

    /// Charges every limit that covers the call, or none.
    pub fn admit(&self, name: &str, principal: &str, charge: Charge) -> Result<Permit, LimitExceeded> {
        let mut budgets = self.shared.budgets.lock();
        // The time is read under the lock, so that each window stays in order.
        let charged = budgets.charge(name, principal, charge, Instant::now())?;
        Ok(Permit((!charged.is_empty()).then(|| (self.shared.clone(), charged))))
    }
}

/// A call's place under the limits on concurrency, until it is dropped.
#[derive(Default)]
pub(crate) struct Permit(Option<(Arc<Shared>, Charged)>);

impl Permit {
    /// The call did not come about, so it does not count toward any rate.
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
        context.run_interval(TIDY_INTERVAL, |Self(shared), _| {
            let now = Instant::now();
            shared.budgets.lock().forget_idle(now);
            shared.cooling.lock().retain(|_, until| *until > now);
        });
    }
}

struct Replace(Vec<Limit>);
message!(Replace => ());

impl Handler<Replace> for ThrottleActor {
    type Result = ();

    fn handle(&mut self, Replace(limits): Replace, _: &mut Context<Self>) {
        self.0.budgets.lock().replace(limits);
    }
}
