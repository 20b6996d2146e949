use std::pin::Pin;

use futures_util::{Stream, StreamExt, stream};
use juniper::graphql_subscription;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::context::{Context, Result};
use crate::polls::PollType;
use crate::scalar::Scalar;

pub(crate) struct Subscription;

type Events<T> = Pin<Box<dyn Stream<Item = T> + Send>>;

/// A subscriber that falls far behind skips ahead.
fn received<T: Clone + Send + 'static>(receiver: Receiver<T>) -> impl Stream<Item = T> + Send {
    stream::unfold(receiver, async |mut receiver| {
        loop {
            match receiver.recv().await {
                Ok(item) => return Some((item, receiver)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    })
}

/// An agent hears only of its own work.
#[graphql_subscription(context = Context, scalar = Scalar)]
impl Subscription {
    /// Each poll task as it ends. With `id`, only that one, even if it has ended already.
    async fn poll_ended(context: &Context, id: Option<String>) -> Result<Events<PollType>> {
        let (runtime, viewer) = (context.runtime.clone(), context.principal().clone());
        let Some(id) = id else {
            let visible = received(runtime.poll_endings()).filter_map(move |id| {
                let (runtime, viewer) = (runtime.clone(), viewer.clone());
                async move { runtime.poll(&viewer, &id).await.ok().map(PollType) }
            });
            return Ok(visible.boxed());
        };
        runtime.poll(&viewer, &id).await?;
        let ended = async move {
            runtime.wait_for_poll(&viewer, &id).await.ok().filter(|poll| poll.ended_at().is_some()).map(PollType)
        };
        Ok(stream::once(ended).filter_map(std::future::ready).boxed())
    }
}
