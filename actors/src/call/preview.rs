//! What an approver needs to judge a held call: what it would change, its targets, and the grant that it could have.

use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::OFlags;

use super::Calls;
use super::context::CallContext;
use super::edits::{self, FileDiff, OnDisk};
use super::grant::{GrantRequest, grantable, longest};
use super::release::is_on_this_machine;
use super::ruling::{check_approver, check_denier};
use super::stored::HeldCall;
use crate::policy::{GrantScope, TargetInfo};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::principal::{Principal, Role};
use crate::util::paths;

const MAX_COMPARED_BYTES: u64 = 1 << 20;
const MAX_TARGETS_SHOWN: usize = 100;

pub struct Preview {
    pub diffs: Vec<FileDiff>,
    /// Those that decided come first.
    pub targets: Vec<TargetInfo>,
    /// Why this principal may not approve the call.
    pub refusal: Option<String>,
    pub may_deny: bool,
    /// The longest grant that the call can have, and its default scope if it has one; or why it can have none.
    pub grant: Result<(Duration, Option<GrantScope>), String>,
}

impl Calls {
    /// Returns `None` unless the call is held.
    pub async fn preview(&self, viewer: &Principal, id: CallId) -> Result<Option<Preview>> {
        viewer.require(Role::Approver, "see a call's exact arguments")?;
        let Some(held) = HeldCall::judge(&self.pipeline, id).await? else { return Ok(None) };
        let viewer = viewer.clone();
        let made = tokio::task::spawn_blocking(move || held.preview(&viewer)).await;
        made.map(Some).map_err(|error| Error::Unavailable(error.to_string()))
    }
}

impl HeldCall {
    fn preview(&self, viewer: &Principal) -> Preview {
        let Self { waiting, call, verdict } = self;
        let (_, mut targets) = call.snapshot.policy.explain(&call.subject(), &call.inspection);
        targets.retain(|target| target.decides || !target.is_indirect);
        targets.sort_by_key(|target| !target.decides);
        targets.truncate(MAX_TARGETS_SHOWN);
        let grant = grantable(call, verdict).map(|(rule, _)| longest(rule, &call.snapshot)).map_err(Into::into);
        let own_scope = |longest| {
            self.draft_grant(&GrantRequest::lasting(longest)).ok().map(|grant| grant.exact_scope.scope().clone())
        };
        let (terms, access) = (self.terms(), &call.snapshot.access);
        Preview {
            diffs: diffs(call).unwrap_or_default(),
            targets,
            refusal: check_approver(viewer, &waiting.record, terms, access).err().map(|error| error.to_string()),
            may_deny: check_denier(viewer, terms, access).is_ok(),
            grant: grant.map(|longest| (longest, own_scope(longest))),
        }
    }
}

fn diffs(call: &CallContext) -> Option<Vec<FileDiff>> {
    let (target, targets) = (call.target()?, call.all_targets()?);
    let (files, paths) = (&target.mount.files, Vec::from_iter(targets.path_arguments()));
    let mut arguments: serde_json::Value = serde_json::from_str(call.request.payload.arguments.as_str()).ok()?;
    // The tool may ignore what it does not declare, so that must not change the diff, or take it away.
    if let Some(declared) = call.judged_arguments().1["properties"].as_object() {
        arguments.as_object_mut()?.retain(|key, _| declared.contains_key(key));
    }
    let place = |argument: &str| -> Option<PathBuf> {
        let path = targets.real_path(argument)?;
        match &files.real_root {
            // The built-in tools follow no links.
            Some(folder) => {
                Some(folder.canonicalize().unwrap_or(folder.clone()).join(paths::within(path, files.root.as_deref()?)?))
                    .filter(|file| file.canonicalize().ok().is_none_or(|real| real == *file))
            }
            None => {
                (files.is_local && (!call.is_run_by_caller() || is_on_this_machine(&call.request))).then(|| path.into())
            }
        }
    };
    let on_disk = |argument: &str| match place(argument) {
        Some(file) if call.snapshot.policy.own_files.includes(&file.to_string_lossy()) => {
            OnDisk::Unknown("it is Sentinel's own")
        }
        Some(file) => read(&file),
        None => OnDisk::Unknown("it is on another machine, or the server has no `root`"),
    };
    Some(edits::diffs(&target.own_name, &arguments, &paths, &target.mount.secrets, on_disk))
}

fn read(path: &Path) -> OnDisk {
    // These hold the memory and variables of processes, Sentinel's own among them.
    let is_special = ["/proc", "/sys", "/dev"].iter().any(|folder| path.starts_with(folder));
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return OnDisk::Missing,
        Ok(found) if found.len() > MAX_COMPARED_BYTES => return OnDisk::Unknown("it is larger than 1 MiB"),
        Ok(found) if found.is_file() && !is_special => {}
        _ => return OnDisk::Unknown("it is not a file that Sentinel can read"),
    }
    let (flags, mut text) = ((OFlags::NONBLOCK | OFlags::NOFOLLOW).bits().cast_signed(), String::new());
    let file = std::fs::File::options().read(true).custom_flags(flags).open(path);
    match file.and_then(|file| file.take(MAX_COMPARED_BYTES).read_to_string(&mut text)) {
        Ok(_) => OnDisk::Text(text),
        Err(_) => OnDisk::Unknown("it cannot be read as UTF-8 text"),
    }
}
