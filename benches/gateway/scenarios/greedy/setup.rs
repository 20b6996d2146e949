//! Starts the upstreams and Sentinel, and fills the ledger that some abuses read.

use std::fmt::Write as _;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rustix::process::Signal;
use tempfile::TempDir;

use super::abuses::{ALIASED_ARGUMENTS, ALIASED_DECISIONS};
use super::{payloads, quiet};
use crate::agent::Agent;
use crate::echo;
use crate::process::Process;
use crate::sentinel::{self, MCP_TOOL, key_config};

const OPEN_FILES: usize = 1024;
const MANY_TOOLS: usize = 5000;
const MANY_RULES: usize = 1000;
const LARGE_RECORDS: usize = 1000;
const FILLING_CALLERS: usize = 32;
const POLICY: &str = r#"
[approvals]
hold = "1ms"

[[limits]]
tool = "limited.*"
rate = "60/min"

[[policy.rules]]
tool = "blocked.*"
decision = "BLOCK"

[[policy.rules]]
tool = ["held.*", "reviewed.*"]
decision = "APPROVAL_REQUIRED"

[[policy.rules]]
tool = "checked.*"
when = "has(args.path)"
decision = "BLOCK"
"#;

pub struct Servers {
    pub gateway: Process,
    pub address: SocketAddr,
    log: ByteCount,
    home: TempDir,
    _upstreams: [Process; 3],
}

impl Servers {
    /// Prepares only for the abuses whose names pass `is_chosen`.
    pub async fn start(is_chosen: impl Fn(&str) -> bool, history: usize) -> Result<Self> {
        // The quiet agent has its own upstream, so that only Sentinel can delay it.
        let ((quiet_process, quiet), (busy_process, busy)) = (echo::start_http()?, echo::start_http()?);
        let (many_process, many) = echo::start_http_with(MANY_TOOLS)?;
        for (name, content) in payloads::results() {
            echo::store(busy, name, &content).await?;
        }
        // The system's temporary folder may be in memory, which would make the ledger look faster than it is.
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        fs::write(home.path().join("sentinel.toml"), config(quiet, busy, many)?)?;

        // Another process fills the ledger, so that this work does not count toward the peak memory.
        let (filler, address) = Process::listening_with_log(
            &mut sentinel::serve_command(Command::new(sentinel::binary()), home.path()),
            io::sink(),
        )?;
        if is_chosen(ALIASED_ARGUMENTS) {
            fill(address, "burner", MCP_TOOL, &payloads::record(), LARGE_RECORDS).await?;
        }
        if is_chosen(ALIASED_DECISIONS) {
            fill(address, "quiet", quiet::TOOL, "0", history).await?;
        }
        drop(filler);

        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit -Sn {OPEN_FILES} && exec "$0" "$@""#)]).arg(sentinel::binary());
        let log = ByteCount::default();
        let (gateway, address) =
            Process::listening_with_log(&mut sentinel::serve_command(shell, home.path()), log.clone())?;
        Ok(Self { gateway, address, log, home, _upstreams: [quiet_process, busy_process, many_process] })
    }

    /// Adds a server that prints without end. It comes by a reload, so that it cannot hold up the scenario's start.
    pub fn add_noisy_server(&self) -> io::Result<()> {
        let mut config = fs::OpenOptions::new().append(true).open(self.home.path().join("sentinel.toml"))?;
        io::Write::write_all(&mut config, b"[servers.noisy]\ncommand = 'yes'\n")
    }

    /// The size of the SQLite file with its write-ahead log.
    pub fn ledger_bytes(&self) -> u64 {
        let size = |name| fs::metadata(self.home.path().join("sentinel").join(name)).map_or(0, |file| file.len());
        size("sentinel.db") + size("sentinel.db-wal")
    }

    pub fn log_bytes(&self) -> u64 {
        self.log.0.load(Relaxed)
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // A Sentinel that is overwhelmed would not stop when asked. Its children end when their pipes close.
        let _ = self.gateway.signal(Signal::KILL);
    }
}

fn config(quiet: SocketAddr, busy: SocketAddr, many: SocketAddr) -> Result<String> {
    let mut config = format!("[servers.chatty]\n{}\n", echo::stdio_config()?);
    let on_busy = ["bench", "blocked", "limited", "held", "checked"].map(|name| (name, busy));
    for (name, address) in [("quiet", quiet), ("reviewed", quiet), ("many", many)].into_iter().chain(on_busy) {
        writeln!(config, "[servers.{name}]\n{}", echo::http_config(address))?;
    }
    config.extend(["quiet", "staller", "flooder", "burner"].map(|name| key_config(name, "agent")));
    config.extend([&key_config("approver", "approver"), POLICY]);
    for number in 0..MANY_RULES {
        // Half of the rules read one argument, and half read the arguments as a whole.
        let when =
            if number % 2 == 0 { format!("has(args.flag{number})") } else { format!(r#""flag{number}" in args"#) };
        writeln!(config, "[[policy.rules]]\ntool = 'many.*'\nwhen = '{when}'\ndecision = 'BLOCK'")?;
    }
    Ok(config + "[[policy.rules]]\ntool = '*'\ndecision = 'ALLOW'\n")
}

/// Records at least `calls` calls of the agent `name`, each with `data` as an argument.
async fn fill(address: SocketAddr, name: &str, tool: &str, data: &str, calls: usize) -> Result<()> {
    eprintln!("recording {calls} calls");
    let (agent, arguments) = (Agent::start(address, name).await?, format!(r#"{{"message":"recorded","data":{data}}}"#));
    let caller = async |_| {
        let mut connection = agent.connect().await?;
        for _ in 0..calls.div_ceil(FILLING_CALLERS) {
            let reply = agent.call(&mut connection, tool, &arguments).await?;
            ensure!(reply.contains(r#""text":"recorded""#), "a call to fill the ledger got {reply:.300}");
        }
        Ok(())
    };
    try_join_all((0..FILLING_CALLERS).map(caller)).await.map(drop)
}

/// Counts what is written to it, and keeps none of it.
#[derive(Clone, Default)]
struct ByteCount(Arc<AtomicU64>);

impl io::Write for ByteCount {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.fetch_add(bytes.len() as u64, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
