//! Starting a process under bubblewrap, and seeing it to its end.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::OnceCell;

use super::census::{self, MAX_MEMORY, MAX_TASKS};
use super::filter::{self, JailedProcess};
use super::hidden::Hidden;
use crate::util::process::{Pipes, Process, Program, exit_code};

/// For each of a script's two streams, and so for a command's too.
const MAX_OUTPUT: usize = 1024 * 1024;
const SCRATCH_SIZE: usize = 64 * 1024 * 1024;
/// A program that an approved command leaves running may hold its output open.
const LAST_OUTPUT: Duration = Duration::from_millis(500);
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);
const CONFINE: &str = include_str!("confine.py");
const SHIM: &str = include_str!("shim.py");
/// Hands bubblewrap the filter on a descriptor of its own. Code travels in variables, which `ps` does not show.
const LAUNCH: &str = r#"exec 8<&0; printf "$FILTER" | (unset FILTER; exec "$@" 9<&0 <&8 8<&-)"#;

/// The programs that the sandbox is made of.
#[derive(Clone, Serialize)]
pub struct SandboxPrograms {
    pub bubblewrap: PathBuf,
    pub python: PathBuf,
}

impl SandboxPrograms {
    /// Finds them and tries them together. Only success is remembered, so installing one takes no restart.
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
        let on_path = |name: &str| {
            let folders = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
            let found =
                folders.into_iter().map(|folder| folder.join(name)).find(|file| file.is_absolute() && file.is_file());
            found.ok_or_else(|| format!("{name} was not found"))
        };
        let bubblewrap = on_path("bwrap")?;
        // What is on the path may be a version manager's script, which could not run in the jail.
        let mut asking = Command::new(on_path("python3")?);
        let told = asking
            .args(["-Ic", "import sys; print(sys.executable, end='')"])
            .current_dir("/")
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await;
        let python =
            told.ok().filter(|told| told.status.success()).and_then(|told| String::from_utf8(told.stdout).ok());
        let programs = Self { bubblewrap, python: python.ok_or("python3 does not run")?.into() };
        let jail = Jail { programs: programs.clone(), hidden: Hidden::now(&[]) };
        match jail.run_listed("true", Path::new("/"), &[]).await? {
            Finished { exit_code: 0, .. } => Ok(programs),
            failed => Err(format!("a trial run failed ({})", String::from_utf8_lossy(&failed.stderr).trim())),
        }
    }
}

pub(super) struct Jail {
    programs: SandboxPrograms,
    pub hidden: Hidden,
}

#[derive(Default)]
pub(super) struct Finished {
    pub exit_code: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Jail {
    pub async fn new(own_files: &[PathBuf]) -> Result<Self, String> {
        Ok(Self { programs: SandboxPrograms::find().await?.clone(), hidden: Hidden::now(own_files) })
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
        command.args([
            "--unshare-user",
            "--unshare-net",
            "--unshare-ipc",
            "--cap-drop",
            "ALL",
            "--seccomp",
            "9",
            "--ro-bind",
            "/",
            "/",
        ]);
        command.args([
            "--dev",
            "/dev",
            "--ro-bind",
            "/dev/null",
            "/dev/tty",
            "--size",
            &SCRATCH_SIZE.to_string(),
            "--tmpfs",
            "/dev/shm",
            "--remount-ro",
            "/dev",
        ]);
        if process == JailedProcess::Script {
            command.args(["--unshare-pid", "--proc", "/proc", "--remount-ro", "/proc"]);
        }
        for path in self.hidden.existing() {
            match path.is_dir() {
                true => command.args(["--perms", "0000", "--tmpfs"]).arg(path).arg("--remount-ro").arg(path),
                false => command.args(["--ro-bind", "/dev/null"]).arg(path),
            };
        }
        command.arg("--chdir").arg(folder).arg("--").arg(&self.programs.python);
        command.args([
            if process == JailedProcess::Script { "-IBu" } else { "-IBS" },
            "-Xutf8",
            "-c",
            "import os; exec(compile(os.environ['CODE'], '<sandbox>', 'exec'))",
        ]);
        command.args([MAX_MEMORY, MAX_TASKS].map(|limit| limit.to_string()));
        Ok(command)
    }

    /// The script talks to Sentinel through `channel`.
    pub async fn run_script(&self, folder: &Path, channel: Stdio, output: &mut Finished) -> Result<(), String> {
        let mut command = self.command(JailedProcess::Script, folder)?;
        command.stdin(channel);
        see_through(command, &[], true, output).await
    }

    pub async fn run_listed(&self, line: &str, folder: &Path, input: &[u8]) -> Result<Finished, String> {
        let (mut command, mut finished) = (self.command(JailedProcess::Command, folder)?, Finished::default());
        command.arg(line).stdin(Stdio::piped());
        see_through(command, input, true, &mut finished).await.map(|()| finished)
    }
}

/// Outside any jail, with the environment that a stdio server gets.
pub(super) async fn run_approved(line: &str, folder: &Path, input: &[u8]) -> Result<Finished, String> {
    let (mut command, mut finished) = (Command::new("/bin/sh"), Finished::default());
    command
        .args(["-c", "--", line])
        .current_dir(folder)
        .env_clear()
        .envs(Program::default().inherited_environment())
        .stdin(Stdio::piped());
    see_through(command, input, false, &mut finished).await.map(|()| finished)
}

/// Dropping the future kills the process and all that it started.
async fn see_through(command: Command, input: &[u8], is_jailed: bool, output: &mut Finished) -> Result<(), String> {
    let (mut process, Pipes { stdin, stdout, stderr }) =
        Process::watched(command).map_err(|error| format!("it could not be started: {error}"))?;
    if is_jailed {
        process.doom();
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
        tokio::time::sleep(LAST_OUTPUT).await;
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
            why = census::exceeded(group) => why,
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

/// An approved command is not stopped halfway for saying too much; its output is cut.
async fn collect(mut stream: impl AsyncRead + Unpin, kept: &mut Vec<u8>, is_strict: bool) -> Result<(), String> {
    while stream.read_buf(kept).await.is_ok_and(|count| count > 0) {
        let is_flood = kept.len() > MAX_OUTPUT;
        kept.truncate(if is_flood && is_strict { 4096 } else { MAX_OUTPUT });
        if is_flood && is_strict {
            return Err(format!("it passed the output limit of {MAX_OUTPUT} bytes"));
        }
    }
    Ok(())
}
