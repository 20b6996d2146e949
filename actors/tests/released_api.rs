//! A program that uses every documented item of release 0.1.0 with its exact signature. It passes by compiling.
//! Never edit an item to make it compile: a compile error here means that the change breaks a user's program.

#![allow(dead_code, clippy::all, reason = "the functions are compiled and never called")]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::ops::{Add, Sub};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use sentinel_actors::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {
        fn implements() where $type: $($bounds)+ {}
    };
}

mod arguments {
    use super::*;

    implements!(Arguments: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Serialize + DeserializeOwned + Default + TryFrom<Box<RawValue>> + FromStr<Err = JsonError> + Debug);
    fn new(value: &impl Serialize) -> Result<Arguments, JsonError> {
        Arguments::new(value)
    }
    fn as_str(this: &Arguments) -> &str {
        Arguments::as_str(this)
    }
    fn parse<'a, T: Deserialize<'a>>(this: &'a Arguments) -> Result<T, serde_json::Error> {
        Arguments::parse(this)
    }
}

mod audit_record {
    use super::*;

    implements!(AuditRecord: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + Serialize);
    fn id(this: &AuditRecord) -> &str {
        AuditRecord::id(this)
    }
    fn at(this: &AuditRecord) -> Timestamp {
        AuditRecord::at(this)
    }
    fn kind(this: &AuditRecord) -> &str {
        AuditRecord::kind(this)
    }
    fn data(this: &AuditRecord) -> &str {
        AuditRecord::data(this)
    }
}

mod audit_sink {
    use super::*;

    struct Own;

    impl AuditSink for Own {
        async fn write(&self, _: &[AuditRecord]) -> Result<(), SinkError> {
            unreachable!()
        }
    }
}

mod budget {
    use super::*;

    implements!(Budget: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Serialize + DeserializeOwned + Default);
    fn fields(it: Budget) -> (u64, u64, Duration) {
        let Budget { steps, tokens, time, .. } = it;
        (steps, tokens, time)
    }
}

mod builder {
    use super::*;

    implements!(Builder: Send + Sync + Unpin);
    fn database(this: Builder, database: Database) -> Builder {
        Builder::database(this, database)
    }
    fn secret_key(this: Builder, key: SecretKey) -> Builder {
        Builder::secret_key(this, key)
    }
    fn flush_every_commit(this: Builder, flush_always: bool) -> Builder {
        Builder::flush_every_commit(this, flush_always)
    }
    fn server(this: Builder, server: Server) -> Builder {
        Builder::server(this, server)
    }
    fn policy(this: Builder, policy: Policy) -> Builder {
        Builder::policy(this, policy)
    }
    fn limit(this: Builder, limit: Limit) -> Builder {
        Builder::limit(this, limit)
    }
    fn on_poll_end(this: Builder, notifier: impl Fn(&PollRecord) + Send + Sync + 'static) -> Builder {
        Builder::on_poll_end(this, notifier)
    }
    fn model(this: Builder, model: Model) -> Builder {
        Builder::model(this, model)
    }
    fn orchestrator(this: Builder, name: impl Into<String>, orchestrator: impl Orchestrator) -> Builder {
        Builder::orchestrator(this, name, orchestrator)
    }
    fn run_budget(this: Builder, budget: Budget) -> Builder {
        Builder::run_budget(this, budget)
    }
    fn approvals_expire(this: Builder, after: Duration) -> Builder {
        Builder::approvals_expire(this, after)
    }
    fn audit_sink(this: Builder, name: impl Into<String>, sink: impl AuditSink) -> Builder {
        Builder::audit_sink(this, name, sink)
    }
    fn retain(this: Builder, span: Duration) -> Builder {
        Builder::retain(this, span)
    }
    fn start(this: Builder) -> impl Future<Output = Result<Runtime, Error>> + Send {
        Builder::start(this)
    }
}

mod call_id {
    use super::*;

    implements!(CallId: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Ord + Hash + Serialize + DeserializeOwned + Display + FromStr<Err = InvalidId>);
}

mod call_record {
    use super::*;

    implements!(CallRecord: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug);
    fn id(this: &CallRecord) -> CallId {
        CallRecord::id(this)
    }
    fn kind(this: &CallRecord) -> Kind {
        CallRecord::kind(this)
    }
    fn name(this: &CallRecord) -> &str {
        CallRecord::name(this)
    }
    fn server(this: &CallRecord) -> Option<&str> {
        CallRecord::server(this)
    }
    fn principal(this: &CallRecord) -> &str {
        CallRecord::principal(this)
    }
    fn arguments(this: &CallRecord) -> &str {
        CallRecord::arguments(this)
    }
    fn verdict(this: &CallRecord) -> &Verdict {
        CallRecord::verdict(this)
    }
    fn status(this: &CallRecord) -> CallStatus {
        CallRecord::status(this)
    }
    fn detail(this: &CallRecord) -> Option<&str> {
        CallRecord::detail(this)
    }
    fn result(this: &CallRecord) -> Option<&str> {
        CallRecord::result(this)
    }
    fn created_at(this: &CallRecord) -> Timestamp {
        CallRecord::created_at(this)
    }
    fn expires_at(this: &CallRecord) -> Option<Timestamp> {
        CallRecord::expires_at(this)
    }
    fn updated_at(this: &CallRecord) -> Timestamp {
        CallRecord::updated_at(this)
    }
}

mod call_status {
    use super::*;

    implements!(CallStatus: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Eq + Hash + Serialize + DeserializeOwned + Display + FromStr<Err = Error> + for<'a> TryFrom<&'a str> + Into<&'static str>);
    fn variants(it: CallStatus) -> bool {
        matches!(
            it,
            CallStatus::Blocked
                | CallStatus::Throttled
                | CallStatus::Pending
                | CallStatus::Approved
                | CallStatus::Denied
                | CallStatus::Expired
                | CallStatus::Cancelled
                | CallStatus::Running
                | CallStatus::InputRequired
                | CallStatus::Executed
                | CallStatus::Failed
                | CallStatus::Unknown
        )
    }
    fn is_final(this: CallStatus) -> bool {
        CallStatus::is_final(this)
    }
}

mod database {
    use super::*;

    implements!(Database: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + FromStr<Err = Error> + Display);
    fn sqlite(path: impl Into<PathBuf>) -> Database {
        Database::sqlite(path)
    }
    fn file(this: &Database) -> Option<&Path> {
        Database::file(this)
    }
}

mod decision {
    use super::*;

    implements!(Decision: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Default + Eq + Hash + Serialize + DeserializeOwned + Display + FromStr<Err = Error> + for<'a> TryFrom<&'a str> + Into<&'static str>);
    fn variants(it: Decision) {
        let (Decision::Allow | Decision::ApprovalRequired | Decision::Block) = it;
    }
}

mod error {
    use super::*;

    implements!(Error: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + std::error::Error + Display);
    const _: fn(String) -> Error = Error::Invalid;
    const _: fn(String) -> Error = Error::NotFound;
    const _: fn(String) -> Error = Error::Forbidden;
    const _: fn(String) -> Error = Error::Throttled;
    const _: fn(String) -> Error = Error::Conflict;
    const _: fn(String) -> Error = Error::Ledger;
    const _: fn(String) -> Error = Error::CommitInDoubt;
    const _: fn(String) -> Error = Error::Unavailable;
    fn variants(it: Error) -> bool {
        matches!(
            it,
            Error::Invalid(_)
                | Error::NotFound(_)
                | Error::Forbidden(_)
                | Error::Throttled(_)
                | Error::Conflict(_)
                | Error::Ledger(_)
                | Error::CommitInDoubt(_)
                | Error::Unavailable(_)
        )
    }
}

mod http_sink {
    use super::*;

    implements!(HttpSink: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + AuditSink);
    fn new(url: &str) -> Result<HttpSink, Error> {
        HttpSink::new(url)
    }
    fn header(this: HttpSink, name: &str, value: &str) -> Result<HttpSink, Error> {
        HttpSink::header(this, name, value)
    }
}

mod invalid_id {
    use super::*;

    implements!(InvalidId: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Debug + std::error::Error + Display);
}

mod invoker {
    use super::*;

    struct Own;

    impl Invoker for Own {
        async fn invoke(&self, _: &str, _: Arguments) -> Result<Value, ToolError> {
            unreachable!()
        }
    }
}

mod json_error {
    use super::*;

    implements!(JsonError: std::error::Error + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
}

mod json_lines_sink {
    use super::*;

    implements!(JsonLinesSink: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + AuditSink);
    fn new(path: impl Into<PathBuf>) -> JsonLinesSink {
        JsonLinesSink::new(path)
    }
}

mod kind {
    use super::*;

    implements!(Kind: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Default + Eq + Hash + Serialize + DeserializeOwned + Display + FromStr<Err = Error> + for<'a> TryFrom<&'a str> + Into<&'static str>);
    fn variants(it: Kind) -> bool {
        matches!(it, Kind::Tool | Kind::Prompt | Kind::Resource)
    }
}

mod limit {
    use super::*;

    implements!(Limit: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug);
    fn on(tools: impl IntoIterator<Item: Into<String>>) -> Result<Limit, Error> {
        Limit::on(tools)
    }
    fn rate(this: Limit, calls: u32, per: Duration) -> Limit {
        Limit::rate(this, calls, per)
    }
    fn concurrent(this: Limit, calls: u32) -> Limit {
        Limit::concurrent(this, calls)
    }
    fn shared(this: Limit) -> Limit {
        Limit::shared(this)
    }
}

mod memory_sink {
    use super::*;

    implements!(MemorySink: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + Default + AuditSink);
    fn records(this: &MemorySink) -> Vec<AuditRecord> {
        MemorySink::records(this)
    }
}

mod model {
    use super::*;

    implements!(Model: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone);
    fn new(base_url: &str, name: impl Into<String>) -> Result<Model, Error> {
        Model::new(base_url, name)
    }
    fn api_key(this: Model, key: &str) -> Result<Model, Error> {
        Model::api_key(this, key)
    }
    fn streaming(this: Model, streams: bool) -> Model {
        Model::streaming(this, streams)
    }
}

mod next_move {
    use super::*;

    implements!(Move: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    fn ask(turn: Turn) -> Move {
        Move::ask(turn)
    }
    fn use_tools() -> Move {
        Move::use_tools()
    }
    fn call(role: impl Into<String>, tool: impl Into<String>, arguments: Arguments) -> Move {
        Move::call(role, tool, arguments)
    }
    fn finish(answer: impl Into<String>) -> Move {
        Move::finish(answer)
    }
    fn fail(why: impl Into<String>) -> Move {
        Move::fail(why)
    }
}

mod orchestrator {
    use super::*;

    struct Own;

    impl Orchestrator for Own {
        fn next(&self, _: &str, _: &[RunStep]) -> Move {
            unreachable!()
        }
    }
}

mod outcome {
    use super::*;

    implements!(Outcome: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug);
    fn id(this: &Outcome) -> CallId {
        Outcome::id(this)
    }
    fn status(this: &Outcome) -> CallStatus {
        Outcome::status(this)
    }
    fn verdict(this: &Outcome) -> &Verdict {
        Outcome::verdict(this)
    }
    fn reason(this: &Outcome) -> String {
        Outcome::reason(this)
    }
    fn retry_after(this: &Outcome) -> Option<Duration> {
        Outcome::retry_after(this)
    }
    fn was_held(this: &Outcome) -> bool {
        Outcome::was_held(this)
    }
    fn json(this: &Outcome) -> Option<&str> {
        Outcome::json(this)
    }
    fn text(this: &Outcome) -> Option<String> {
        Outcome::text(this)
    }
}

mod policy {
    use super::*;

    implements!(Policy: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Default);
    fn new(default: Decision) -> Policy {
        Policy::new(default)
    }
    fn with(this: Policy, rule: Rule) -> Result<Policy, Error> {
        Policy::with(this, rule)
    }
}

mod poll_entry {
    use super::*;

    implements!(PollEntry: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + Serialize + DeserializeOwned);
    fn fields(it: PollEntry) -> (u64, Timestamp) {
        let PollEntry { number, at, .. } = it;
        (number, at)
    }
    fn json(this: &PollEntry) -> &str {
        PollEntry::json(this)
    }
}

mod poll_log {
    use super::*;

    implements!(PollLog: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug);
    fn fields(it: PollLog) -> (u64, Vec<PollEntry>) {
        let PollLog { retained, entries, .. } = it;
        (retained, entries)
    }
}

mod poll_record {
    use super::*;

    implements!(PollRecord: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone);
    fn id(this: &PollRecord) -> &str {
        PollRecord::id(this)
    }
    fn status(this: &PollRecord) -> PollStatus {
        PollRecord::status(this)
    }
    fn principal(this: &PollRecord) -> &str {
        PollRecord::principal(this)
    }
    fn server(this: &PollRecord) -> &str {
        PollRecord::server(this)
    }
    fn tool(this: &PollRecord) -> &str {
        PollRecord::tool(this)
    }
    fn interval(this: &PollRecord) -> Duration {
        PollRecord::interval(this)
    }
    fn timeout(this: &PollRecord) -> Option<Duration> {
        PollRecord::timeout(this)
    }
    fn count(this: &PollRecord) -> u64 {
        PollRecord::count(this)
    }
    fn created_at(this: &PollRecord) -> Timestamp {
        PollRecord::created_at(this)
    }
    fn ended_at(this: &PollRecord) -> Option<Timestamp> {
        PollRecord::ended_at(this)
    }
    fn result(this: &PollRecord) -> Option<&str> {
        PollRecord::result(this)
    }
    fn unmet(this: &PollRecord) -> Option<&str> {
        PollRecord::unmet(this)
    }
    fn error(this: &PollRecord) -> Option<&str> {
        PollRecord::error(this)
    }
}

mod poll_request {
    use super::*;

    implements!(PollRequest: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    fn new(
        principal: Principal,
        server: impl Into<String>,
        tool: impl Into<String>,
        until: &impl Serialize,
    ) -> PollRequest {
        PollRequest::new(principal, server, tool, until)
    }
    fn arguments(this: PollRequest, arguments: Arguments) -> PollRequest {
        PollRequest::arguments(this, arguments)
    }
    fn interval(this: PollRequest, interval: Duration) -> PollRequest {
        PollRequest::interval(this, interval)
    }
    fn timeout(this: PollRequest, timeout: Duration) -> PollRequest {
        PollRequest::timeout(this, timeout)
    }
}

mod poll_status {
    use super::*;

    implements!(PollStatus: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Default + Eq + Serialize + DeserializeOwned + Display + Into<&'static str>);
    fn variants(it: PollStatus) -> bool {
        matches!(
            it,
            PollStatus::Polling
                | PollStatus::Completed
                | PollStatus::Cancelled
                | PollStatus::Timeout
                | PollStatus::Error
        )
    }
}

mod principal {
    use super::*;

    implements!(Principal: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + Eq + Serialize + DeserializeOwned);
    fn new(name: &str, role: Role) -> Principal {
        Principal::new(name, role)
    }
    fn agent(name: &str) -> Principal {
        Principal::agent(name)
    }
    fn name(this: &Principal) -> &str {
        Principal::name(this)
    }
    fn role(this: &Principal) -> Role {
        Principal::role(this)
    }
}

mod proposal {
    use super::*;

    implements!(Proposal: Send + Sync + Unpin);
    fn new(principal: Principal, tool: impl Into<String>, arguments: Arguments) -> Proposal {
        Proposal::new(principal, tool, arguments)
    }
    fn idempotency_key(this: Proposal, key: impl Into<String>) -> Proposal {
        Proposal::idempotency_key(this, key)
    }
}

mod remote {
    use super::*;

    implements!(Remote: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone);
    fn new(url: &str) -> Result<Remote, Error> {
        Remote::new(url)
    }
    fn key(this: Remote, key: &str) -> Result<Remote, Error> {
        Remote::key(this, key)
    }
    fn propose(
        this: &Remote,
        tool: &str,
        arguments: &Arguments,
    ) -> impl Future<Output = Result<RemoteOutcome, Error>> + Send {
        Remote::propose(this, tool, arguments)
    }
    fn wait(this: &Remote, call: CallId) -> impl Future<Output = Result<RemoteOutcome, Error>> + Send {
        Remote::wait(this, call)
    }
    fn pending(this: &Remote, limit: u16) -> impl Future<Output = Result<Vec<RemoteHeldCall>, Error>> + Send {
        Remote::pending(this, limit)
    }
    fn approve(
        this: &Remote,
        call: CallId,
        note: Option<&str>,
    ) -> impl Future<Output = Result<RemoteOutcome, Error>> + Send {
        Remote::approve(this, call, note)
    }
    fn deny(
        this: &Remote,
        call: CallId,
        note: Option<&str>,
    ) -> impl Future<Output = Result<RemoteOutcome, Error>> + Send {
        Remote::deny(this, call, note)
    }
    fn ask<T: DeserializeOwned>(
        this: &Remote,
        query: &str,
        variables: &impl Serialize,
    ) -> impl Future<Output = Result<T, Error>> {
        Remote::ask(this, query, variables)
    }
}

mod remote_held_call {
    use super::*;

    implements!(RemoteHeldCall: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + DeserializeOwned);
    fn fields(it: RemoteHeldCall) -> (CallId, String, String, Arguments) {
        let RemoteHeldCall { id, tool, principal, arguments, .. } = it;
        (id, tool, principal, arguments)
    }
}

mod remote_outcome {
    use super::*;

    implements!(RemoteOutcome: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + DeserializeOwned);
    fn fields(it: RemoteOutcome) -> (CallId, CallStatus, String, Option<String>) {
        let RemoteOutcome { id, status, reason, result, .. } = it;
        (id, status, reason, result)
    }
}

mod role {
    use super::*;

    implements!(Role: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Eq + Serialize + DeserializeOwned + Display + FromStr<Err = Error> + for<'a> TryFrom<&'a str>);
    fn variants(it: Role) -> bool {
        matches!(it, Role::Agent | Role::Approver | Role::Admin)
    }
}

mod rule {
    use super::*;

    implements!(Rule: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug);
    fn new(decision: Decision) -> Rule {
        Rule::new(decision)
    }
    fn tool(this: Rule, glob: impl Into<String>) -> Rule {
        Rule::tool(this, glob)
    }
    fn prefix(this: Rule, prefix: &str) -> Rule {
        Rule::prefix(this, prefix)
    }
    fn prompt(this: Rule, glob: impl Into<String>) -> Rule {
        Rule::prompt(this, glob)
    }
    fn resource(this: Rule, glob: impl Into<String>) -> Rule {
        Rule::resource(this, glob)
    }
    fn when(this: Rule, condition: impl Into<String>) -> Rule {
        Rule::when(this, condition)
    }
    fn id(this: Rule, id: impl Into<String>) -> Rule {
        Rule::id(this, id)
    }
    fn risk(this: Rule, risk: f64) -> Rule {
        Rule::risk(this, risk)
    }
    fn reason(this: Rule, reason: impl Into<String>) -> Rule {
        Rule::reason(this, reason)
    }
    fn control(this: Rule, control: impl Into<String>) -> Rule {
        Rule::control(this, control)
    }
    fn incident(this: Rule, incident: impl Into<String>) -> Rule {
        Rule::incident(this, incident)
    }
}

mod ruling {
    use super::*;

    implements!(Ruling: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug);
    fn by(principal: Principal) -> Ruling {
        Ruling::by(principal)
    }
    fn note(this: Ruling, note: impl Into<String>) -> Ruling {
        Ruling::note(this, note)
    }
    fn on_behalf_of(this: Ruling, name: impl Into<String>) -> Ruling {
        Ruling::on_behalf_of(this, name)
    }
}

mod run_id {
    use super::*;

    implements!(RunId: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Ord + Hash + Serialize + DeserializeOwned + Display + FromStr<Err = InvalidId>);
}

mod run_record {
    use super::*;

    implements!(RunRecord: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone);
    fn id(this: &RunRecord) -> RunId {
        RunRecord::id(this)
    }
    fn status(this: &RunRecord) -> RunStatus {
        RunRecord::status(this)
    }
    fn principal(this: &RunRecord) -> &str {
        RunRecord::principal(this)
    }
    fn orchestrator(this: &RunRecord) -> &str {
        RunRecord::orchestrator(this)
    }
    fn task(this: &RunRecord) -> String {
        RunRecord::task(this)
    }
    fn answer(this: &RunRecord) -> Option<&str> {
        RunRecord::answer(this)
    }
    fn error(this: &RunRecord) -> Option<&str> {
        RunRecord::error(this)
    }
    fn held_calls(this: &RunRecord) -> &[CallId] {
        RunRecord::held_calls(this)
    }
    fn step_count(this: &RunRecord) -> u64 {
        RunRecord::step_count(this)
    }
    fn input_tokens(this: &RunRecord) -> u64 {
        RunRecord::input_tokens(this)
    }
    fn output_tokens(this: &RunRecord) -> u64 {
        RunRecord::output_tokens(this)
    }
    fn created_at(this: &RunRecord) -> Timestamp {
        RunRecord::created_at(this)
    }
    fn ended_at(this: &RunRecord) -> Option<Timestamp> {
        RunRecord::ended_at(this)
    }
}

mod run_request {
    use super::*;

    implements!(RunRequest: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    fn new(principal: Principal, task: impl Into<String>) -> RunRequest {
        RunRequest::new(principal, task)
    }
    fn orchestrator(this: RunRequest, name: impl Into<String>) -> RunRequest {
        RunRequest::orchestrator(this, name)
    }
}

mod run_status {
    use super::*;

    implements!(RunStatus: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Default + Eq + Serialize + DeserializeOwned + Display + Into<&'static str>);
    fn variants(it: RunStatus) -> bool {
        matches!(
            it,
            RunStatus::Running | RunStatus::Suspended | RunStatus::Completed | RunStatus::Failed | RunStatus::Cancelled
        )
    }
    fn is_final(this: RunStatus) -> bool {
        RunStatus::is_final(this)
    }
}

mod run_step {
    use super::*;

    implements!(RunStep: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + Default + Serialize + DeserializeOwned);
    fn number(this: &RunStep) -> u64 {
        RunStep::number(this)
    }
    fn at(this: &RunStep) -> Timestamp {
        RunStep::at(this)
    }
    fn kind(this: &RunStep) -> StepKind {
        RunStep::kind(this)
    }
    fn role(this: &RunStep) -> &str {
        RunStep::role(this)
    }
    fn stage(this: &RunStep) -> &str {
        RunStep::stage(this)
    }
    fn text(this: &RunStep) -> &str {
        RunStep::text(this)
    }
    fn requests(this: &RunStep) -> impl Iterator<Item = (&str, &Arguments)> {
        RunStep::requests(this)
    }
    fn tool(this: &RunStep) -> Option<&str> {
        RunStep::tool(this)
    }
    fn call(this: &RunStep) -> Option<CallId> {
        RunStep::call(this)
    }
    fn status(this: &RunStep) -> Option<CallStatus> {
        RunStep::status(this)
    }
}

mod runtime {
    use super::*;

    implements!(Runtime: Send + Sync + Unpin + Clone);
    fn builder(data_folder: impl Into<PathBuf>) -> Builder {
        Runtime::builder(data_folder)
    }
    fn accept_tool(
        this: &Runtime,
        by: &Principal,
        server: &str,
        tool: &str,
        pin: Option<&str>,
    ) -> impl Future<Output = Result<(), Error>> + Send {
        Runtime::accept_tool(this, by, server, tool, pin)
    }
    fn start_poll(this: &Runtime, request: PollRequest) -> impl Future<Output = Result<PollRecord, Error>> + Send {
        Runtime::start_poll(this, request)
    }
    fn poll(this: &Runtime, viewer: &Principal, id: &str) -> impl Future<Output = Result<PollRecord, Error>> + Send {
        Runtime::poll(this, viewer, id)
    }
    fn polls(
        this: &Runtime,
        viewer: &Principal,
        live: Option<bool>,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<PollRecord>, Error>> + Send {
        Runtime::polls(this, viewer, live, limit)
    }
    fn wait_for_poll(
        this: &Runtime,
        viewer: &Principal,
        id: &str,
    ) -> impl Future<Output = Result<PollRecord, Error>> + Send {
        Runtime::wait_for_poll(this, viewer, id)
    }
    fn cancel_poll(this: &Runtime, by: &Principal, id: &str) -> impl Future<Output = Result<PollRecord, Error>> + Send {
        Runtime::cancel_poll(this, by, id)
    }
    fn poll_log(
        this: &Runtime,
        poll: &PollRecord,
        offset: Option<u64>,
        limit: usize,
    ) -> impl Future<Output = Result<PollLog, Error>> + Send {
        Runtime::poll_log(this, poll, offset, limit)
    }
    fn start_run(this: &Runtime, request: RunRequest) -> impl Future<Output = Result<RunRecord, Error>> + Send {
        Runtime::start_run(this, request)
    }
    fn run(this: &Runtime, viewer: &Principal, id: RunId) -> impl Future<Output = Result<RunRecord, Error>> + Send {
        Runtime::run(this, viewer, id)
    }
    fn runs(
        this: &Runtime,
        viewer: &Principal,
        live: Option<bool>,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<RunRecord>, Error>> + Send {
        Runtime::runs(this, viewer, live, limit)
    }
    fn wait_for_run_to_pause(
        this: &Runtime,
        viewer: &Principal,
        id: RunId,
    ) -> impl Future<Output = Result<RunRecord, Error>> + Send {
        Runtime::wait_for_run_to_pause(this, viewer, id)
    }
    fn wait_for_run(
        this: &Runtime,
        viewer: &Principal,
        id: RunId,
    ) -> impl Future<Output = Result<RunRecord, Error>> + Send {
        Runtime::wait_for_run(this, viewer, id)
    }
    fn cancel_run(this: &Runtime, by: &Principal, id: RunId) -> impl Future<Output = Result<RunRecord, Error>> + Send {
        Runtime::cancel_run(this, by, id)
    }
    fn run_steps(this: &Runtime, run: &RunRecord) -> impl Future<Output = Result<Vec<RunStep>, Error>> + Send {
        Runtime::run_steps(this, run)
    }
    fn propose(this: &Runtime, proposal: Proposal) -> impl Future<Output = Result<Outcome, Error>> + Send {
        Runtime::propose(this, proposal)
    }
    fn wait(this: &Runtime, viewer: &Principal, call: CallId) -> impl Future<Output = Result<Outcome, Error>> + Send {
        Runtime::wait(this, viewer, call)
    }
    fn approve(this: &Runtime, call: CallId, ruling: Ruling) -> impl Future<Output = Result<Outcome, Error>> + Send {
        Runtime::approve(this, call, ruling)
    }
    fn deny(this: &Runtime, call: CallId, ruling: Ruling) -> impl Future<Output = Result<Outcome, Error>> + Send {
        Runtime::deny(this, call, ruling)
    }
    fn cancel(this: &Runtime, by: &Principal, call: CallId) -> impl Future<Output = Result<Outcome, Error>> + Send {
        Runtime::cancel(this, by, call)
    }
    fn call(
        this: &Runtime,
        viewer: &Principal,
        call: CallId,
    ) -> impl Future<Output = Result<CallRecord, Error>> + Send {
        Runtime::call(this, viewer, call)
    }
    fn pending(
        this: &Runtime,
        viewer: &Principal,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<CallRecord>, Error>> + Send {
        Runtime::pending(this, viewer, limit)
    }
    fn sync(this: &Runtime, server: &str) -> impl Future<Output = Result<usize, Error>> + Send {
        Runtime::sync(this, server)
    }
    fn shutdown(this: &Runtime) -> impl Future<Output = ()> + Send {
        Runtime::shutdown(this)
    }
}

mod secret_key {
    use super::*;

    implements!(SecretKey: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + FromStr<Err = Error> + Debug);
    fn generate() -> SecretKey {
        SecretKey::generate()
    }
}

mod server {
    use super::*;

    implements!(Server: Send + Sync + Unpin + Clone + PartialEq);
    fn stdio(
        name: impl Into<String>,
        command: impl Into<String>,
        args: impl IntoIterator<Item: Into<String>>,
    ) -> Server {
        Server::stdio(name, command, args)
    }
    fn http(name: impl Into<String>, url: impl Into<String>) -> Server {
        Server::http(name, url)
    }
    fn files(folder: impl Into<PathBuf>) -> Server {
        Server::files(folder)
    }
    fn from_tools(name: impl Into<String>, tools: impl IntoIterator<Item = Tool>) -> Server {
        Server::from_tools(name, tools)
    }
    fn from_invoker(name: impl Into<String>, invoker: impl Invoker) -> Server {
        Server::from_invoker(name, invoker)
    }
    fn poll_tools() -> Server {
        Server::poll_tools()
    }
    fn env(this: Server, name: impl Into<String>, value: impl Into<String>) -> Server {
        Server::env(this, name, value)
    }
    fn cwd(this: Server, folder: impl Into<PathBuf>) -> Server {
        Server::cwd(this, folder)
    }
    fn header(this: Server, name: impl Into<String>, value: impl Into<String>) -> Server {
        Server::header(this, name, value)
    }
    fn prefix(this: Server, prefix: &str) -> Server {
        Server::prefix(this, prefix)
    }
    fn pin(this: Server, pins: bool) -> Server {
        Server::pin(this, pins)
    }
    fn timeout(this: Server, timeout: Duration) -> Server {
        Server::timeout(this, timeout)
    }
}

mod sink_error {
    use super::*;

    fn alias(it: SinkError) -> Box<dyn std::error::Error + Send + Sync> {
        it
    }
}

mod step_kind {
    use super::*;

    implements!(StepKind: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Default + Eq + Serialize + DeserializeOwned + Into<&'static str>);
    fn variants(it: StepKind) -> bool {
        matches!(it, StepKind::Message | StepKind::Held | StepKind::Result)
    }
}

mod timestamp {
    use super::*;

    implements!(Timestamp: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Copy + Debug + Default + Ord + Serialize + DeserializeOwned + From<SystemTime> + Add<Duration> + Sub<Duration> + Display);
    fn now() -> Timestamp {
        Timestamp::now()
    }
    fn millis(this: Timestamp) -> i64 {
        Timestamp::millis(this)
    }
    fn since(this: Timestamp, earlier: Timestamp) -> Duration {
        Timestamp::since(this, earlier)
    }
}

mod tool {
    use super::*;

    implements!(Tool: Send + Sync + Unpin + Clone);
    fn new<F: Future<Output = Result<Value, ToolError>> + Send + 'static>(
        name: &str,
        description: &str,
        function: impl Fn(Arguments) -> F + Send + Sync + 'static,
    ) -> Tool {
        Tool::new(name, description, function)
    }
    fn input_schema(this: Tool, schema: Value) -> Tool {
        Tool::input_schema(this, schema)
    }
    fn read_only(this: Tool) -> Tool {
        Tool::read_only(this)
    }
}

mod tool_error {
    use super::*;

    fn alias(it: ToolError) -> Box<dyn std::error::Error + Send + Sync> {
        it
    }
}

mod turn {
    use super::*;

    implements!(Turn: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe);
    fn new(role: &str, instructions: impl Into<String>) -> Turn {
        Turn::new(role, instructions)
    }
    fn tools(this: Turn, globs: impl IntoIterator<Item: Into<String>>) -> Turn {
        Turn::tools(this, globs)
    }
    fn user(this: Turn, text: impl Into<String>) -> Turn {
        Turn::user(this, text)
    }
    fn recall(this: Turn, steps: &[RunStep]) -> Turn {
        Turn::recall(this, steps)
    }
}

mod verdict {
    use super::*;

    implements!(Verdict: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + Clone + Debug + Default + Serialize + DeserializeOwned);
    fn fields(it: Verdict) -> (Decision, f64, String, Option<String>, Vec<String>, Vec<String>) {
        let Verdict { decision, risk, reason, rule, controls, incidents, .. } = it;
        (decision, risk, reason, rule, controls, incidents)
    }
}
