//! Starts `sentinel serve` with default settings, one upstream named `bench`, and a policy of a realistic size.

use std::fmt::Write;
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;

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
        serve_on(&format!("[servers.bench]\n{server}\n{}{}", self.config, rules(self.rules)?), self.database)
    }
}

/// `server` is the body of the upstream's table in `sentinel.toml`.
pub fn start(server: &str) -> Result<(Process, SocketAddr)> {
    Setup::default().start(server)
}

/// `config` is the whole of `sentinel.toml`.
pub fn serve(config: &str) -> Result<(Process, SocketAddr)> {
    serve_on(config, None)
}

fn serve_on(config: &str, database: Option<String>) -> Result<(Process, SocketAddr)> {
    // The system's temporary folder may be in memory, which would make the ledger look faster than it is.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    fs::write(folder.path().join("sentinel.toml"), config)?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_sentinel"));
    command.args(["serve", "--port", "0"]).current_dir(folder.path());
    command.env_clear().env("HOME", folder.path()).env("XDG_DATA_HOME", folder.path());
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.envs(database.map(|url| ("DATABASE_URL", url))).stdout(std::process::Stdio::null());
    let (process, address) = Process::listening(&mut command)?;
    Ok((process.owning(folder), address))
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
