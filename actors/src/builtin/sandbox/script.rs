//! One run of a script: the gate that each of its requests passes.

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

use super::census;
use super::jail::{self, Finished, Jail};
use super::operation::{Action, MAX_FILE, Operation, Recorder, Snapshot, digest};
use super::profile::Profile;
use super::shell::{self, Standing};
use crate::protocol::json;

const MAX_REQUEST: u64 = 2 * MAX_FILE;
const MAX_LINE: usize = 32 * 1024;
/// More than a person could review.
const MAX_OPERATIONS: usize = 500;
const MAX_RECORDED: usize = 8 * 1024 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Mode<'a> {
    Record,
    /// Exactly these take effect, in this order.
    Apply(&'a [Operation]),
}

pub(super) enum Stop {
    Denied { entry: String, line: String },
    Broke(String),
}

fn broke(why: impl std::fmt::Display) -> Stop {
    Stop::Broke(format!("The script was stopped: {why}"))
}

pub(super) struct Report {
    /// The exit code, if the script came to its own end.
    pub ending: Result<i32, Stop>,
    /// Those recorded, or those carried out.
    pub operations: Vec<Operation>,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Deserialize)]
struct Envelope {
    kind: String,
    content: String,
    /// The script's own limit on a command, in seconds.
    timeout: Option<f64>,
    /// It only asks whether the path is in bounds, so that `open` can fail rather than `close`.
    #[serde(default)]
    is_trial: bool,
}

struct Gate<'a> {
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
    let mut gate = Gate {
        jail,
        profile,
        mode,
        recorder: Recorder::default(),
        operations: Vec::new(),
        recorded_size: 0,
        limit,
        deadline,
    };
    let mut output = Finished::default();
    let ended = async {
        let (ours, theirs) = UnixStream::pair().map_err(broke)?;
        let theirs = theirs
            .into_std()
            .and_then(|theirs| theirs.set_nonblocking(false).map(|()| OwnedFd::from(theirs)))
            .map_err(broke)?;
        tokio::select! {
            ended = jail.run_script(folder, theirs.into(), &mut output) => ended.map_err(broke),
            Err(stop) = gate.serve(ours, script) => Err(stop),
        }
    };
    let ending = ended.await.map(|()| output.exit_code);
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Report { ending, operations: gate.operations, stdout, stderr }
}

/// The first file that is no longer as its diff showed it. Files that the operations themselves change are checked in their turn.
pub(super) fn first_changed(operations: &[Operation]) -> Option<&Path> {
    let mut touched = Vec::new();
    operations.iter().find_map(|operation| {
        let mut untouched =
            operation.premises().filter(|(path, _)| !touched.iter().any(|earlier| path.starts_with(earlier)));
        let changed = untouched.find(has_changed).map(|(path, _)| path);
        drop(untouched);
        touched.extend(operation.action.victim());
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

impl Gate<'_> {
    /// Ends only to stop the script, since even one that has closed its channel must keep to its time.
    async fn serve(&mut self, channel: UnixStream, script: &str) -> Result<(), Stop> {
        let (mut channel, mut reply) = (BufReader::new(channel), json::text(script));
        loop {
            let mut request = Vec::new();
            let exchange = async {
                channel.write_all((reply + "\n").as_bytes()).await.ok()?;
                (&mut channel).take(MAX_REQUEST).read_until(b'\n', &mut request).await.ok().filter(|count| *count > 0)
            };
            if self.in_time(exchange).await?.is_none() {
                return self.in_time(std::future::pending()).await;
            }
            reply = self.answer(&request).await?.to_string();
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let late = || {
            broke(format!("it passed the time limit of {} (sandbox.timeout)", humantime::format_duration(self.limit)))
        };
        timeout_at(self.deadline, work).await.ok().filter(|_| Instant::now() < self.deadline).ok_or_else(late)
    }

    async fn answer(&mut self, request: &[u8]) -> Result<Value, Stop> {
        let garbled = || broke("it sent a malformed request");
        let too_large =
            || broke(format!("it passed the limit of {} MiB for a file or a command's input", MAX_FILE >> 20));
        if request.len() as u64 >= MAX_REQUEST {
            return Err(too_large());
        }
        let envelope: Envelope = serde_json::from_slice(request).map_err(|_| garbled())?;
        if envelope.kind == "out_of_memory" {
            return Err(broke(census::out_of_memory()));
        }
        let content = BASE64_STANDARD.decode(envelope.content).map_err(|_| garbled())?;
        if content.len() as u64 > MAX_FILE {
            return Err(too_large());
        }
        let timeout =
            envelope.timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(Duration::MAX);
        let action = match serde_json::from_slice::<Action>(request)
            .map_err(|_| garbled())?
            .resolved(&content, &self.jail.hidden)
        {
            Ok(_) if envelope.is_trial => return Ok(json!({})),
            Ok(action) => action,
            Err(error) => return Ok(refusal(&error)),
        };
        if let Action::Command { line, folder, .. } = &action {
            if line.len() > MAX_LINE || line.contains('\0') {
                return Ok(refusal(&Errno::TOOBIG.into()));
            }
            let (text, profile) = (line.clone(), self.profile.clone());
            match self
                .in_time(tokio::task::spawn_blocking(move || shell::judge(&text, &profile)))
                .await?
                .unwrap_or(Standing::Unlisted)
            {
                Standing::Denied(entry) => return Err(Stop::Denied { entry, line: line.clone() }),
                Standing::Listed => {
                    return self.in_time(command_reply(timeout, self.jail.run_listed(line, folder, &content))).await?;
                }
                Standing::Unlisted => {}
            }
        }
        match self.mode {
            Mode::Record => self.record(action, &content),
            Mode::Apply(approved) => self.apply(approved, action, &content, timeout).await,
        }
    }

    fn record(&mut self, action: Action, content: &[u8]) -> Result<Value, Stop> {
        let operation = match self.recorder.record(action, content) {
            Ok(operation) => operation,
            Err(error) => return Ok(refusal(&error)),
        };
        self.recorded_size += json::text(&operation).len();
        self.operations.push(operation);
        if self.operations.len() > MAX_OPERATIONS || self.recorded_size > MAX_RECORDED {
            return Err(broke(format!(
                "it passed the limit of {MAX_OPERATIONS} changes, or {MAX_RECORDED} bytes of them; split the work"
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
    ) -> Result<Value, Stop> {
        let asked = Operation { action, diff: None, content: digest(content), before: None, moved: None };
        let Some(next) = approved
            .get(self.operations.len())
            .filter(|next| next.action == asked.action && next.content == asked.content)
        else {
            // A refusal that it also met while it was recorded is no deviation.
            return match Recorder::default().record(asked.action.clone(), content) {
                Err(error) => Ok(refusal(&error)),
                Ok(_) => Err(broke(format!("this is not the operation that was approved: {asked}"))),
            };
        };
        if next.premises().any(|premise| has_changed(&premise)) {
            return Err(broke(format!("the file has changed since its diff was made: {next}")));
        }
        let changed = next.action.change_files(content);
        // A write happens as the file is closed, and Python ignores an error there unless the script closes it by name.
        if let (Action::Write { .. }, Err(error)) = (&next.action, &changed) {
            return Err(broke(format!("it could not {next}: {error}")));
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
    running: impl Future<Output = Result<Finished, String>>,
) -> Result<Value, Stop> {
    let Ok(finished) = tokio::time::timeout(timeout, running).await else { return Ok(json!({"timed_out": true})) };
    let Finished { exit_code, stdout, stderr } =
        finished.map_err(|why| broke(format!("one of its commands failed: {why}")))?;
    Ok(
        json!({"exit_code": exit_code, "stdout": BASE64_STANDARD.encode(stdout), "stderr": BASE64_STANDARD.encode(stderr)}),
    )
}
