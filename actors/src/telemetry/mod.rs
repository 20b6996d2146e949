//! OpenTelemetry traces and metrics. Nothing is built or sent until [`start`] finds an endpoint in the environment.

mod client;
mod export;
pub(crate) mod names;
mod span;
mod spans;

pub use export::flush;
pub(crate) use export::{is_on, start};
pub use span::Span;
pub(crate) use span::TraceContext;

use crate::types::ids::CallId;

tokio::task_local! {
    static CALL: CallId;
}

/// Runs `work` so that what it logs names the call.
pub(crate) fn for_call<F: Future>(call: CallId, work: F) -> impl Future<Output = F::Output> {
    CALL.scope(call, work)
}

pub fn current_call() -> Option<CallId> {
    CALL.try_with(|call| *call).ok()
}
