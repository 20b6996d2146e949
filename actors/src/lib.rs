//! Sentinel's runtime as a library. Every call is decided by policy, held for a person where policy says
//! so, recorded before it runs, and run at most once. It opens no port.
//!
//! ```
//! use sentinel_actors::{Arguments, CallStatus, Principal, Proposal, Role, Ruling, Runtime, Server};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let (data, workspace) = (folder.path().join("data"), folder.path().join("workspace"));
//! let sentinel = Runtime::builder(data).server(Server::files(workspace)).start().await?;
//!
//! let arguments: Arguments = r#"{"path": "notes.txt", "content": "hello"}"#.parse()?;
//! let held = sentinel.propose(Proposal::new(Principal::agent("writer"), "fs.write_file", arguments)).await?;
//! assert_eq!(held.status(), CallStatus::Pending);
//!
//! let done = sentinel.approve(held.id(), Ruling::by(Principal::new("ops", Role::Approver))).await?;
//! assert_eq!(done.status(), CallStatus::Executed);
//! sentinel.shutdown().await;
//! # Ok(())
//! # }
//! ```

#![cfg_attr(test, allow(clippy::unwrap_used))]

mod audit;
mod builtin;
mod call;
mod catalog;
mod gateway;
mod lease;
mod ledger;
mod orchestrator;
mod policy;
mod poll;
mod protocol;
mod redact;
mod runtime;
mod telemetry;
mod throttle;
mod types;
mod util;

pub use audit::{AuditRecord, AuditSink, HttpSink, JsonLinesSink, MemorySink, SinkError};
pub use builtin::hosted::{Invoker, Tool, ToolError};
pub use call::{FileDiff, Grant, GrantRequest, Outcome, Proposal, Ruling};
pub use ledger::keyring::SecretKey;
pub use ledger::{CallRecord, Database};
pub use orchestrator::{Budget, Model, Move, Orchestrator, RunRecord, RunRequest, RunStatus, RunStep, StepKind, Turn};
pub use policy::{GrantScope, Policy, Rule};
pub use poll::{PollEntry, PollLog, PollRecord, PollRequest, PollStatus};
pub use protocol::json::JsonError;
pub use runtime::remote::{Remote, RemoteHeldCall, RemoteOutcome};
pub use runtime::{Builder, Runtime, Server};
pub use throttle::Limit;
pub use types::arguments::Arguments;
pub use types::decision::{Decision, Verdict};
pub use types::error::Error;
pub use types::ids::{CallId, GrantId, InvalidId, RunId};
pub use types::principal::{Principal, Role};
pub use types::status::CallStatus;
pub use types::time::Timestamp;
pub use types::tool::Kind;

#[doc(hidden)]
pub use {protocol::json, protocol::mcp, protocol::oauth, util::net};

/// For Sentinel's own front ends. Like everything hidden from the documentation, this may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::audit::{Verification, Webhook};
    pub use crate::builtin::pets::PetSettings;
    pub use crate::builtin::sandbox::{SandboxPrograms, SandboxSettings};
    pub use crate::call::{
        AgentCall, Answers, CallOptions, CallSource, ContextInfo, Detach, Explanation, Preview, Release, Replay,
        Replayed, Subscription, TestResult,
    };
    pub use crate::catalog::{Item, Notice, as_clients_spell};
    pub use crate::gateway::{
        AccountKind, CALLBACK_PATH, CALLER_NAME, CLIENT_DOCUMENT_PATH, ENTER_JAIL, GrantType, HostPattern,
        InstanceSettings, OAuthSettings, Sharing, SoleClient, client_document, enter_jail,
    };
    pub use crate::lease::{announced_url, serving_url};
    pub use crate::ledger::pin::ToolChange;
    pub use crate::ledger::{
        CallFilter, Change, Frontend, HeldGroup, JobFilter, Origin, Review, TimelineEntry, disable_sqlite_mutexes,
    };
    pub use crate::orchestrator::{Chat, Crew, Graph, RunSettings, Style, typed_arguments};
    pub use crate::policy::{
        Access, AnyCase, ConfigStatus, Finding, FlowTable, KEY_PREFIX, KeyHash, LOCAL_AGENT, MaskTable, NamedKey,
        OneOrMany, PolicyTable, RoleMap, RuleError, RuleInfo, RuleTrace, Snapshot, TargetArgument, TargetInfo,
        TargetKind, ToolTable,
    };
    pub use crate::poll::PollSettings;
    pub use crate::runtime::remote::{only_field, route};
    pub use crate::runtime::{
        DATABASE_FILE, ExplainRequest, HttpRegistration, Lifespan, LoginInfo, RuleStats, RunnerError, ServerInfo,
        Setup, StdioGateway, ToolRunner, secret_file,
    };
    pub use crate::throttle::{Account, Claim, Quota, QuotaExceeded, QuotaLimits, Quotas};
    pub use crate::types::flow::{ContextValues, LabelSource};
    pub use crate::types::principal::{Claims, OIDC_PREFIX};
    pub use crate::types::time::HumanDuration;
    pub use crate::types::tool::{
        Health, InstanceHealth, Observer, Payload, QUESTION_TIMEOUT, Question, REFUSAL_KEY, Reply, Report, Requester,
    };
    pub use crate::util::lock::Lock;
    pub use crate::util::paths::escape_glob;
    pub use crate::util::process::Confinement;
    pub use crate::util::random::random_token;
    pub use crate::util::spelling::{nearest, words};
    pub use crate::util::visible::{visible, visible_lines};
    pub use crate::util::{FastMap, boxed, bulk, queue, wildcard, worker};

    pub mod telemetry {
        pub use crate::telemetry::{Span, current_call, flush};
    }
}

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() }
}
