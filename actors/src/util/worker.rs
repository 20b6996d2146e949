//! Lets a child's pipes be read and written by a thread that serves requests, which spares each call two handovers.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::LazyLock;

use futures_util::FutureExt;
use tokio::net::unix::pipe;
use tokio::runtime::{Handle, Id};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

static WORKER: LazyLock<watch::Sender<Option<Handle>>> = LazyLock::new(watch::Sender::default);

/// Makes this thread the worker. Without one, all work stays where it was spawned.
pub fn register() {
    WORKER.send_replace(Some(Handle::current()));
}

/// Runs `work` here until there is a worker, and then there. Returns `None` if the worker stops first.
pub(crate) async fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Option<T> {
    let (mut work, mut worker) = (Box::pin(work), WORKER.subscribe());
    let worker = tokio::select! {
        biased;
        worker = worker.wait_for(Option::is_some) => worker.ok()?.clone()?,
        output = poll_fn(|context| work.poll_unpin(context)) => return Some(output),
    };
    AbortOnDropHandle::new(worker.spawn(work)).await.ok()
}

pub(crate) trait PipeEnd: Sized {
    fn register(file: OwnedFd) -> io::Result<Self>;
    fn deregister(self) -> io::Result<OwnedFd>;
}

impl PipeEnd for pipe::Sender {
    fn register(file: OwnedFd) -> io::Result<Self> {
        Self::from_owned_fd(file)
    }

    fn deregister(self) -> io::Result<OwnedFd> {
        self.into_nonblocking_fd()
    }
}

impl PipeEnd for pipe::Receiver {
    fn register(file: OwnedFd) -> io::Result<Self> {
        Self::from_owned_fd(file)
    }

    fn deregister(self) -> io::Result<OwnedFd> {
        self.into_nonblocking_fd()
    }
}

/// One end of a pipe. It follows its task to another thread, whose runtime then waits for it.
pub(crate) struct Pipe<T>(Option<(T, Id)>);

impl<T: PipeEnd> Pipe<T> {
    pub fn new(file: io::Result<OwnedFd>) -> Self {
        Self(file.and_then(T::register).ok().map(|end| (end, Handle::current().id())))
    }

    pub fn get(&mut self) -> io::Result<&mut T> {
        if let Some((end, _)) = self.0.take_if(|(_, runtime)| *runtime != Handle::current().id()) {
            *self = Self::new(end.deregister());
        }
        self.0.as_mut().map(|(end, _)| end).ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }
}
