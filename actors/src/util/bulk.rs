//! Threads for work on large messages, so that small calls never wait behind it.
//!
//! A task starts where it was spawned. Once it finds that it has a large message, the rest of it moves to its owner's
//! thread. The owner is a principal or a server, and the system shares the processor between the owners' threads.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio_util::task::AbortOnDropHandle;

use super::lock::Lock;

/// The work on a smaller message takes under half a millisecond.
pub const LARGE_BYTES: usize = 32 * 1024;

const SLOW: Duration = Duration::from_millis(2);

/// When more owners than this have large messages at once, some share a thread.
const MAX_THREADS: usize = 8;
/// No more large results are read while those that wait to be recorded hold this much.
const MAX_BACKLOG_BYTES: usize = 16 << 20;
/// A result that nobody collects must not stop the others for good.
const MAX_BACKLOG_WAIT: Duration = Duration::from_secs(3);

static IS_ENABLED: AtomicBool = AtomicBool::new(false);
static THREADS: LazyLock<Lock<Vec<Thread>>> = LazyLock::new(Lock::default);
static BACKLOG: LazyLock<watch::Sender<usize>> = LazyLock::new(watch::Sender::default);

struct Thread {
    runtime: Handle,
    /// Each task on the thread holds a clone of its owner's entry.
    owners: Vec<Arc<str>>,
}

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

/// Without this nothing moves, which suits a process that has one client or that embeds Sentinel in its own runtime.
pub fn enable() {
    IS_ENABLED.store(true, Relaxed);
}

fn lower_priority() {
    // Elsewhere this would lower the priority of the whole process.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(12);
}

fn start_thread() -> std::io::Result<Thread> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let thread = Thread { runtime: runtime.handle().clone(), owners: Vec::new() };
    std::thread::Builder::new().name("bulk".into()).spawn(move || {
        lower_priority();
        runtime.block_on(std::future::pending::<()>());
    })?;
    Ok(thread)
}

/// Returns the owner's thread, and an entry that keeps it the owner's. A new owner gets the least shared thread.
fn thread_for(owner: &str) -> Option<(Handle, Arc<str>)> {
    let mut threads = IS_ENABLED.load(Relaxed).then(|| THREADS.lock())?;
    for thread in threads.iter_mut() {
        thread.owners.retain(|entry| Arc::strong_count(entry) > 1);
        if let Some(entry) = thread.owners.iter().find(|entry| ***entry == *owner) {
            return Some((thread.runtime.clone(), entry.clone()));
        }
    }
    if threads.len() < MAX_THREADS && threads.iter().all(|thread| !thread.owners.is_empty()) {
        threads.extend(start_thread().inspect_err(|error| log::warn!("cannot start a thread: {error}")));
    }
    let (thread, entry) = (threads.iter_mut().min_by_key(|thread| thread.owners.len())?, Arc::<str>::from(owner));
    thread.owners.push(entry.clone());
    Some((thread.runtime.clone(), entry))
}

/// Runs `work`, and lets it move by calling [`move_if_large`].
pub async fn movable<T: Send + 'static>(owner: Arc<str>, mut work: BoxFuture<'static, T>) -> T {
    let finished = poll_fn(|context| {
        let outer = Restore(CURRENT.replace(Task::Movable));
        let polled = work.as_mut().poll(context);
        let wants_to_move = CURRENT.get() == Task::WantsToMove;
        drop(outer);
        if polled.is_pending() && wants_to_move { Poll::Ready(None) } else { polled.map(Some) }
    });
    if let Some(output) = finished.await {
        return output;
    }
    let Some((thread, _entry)) = thread_for(&owner) else { return work.await };
    match AbortOnDropHandle::new(thread.spawn(work)).await {
        Ok(output) => output,
        Err(error) => std::panic::resume_unwind(error.try_into_panic().unwrap_or_else(|error| Box::new(error))),
    }
}

/// Runs `work` here if `bytes` is small, and else on its owner's thread.
pub async fn run<T: Send + 'static>(owner: &str, bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < LARGE_BYTES {
        return work();
    }
    let work = async move {
        move_if_large(bytes).await;
        work()
    };
    movable(owner.into(), Box::pin(work)).await
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    Normal,
    /// That of the owners' threads.
    Low,
}

/// Runs work that blocks. A thread cannot get its priority back, so low-priority work gets a new one.
pub async fn run_blocking<T: Send + 'static>(
    priority: Priority,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<T> {
    if priority == Priority::Normal || !IS_ENABLED.load(Relaxed) {
        return Ok(tokio::task::spawn_blocking(work).await?);
    }
    let (done, output) = oneshot::channel();
    std::thread::Builder::new().name("bulk".into()).spawn(move || {
        lower_priority();
        let _ = done.send(work());
    })?;
    output.await.map_err(|_| std::io::Error::other("its thread panicked"))
}

/// A large result that has been read, and that no quota counts yet.
pub struct Backlog(usize);

impl Backlog {
    pub fn of(bytes: usize) -> Option<Self> {
        (bytes >= LARGE_BYTES).then(|| {
            BACKLOG.send_modify(|total| *total += bytes);
            Self(bytes)
        })
    }

    /// Call this before reading a large result, so that results do not arrive faster than they are recorded.
    pub async fn wait_for_room(bytes: usize) {
        if bytes >= LARGE_BYTES {
            let mut backlog = BACKLOG.subscribe();
            let _ = tokio::time::timeout(MAX_BACKLOG_WAIT, backlog.wait_for(|total| *total < MAX_BACKLOG_BYTES)).await;
        }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        BACKLOG.send_modify(|total| *total -= self.0);
    }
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
        enable();
        async fn is_on_bulk(bytes: usize) -> bool {
            move_if_large(bytes).await;
            std::thread::current().name() == Some("bulk")
        }
        assert!(movable("a".into(), Box::pin(is_on_bulk(LARGE_BYTES))).await);
        assert!(!movable("a".into(), Box::pin(is_on_bulk(LARGE_BYTES - 1))).await);
        assert!(!is_on_bulk(LARGE_BYTES).await);
    }

    #[tokio::test]
    async fn one_owner_does_not_wait_for_another() {
        enable();
        let (release, released) = std::sync::mpsc::channel();
        let blocked = run("greedy", LARGE_BYTES, move || released.recv_timeout(Duration::from_secs(30)));
        let (waited, _) = tokio::join!(blocked, run("quiet", LARGE_BYTES, move || release.send(())));
        assert_eq!(waited, Ok(()));
    }
}
