//! `sentinel serve`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use sentinel_actors::internal::{Lifespan, bulk};

use super::signal::stop_signal;
use crate::config::{Config, Search, locate};
use crate::node::Node;
use crate::{allocator, http, reload};

const BACKLOG: i32 = 4096;

#[derive(clap::Args)]
pub struct Options {
    /// The address to listen on
    #[arg(long, env = "HOST", default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 picks a free one
    #[arg(long, env = "PORT", default_value_t = 8000)]
    port: u16,
    /// The number of threads that serve requests [default: one fewer than there are cores]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// Accepted for compatibility: the config always reloads
    #[arg(long)]
    reload: bool,
}

pub fn bind(host: &str, port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind((host, port))
        .with_context(|| format!("cannot listen on {host}:{port}; choose another with --host or --port"))?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

/// Returns the URL at which this machine can reach a listener.
fn local_url(scheme: &str, mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { IpAddr::from(Ipv4Addr::LOCALHOST) } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("{scheme}://{address}")
}

/// Adds what only `serve` knows or may read: where it listens, and its certificate.
fn complete(mut config: Config, local_url: &str) -> Result<Config> {
    let has_tls = local_url.starts_with("https:");
    ensure!(config.settings.tls.is_some() == has_tls, "[tls] was added or removed, which takes a restart");
    if let Some(files) = config.settings.tls.clone() {
        let certificate = files.load()?;
        config.essence.extend(certificate.cert.iter().map(hex::encode));
        config.settings.certificate = Some(certificate.into());
        config.files.extend([files.certificate, files.key]);
    }
    config.setup.public_url = Some(config.settings.public_url.get_or_insert_with(|| local_url.into()).clone());
    Ok(config)
}

pub fn log_config_path(config: Option<&Path>) {
    log::info!(
        "config: {}",
        config.map_or_else(|| "none found, so the defaults apply".into(), |path| path.display().to_string())
    );
}

pub async fn run(config: Option<PathBuf>, options: Options) -> Result<ExitCode> {
    let stop = stop_signal()?;
    bulk::enable();
    let path = locate(config, Search::Everywhere);
    log_config_path(path.as_deref());
    if path.is_none() {
        actix_web::rt::spawn(reload::warn_of_late_config());
    }
    let load = move || Config::load(path.as_deref())?.require_resolved();
    let config = load()?;
    log::info!("data: {}", config.storage.folder.display());
    config.storage.database.iter().for_each(|database| log::info!("ledger: {database}"));
    if config.setup.access.is_open {
        log::warn!(
            "SENTINEL_AUTH=none: everyone who can reach this server is an admin, and an agent can approve its own calls"
        );
    }
    let listener = bind(&options.host, options.port)?;
    let address = listener.local_addr()?;
    let scheme = if config.settings.tls.is_some() { "https" } else { "http" };
    let url = local_url(scheme, address);
    let (config, own_url) = (complete(config, &url)?, url.clone());
    let load = move || complete(load()?, &own_url);
    let console = config.settings.public_url.clone().unwrap_or_default();
    let files = reload::Loaded::of(&config);
    let node = Node::start(config, Lifespan::Long).await?;
    node.runtime.node().run_on_ledger_thread(allocator::cache_on_this_thread);
    reload::follow(node.clone(), files, load)?;
    node.runtime.node().advertise(url.clone()).await?;
    let (login_link, token) = http::LoginLink::new();
    let server = http::serve(node.clone(), login_link, listener, options.workers.map(Into::into))?;
    let (handle, serving) = (server.handle(), actix_web::rt::spawn(server));
    crate::terminal::print(&format!("Console: {}/#login={token}", if scheme == "https" { console } else { url }));
    log::info!("listening on {scheme}://{address} (MCP at /mcp, GraphQL at /graphql)");

    stop.await;
    log::info!("stopping: letting the calls in flight finish");
    // Calls run on the HTTP workers' threads, so the workers stop only after the runtime has drained.
    node.runtime.shutdown().await;
    handle.stop(true).await;
    serving.await??;
    Ok(ExitCode::SUCCESS)
}
