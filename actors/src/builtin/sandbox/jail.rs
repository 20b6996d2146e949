//! Starts a process under bubblewrap and waits for it to finish.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::group_limits::{self, MAX_MEMORY_BYTES, MAX_TASKS};
use crate::util::jail::filter::{self, JailedProcess};
use crate::util::jail::{self, HiddenPaths};
use crate::util::process::{Pipes, Process, Program, exit_code};

/// The limit on each of stdout and stderr, for both scripts and commands.
const MAX_OUTPUT_BYTES: usize = 1024 * 1024;
const SCRATCH_BYTES: usize = 64 * 1024 * 1024;
/// How long to keep reading after exit. A program that an approved command leaves running may hold the pipes open.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
const CONFINE: &str = include_str!("confine.py");
const SHIM: &str = include_str!("shim.py");
/// Passes the seccomp filter to bubblewrap on its own file descriptor. Code is passed in environment variables, which
/// `ps` does not show.
const LAUNCH: &str = r#"exec 8<&0; printf "$FILTER" | (unset FILTER; exec "$@" 9<&0 <&8 8<&-)"#;

/// The external programs that the sandbox needs.
#[derive(Clone, Serialize)]
pub struct SandboxPrograms {
    pub bubblewrap: PathBuf,
    pub python: PathBuf,
}

impl SandboxPrograms {
    /// Finds the programs and tests them together. Only success is cached, so installing one needs no restart.
    pub async fn find() -> Result<&'static Self, String> {
        static FOUND: OnceCell<SandboxPrograms> = OnceCell::const_new();
        let probe = async || {
            tokio::time::timeout(PROBE_TIMEOUT, Self::probe()).await.unwrap_or_else(|_| Err("a trial run hung".into()))
        };
        FOUND.get_or_try_init(probe).await.map_err(|why| {
            format!("The sandbox is not available: {why}. It needs Linux with user namespaces, bubblewrap 0.8 or later, and Python 3.8 or later (apt install bubblewrap python3)")
        })
    }

    async fn probe() -> Result<Self, String> {
        let bubblewrap = jail::find_program("bwrap")?;
        // The `python3` on the path may be a version manager's wrapper script, which could not run in the jail.
        let mut query = Command::new(jail::find_program("python3")?);
        let output = query
            .args(["-Ic", "import sys; print(sys.executable, end='')"])
            .current_dir("/")
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await;
        let python = output
            .ok()
            .filter(|output| output.status.success())
            .and_then(|output| String::from_utf8(output.stdout).ok());
        let programs = Self { bubblewrap, python: python.ok_or("python3 does not run")?.into() };
        let jail = Jail { programs: programs.clone(), hidden: HiddenPaths::collect(&[]) };
        match jail.run_listed("true", Path::new("/"), &[]).await? {
            ProcessOutput { exit_code: 0, .. } => Ok(programs),
            failed => Err(format!("a trial run failed ({})", String::from_utf8_lossy(&failed.stderr).trim())),
        }
    }
}

pub(super) struct Jail {
    programs: SandboxPrograms,
    pub hidden: HiddenPaths,
}

#[derive(Default)]
pub(super) struct ProcessOutput {
    pub exit_code: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Jail {
    pub async fn new(own_files: &[PathBuf]) -> Result<Self, String> {
        Ok(Self { programs: SandboxPrograms::find().await?.clone(), hidden: HiddenPaths::collect(own_files) })
    }

    pub fn starting_folder(&self) -> PathBuf {
        std::env::current_dir().ok().filter(|folder| !self.hidden.covers(folder)).unwrap_or_else(|| "/".into())
    }

    fn command(&self, process: JailedProcess, folder: &Path) -> Result<Command, String> {
        let filter: String = filter::compile(process)?.iter().map(|byte| format!("\\{byte:03o}")).collect();
        let code = if process == JailedProcess::Script { format!("{CONFINE}\n{SHIM}") } else { CONFINE.into() };
        let mut command = Command::new("/bin/sh");
        command
            .env_clear()
            .env("FILTER", filter)
            .env("CODE", code)
            .args(["-c", LAUNCH, "sentinel-sandbox"])
            .arg(&self.programs.bubblewrap);
        command.args(jail::ISOLATION).args(["--seccomp", "9", "--ro-bind", "/", "/"]);
        command.args([
            "--dev",
            "/dev",
            "--ro-bind",
            "/dev/null",
            "/dev/tty",
            "--size",
            &SCRATCH_BYTES.to_string(),
            "--tmpfs",
            "/dev/shm",
            "--remount-ro",
            "/dev",
        ]);
        if process == JailedProcess::Script {
            command.args(["--unshare-pid", "--proc", "/proc", "--remount-ro", "/proc"]);
        }
        command.args(self.hidden.existing().flat_map(|path| jail::hiding(path)));
        command.arg("--chdir").arg(folder).arg("--").arg(&self.programs.python);
        command.args([
            if process == JailedProcess::Script { "-IBu" } else { "-IBS" },
            "-Xutf8",
            "-c",
            "import os; exec(compile(os.environ['CODE'], '<sandbox>', 'exec'))",
        ]);
        command.args([MAX_MEMORY_BYTES, MAX_TASKS].map(|limit| limit.to_string()));
        Ok(command)
    }

    /// The script talks to Sentinel through `channel`.
    pub async fn run_script(&self, folder: &Path, channel: Stdio, output: &mut ProcessOutput) -> Result<(), String> {
        let mut command = self.command(JailedProcess::Script, folder)?;
        command.stdin(channel);
        run_to_completion(command, &[], true, output).await
    }

    pub async fn run_listed(&self, line: &str, folder: &Path, input: &[u8]) -> Result<ProcessOutput, String> {
        let (mut command, mut finished) = (self.command(JailedProcess::Command, folder)?, ProcessOutput::default());
        command.arg(line).stdin(Stdio::piped());
        run_to_completion(command, input, true, &mut finished).await.map(|()| finished)
    }
}

/// Runs an approved command outside the jail, with the environment that a stdio server gets.
pub(super) async fn run_approved(line: &str, folder: &Path, input: &[u8]) -> Result<ProcessOutput, String> {
    let (mut command, mut finished) = (Command::new("/bin/sh"), ProcessOutput::default());
    command
        .args(["-c", "--", line])
        .current_dir(folder)
        .env_clear()
        .envs(Program::default().inherited_environment())
        .stdin(Stdio::piped());
    run_to_completion(command, input, false, &mut finished).await.map(|()| finished)
}

/// Runs the command and collects its output. Dropping the future kills the process and all its descendants.
async fn run_to_completion(
    command: Command,
    input: &[u8],
    is_jailed: bool,
    output: &mut ProcessOutput,
) -> Result<(), String> {
    let (mut process, Pipes { stdin, stdout, stderr }) =
        Process::spawn_with_watchdog(command).map_err(|error| format!("it could not be started: {error}"))?;
    if is_jailed {
        process.kill_on_drop();
    }
    let group = process.group().filter(|_| is_jailed);
    let feeding = async {
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input).await;
        }
        std::future::pending().await
    };
    let reading = async {
        tokio::try_join!(collect(stdout, &mut output.stdout, is_jailed), collect(stderr, &mut output.stderr, is_jailed))
    };
    let ended = async {
        process.exit().await;
        tokio::time::sleep(OUTPUT_DRAIN_TIMEOUT).await;
    };
    let working = async {
        tokio::select! {
            read = reading => read.map(drop)?,
            () = ended => {}
        }
        Ok::<_, String>(())
    };
    let mut limits = std::pin::pin!(async {
        tokio::select! {
            why = group_limits::exceeded(group) => why,
            never = feeding => never,
        }
    });
    tokio::select! {
        worked = working => worked?,
        why = &mut limits => return Err(why),
    }
    output.exit_code = tokio::select! {
        status = process.exit() => status.and_then(exit_code).unwrap_or(-1),
        why = limits => return Err(why),
    };
    if !is_jailed {
        process.release();
    }
    Ok(())
}

/// Reads a stream into `kept`. Exceeding the output limit is an error if `is_strict`. Otherwise the output is
/// truncated, so that an approved command is not stopped halfway.
async fn collect(mut stream: impl AsyncRead + Unpin, kept: &mut Vec<u8>, is_strict: bool) -> Result<(), String> {
    while stream.read_buf(kept).await.is_ok_and(|count| count > 0) {
        let is_over_limit = kept.len() > MAX_OUTPUT_BYTES;
        kept.truncate(if is_over_limit && is_strict { 4096 } else { MAX_OUTPUT_BYTES });
        if is_over_limit && is_strict {
            return Err(format!("it passed the output limit of {MAX_OUTPUT_BYTES} bytes"));
        }
    }
    Ok(())
}
