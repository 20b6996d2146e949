//! Starts `sentinel serve` with default settings, one upstream named `bench`, and a policy of a realistic size.

use std::cell::RefCell;
use std::fmt::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result};

use crate::process::Process;

pub const TOOL: &str = "bench.echo";
pub const MCP_TOOL: &str = "bench__echo";

/// The settings that a scenario can override.
pub struct Setup {
    pub rules: usize,
    /// More tables for `sentinel.toml`.
    pub config: String,
    pub database: Option<String>,
}

impl Default for Setup {
    fn default() -> Self {
        Self { rules: 50, config: String::new(), database: None }
    }
}

impl Setup {
    pub fn start(self, server: &str) -> Result<(Process, SocketAddr)> {
        serve_on(
            &format!("[servers.bench]\n{server}\n{}{}", self.config, rules(self.rules)?),
            self.database,
            io::stderr(),
        )
    }
}

/// `server` is the body of the upstream's table in `sentinel.toml`.
pub fn start(server: &str) -> Result<(Process, SocketAddr)> {
    Setup::default().start(server)
}

/// `config` is the whole of `sentinel.toml`.
pub fn serve(config: &str) -> Result<(Process, SocketAddr)> {
    serve_on(config, None, io::stderr())
}

/// Drops the log, for a scenario that starts Sentinel many times.
pub fn serve_without_log(config: &str) -> Result<(Process, SocketAddr)> {
    serve_on(config, None, io::sink())
}

fn serve_on(
    config: &str,
    database: Option<String>,
    log: impl io::Write + Send + 'static,
) -> Result<(Process, SocketAddr)> {
    // The system's temporary folder may be in memory, which would make the ledger look faster than it is.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    fs::write(folder.path().join("sentinel.toml"), config)?;
    let mut command = serve_command(Command::new(binary()), folder.path());
    command
        .envs(database.into_iter().flat_map(|url| [("DATABASE_URL", url), ("SENTINEL_SECRET_KEY", "01".repeat(32))]));
    let (process, address) = Process::listening_with_log(&mut command, log)?;
    Ok((process.owning(folder), address))
}

thread_local! {
    static OTHER_BINARY: RefCell<Option<PathBuf>> = const { RefCell::new(None) };
}

/// Makes whatever `start` starts use another binary.
pub fn with_binary<T>(binary: &Path, start: impl FnOnce() -> T) -> T {
    OTHER_BINARY.set(Some(binary.into()));
    let started = start();
    OTHER_BINARY.set(None);
    started
}

/// The binary to measure. `SENTINEL_BENCH_BINARY` names one that was built in another way.
pub fn binary() -> PathBuf {
    let named =
        OTHER_BINARY.with_borrow(Clone::clone).or_else(|| std::env::var_os("SENTINEL_BENCH_BINARY").map(Into::into));
    // Sentinel starts in a folder of its own, where a relative path would lead nowhere.
    named.and_then(|path| std::path::absolute(path).ok()).unwrap_or_else(|| env!("CARGO_BIN_EXE_sentinel").into())
}

/// Makes `command`, which runs the binary, serve with its config and data in `home`.
pub fn serve_command(mut command: Command, home: &Path) -> Command {
    command.args(["serve", "--port", "0"]).stdout(std::process::Stdio::null());
    in_home(command, home)
}

/// The binary, as the operator of this server would run it.
pub fn command(server: &Process) -> Result<Command> {
    beside(server, &binary())
}

pub fn beside(server: &Process, program: &Path) -> Result<Command> {
    Ok(in_home(Command::new(program), server.folder().context("the server has no folder")?))
}

fn in_home(mut command: Command, home: &Path) -> Command {
    command.current_dir(home).env_clear().env("HOME", home).env("XDG_DATA_HOME", home);
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Returns the secret of the key with this name.
pub fn key(name: &str) -> String {
    format!("the-benchmark-key-of-{name}")
}

pub fn key_config(name: &str, role: &str) -> String {
    format!("[keys.{name}]\nrole = '{role}'\nsecret = '{}'\n", key(name))
}

/// Generates `count` policy rules, of which only the last matches the benchmark's calls.
fn rules(count: usize) -> Result<String> {
    let mut rules = String::new();
    for number in 1..count {
        writeln!(rules, "[[policy.rules]]\ntool = 'bench.other{number}_*'\ndecision = 'BLOCK'")?;
    }
    let condition = r#"size(args.message) < 1000 && !args.message.contains("DROP TABLE")"#;
    writeln!(rules, "[[policy.rules]]\ntool = 'bench.e*'\nwhen = '{condition}'\ndecision = 'ALLOW'")?;
    Ok(rules)
}
