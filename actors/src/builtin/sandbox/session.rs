//! A session is a script that waits for approval. It is stored as the arguments of an ordinary held call.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::jail::Jail;
use super::operation::Operation;
use super::profile::Profile;
use super::script::{self, Mode, StopReason};
use crate::call::{CallSource, Calls, Proposal};
use crate::ledger::Frontend;
use crate::types::arguments::Arguments;
use crate::types::principal::Principal;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::types::tool::{Payload, Request};

/// The tool name of a session's held call. Only the sandbox itself can propose this call.
pub(crate) const SESSION_TOOL: &str = "sandbox_session";
pub(crate) const SESSION_TTL: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub(super) struct Session {
    pub name: String,
    pub operations: Vec<Operation>,
    pub script: String,
    pub folder: PathBuf,
    /// The profile is stored in the session, so that a Sentinel with different profiles can run it.
    pub profile: Profile,
}

fn approval_instructions(id: impl std::fmt::Display) -> [String; 2] {
    [
        format!("A person reviews it with: sentinel approvals show {id}"),
        format!("and approves it with: sentinel approvals approve {id}"),
    ]
}

/// Formats a time as Shannot does: local time with microseconds and no zone.
fn local_time(time: Timestamp) -> Option<String> {
    let time = jiff::Timestamp::from_millisecond(time.millis()).ok()?.to_zoned(jiff::tz::TimeZone::system());
    Some(format!("{:.6}", time.datetime()))
}

impl Session {
    pub async fn propose(self, calls: &Calls, principal: &Principal) -> Result<Value, String> {
        let payload =
            Payload { arguments: Arguments::new(&self).map_err(|error| error.to_string())?, ..Payload::default() };
        let source = CallSource { origin: Frontend::Sandbox.into(), ..CallSource::default() };
        let proposed = calls.submit(Proposal::through(source, principal.clone(), SESSION_TOOL.into(), payload)).await;
        let outcome = proposed.map_err(|error| format!("The session could not be made: {error}"))?;
        let (id, detected) = (outcome.id(), self.operations.iter().map(ToString::to_string).collect::<Vec<_>>());
        let [review, approve] = approval_instructions(id);
        match outcome.status() {
            CallStatus::Pending => Ok(json!({
                "status": "pending_approval",
                "session_id": id,
                "detected_operations": detected,
                "diffs": self.operations.iter().filter_map(|operation| operation.diff.as_ref()).collect::<Vec<_>>(),
                "instructions": [format!("Nothing has been changed. The session is {id}"), review, approve, "Then call session_result with its id"],
            })),
            CallStatus::Blocked => {
                Ok(json!({"status": "denied", "reason": outcome.reason(), "detected_operations": detected}))
            }
            _ => Err(format!("The session could not be made: {}", outcome.reason())),
        }
    }

    /// Runs the script again and applies the approved operations. The result has an `error` field unless the script did
    /// exactly what was approved and exited with 0.
    pub async fn execute(&self, jail: &Jail, limit: Duration) -> Value {
        if let Some(path) = script::first_changed(&self.operations) {
            return json!({"error": format!("{} has changed since its diff was made, so nothing was done; submit the script again", path.display())});
        }
        let report =
            script::run(jail, &self.script, &self.folder, &self.profile, limit, Mode::Apply(&self.operations)).await;
        let (done, all) = (report.operations.len(), self.operations.len());
        let mut result =
            json!({"exit_code": report.ending.as_ref().ok(), "stdout": report.stdout, "stderr": report.stderr});
        let problem = match report.ending {
            Ok(0) if done == all => return result,
            Ok(code) => format!("The script exited with {code}"),
            Err(StopReason::Failed(why)) => why,
            Err(StopReason::Denied { entry, .. }) => format!("A command matches the deny entry '{entry}'"),
        };
        result["error"] = format!("{problem}. {done} of its {all} approved operations were carried out").into();
        result
    }
}

/// Implements the `session_result` tool.
pub(super) async fn result(calls: &Calls, request: &Request) -> Result<Value, String> {
    let given: String =
        request.payload.arguments.members().read("session_id").ok_or("'session_id' must be a string")?;
    let unknown = || format!("Session not found: {given:.80}");
    let record = calls.record(&Principal::agent(request.principal.name()), given.parse().map_err(|_| unknown())?).await;
    let record = record.ok().filter(|record| record.origin().frontend == Frontend::Sandbox).ok_or_else(unknown)?;
    let outcome = calls.pipeline.outcome_of(&record).await.map_err(|error| error.to_string())?;
    let text = outcome.text().or(record.result().map(str::to_owned)).unwrap_or_default();
    let mut reply = Value::Object(serde_json::from_str::<Map<_, _>>(&text).unwrap_or_default());
    let (status, key, value) = match record.status() {
        CallStatus::Pending => {
            reply["instructions"] = json!(approval_instructions(record.id()));
            ("pending", "expires_at", record.expires_at().and_then(local_time))
        }
        CallStatus::Approved | CallStatus::Running => ("approved", "message", Some("It is being run".into())),
        CallStatus::Executed => ("executed", "executed_at", local_time(record.updated_at())),
        CallStatus::Denied => ("rejected", "message", Some(format!("A person denied it: {}", outcome.reason()))),
        CallStatus::Expired => ("expired", "message", Some(outcome.reason())),
        CallStatus::Cancelled => ("cancelled", "message", Some(outcome.reason())),
        _ => ("failed", "error", Some(reply["error"].as_str().map_or_else(|| outcome.reason(), str::to_owned))),
    };
    (reply["session_id"], reply["status"], reply["created_at"]) =
        (json!(record.id()), status.into(), local_time(record.created_at()).into());
    reply[key] = value.into();
    Ok(reply)
}
