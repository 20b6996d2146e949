//! The script sandbox. Reads run immediately, and anything that would change the machine waits for approval.
//!
//! The kernel enforces the isolation. The shim and the profile only decide what is recorded instead of refused.

mod group_limits;
mod jail;
mod operation;
mod profile;
mod script;
mod session;
mod shell;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use jail::Jail;
pub use jail::SandboxPrograms;
use profile::Profiles;
use script::{Mode, StopReason};
use session::Session;
pub(crate) use session::{SESSION_TOOL, SESSION_TTL};

use crate::call::Calls;
use crate::policy::Rule;
use crate::protocol::json::{self, Object};
use crate::protocol::mcp::{RpcError, code};
use crate::types::decision::Decision;
use crate::types::tool::{Failure, Kind, Listing, Reply, Request, ToolServer};

const MAX_SCRIPT_BYTES: usize = 1024 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxSettings {
    pub profiles: Vec<PathBuf>,
    /// The time limit for a script. Time spent in approved commands does not count.
    pub timeout: Duration,
}

impl Default for SandboxSettings {
    fn default() -> Self {
        Self { profiles: Vec::new(), timeout: Duration::from_secs(30) }
    }
}

pub(crate) fn default_rules() -> Vec<Rule> {
    vec![
        Rule::new(Decision::ApprovalRequired)
            .tool(format!("*{SESSION_TOOL}"))
            .risk(0.8)
            .reason("The script would change the machine"),
        Rule::new(Decision::Allow).tool("*").resource("*").reason("The sandbox changes nothing without approval"),
    ]
}

pub(crate) struct Sandbox {
    calls: Calls,
    profiles: Profiles,
    timeout: Duration,
    own_files: Arc<[PathBuf]>,
}

impl Sandbox {
    pub fn new(calls: Calls, settings: &SandboxSettings, own_files: Arc<[PathBuf]>) -> Self {
        Self { calls, profiles: Profiles::load(&settings.profiles), timeout: settings.timeout, own_files }
    }

    async fn run(&self, request: &Request) -> Result<Value, String> {
        let given = request.payload.arguments.members();
        let text = |name: &str| match given.get(name).filter(|value| value.get() != "null") {
            Some(value) => json::read::<String>(value).map(Some).ok_or_else(|| format!("'{name}' must be a string")),
            None => Ok(None),
        };
        let script =
            text("script")?.filter(|script| !script.trim().is_empty()).ok_or("'script' must be a non-empty string")?;
        if script.len() > MAX_SCRIPT_BYTES {
            return Err(format!("'script' is longer than the limit of {MAX_SCRIPT_BYTES} bytes"));
        }
        let (name, (profile, lists)) = (text("name")?, self.profiles.choose(text("profile")?.as_deref())?);
        let (jail, began) = (Jail::new(&self.own_files).await?, Instant::now());
        let folder = jail.starting_folder();
        let running = script::run(&jail, &script, &folder, lists, self.timeout, Mode::Record);
        let report = self.calls.stopping().run_until_cancelled(running).await.ok_or("Sentinel is shutting down")?;
        let detected: Vec<_> = report.operations.iter().map(ToString::to_string).collect();
        let mut reply = match report.ending {
            Err(StopReason::Denied { entry, line }) => {
                let reason = format!("The command matches the deny entry '{entry}'");
                return Ok(
                    json!({"status": "denied", "reason": reason, "detected_operations": ([detected, vec![line]].concat())}),
                );
            }
            Err(StopReason::Failed(why)) => json!({"status": "error", "error": why}),
            Ok(exit_code) if detected.is_empty() => {
                json!({"status": "success", "exit_code": exit_code, "duration": began.elapsed().as_secs_f64(), "profile": profile})
            }
            Ok(exit_code) => {
                let name = name.unwrap_or_else(|| "mcp-request".into());
                let session = Session { name, operations: report.operations, script, folder, profile: lists.clone() };
                let mut reply = session.propose(&self.calls, &request.principal).await?;
                reply["dry_run_exit_code"] = exit_code.into();
                reply
            }
        };
        (reply["stdout"], reply["stderr"]) = (report.stdout.into(), report.stderr.into());
        Ok(reply)
    }

    async fn resource(&self, uri: &str) -> Option<Value> {
        Some(match uri.strip_prefix("sandbox://")? {
            "profiles" => json!(self.profiles.names()),
            "status" => {
                let found = SandboxPrograms::find().await;
                let mut status = json!({"version": env!("CARGO_PKG_VERSION"), "runtime_available": found.is_ok(), "profiles": self.profiles.names()});
                match found {
                    Ok(programs) => status["runtime"] = json!(programs),
                    Err(why) => status["error"] = why.into(),
                }
                status
            }
            other => json!(self.profiles.choose(Some(other.strip_prefix("profiles/")?)).ok()?.1),
        })
    }

    fn tools(&self) -> [Value; 3] {
        let string = |description: &str| json!({"type": "string", "description": description});
        let tool = |name: &str, description: &str, properties: Value, required: &str| json!({"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties, "required": [required]}});
        [
            tool(
                "sandbox_run",
                "Run a Python 3 script to diagnose this machine. It can read files, and run the profile's commands through subprocess; it has no network, and the machine's connections are in `cat /proc/1/net/tcp`, not in /proc/net. \
                 Any other command, write or deletion is recorded, not done, and waits for a person: the reply is then pending_approval. \
                 After approval the script runs again and must do exactly the same, so keep what it writes free of times and random values.",
                json!({
                    "script": string("The Python source"),
                    "profile": string("Which commands run at once; the resource sandbox://profiles lists the choices"),
                    "name": string("A label for the person who reviews it"),
                }),
                "script",
            ),
            tool(
                "session_result",
                "See what has become of a script that needed approval. It does not wait.",
                json!({"session_id": string("From sandbox_run")}),
                "session_id",
            ),
            tool(
                SESSION_TOOL,
                "Runs a script again, with the operations that a person has approved.",
                json!({}),
                "script",
            ),
        ]
    }
}

fn indented(value: &Value) -> String {
    json::pretty(&json::raw(value))
}

impl ToolServer for Sandbox {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        tokio::spawn(async { SandboxPrograms::find().await.inspect_err(|why| log::warn!("{why}")) });
        let resource = |path: String| {
            json::raw(&json!({"uri": format!("sandbox://{path}"), "name": path, "mimeType": "application/json"}))
        };
        let profiles = self.profiles.names().into_iter().map(|name| format!("profiles/{name}"));
        let resources = ["profiles".into(), "status".into()].into_iter().chain(profiles).map(resource).collect();
        Box::pin(async {
            Ok(Listing { tools: self.tools().iter().map(json::raw).collect(), resources, ..Listing::default() })
        })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async move {
            let answered = match (request.kind, &*request.name) {
                (Kind::Resource, uri) => {
                    let Some(value) = self.resource(uri).await else {
                        return Ok(Reply::Error(RpcError::new(
                            code::RESOURCE_NOT_FOUND,
                            "The sandbox has no such resource",
                        )));
                    };
                    let content = json!({"uri": uri, "mimeType": "application/json", "text": indented(&value)});
                    return Ok(Reply::Result(Object::new().with("contents", &[content]).to_raw()));
                }
                (_, SESSION_TOOL) => {
                    let session: Session = request
                        .payload
                        .arguments
                        .parse()
                        .map_err(|_| Failure::NotSent("that is not a session".into()))?;
                    let result = session
                        .execute(&Jail::new(&self.own_files).await.map_err(Failure::NotSent)?, self.timeout)
                        .await;
                    let reply = if result.get("error").is_some() { Reply::tool_error } else { Reply::text };
                    return Ok(reply(&indented(&result)));
                }
                (_, "session_result") => session::result(&self.calls, &request).await,
                _ => self.run(&request).await,
            };
            let reply = answered.unwrap_or_else(|why| json!({"status": "error", "error": why}));
            log::debug!("{}: {}", request.name, reply["status"]);
            Ok(Reply::text(&indented(&reply)))
        })
    }
}
