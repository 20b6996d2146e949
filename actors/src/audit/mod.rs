//! Verifies, exports, follows, replays and prunes the ledger's history.

mod follow;
mod live;
pub(crate) mod metrics;
mod record;
mod retention;
mod sink;
mod sink_worker;
mod verify;
mod webhook;

pub(crate) use live::LiveCalls;
pub use record::AuditRecord;
pub(crate) use retention::prune_periodically;
pub use sink::{AuditSink, HttpSink, JsonLinesSink, MemorySink, SinkError};
pub(crate) use sink_worker::{NamedSink, SinkWorkers};
pub use verify::Verification;
pub(crate) use verify::{heads, verify};
pub use webhook::Webhook;
