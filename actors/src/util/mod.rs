//! Plumbing that knows nothing of calls or policy: outgoing HTTP, processes, backoff and actor restarts.

pub mod backoff;
pub mod lock;
pub mod net;
pub mod paths;
pub mod process;
pub mod random;
pub mod supervise;
pub mod visible;

/// An error with its causes, which is where libraries keep the useful part.
pub(crate) fn describe(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
