//! A thread for work on large messages, so that small calls never wait behind it.
//!
//! A task starts where it was spawned. Once it finds that it has a large message, the rest of it moves here.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::OnceLock;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

/// The work on a smaller message takes about a millisecond.
pub const LARGE_BYTES: usize = 64 * 1024;

const SLOW: Duration = Duration::from_millis(2);

static BULK: OnceLock<Handle> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    Fixed,
    Movable,
    WantsToMove,
}

thread_local! {
    /// The state of the task that is being polled on this thread.
    static CURRENT: Cell<Task> = const { Cell::new(Task::Fixed) };
}

/// Starts the thread. Without this nothing moves, which suits a program that embeds Sentinel in its own runtime.
pub fn start() -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if BULK.set(runtime.handle().clone()).is_ok() {
        std::thread::Builder::new()
            .name("bulk".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    }
    Ok(())
}

/// Runs `work`, and lets it move by calling [`move_if_large`].
pub async fn movable<T: Send + 'static>(mut work: BoxFuture<'static, T>) -> T {
    let finished = poll_fn(|context| {
        let outer = Restore(CURRENT.replace(Task::Movable));
        let polled = work.as_mut().poll(context);
        let wants_to_move = CURRENT.get() == Task::WantsToMove;
        drop(outer);
        if polled.is_pending() && wants_to_move { Poll::Ready(None) } else { polled.map(Some) }
    });
    match (finished.await, BULK.get()) {
        (Some(output), _) => output,
        (None, Some(bulk)) => match AbortOnDropHandle::new(bulk.spawn(work)).await {
            Ok(output) => output,
            Err(error) => std::panic::resume_unwind(error.try_into_panic().unwrap_or_else(|error| Box::new(error))),
        },
        (None, None) => work.await,
    }
}

/// Runs `work` here if `bytes` is small, and else on the bulk thread.
pub async fn run<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < LARGE_BYTES {
        return work();
    }
    movable(Box::pin(async move {
        move_if_large(bytes).await;
        work()
    }))
    .await
}

struct Restore(Task);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// Call this before work that takes time in proportion to `bytes`. It also lets other large messages take a turn.
pub async fn move_if_large(bytes: usize) {
    if bytes < LARGE_BYTES {
        return;
    }
    if CURRENT.get() == Task::Movable {
        CURRENT.set(Task::WantsToMove);
    }
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// The same for a loop whose cost is not known beforehand. Call it in each round.
pub async fn move_if_slow(busy_since: &mut Instant) {
    if busy_since.elapsed() > SLOW {
        move_if_large(LARGE_BYTES).await;
        *busy_since = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_movable_task_with_a_large_message_moves() {
        start().unwrap();
        async fn is_on_bulk(bytes: usize) -> bool {
            move_if_large(bytes).await;
            std::thread::current().name() == Some("bulk")
        }
        assert!(movable(Box::pin(is_on_bulk(LARGE_BYTES))).await);
        assert!(!movable(Box::pin(is_on_bulk(LARGE_BYTES - 1))).await);
        assert!(!is_on_bulk(LARGE_BYTES).await);
    }
}
