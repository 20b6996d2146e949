//! Runs a script once, and checks each request that it makes.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::io::Errno;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout_at};

use super::group_limits;
use super::jail::{self, Jail, ProcessOutput};
use super::operation::{Action, MAX_FILE_BYTES, Operation, Recorder, Snapshot, digest};
use super::profile::Profile;
use super::shell::{self, Classification};
use crate::protocol::json;

const MAX_REQUEST_BYTES: u64 = 2 * MAX_FILE_BYTES;
const MAX_LINE_BYTES: usize = 32 * 1024;
/// A person could not review more operations than this.
const MAX_OPERATIONS: usize = 500;
const MAX_RECORDED_BYTES: usize = 8 * 1024 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Mode<'a> {
    Record,
    /// Applies exactly these operations, in this order.
    Apply(&'a [Operation]),
}

pub(super) enum StopReason {
    Denied { entry: String, line: String },
    Failed(String),
}

fn stopped(why: impl std::fmt::Display) -> StopReason {
    StopReason::Failed(format!("The script was stopped: {why}"))
}

pub(super) struct Report {
    /// The exit code, or the reason why the script was stopped.
    pub ending: Result<i32, StopReason>,
    /// The operations that were recorded or applied, depending on the mode.
    pub operations: Vec<Operation>,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Deserialize)]
struct Envelope {
    kind: String,
    content: String,
    /// The timeout that the script set for a command, in seconds.
    timeout: Option<f64>,
    /// The request only checks that the path is allowed, so that the script fails at `open` instead of at `close`.
    #[serde(default)]
    is_trial: bool,
}

struct RequestHandler<'a> {
    jail: &'a Jail,
    profile: &'a Profile,
    mode: Mode<'a>,
    recorder: Recorder,
    operations: Vec<Operation>,
    recorded_size: usize,
    limit: Duration,
    deadline: Instant,
}

pub(super) async fn run(
    jail: &Jail,
    script: &str,
    folder: &Path,
    profile: &Profile,
    limit: Duration,
    mode: Mode<'_>,
) -> Report {
    let deadline = Instant::now() + limit;
    let mut handler = RequestHandler {
        jail,
        profile,
        mode,
        recorder: Recorder::default(),
        operations: Vec::new(),
        recorded_size: 0,
        limit,
        deadline,
    };
    let mut output = ProcessOutput::default();
    let ended = async {
        let (ours, theirs) = UnixStream::pair().map_err(stopped)?;
        let theirs = theirs
            .into_std()
            .and_then(|theirs| theirs.set_nonblocking(false).map(|()| OwnedFd::from(theirs)))
            .map_err(stopped)?;
        tokio::select! {
            ended = jail.run_script(folder, theirs.into(), &mut output) => ended.map_err(stopped),
            Err(stop) = handler.serve(ours, script) => Err(stop),
        }
    };
    let ending = ended.await.map(|()| output.exit_code);
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Report { ending, operations: handler.operations, stdout, stderr }
}

/// Returns the first file that has changed since its diff was made. A file that an earlier operation changes is skipped
/// here, and checked when its own operation is applied.
pub(super) fn first_changed(operations: &[Operation]) -> Option<&Path> {
    let mut touched = Vec::new();
    operations.iter().find_map(|operation| {
        let mut untouched =
            operation.preconditions().filter(|(path, _)| !touched.iter().any(|earlier| path.starts_with(earlier)));
        let changed = untouched.find(has_changed).map(|(path, _)| path);
        drop(untouched);
        touched.extend(operation.action.overwritten_path());
        if let Action::Rename { path, .. } = &operation.action {
            touched.push(path);
        }
        changed
    })
}

fn has_changed((path, digest): &(&Path, Option<&str>)) -> bool {
    Snapshot::take(path).as_ref().map(|file| &*file.digest) != *digest
}

fn refusal(error: &io::Error) -> Value {
    let errno = Errno::from_io_error(error).unwrap_or(Errno::IO).raw_os_error();
    json!({"errno": errno, "error": error.to_string().split(" (os error").next()})
}

impl RequestHandler<'_> {
    /// Answers the script's requests. Returns only when the script must be stopped, because the time limit still
    /// applies after the script closes its channel.
    async fn serve(&mut self, channel: UnixStream, script: &str) -> Result<(), StopReason> {
        let (mut channel, mut reply) = (BufReader::new(channel), json::text(script));
        loop {
            let mut request = Vec::new();
            let exchange = async {
                channel.write_all((reply + "\n").as_bytes()).await.ok()?;
                (&mut channel)
                    .take(MAX_REQUEST_BYTES)
                    .read_until(b'\n', &mut request)
                    .await
                    .ok()
                    .filter(|count| *count > 0)
            };
            if self.with_deadline(exchange).await?.is_none() {
                return self.with_deadline(std::future::pending()).await;
            }
            reply = self.answer(&request).await?.to_string();
        }
    }

    async fn with_deadline<T>(&self, work: impl Future<Output = T>) -> Result<T, StopReason> {
        let timed_out = || {
            stopped(format!("it passed the time limit of {} (sandbox.timeout)", humantime::format_duration(self.limit)))
        };
        timeout_at(self.deadline, work).await.ok().filter(|_| Instant::now() < self.deadline).ok_or_else(timed_out)
    }

    async fn answer(&mut self, request: &[u8]) -> Result<Value, StopReason> {
        let malformed = || stopped("it sent a malformed request");
        let too_large =
            || stopped(format!("it passed the limit of {} MiB for a file or a command's input", MAX_FILE_BYTES >> 20));
        if request.len() as u64 >= MAX_REQUEST_BYTES {
            return Err(too_large());
        }
        let envelope: Envelope = serde_json::from_slice(request).map_err(|_| malformed())?;
        if envelope.kind == "out_of_memory" {
            return Err(stopped(group_limits::out_of_memory()));
        }
        let content = BASE64_STANDARD.decode(envelope.content).map_err(|_| malformed())?;
        if content.len() as u64 > MAX_FILE_BYTES {
            return Err(too_large());
        }
        let timeout =
            envelope.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(Duration::MAX);
        let action = match serde_json::from_slice::<Action>(request)
            .map_err(|_| malformed())?
            .resolved(&content, &self.jail.hidden)
        {
            Ok(_) if envelope.is_trial => return Ok(json!({})),
            Ok(action) => action,
            Err(error) => return Ok(refusal(&error)),
        };
        if let Action::Command { line, folder, .. } = &action {
            if line.len() > MAX_LINE_BYTES || line.contains('\0') {
                return Ok(refusal(&Errno::TOOBIG.into()));
            }
            let (text, profile) = (line.clone(), self.profile.clone());
            match self
                .with_deadline(tokio::task::spawn_blocking(move || shell::classify(&text, &profile)))
                .await?
                .unwrap_or(Classification::Unlisted)
            {
                Classification::Denied(entry) => return Err(StopReason::Denied { entry, line: line.clone() }),
                Classification::Listed => {
                    return self
                        .with_deadline(command_reply(timeout, self.jail.run_listed(line, folder, &content)))
                        .await?;
                }
                Classification::Unlisted => {}
            }
        }
        match self.mode {
            Mode::Record => self.record(action, &content),
            Mode::Apply(approved) => self.apply(approved, action, &content, timeout).await,
        }
    }

    fn record(&mut self, action: Action, content: &[u8]) -> Result<Value, StopReason> {
        let operation = match self.recorder.record(action, content) {
            Ok(operation) => operation,
            Err(error) => return Ok(refusal(&error)),
        };
        self.recorded_size += json::text(&operation).len();
        self.operations.push(operation);
        if self.operations.len() > MAX_OPERATIONS || self.recorded_size > MAX_RECORDED_BYTES {
            return Err(stopped(format!(
                "it passed the limit of {MAX_OPERATIONS} changes, or {MAX_RECORDED_BYTES} bytes of them; split the work"
            )));
        }
        Ok(json!({"recorded": true}))
    }

    async fn apply(
        &mut self,
        approved: &[Operation],
        action: Action,
        content: &[u8],
        timeout: Duration,
    ) -> Result<Value, StopReason> {
        let requested = Operation { action, diff: None, content: digest(content), before: None, moved: None };
        let Some(next) = approved
            .get(self.operations.len())
            .filter(|next| next.action == requested.action && next.content == requested.content)
        else {
            // A request that would also have been refused during recording is not a deviation from the approval.
            return match Recorder::default().record(requested.action.clone(), content) {
                Err(error) => Ok(refusal(&error)),
                Ok(_) => Err(stopped(format!("this is not the operation that was approved: {requested}"))),
            };
        };
        if next.preconditions().any(|precondition| has_changed(&precondition)) {
            return Err(stopped(format!("the file has changed since its diff was made: {next}")));
        }
        let changed = next.action.change_files(content);
        // A write happens when the file is closed, and Python ignores errors there unless the close is explicit.
        if let (Action::Write { .. }, Err(error)) = (&next.action, &changed) {
            return Err(stopped(format!("it could not {next}: {error}")));
        }
        self.operations.push(next.clone());
        let Action::Command { line, folder, .. } = &next.action else {
            return Ok(changed.map_or_else(|error| refusal(&error), |()| json!({})));
        };
        let began = Instant::now();
        let reply = command_reply(timeout, jail::run_approved(line, folder, content)).await;
        self.deadline += began.elapsed();
        reply
    }
}

async fn command_reply(
    timeout: Duration,
    running: impl Future<Output = Result<ProcessOutput, String>>,
) -> Result<Value, StopReason> {
    let Ok(finished) = tokio::time::timeout(timeout, running).await else { return Ok(json!({"timed_out": true})) };
    let ProcessOutput { exit_code, stdout, stderr } =
        finished.map_err(|why| stopped(format!("one of its commands failed: {why}")))?;
    Ok(
        json!({"exit_code": exit_code, "stdout": BASE64_STANDARD.encode(stdout), "stderr": BASE64_STANDARD.encode(stderr)}),
    )
}
