//! Restarts actors after a panic, which actix's own `Supervisor` does not do.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, ArbiterHandle, Context, Handler, Message, dev::channel};
use arc_swap::ArcSwap;
use futures_util::FutureExt;

/// The minimum time between starts, so that an actor that panics on startup does not cause a busy loop.
const MIN_RESTART_INTERVAL: Duration = Duration::from_millis(100);

/// The actor panicked before it answered.
#[derive(Debug, thiserror::Error)]
#[error("the {0} actor is restarting; try again")]
pub(crate) struct Restarting(&'static str);

/// The address of an actor's current instance. It stays valid across restarts.
pub(crate) struct Supervised<A: Actor> {
    name: &'static str,
    current: Arc<ArcSwap<Addr<A>>>,
}

impl<A: Actor<Context = Context<A>>> Supervised<A> {
    /// Runs the actor from `create()` on `arbiter`, and creates a new one after each panic. State that must survive a
    /// panic belongs in the `create` closure.
    pub fn start(name: &'static str, arbiter: &ArbiterHandle, mut create: impl FnMut() -> A + Send + 'static) -> Self {
        // actix does not enforce a mailbox's capacity; senders that can flood one hold a semaphore.
        let (sender, mut mailbox) = channel::channel(0);
        let current = Arc::new(ArcSwap::from_pointee(Addr::new(sender)));
        let published = Arc::downgrade(&current);
        arbiter.spawn_fn(move || {
            actix::spawn(async move {
                loop {
                    let began = Instant::now();
                    let running = async { Context::with_receiver(mailbox).into_future(create()).await };
                    let Err(panic) = AssertUnwindSafe(running).catch_unwind().await else { return };
                    log::error!("the {name} actor panicked and is being restarted: {}", panic_text(&*panic));
                    let (sender, fresh) = channel::channel(0);
                    // If every handle has been dropped, the new actor runs only while it has work of its own.
                    published.upgrade().inspect(|published| published.store(Arc::new(Addr::new(sender))));
                    mailbox = fresh;
                    tokio::time::sleep(MIN_RESTART_INTERVAL.saturating_sub(began.elapsed())).await;
                }
            });
        });
        Self { name, current }
    }

    /// Sends a message without waiting for the reply. The actor still handles it.
    pub fn tell<M>(&self, message: M)
    where
        M: Message<Result: Send> + Send + 'static,
        A: Handler<M>,
    {
        self.current.load().do_send(message);
    }

    pub async fn ask<M>(&self, message: M) -> Result<M::Result, Restarting>
    where
        M: Message<Result: Send> + Send + 'static,
        A: Handler<M>,
    {
        let reply = self.current.load().send(message);
        reply.await.map_err(|_| Restarting(self.name))
    }
}

impl<A: Actor> Clone for Supervised<A> {
    fn clone(&self) -> Self {
        Self { name: self.name, current: self.current.clone() }
    }
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied();
    text.or_else(|| panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}

/// Declares an actix message and the type of its answer.
macro_rules! message {
    ($message:ty => $answer:ty) => {
        impl actix::Message for $message {
            type Result = $answer;
        }
    };
}
pub(crate) use message;

#[cfg(test)]
mod tests {
    use actix::{Arbiter, System};

    use super::*;

    struct Divider {
        generation: u32,
    }

    impl Actor for Divider {
        type Context = Context<Self>;
    }

    struct DivideBy(u32);
    message!(DivideBy => u32);

    impl Handler<DivideBy> for Divider {
        type Result = u32;

        fn handle(&mut self, DivideBy(divisor): DivideBy, _: &mut Context<Self>) -> u32 {
            self.generation / divisor
        }
    }

    #[test]
    fn an_actor_that_panics_comes_back_at_the_same_address() {
        System::new().block_on(async {
            let mut generation = 0;
            let divider = Supervised::start("divider", &Arbiter::current(), move || {
                generation += 1;
                Divider { generation }
            });
            assert_eq!(divider.ask(DivideBy(1)).await.unwrap(), 1);
            assert!(divider.ask(DivideBy(0)).await.is_err());
            assert_eq!(divider.ask(DivideBy(1)).await.unwrap(), 2);
        });
    }
}
