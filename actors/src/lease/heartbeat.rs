//! The LeaseHeartbeat actor: when to acquire, renew, recover and release. A [`Lease`] says how.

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

    /// The longest wait between attempts at recovery, which double from [`RENEW_INTERVAL`].
    const MAX_RETRY_DELAY: Duration;

    fn acquire(&self) -> BoxFuture<'_, Result<Self::Grant, String>>;

    fn renew(&self, grant: Self::Grant) -> BoxFuture<'_, Result<Self::Grant, String>>;

    fn release(&self, grant: Self::Grant) -> BoxFuture<'_, ()>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LeaseState<G> {
    /// Never held, for this reason. Next: held.
    Vacant(Option<String>),
    /// Next: stale, or released.
    Held(G),
    /// A renewal failed, for this reason. Next: held.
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

/// One attempt to hold the lease. Recovery tries the old grant before it asks for a new one.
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
    /// Acquires the lease in the background, and keeps it.
    pub fn start(arbiter: &ArbiterHandle, lease: Arc<L>) -> Self {
        Self(Supervised::start("LeaseHeartbeat", arbiter, move || LeaseHeartbeat {
            lease: lease.clone(),
            lease_state: LeaseState::Vacant(None),
            phase: Phase::Resting(SpawnHandle::default()),
            failures: 0,
        }))
    }

    /// Where the lease stands, once any attempt under way has ended.
    pub async fn lease_state(&self) -> LeaseState<L::Grant> {
        self.settle(false).await
    }

    /// Tries to regain the lease now, since it is missing or was refused. Callers at the same time share one attempt.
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
    Resting(SpawnHandle),
    /// With those who wait for the attempt to end.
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
        self.beat(context);
    }
}

impl<L: Lease> LeaseHeartbeat<L> {
    fn beat(&mut self, context: &mut Context<Self>) {
        let Phase::Resting(timer) = self.phase else { return };
        context.cancel_future(timer);
        self.phase = Phase::Attempting(Vec::new());
        let (lease, lease_state) = (self.lease.clone(), self.lease_state.clone());
        context.spawn(
            async move { attempt(&*lease, lease_state).await }
                .into_actor(self)
                .map(|lease_state, this, context| this.rest(lease_state, context)),
        );
    }

    fn rest(&mut self, lease_state: LeaseState<L::Grant>, context: &mut Context<Self>) {
        if !matches!(self.lease_state, LeaseState::Released) {
            self.lease_state = lease_state.clone();
        }
        self.failures = if matches!(lease_state, LeaseState::Held(_)) { 0 } else { self.failures.saturating_add(1) };
        let pause = RENEW_INTERVAL.saturating_mul(2u32.saturating_pow(self.failures.saturating_sub(1)));
        let timer = context.run_later(pause.min(L::MAX_RETRY_DELAY), Self::beat);
        if let Phase::Attempting(waiters) = std::mem::replace(&mut self.phase, Phase::Resting(timer)) {
            waiters.into_iter().for_each(|waiter| drop(waiter.send(lease_state.clone())));
        }
    }

    fn settled(&mut self) -> impl Future<Output = LeaseState<L::Grant>> + use<L> {
        let (waiter, outcome) = oneshot::channel();
        match &mut self.phase {
            Phase::Attempting(waiters) => waiters.push(waiter),
            Phase::Resting(_) => drop(waiter.send(self.lease_state.clone())),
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
            self.beat(context);
        }
        Box::pin(self.settled())
    }
}

struct Release;
message!(Release => ());

impl<L: Lease> Handler<Release> for LeaseHeartbeat<L> {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Release, _: &mut Context<Self>) -> Self::Result {
        // An attempt under way may yet bring a grant, which must be released as well.
        let (lease, last) = (self.lease.clone(), self.settled());
        self.lease_state = LeaseState::Released;
        Box::pin(async move {
            if let Some(grant) = last.await.into_grant() {
                lease.release(grant).await;
            }
        })
    }
}
