//! Utilities that are independent of calls and policy: outgoing HTTP, processes, backoff and actor restarts.

pub mod backoff;
mod boxed;
pub mod bulk;
pub mod diff;
pub mod jail;
pub mod lock;
pub mod net;
pub mod paths;
pub mod process;
pub mod queue;
pub mod random;
pub mod shell;
pub mod spelling;
pub mod supervise;
pub mod token_bucket;
pub mod visible;
pub mod wildcard;
pub mod worker;

pub use boxed::boxed;

/// A map for the lookups that every call makes. Its hash is quick but weak, so callers must not choose its keys.
pub type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

/// Formats an error with its chain of causes, because libraries often put the useful detail in a cause.
pub(crate) fn describe(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
