//! As process 1 of a container, Sentinel inherits every orphaned process. In that case it runs itself as a child, and
//! process 1 only reaps children and forwards signals.

use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

pub async fn run() -> Result<ExitCode> {
    let (mut child_exited, mut terminate) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
    let (mut interrupt, mut hangup) = (signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
    let child = Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).spawn();
    let sentinel = Pid::from_child(&child.context("cannot start itself as a child of process 1")?);
    loop {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == sentinel {
                let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                return Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from));
            }
        }
        let forwarded = tokio::select! {
            _ = child_exited.recv() => continue,
            _ = terminate.recv() => Signal::TERM,
            _ = interrupt.recv() => Signal::INT,
            _ = hangup.recv() => Signal::HUP,
        };
        let _ = kill_process(sentinel, forwarded);
    }
}
