//! Runs a stdio server in a jail, where it has only the files and hosts that its config lists.

mod hosts;
mod layout;
mod linux;
mod macos;
mod proxy;

use std::collections::BTreeSet;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_util::task::AbortOnDropHandle;

pub use hosts::HostPattern;
use layout::Layout;
pub use linux::{ENTER_JAIL, enter_jail};

use super::instances::safe_name;
use crate::ledger::{EventData, Ledger};
use crate::util::lock::Lock;
use crate::util::process::{Confinement, Program};

/// A server that makes up names must not fill the history.
const MAX_REFUSED_HOSTS: usize = 100;
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
const BYPASS_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// What lasts from one start of a confined server to the next.
pub(crate) struct Jailer {
    server: String,
    own_files: Arc<[PathBuf]>,
    ledger: Ledger,
    refused: Lock<BTreeSet<String>>,
}

/// One start of a confined server. Its proxy stops when this is dropped.
pub(super) struct Jail {
    /// What to run in place of the server's own program.
    pub program: Program,
    layout: Layout,
    _proxy: AbortOnDropHandle<()>,
}

/// What a platform makes of a layout.
struct Launch {
    /// The program that sets up the jail, and its arguments up to the server's own command.
    launcher: PathBuf,
    args: Vec<String>,
    /// These three are as the server sees them.
    home: String,
    temp: String,
    proxy_port: u16,
    listener: BoxFuture<'static, std::io::Result<tokio::net::TcpListener>>,
}

impl Jailer {
    pub fn new(server: &str, own_files: Arc<[PathBuf]>, ledger: Ledger) -> Arc<Self> {
        Arc::new(Self { server: server.into(), own_files, ledger, refused: Lock::default() })
    }

    pub(super) fn refused_hosts(&self) -> Vec<String> {
        self.refused.lock().iter().cloned().collect()
    }

    /// Each host is logged and recorded the first time that it is refused.
    async fn refuse(&self, host: String, why: &str) {
        let is_new = {
            let mut refused = self.refused.lock();
            refused.len() < MAX_REFUSED_HOSTS && refused.insert(host.clone())
        };
        if is_new {
            log::warn!("server {} was refused the host {host}: {why}", self.server);
            let event = EventData::HostRefused { server: self.server.clone(), host, detail: why.into() };
            if let Err(error) = self.ledger.record_change(Some(event), None).await {
                log::error!("the refusal is not recorded: {error}");
            }
        }
    }

    pub(super) async fn prepare(
        self: &Arc<Self>,
        program: &Program,
        confinement: &Confinement,
    ) -> Result<Jail, String> {
        let hosts = confinement.hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>()?;
        let home =
            confinement.homes.join(safe_name(&self.server)).join(confinement.caller.as_deref().unwrap_or("_shared"));
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&home);
        made.map_err(|error| format!("cannot make its home {}: {error}", home.display()))?;
        let (own, listed, own_files) = (program.clone(), confinement.clone(), self.own_files.clone());
        let layout = tokio::task::spawn_blocking(move || Layout::of(&own, &listed, &own_files));
        let layout = layout.await.map_err(|error| error.to_string())??;
        let launch =
            if cfg!(target_os = "macos") { macos::launch(&layout, &home)? } else { linux::launch(&layout, &home)? };

        let (mut program, proxy) = (program.clone(), format!("http://127.0.0.1:{}", launch.proxy_port));
        program.args.splice(..0, launch.args.into_iter().chain([layout.program.to_string_lossy().into_owned()]));
        program.command = launch.launcher.to_string_lossy().into_owned();
        layout.variables.iter().for_each(|(name, value)| _ = program.env.entry(name.clone()).or_insert(value.clone()));
        program.env.extend(PROXY_VARIABLES.map(|name| (name.into(), proxy.clone())));
        program.env.extend(
            [("HOME", launch.home), ("TMPDIR", launch.temp), ("NODE_USE_ENV_PROXY", "1".into())]
                .map(|(name, value)| (name.into(), value)),
        );
        program.env.retain(|name, _| !BYPASS_VARIABLES.contains(&&**name));
        program.private_variables.extend(BYPASS_VARIABLES.map(Into::into));
        let proxy = tokio::spawn(proxy::serve(launch.listener, hosts, self.clone()));
        Ok(Jail { program, layout, _proxy: AbortOnDropHandle::new(proxy) })
    }

    /// Adds to the reason for a server's exit what its jail may have had to do with it.
    pub(super) fn explain(&self, why: String) -> String {
        match self.refused_hosts() {
            _ if why.contains("bwrap: ") => format!("its jail could not start: {why}. {}", linux::REQUIREMENTS),
            hosts if hosts.is_empty() => why,
            hosts => format!(
                "{why}. It was refused {}; list what it needs in `confine.hosts`",
                hosts[..hosts.len().min(5)].join(", ")
            ),
        }
    }
}

impl Jail {
    /// Returns, with the reason, once the jail no longer hides what it should.
    pub async fn outdated(&self) -> String {
        if cfg!(target_os = "macos") { std::future::pending().await } else { linux::uncovered(&self.layout).await }
    }
}
