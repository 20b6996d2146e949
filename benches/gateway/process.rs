//! A server that the benchmark starts, measures and stops.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub struct Process {
    child: Child,
    /// Removed once the process has ended.
    folder: Option<TempDir>,
}

#[derive(Clone, Copy)]
pub struct Usage {
    /// User and system time of all its threads, without its children.
    pub cpu: Duration,
    /// Resident bytes.
    pub memory: u64,
}

impl Process {
    /// Starts a program that names its address on its error stream, and passes on what it writes there later.
    pub fn listening(command: &mut Command) -> Result<(Self, SocketAddr)> {
        let child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut process = Self { child, folder: None };
        let mut log = BufReader::new(process.child.stderr.take().context("it has no error stream")?);
        let mut said = String::new();
        while log.read_line(&mut said)? > 0 {
            if let Some((_, rest)) = said.split_once("listening on http://") {
                let address = rest.split_whitespace().next().unwrap_or_default().parse()?;
                std::thread::spawn(move || io::copy(&mut log, &mut io::stderr()));
                return Ok((process, address));
            }
        }
        bail!("{:?} ended before it listened:\n{said}", command.get_program())
    }

    pub fn owning(mut self, folder: TempDir) -> Self {
        self.folder = Some(folder);
        self
    }

    /// `None` on a system without Linux's `/proc`.
    pub fn usage(&self) -> Option<Usage> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).ok()?;
        // Numbered as in proc(5). The second field is the program's name, which may hold spaces.
        let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let (user_ticks, system_ticks, resident_pages) = (field(14)?, field(15)?, field(24)?);
        Some(Usage {
            cpu: Duration::from_millis((user_ticks + system_ticks) * 1000 / rustix::param::clock_ticks_per_second()),
            memory: resident_pages * rustix::param::page_size() as u64,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        let _ = self.child.wait();
    }
}
