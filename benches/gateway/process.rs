//! A server that the benchmark starts, measures and stops.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tempfile::TempDir;

pub struct Process {
    child: Child,
    /// Removed once the process has ended.
    folder: Option<TempDir>,
    /// Whether child processes do the work, and so count toward this process's usage.
    has_workers: bool,
}

#[derive(Clone, Copy)]
pub struct Usage {
    /// User and system time of all its threads, without its children.
    pub cpu: Duration,
    /// Resident bytes.
    pub memory: u64,
}

impl Process {
    /// Starts a program that prints its address on stderr. Its later stderr output is forwarded.
    pub fn listening(command: &mut Command) -> Result<(Self, SocketAddr)> {
        Self::listening_with_log(command, io::stderr())
    }

    /// Starts a program that prints its address on stderr. Its later stderr output goes to `log`.
    pub fn listening_with_log(
        command: &mut Command,
        log: impl io::Write + Send + 'static,
    ) -> Result<(Self, SocketAddr)> {
        let (process, rest) = Self::start(command, "listening on http://", log)?;
        Ok((process, rest.split_whitespace().next().unwrap_or_default().parse()?))
    }

    /// Starts a program, and waits until it prints `marker` on stderr.
    pub fn wait_for_log(command: &mut Command, marker: &str) -> Result<Self> {
        Ok(Self::start(command, marker, io::sink())?.0)
    }

    fn start(
        command: &mut Command,
        marker: &str,
        mut forward_to: impl io::Write + Send + 'static,
    ) -> Result<(Self, String)> {
        let child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut process = Self { child, folder: None, has_workers: false };
        let mut log = BufReader::new(process.child.stderr.take().context("it has no error stream")?);
        let mut output = String::new();
        while log.read_line(&mut output)? > 0 {
            if let Some((_, rest)) = output.split_once(marker) {
                std::thread::spawn(move || io::copy(&mut log, &mut forward_to));
                return Ok((process, rest.into()));
            }
        }
        bail!("{:?} ended before it listened:\n{output}", command.get_program())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn with_workers(mut self) -> Self {
        self.has_workers = true;
        self
    }

    pub fn peak_memory(&self) -> Option<u64> {
        peak_memory(self.child.id())
    }

    /// The CPU time so far, more finely than [`Usage::cpu`], which counts in ticks of 10 ms.
    pub fn precise_cpu(&self) -> Option<Duration> {
        let nanoseconds = |thread: io::Result<fs::DirEntry>| {
            fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).ok()?;
        // Only the ticks include threads that have ended.
        Some(Duration::from_nanos(threads.filter_map(nanoseconds).sum()).max(self.usage()?.cpu))
    }

    pub fn folder(&self) -> Option<&std::path::Path> {
        self.folder.as_ref().map(TempDir::path)
    }

    /// Starts a program that logs nothing, and waits until it takes connections.
    pub fn wait_for_port(command: &mut Command, address: SocketAddr) -> Result<Self> {
        let mut process = Self { child: command.stdin(Stdio::null()).spawn()?, folder: None, has_workers: false };
        while std::net::TcpStream::connect(address).is_err() {
            if process.child.try_wait()?.is_some() {
                bail!("{:?} ended before it listened", command.get_program());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(process)
    }

    pub fn owning(mut self, folder: TempDir) -> Self {
        self.folder = Some(folder);
        self
    }

    /// `None` on a system without Linux's `/proc`.
    pub fn usage(&self) -> Option<Usage> {
        let id = self.child.id().to_string();
        let workers = if self.has_workers {
            fs::read_to_string(format!("/proc/{id}/task/{id}/children")).ok()?
        } else {
            String::new()
        };
        let add = |all: Usage, worker| {
            Self::usage_of(worker).map(|one| Usage { cpu: all.cpu + one.cpu, memory: all.memory + one.memory })
        };
        workers.split_whitespace().try_fold(Self::usage_of(&id)?, add)
    }

    fn usage_of(id: &str) -> Option<Usage> {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        // Numbered as in proc(5). The second field is the program's name, which may hold spaces.
        let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse::<u64>().ok();
        let (user_ticks, system_ticks, resident_pages) = (field(14)?, field(15)?, field(24)?);
        Some(Usage {
            cpu: Duration::from_millis((user_ticks + system_ticks) * 1000 / rustix::param::clock_ticks_per_second()),
            memory: resident_pages * rustix::param::page_size() as u64,
        })
    }
}

/// Returns a process's peak resident memory in bytes.
pub fn peak_memory(id: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// Lets this process, and those that it starts, open thousands of connections.
pub fn raise_open_file_limit() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.signal(Signal::TERM).and(self.signal(Signal::CONT));
        let _ = self.child.wait();
    }
}
