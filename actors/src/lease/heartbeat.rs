//! The LeaseHeartbeat actor decides when to acquire, renew, recover and release a lease. A [`Lease`] implements the
//! operations.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorFutureExt, ArbiterHandle, AsyncContext, Context, Handler, ResponseFuture, SpawnHandle, WrapFuture,
};
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use crate::util::supervise::{Supervised, message};

pub(crate) const RENEW_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) trait Lease: Send + Sync + 'static {
    type Grant: Clone + Send + Sync + Unpin + 'static;

    /// The maximum delay between recovery attempts. The delay starts at [`RENEW_INTERVAL`] and doubles.
    const MAX_RETRY_DELAY: Duration;

    fn acquire(&self) -> BoxFuture<'_, Result<Self::Grant, String>>;

    fn renew(&self, grant: Self::Grant) -> BoxFuture<'_, Result<Self::Grant, String>>;

    fn release(&self, grant: Self::Grant) -> BoxFuture<'_, ()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LeaseState<G> {
    /// The lease has never been held. Contains the last error, if any. The next state is `Held`.
    Vacant(Option<String>),
    /// The lease is held. The next state is `Stale` or `Released`.
    Held(G),
    /// A renewal failed with this error. The next state is `Held`.
    Stale(G, String),
    Released,
}

impl<G> LeaseState<G> {
    fn into_grant(self) -> Option<G> {
        match self {
            Self::Held(grant) | Self::Stale(grant, _) => Some(grant),
            Self::Vacant(_) | Self::Released => None,
        }
    }
}

/// Makes one attempt to acquire or renew the lease. Recovery tries the old grant before it asks for a new one.
async fn attempt<L: Lease>(lease: &L, lease_state: LeaseState<L::Grant>) -> LeaseState<L::Grant> {
    match lease_state {
        LeaseState::Vacant(_) => {
            lease.acquire().await.map_or_else(|why| LeaseState::Vacant(Some(why)), LeaseState::Held)
        }
        LeaseState::Held(grant) => {
            lease.renew(grant.clone()).await.map_or_else(|why| LeaseState::Stale(grant, why), LeaseState::Held)
        }
        LeaseState::Stale(grant, _) => match lease.renew(grant.clone()).await {
            Ok(renewed) => LeaseState::Held(renewed),
            Err(_) => lease.acquire().await.map_or_else(|why| LeaseState::Stale(grant, why), LeaseState::Held),
        },
        LeaseState::Released => LeaseState::Released,
    }
}

pub(crate) struct Heartbeat<L: Lease>(Supervised<LeaseHeartbeat<L>>);

impl<L: Lease> Heartbeat<L> {
    /// Acquires the lease in the background and keeps renewing it.
    pub fn start(arbiter: &ArbiterHandle, lease: Arc<L>) -> Self {
        Self(Supervised::start("LeaseHeartbeat", arbiter, move || LeaseHeartbeat {
            lease: lease.clone(),
            lease_state: LeaseState::Vacant(None),
            phase: Phase::Idle(SpawnHandle::default()),
            failures: 0,
        }))
    }

    /// Returns the lease's state after any attempt in progress has ended.
    pub async fn lease_state(&self) -> LeaseState<L::Grant> {
        self.settle(false).await
    }

    /// Tries to regain a missing or rejected lease immediately. Concurrent callers share one attempt.
    pub async fn recover(&self) -> LeaseState<L::Grant> {
        // An ordinary renewal may be under way, which would only find out that the lease is lost.
        self.settle(false).await;
        self.settle(true).await
    }

    async fn settle(&self, recovers: bool) -> LeaseState<L::Grant> {
        let settled = self.0.ask(Settle { recovers, grant: PhantomData }).await;
        settled.unwrap_or_else(|error| LeaseState::Vacant(Some(error.to_string())))
    }

    pub async fn release(&self) {
        let _ = self.0.ask(Release).await;
    }
}

enum Phase<G> {
    Idle(SpawnHandle),
    /// An attempt is in progress. Contains the callers that are waiting for its result.
    Attempting(Vec<oneshot::Sender<LeaseState<G>>>),
}

struct LeaseHeartbeat<L: Lease> {
    lease: Arc<L>,
    lease_state: LeaseState<L::Grant>,
    phase: Phase<L::Grant>,
    failures: u32,
}

impl<L: Lease> Actor for LeaseHeartbeat<L> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.start_attempt(context);
    }
}

impl<L: Lease> LeaseHeartbeat<L> {
    fn start_attempt(&mut self, context: &mut Context<Self>) {
        let Phase::Idle(timer) = self.phase else { return };
        context.cancel_future(timer);
        self.phase = Phase::Attempting(Vec::new());
        let (lease, lease_state) = (self.lease.clone(), self.lease_state.clone());
        context.spawn(
            async move { attempt(&*lease, lease_state).await }
                .into_actor(self)
                .map(|lease_state, this, context| this.finish_attempt(lease_state, context)),
        );
    }

    fn finish_attempt(&mut self, lease_state: LeaseState<L::Grant>, context: &mut Context<Self>) {
        if !matches!(self.lease_state, LeaseState::Released) {
            self.lease_state = lease_state.clone();
        }
        self.failures = if matches!(lease_state, LeaseState::Held(_)) { 0 } else { self.failures.saturating_add(1) };
        let pause = RENEW_INTERVAL.saturating_mul(2u32.saturating_pow(self.failures.saturating_sub(1)));
        let timer = context.run_later(pause.min(L::MAX_RETRY_DELAY), Self::start_attempt);
        if let Phase::Attempting(waiters) = std::mem::replace(&mut self.phase, Phase::Idle(timer)) {
            waiters.into_iter().for_each(|waiter| drop(waiter.send(lease_state.clone())));
        }
    }

    fn settled(&mut self) -> impl Future<Output = LeaseState<L::Grant>> + use<L> {
        let (waiter, outcome) = oneshot::channel();
        match &mut self.phase {
            Phase::Attempting(waiters) => waiters.push(waiter),
            Phase::Idle(_) => drop(waiter.send(self.lease_state.clone())),
        }
        async { outcome.await.unwrap_or(LeaseState::Released) }
    }
}

struct Settle<G> {
    recovers: bool,
    grant: PhantomData<G>,
}

impl<G: 'static> actix::Message for Settle<G> {
    type Result = LeaseState<G>;
}

impl<L: Lease> Handler<Settle<L::Grant>> for LeaseHeartbeat<L> {
    type Result = ResponseFuture<LeaseState<L::Grant>>;

    fn handle(&mut self, Settle { recovers, .. }: Settle<L::Grant>, context: &mut Context<Self>) -> Self::Result {
        if recovers {
            if let LeaseState::Held(grant) = &self.lease_state {
                self.lease_state = LeaseState::Stale(grant.clone(), "it was refused".into());
            }
            self.start_attempt(context);
        }
        Box::pin(self.settled())
    }
}

struct Release;
message!(Release => ());

impl<L: Lease> Handler<Release> for LeaseHeartbeat<L> {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Release, _: &mut Context<Self>) -> Self::Result {
        // An attempt in progress may still return a grant, which must also be released.
        let (lease, last) = (self.lease.clone(), self.settled());
        self.lease_state = LeaseState::Released;
        Box::pin(async move {
            if let Some(grant) = last.await.into_grant() {
                lease.release(grant).await;
            }
        })
    }
}
