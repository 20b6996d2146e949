//! The resolve stage: finds the one tool, prompt or resource that a name means, and the configuration to judge it by.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::Pipeline;
use super::context::{CallContext, CallRequest};
use crate::catalog::Resolution;
use crate::ledger::Frontend;
use crate::policy::{Inspection, Snapshot};
use crate::redact::Secrets;

/// A reload publishes its servers a moment before its rules. This bounds the wait for the rules.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_NAME_BYTES: usize = 32 * 1024;

pub(super) async fn resolve(pipeline: &Pipeline, mut request: Box<CallRequest>) -> Box<CallContext> {
    if request.spelling.len() > MAX_NAME_BYTES {
        request.spelling.truncate(request.spelling.floor_char_boundary(MAX_NAME_BYTES));
        let why = format!("The name is longer than the limit of {MAX_NAME_BYTES} bytes");
        let unknown = context(request, pipeline.policy.snapshot(), Resolution::Unknown(why.clone()));
        return Box::new(CallContext { objection: Some(why), ..unknown });
    }
    // The server and the rules must come from the same config, also if a reload happens meanwhile.
    let (snapshot, mut resolution) = loop {
        let snapshot = pipeline.policy.snapshot();
        let resolution = pipeline.catalog.resolve(&request.principal, request.kind, &request.spelling).await;
        let needed = resolution.target().map_or(0, |target| target.mount.config_version);
        if needed <= snapshot.version && pipeline.policy.version() == snapshot.version {
            break (snapshot, resolution);
        }
        let applied = Box::pin(pipeline.policy.wait_until(|snapshot| snapshot.version >= needed));
        if tokio::time::timeout(RELOAD_TIMEOUT, applied).await.is_err() {
            break (snapshot, Resolution::Unknown("its server's config is not in force yet".into()));
        }
    };
    let oauth = resolution.target().and_then(|target| target.mount.oauth.clone().filter(|oauth| oauth.takes_logins()));
    if let Some(oauth) = oauth.filter(|_| !request.is_hypothetical)
        && !Box::pin(oauth.is_signed_in(&request.principal)).await
        && let Some(target) = resolution.target()
    {
        resolution = Resolution::Unavailable(target.clone(), oauth.refusal(&request.principal));
    }
    let objection = request.flaw.clone().or_else(|| objection(&request, &resolution));
    Box::new(CallContext { objection, ..context(request, snapshot, resolution) })
}

pub(super) fn context(request: Box<CallRequest>, snapshot: Arc<Snapshot>, resolution: Resolution) -> CallContext {
    CallContext {
        name: resolution.target().map_or_else(|| request.spelling.as_str().into(), |target| target.name.clone()),
        server: resolution.target().map(|target| target.mount.name.clone()),
        request,
        snapshot,
        resolution,
        objection: None,
        inspection: Inspection::default(),
        resolved_at: Instant::now(),
        grant: None,
        recalled: None,
        all_targets: OnceLock::new(),
    }
}

pub(super) fn objection(request: &CallRequest, resolution: &Resolution) -> Option<String> {
    match resolution {
        Resolution::Unknown(why) => {
            let reason = format!("Unknown {}: {why}. `sentinel tools` lists what there is", request.kind);
            Some(Secrets::default().scrub(&reason).into_owned())
        }
        Resolution::Found(target) | Resolution::Unavailable(target, _) => {
            if target.is_internal_tool() != (request.origin.frontend == Frontend::Sandbox) {
                return Some("Only the sandbox proposes a session, and only to itself; call sandbox_run".into());
            }
            if target.mount.is_run_by_caller != (request.origin.frontend == Frontend::Hook) && !request.is_hypothetical
            {
                return Some(
                    "Only `sentinel hook` proposes a coding agent's own tools, and it proposes no others".into(),
                );
            }
            target.withheld()
        }
    }
}
