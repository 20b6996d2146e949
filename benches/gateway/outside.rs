//! Starts the external programs that the benchmark uses: nginx and another gateway to compare with, and PostgreSQL.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::process::Process;

const PEER: &str = "mcp-proxy";
const NOBODY: u32 = 65534;

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// Starts nginx as a plain reverse proxy, with two workers, upstream keep-alive and no access log.
pub fn nginx(upstream: SocketAddr) -> Result<(Process, SocketAddr)> {
    let (folder, address) = (tempfile::tempdir()?, free_address()?);
    let temporary: String =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};")).concat();
    let config = format!(
        "daemon off; worker_processes 2; pid nginx.pid; error_log stderr notice; events {{ worker_connections 4096; }}
        http {{ access_log off; keepalive_requests 100000000; {temporary}
            upstream echo {{ server {upstream}; keepalive 64; keepalive_requests 100000000; }}
            server {{ listen {address} reuseport;
                location / {{ proxy_pass http://echo; proxy_http_version 1.1; proxy_set_header Connection ''; }} }} }}"
    );
    fs::write(folder.path().join("nginx.conf"), config)?;
    let mut command = Command::new(if Path::new("/usr/sbin/nginx").exists() { "/usr/sbin/nginx" } else { "nginx" });
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
    let process = Process::wait_for_log(&mut command, "start worker processes").context("is nginx installed?")?;
    Ok((process.with_workers().owning(folder), address))
}

pub fn has_peer() -> bool {
    Command::new(PEER).arg("--help").output().is_ok()
}

/// Starts the peer with no policy and no record. `backend` says how its one server, `bench`, is reached.
pub fn peer(backend: &str) -> Result<(Process, SocketAddr)> {
    let (folder, address) = (tempfile::tempdir()?, free_address()?);
    // At its usual level it logs every call, which would make the comparison unfair.
    let config = format!(
        "[proxy]\nname = 'peer'\nseparator = '__'\nlisten = {{ host = '127.0.0.1', port = {} }}\n\
         [observability]\nlog_level = 'error'\n[[backends]]\nname = 'bench'\n{backend}\n",
        address.port()
    );
    fs::write(folder.path().join("proxy.toml"), config)?;
    let process =
        Process::wait_for_port(Command::new(PEER).args(["--config", "proxy.toml"]).current_dir(folder.path()), address);
    let process = process.context("install it with `cargo install --locked --no-default-features mcp-proxy@0.6.0`")?;
    Ok((process.owning(folder), address))
}

/// Starts a PostgreSQL server with default settings, and returns it with its URL.
pub fn postgres() -> Result<(Process, String)> {
    let (folder, port) = (tempfile::tempdir()?, free_address()?.port());
    // Debian keeps the server's programs off the PATH, and the server refuses to run as root.
    let programs: PathBuf = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|version| version.path().join("bin"))
        .max()
        .unwrap_or_default();
    let owner = rustix::process::geteuid().is_root().then_some(NOBODY);
    std::os::unix::fs::chown(folder.path(), owner, owner)?;
    let command = |program| {
        let mut command = Command::new(programs.join(program));
        owner.inspect(|owner| _ = command.uid(*owner).gid(*owner));
        command.current_dir(folder.path()).args(["-D", "data"]).stdout(Stdio::null());
        command
    };
    ensure!(
        command("initdb").args(["-A", "trust", "-U", "bench"]).status().context("is PostgreSQL installed?")?.success(),
        "initdb failed"
    );
    let process = Process::wait_for_log(
        command("postgres").args(["-p", &port.to_string(), "-h", "127.0.0.1", "-k", ""]),
        "ready to accept connections",
    )?;
    Ok((process.owning(folder), format!("postgres://bench@127.0.0.1:{port}/postgres")))
}
