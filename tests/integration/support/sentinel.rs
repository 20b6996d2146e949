//! A running `sentinel serve`.

use std::fs;
use std::process::{Child, Command, ExitStatus};
use std::sync::Mutex;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::home::Home;
use super::http::{self, Response};
use super::wait::wait_for;

const DECISION: &str =
    "toolCallId decision reason result mcpResult finalStatus policyCitations incidentRefs controlRefs";
const RECORD: &str = "id toolName kind serverName principal door agentRole argsRedacted args status detail approvedBy \
    reviewer approvedAt approvalNote result createdAt expiresAt decision { decision reason risk policyCitations }";

/// A process that does not outlive its test.
pub(super) struct Process(Mutex<Child>);

impl Process {
    pub(super) fn spawn(command: &mut Command) -> Self {
        Self(Mutex::new(command.spawn().unwrap()))
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.0.lock().unwrap().try_wait().unwrap()
    }

    #[track_caller]
    pub(super) fn wait(&self) -> ExitStatus {
        wait_for("sentinel to exit", || self.exit_status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.0.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// A `sentinel serve` process, which is killed when dropped. If the test is failing, its log is printed.
pub struct Sentinel {
    /// `http://127.0.0.1:PORT`
    pub url: String,
    pub admin_key: String,
    process: Process,
    log: NamedTempFile,
    pub home: Home,
}

impl Sentinel {
    #[track_caller]
    pub(super) fn start(home: Home, args: &[&str]) -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut command = home.command();
        command.args(["serve", "--port", "0"]).args(args);
        command.stdout(log.as_file().try_clone().unwrap()).stderr(log.as_file().try_clone().unwrap());
        let process = Process::spawn(&mut command);
        let mut sentinel = Self { url: String::new(), admin_key: String::new(), process, log, home };
        sentinel.url = wait_for("sentinel to listen", || {
            assert_eq!(sentinel.process.exit_status(), None, "sentinel did not start");
            let log = sentinel.log();
            let (line, _) = log.split_once("listening on http")?.1.split_once("://127.0.0.1:")?.1.split_once('\n')?;
            let port: String = line.chars().take_while(char::is_ascii_digit).collect();
            Some(format!("http://127.0.0.1:{port}"))
        });
        sentinel.admin_key = match sentinel.home.variable("SENTINEL_ADMIN_KEY") {
            Some(key) => key.to_owned(),
            None => fs::read_to_string(sentinel.home.data().join("admin.key")).unwrap().trim().to_owned(),
        };
        sentinel
    }

    pub fn pid(&self) -> u32 {
        self.process.0.lock().unwrap().id()
    }

    /// Everything it has printed so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// Rewrites `sentinel.toml`, and waits until it is in force.
    #[track_caller]
    pub fn reload(&self, config: &str) {
        let reloads = || self.log().matches("reloaded the config").count();
        let before = reloads();
        self.home.write("sentinel.toml", config);
        wait_for("the config to be reloaded", || (reloads() > before).then_some(()));
    }

    pub fn signal(&self, signal: Signal) {
        // Once the process has been reaped, its pid may belong to another process.
        if self.process.exit_status().is_none() {
            kill_process(Pid::from_raw(self.pid().try_into().unwrap()).unwrap(), signal).unwrap();
        }
    }

    #[track_caller]
    pub fn wait(&self) -> ExitStatus {
        self.process.wait()
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// Sends SIGTERM and waits for the exit.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    #[track_caller]
    pub fn get(&self, path: &str, headers: &[(&str, &str)]) -> Response {
        http::request("GET", &format!("{}{path}", self.url), headers, "").unwrap()
    }

    /// Posts JSON text.
    #[track_caller]
    pub fn post(&self, path: &str, headers: &[(&str, &str)], body: &str) -> Response {
        http::post(&format!("{}{path}", self.url), headers, body).unwrap()
    }

    /// The whole reply, with `data` and `errors`, to a request without a key.
    #[track_caller]
    pub fn graphql(&self, query: &str, variables: Value) -> Value {
        self.post("/graphql", &[], &json!({"query": query, "variables": variables}).to_string()).json()
    }

    /// The whole reply to a request with this key.
    #[track_caller]
    pub fn with_key(&self, key: &str, query: &str, variables: Value) -> Value {
        let body = json!({"query": query, "variables": variables}).to_string();
        self.post("/graphql", &[("Authorization", &format!("Bearer {key}"))], &body).json()
    }

    /// The whole reply to a request with the admin key.
    #[track_caller]
    pub fn admin(&self, query: &str, variables: Value) -> Value {
        self.with_key(&self.admin_key, query, variables)
    }

    /// Proposes a call as the keyless local agent and returns the `ToolDecision`.
    #[track_caller]
    pub fn propose(&self, tool: &str, args: Value) -> Value {
        let query = format!(
            "mutation($tool: String!, $args: JSON!) {{ proposeToolCall(tool: $tool, args: $args) {{ {DECISION} }} }}"
        );
        data(self.graphql(&query, json!({"tool": tool, "args": args})))
    }

    /// Proposes a call that policy must hold, and returns its id.
    #[track_caller]
    pub fn hold(&self, tool: &str, args: Value) -> String {
        let held = self.propose(tool, args);
        assert_eq!(held["finalStatus"], "PENDING", "{held}");
        id_of(&held)
    }

    #[track_caller]
    pub fn approve(&self, id: &str) -> Value {
        self.decide("approveToolCall", id)
    }

    #[track_caller]
    pub fn deny(&self, id: &str) -> Value {
        self.decide("denyToolCall", id)
    }

    #[track_caller]
    fn decide(&self, mutation: &str, id: &str) -> Value {
        let query = format!("mutation($id: String!) {{ {mutation}(toolCallId: $id) {{ {DECISION} }} }}");
        data(self.admin(&query, json!({"id": id})))
    }

    /// Awaits a held call as the local agent and returns the `ToolDecision`.
    #[track_caller]
    pub fn collect(&self, id: &str) -> Value {
        let query = format!("query($id: String!) {{ awaitToolCall(toolCallId: $id) {{ {DECISION} }} }}");
        data(self.graphql(&query, json!({"id": id})))
    }

    /// A call's `ToolCallType`, as the admin sees it.
    #[track_caller]
    pub fn record(&self, id: &str) -> Value {
        data(self.admin(&format!("query($id: String!) {{ toolCall(id: $id) {{ {RECORD} }} }}"), json!({"id": id})))
    }

    /// Every call's `ToolCallType`, newest first.
    #[track_caller]
    pub fn records(&self) -> Vec<Value> {
        let runs = data(self.admin(&format!("{{ runs(limit: 1000) {{ toolCalls {{ {RECORD} }} }} }}"), json!({})));
        runs.as_array().unwrap().iter().flat_map(|run| run["toolCalls"].as_array().unwrap().clone()).collect()
    }

    /// Waits until a call has this status, and returns its record.
    #[track_caller]
    pub fn wait_for_status(&self, id: &str, status: &str) -> Value {
        wait_for(&format!("call {id} to be {status}"), || Some(self.record(id)).filter(|call| call["status"] == status))
    }
}

impl Drop for Sentinel {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the log of sentinel at {}\n{}", self.url, self.log());
        }
    }
}

/// Returns the only field of a GraphQL reply, which must have no errors.
#[track_caller]
pub fn data(reply: Value) -> Value {
    assert!(reply.get("errors").is_none(), "{reply}");
    match reply["data"].as_object().map(|fields| fields.values().collect::<Vec<_>>()).as_deref() {
        Some([field]) => (*field).clone(),
        _ => panic!("expected one field in {reply}"),
    }
}

/// Returns the call id of a `ToolDecision`.
#[track_caller]
pub fn id_of(decision: &Value) -> String {
    decision["toolCallId"].as_str().unwrap().to_owned()
}
