//! The Policy actor: it swaps the rules whole, and calls read them in place.

use std::sync::Arc;

use actix::{Actor, ArbiterHandle, Context, Handler};
use arc_swap::{ArcSwap, Guard};

use super::Policy;
use crate::types::error::Result;
use crate::util::supervise::{Supervised, message};

#[derive(Clone)]
pub(crate) struct PolicyHandle {
    actor: Supervised<PolicyActor>,
    published: Arc<ArcSwap<Policy>>,
}

impl PolicyHandle {
    pub fn start(arbiter: &ArbiterHandle, policy: Policy) -> Self {
        let published = Arc::new(ArcSwap::from_pointee(policy));
        let shared = published.clone();
        Self {
            actor: Supervised::start("Policy", arbiter, move || PolicyActor { published: shared.clone() }),
            published,
        }
    }

    pub fn policy(&self) -> Guard<Arc<Policy>> {
        self.published.load()
    }

    pub async fn replace(&self, policy: Policy) -> Result<()> {
        Ok(self.actor.ask(Replace(policy)).await?)
    }
}

struct PolicyActor {
    published: Arc<ArcSwap<Policy>>,
}

impl Actor for PolicyActor {
    type Context = Context<Self>;
}

struct Replace(Policy);
message!(Replace => ());

impl Handler<Replace> for PolicyActor {
    type Result = ();

    fn handle(&mut self, Replace(policy): Replace, _: &mut Context<Self>) {
        self.published.store(Arc::new(policy));
    }
}
