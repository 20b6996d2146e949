//! Starts child processes so that none of their descendants can outlive Sentinel.
//!
//! Each child has a watchdog: a shell that leads the child's process group and reads a pipe that only
//! Sentinel holds. However Sentinel ends, the pipe closes, and the watchdog kills the group.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::util::random::random_token;

/// The environment variables that a child inherits. The others may contain other servers' secrets.
#[rustfmt::skip]
const INHERITED_VARIABLES: &[&str] = &[
    "HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER",
    // A server that drives a browser needs a window.
    "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR",
    // Launchers such as npx and uvx download through the machine's proxy and trust store.
    "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
    "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE",
];

/// This environment variable marks a child's descendants, so that on Linux the watchdog also finds those that leave the
/// process group.
const MARKER_VARIABLE: &str = "SENTINEL_CHILD";

/// The watchdog script. A line on its stdin means that a graceful stop was already tried, so it sends SIGKILL at once.
/// On end of input it sends SIGTERM first.
const WATCHDOG: &str = r#"
trap '' HUP INT TERM
signal() {
    for file in $(grep -lsxzF "$2" /proc/[0-9]*/environ); do file=${file#/proc/}; kill -s "$1" "${file%/*}"; done
    kill -s "$1" 0
}
read -r _ || { signal TERM "$1"; sleep 1; }
signal KILL "$1"
"#;

const STDIN_CLOSE_GRACE: Duration = Duration::from_secs(1);
const SIGTERM_GRACE: Duration = Duration::from_secs(2);

/// A command to run without a shell. Its JSON is part of a server's fingerprint, which held calls and jobs keep across
/// an upgrade, so a new field must not be serialized while it has its default value.
#[derive(Clone, Default, PartialEq, Eq, serde::Serialize)]
pub(crate) struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<PathBuf>,
    /// Whether the child inherits the whole environment except Sentinel's own secrets, as `MCP_STDIO_CMD` does.
    pub inherits_environment: bool,
    /// Variables that are not inherited, such as Sentinel's own secrets under names that the operator chose.
    #[serde(skip)]
    pub private_variables: Vec<String>,
    /// Folders that go before those of the inherited `PATH`.
    #[serde(skip)]
    pub search_path: Vec<PathBuf>,
    /// Only a gateway applies this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confinement: Option<Confinement>,
}

/// All that a confined server may reach.
#[derive(Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct Confinement {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hosts: Vec<String>,
    /// The folder in which each confined server has a private home.
    #[serde(skip)]
    pub homes: PathBuf,
    /// The name of the caller whose copy of the server this is.
    #[serde(skip)]
    pub caller: Option<String>,
}

impl Program {
    fn path(&self) -> Option<std::ffi::OsString> {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let others = std::env::split_paths(&inherited)
            .filter(|folder| folder.is_absolute() && !self.search_path.contains(folder));
        std::env::join_paths(self.search_path.iter().cloned().chain(others))
            .ok()
            .filter(|_| !self.search_path.is_empty())
    }

    /// The value that the child gets for a variable.
    pub fn variable(&self, name: &str) -> Option<std::ffi::OsString> {
        let inherited = || self.inherited_environment().find(|(known, _)| known == name).map(|(_, value)| value.into());
        self.env.get(name).map(Into::into).or_else(|| self.path().filter(|_| name == "PATH")).or_else(inherited)
    }

    pub fn inherited_environment(&self) -> impl Iterator<Item = (String, String)> {
        let is_own = |name: &str| {
            name.starts_with("SENTINEL_")
                || (name.starts_with("OTEL_") && name.ends_with("_HEADERS"))
                || ["DATABASE_URL", "OPENAI_API_KEY", "MCP_TOOL_RUNNER_TOKEN"].contains(&name)
        };
        let variables =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        variables.filter(move |(name, _)| {
            (INHERITED_VARIABLES.contains(&&**name) || (self.inherits_environment && !is_own(name)))
                && !self.private_variables.contains(name)
        })
    }
}

pub(crate) struct Process {
    child: Child,
    watchdog: Child,
    kills_on_drop: bool,
}

impl Drop for Process {
    fn drop(&mut self) {
        group_of(&self.watchdog)
            .filter(|_| self.kills_on_drop)
            .inspect(|group| _ = kill_process_group(*group, Signal::KILL));
    }
}

pub(crate) struct Pipes {
    /// `None` if the command was given another input.
    pub stdin: Option<ChildStdin>,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Process {
    pub fn spawn(program: &Program) -> Result<(Self, Pipes), String> {
        if let Some(folder) = program.cwd.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(format!("its working folder {} does not exist", folder.display()));
        }
        let mut command = Command::new(&program.command);
        command
            .args(&program.args)
            .env_clear()
            .envs(program.inherited_environment())
            .envs(program.path().map(|path| ("PATH", path)))
            .envs(&program.env)
            .stdin(Stdio::piped());
        if let Some(folder) = &program.cwd {
            command.current_dir(folder);
        }
        Self::spawn_with_watchdog(command).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if program.command.contains(' ') && program.args.is_empty() => {
                // Show only the first word. The rest may be arguments, which may contain a secret.
                let first = program.command.split(' ').next().unwrap_or_default();
                format!("the program \"{first} …\" was not found; `command` is the name or path of an installed program, and its arguments go in `args`")
            }
            io::ErrorKind::NotFound => {
                format!("the program {:?} was not found; install it, or give its full path", program.command)
            }
            _ => format!("cannot run {:?}: {error}", program.command),
        })
    }

    /// Spawns `command` with a watchdog, which kills the child and all its descendants when the `Process` is dropped.
    pub fn spawn_with_watchdog(mut command: Command) -> io::Result<(Self, Pipes)> {
        let mark = &random_token()[..32];
        let watchdog = spawn_watchdog(mark)
            .map_err(|error| io::Error::other(format!("cannot start /bin/sh to watch over it: {error}")))?;
        command.env(MARKER_VARIABLE, mark).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            command.process_group(group_of(&watchdog).map_or(0, |group| group.as_raw_nonzero().get())).spawn()?;
        let (stdout, stderr) = child
            .stdout
            .take()
            .zip(child.stderr.take())
            .ok_or_else(|| io::Error::other("its pipes were not opened"))?;
        let stdin = child.stdin.take();
        Ok((Self { child, watchdog, kills_on_drop: false }, Pipes { stdin, stdout, stderr }))
    }

    pub fn group(&self) -> Option<i32> {
        group_of(&self.watchdog).map(|group| group.as_raw_nonzero().get())
    }

    /// Makes dropping this `Process` kill the whole group immediately, with no grace period.
    pub fn kill_on_drop(&mut self) {
        self.kills_on_drop = true;
    }

    /// Stops the watchdog, so that the processes that the child started keep running.
    pub fn release(mut self) {
        let _ = self.watchdog.start_kill();
    }

    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    pub async fn exit(&mut self) -> Option<ExitStatus> {
        self.child.wait().await.ok()
    }

    /// Stops the child and all its descendants. The caller closes the child's stdin first. `stderr_closed` completes
    /// when no process holds the child's stderr open. Behind a wrapper, that is the only sign that the real server has
    /// exited.
    pub async fn stop(mut self, stderr_closed: impl Future<Output = ()>) -> Option<ExitStatus> {
        let group = group_of(&self.watchdog);
        {
            let mut ended = std::pin::pin!(async { tokio::join!(self.child.wait(), stderr_closed) });
            if timeout(STDIN_CLOSE_GRACE, &mut ended).await.is_err() {
                group.inspect(|group| _ = kill_process_group(*group, Signal::TERM));
                let _ = timeout(SIGTERM_GRACE, ended).await;
            }
        }
        if let Some(mut watchdog_stdin) = self.watchdog.stdin.take() {
            let _ = watchdog_stdin.write_all(b"\n").await;
        }
        let _ = timeout(SIGTERM_GRACE, self.watchdog.wait()).await;
        let _ = self.child.start_kill();
        self.exit().await
    }
}

fn spawn_watchdog(mark: &str) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", WATCHDOG, "sentinel-watchdog", &format!("{MARKER_VARIABLE}={mark}")])
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

/// The group's id cannot be reused while its leader has not been waited for.
fn group_of(watchdog: &Child) -> Option<Pid> {
    Pid::from_raw(watchdog.id()?.try_into().ok()?)
}

/// Returns the exit code as a shell reports it: 128 plus the signal number for a process that was killed.
pub(crate) fn exit_code(status: ExitStatus) -> Option<i32> {
    status.code().or_else(|| status.signal().map(|signal| 128 + signal))
}
