use std::pin::Pin;

use futures_util::{Stream, StreamExt, stream};
use juniper::graphql_subscription;
use sentinel_actors::RunRecord;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::calls::ToolCallType;
use crate::context::{Context, Result};
use crate::polls::PollType;
use crate::runs::{RunType, run_id};
use crate::scalar::Scalar;

pub(crate) struct Subscription;

type Events<T> = Pin<Box<dyn Stream<Item = T> + Send>>;

/// Turns a broadcast receiver into a stream. A subscriber that falls far behind skips the items it missed.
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
    /// Each call that comes to wait for a person, on any node.
    async fn approval_requested(context: &Context) -> Events<ToolCallType> {
        let context = context.clone();
        let visible = received(context.runtime.calls().held_events()).filter_map(move |id| {
            let context = context.clone();
            async move { context.runtime.call(context.principal(), id).await.ok().map(ToolCallType) }
        });
        visible.boxed()
    }

    /// Each call as it stands after it has moved, on any node. Past about a thousand calls a second, some are left out.
    async fn tool_call_updated(context: &Context) -> Result<Events<ToolCallType>> {
        let viewer = context.principal().clone();
        let visible = received(context.runtime.history().moving_calls().await?)
            .filter(move |call| std::future::ready(viewer.may_see(call.principal())));
        Ok(visible.map(|call| ToolCallType((*call).clone())).boxed())
    }

    /// A run as it stands, and again whenever it has moved on, until it ends.
    async fn run_updated(context: &Context, id: String) -> Result<Events<RunType>> {
        let (context, first) = (context.clone(), context.runtime.run(context.principal(), run_id(&id)?).await?);
        let later = stream::unfold((context, first.clone()), async |(context, seen)| {
            let has_moved = |run: &RunRecord| (run.step_count(), run.status()) != (seen.step_count(), seen.status());
            let run = context
                .runtime
                .jobs()
                .watch_run(context.principal(), seen.id(), has_moved)
                .await
                .ok()
                .filter(has_moved)?;
            Some((run.clone(), (context, run)))
        });
        Ok(stream::iter([first]).chain(later).map(RunType::Agent).boxed())
    }

    /// Each poll task as it ends. With `id`, only that one, even if it has ended already.
    async fn poll_ended(context: &Context, id: Option<String>) -> Result<Events<PollType>> {
        let (runtime, viewer) = (context.runtime.clone(), context.principal().clone());
        let Some(id) = id else {
            let visible = received(runtime.jobs().poll_endings()).filter_map(move |id| {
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
