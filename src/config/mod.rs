//! Configuration. Flags override environment variables, which override the file.

mod audit_outputs;
mod builtins;
mod env_file;
mod environment;
mod expand;
mod file;
pub mod import;
mod inputs;
mod keys;
pub mod ledger;
mod limits;
mod locate;
pub mod outline;
mod private;
mod rules;
mod running;
mod runs;
mod servers;
mod sign_in;
mod source;
mod variables;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustls::sign::CertifiedKey;
use secrecy::SecretString;
use sentinel_actors::internal::{SandboxSettings, Setup, secret_file};
use sentinel_actors::{Database, Policy, SecretKey, Server};

pub use environment::variable;
pub use expand::escape;
use file::File;
pub use keys::{check_name as check_key_name, find as find_key, parse_expiry};
pub use locate::{Search, base_folder, home, locate};
pub use running::{Running, find_announced, find_running, has_hooks_on, stored_admin_key};
use sentinel_actors::internal::StdioGateway;
use sentinel_actors::internal::{Access, DATABASE_FILE, KEY_PREFIX, OIDC_PREFIX};
pub use servers::{import_problem, imported_server};
pub use sign_in::{OidcSettings, TlsFiles};
pub use source::{Source, toml_key};
pub use variables::auth_is_off;

const ADMIN_KEY_FILE: &str = "admin.key";

pub struct Config {
    pub storage: Storage,
    pub setup: Setup,
    pub settings: Settings,
    pub admin_key: SecretString,
    /// The sandbox's settings, which are read even if the sandbox is disabled.
    pub sandbox: SandboxSettings,
    /// The files that the config was read from.
    pub files: Vec<PathBuf>,
    /// What those files said that matters. A client rewrites its own files often, mostly without changing this.
    pub essence: String,
    /// The same as a tree, from which history learns what has changed.
    pub outline: serde_json::Value,
    /// The unset variables and unreadable files, as messages. Affected servers are down, and affected keys omitted.
    pub unresolved: Vec<String>,
}

/// The settings that are read only at start-up.
pub struct Storage {
    pub folder: PathBuf,
    pub database: Option<Database>,
    pub secret_key: Option<SecretKey>,
    pub flush_every_commit: bool,
    pub retain: Option<Duration>,
    pub audit_outputs: audit_outputs::AuditOutputs,
}

impl Storage {
    /// The data folder, and the database if it is a file.
    pub fn files(&self) -> Vec<PathBuf> {
        [Some(&*self.folder), self.database.as_ref().and_then(Database::file)]
            .into_iter()
            .flatten()
            .map(Into::into)
            .collect()
    }

    /// Where the ledger is, without any password.
    pub fn ledger_place(&self) -> String {
        self.database
            .as_ref()
            .map_or_else(|| self.folder.join(DATABASE_FILE).display().to_string(), Database::to_string)
    }
}

/// The settings that the front ends read.
pub struct Settings {
    /// How long an MCP call waits for a person before it answers that it is pending.
    pub hold: Duration,
    pub max_message_size: usize,
    pub tools_by_search: bool,
    /// Whether the tool that awaits a held call is listed. It is not when Sentinel stands in for a single server, whose
    /// tools must be the only ones.
    pub lists_await_tool: bool,
    pub cors_origins: Vec<String>,
    /// Without a final slash. `serve` fills in where it listens if the config has none.
    pub public_url: Option<String>,
    pub oidc: Option<Arc<OidcSettings>>,
    pub tls: Option<TlsFiles>,
    /// The content of those files. Only `serve` reads them.
    pub certificate: Option<Arc<CertifiedKey>>,
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        Self::load_with(path, &[])
    }

    /// Loads the config, and adds the servers in `found` as if they were imported.
    pub fn load_with(path: Option<&Path>, found: &[import::Entry]) -> Result<Self> {
        let source = path.map_or_else(|| Ok(Source::empty()), Source::read)?;
        let file: File = source.parse_toml()?;
        let mut unresolved = Vec::new();
        let mut setup = Setup { hidden: path.into_iter().map(Path::to_owned).collect(), ..Setup::default() };
        let (imported, client_files) = servers::imported(&source, &file)?;
        setup.servers = servers::all(&source, &file, &imported, &mut unresolved)?;
        setup.hidden.extend(client_files);
        setup.inputs = inputs::files(&source, &imported);
        setup.inputs.extend(found.iter().map(|entry| entry.file.clone()));
        servers::add_imported(&mut setup.servers, found.iter().cloned());
        let search_path =
            file.search_path.iter().map(|written| expand::path(&source, written)).collect::<Result<Vec<_>>>()?;
        let folder = ledger::folder(&source, &file)?;
        setup.servers =
            setup.servers.into_iter().map(|server| server.search_path(&search_path).data_folder(&folder)).collect();
        let has_no_servers = found.is_empty() && file.servers.is_empty() && file.import.is_empty();
        variables::add_backend(&mut setup, builtins::files(&source, &file)?, has_no_servers)?;
        setup.policy = rules::policy(&source, &file, variables::prefix_rules(setup.stdio_gateway.as_ref())?)?;
        setup.servers.extend(builtins::others(&source, &file)?);
        setup.limits = limits::limits(&source, &file.limits)?;
        setup.polls = limits::poll_settings(&file.polls);
        setup.runs = runs::settings(&source, &file, &mut unresolved)?;
        setup.max_held = file.approvals.max_pending.unwrap_or(setup.max_held);
        setup.approvals_expire = file.approvals.expire.map_or(setup.approvals_expire, |expire| expire.0);
        setup.hold = file.approvals.hold.map_or(setup.hold, |hold| hold.0);
        setup.max_grant = file.approvals.max_grant.map_or(setup.max_grant, |longest| longest.0);
        setup.max_message_size = file.mcp.max_message_size.map_or(setup.max_message_size, |size| size.0);
        setup.startup_wait = file.mcp.startup_wait.map_or(setup.startup_wait, |span| span.0);
        setup.registrable_hosts = file.registration.allow_hosts.clone();

        let named_keys = file.keys.as_ref().map(|named| keys::named(&source, named, &mut unresolved)).transpose()?;
        setup.public_url = sign_in::public_url(&source, file.public_url.as_ref(), &mut unresolved)?;
        let audit_outputs =
            audit_outputs::AuditOutputs::read(&source, &file, setup.public_url.as_deref(), &mut unresolved)?;
        let storage = Storage {
            folder,
            database: ledger::database(&source, &file)?,
            secret_key: environment::parsed("SENTINEL_SECRET_KEY")?,
            flush_every_commit: file.ledger.durability == file::Durability::Full,
            // A node that skipped a sink cannot tell which records that sink still needs, so it must not prune.
            retain: file.ledger.retain.map(|span| span.0).filter(|_| !audit_outputs.has_skipped_sink(&file.audit)),
            audit_outputs,
        };
        let admin_key = match variable("SENTINEL_ADMIN_KEY") {
            Some(key) => key.trim().into(),
            None => secret_file(&storage.folder.join(ADMIN_KEY_FILE), KEY_PREFIX).context("there is no admin key")?,
        };
        if let Some(gateway) = &mut setup.stdio_gateway {
            gateway.private_variables = private::variables(&file, named_keys.as_deref().unwrap_or_default());
        }
        setup.access = Access::new(&admin_key, named_keys, variables::auth_is_off()?);
        if let Some(oidc) = &file.auth.oidc {
            if let Some(name) =
                file.keys.iter().flatten().map(|(name, _)| name).find(|name| name.get_ref().starts_with(OIDC_PREFIX))
            {
                return Err(source.error_at(
                    name.span(),
                    format!("names that start with {OIDC_PREFIX} are for those who sign in; rename the key"),
                ));
            }
            setup.access = setup.access.with_tokens(oidc.roles.get_ref().clone());
        }
        let tls = file.tls.as_ref().map(|tls| tls.files(&source)).transpose()?;
        setup.other_data.extend(tls.iter().map(|tls| tls.key.clone()));
        setup.inputs.extend(tls.iter().map(|tls| tls.certificate.clone()));
        let settings = Settings {
            hold: setup.hold,
            max_message_size: setup.max_message_size,
            tools_by_search: file.mcp.tools == file::ToolListing::Search,
            lists_await_tool: true,
            public_url: setup.public_url.clone(),
            oidc: file
                .auth
                .oidc
                .as_ref()
                .map(|oidc| oidc.settings(&source, &mut unresolved).map(Arc::new))
                .transpose()?,
            tls,
            certificate: None,
            cors_origins: environment::list("CORS_ORIGINS")
                .iter()
                .map(|origin| origin.trim_end_matches('/').to_owned())
                .collect(),
        };
        let files = setup.hidden.clone();
        setup.hidden.extend(storage.audit_outputs.file());
        let enabled = imported.iter().filter(|entry| entry.is_enabled);
        let essence = enabled
            .map(|entry| entry.to_toml().unwrap_or_else(|why| why))
            .fold(source.text.clone(), |all, next| all + &next);
        Ok(Self {
            essence,
            outline: outline::of(&source, &imported),
            files,
            storage,
            setup,
            settings,
            admin_key,
            sandbox: builtins::sandbox(&source, &file)?,
            unresolved,
        })
    }

    /// Replaces all servers with `server`, and keeps the rules, keys and ledger.
    pub fn only(mut self, server: Server) -> Self {
        (self.setup.servers, self.setup.stdio_gateway, self.setup.takes_registered) = (vec![server], None, false);
        self.setup.policy.forget_tests();
        (self.settings.tools_by_search, self.settings.lists_await_tool) = (false, false);
        self
    }

    /// Fails if anything is unresolved, so that `serve` does not start half configured. Other commands skip this check,
    /// because another shell or a desktop client may lack the variables.
    pub fn require_resolved(self) -> Result<Self> {
        if !self.unresolved.is_empty() {
            bail!("{}", self.unresolved.join("\n"));
        }
        Ok(self)
    }
}

/// Returns the policy that would be in force with this config file.
pub fn policy_of(path: &Path) -> Result<Policy> {
    let (source, mut setup) = (Source::read(path)?, Setup::default());
    variables::add_backend(&mut setup, builtins::Files::Off, false)?;
    rules::policy(&source, &source.parse_toml()?, variables::prefix_rules(setup.stdio_gateway.as_ref())?)
}

/// The tool runner's command and its bound on a message. It reads no other settings, and has no data folder.
pub fn tool_runner(path: Option<&Path>) -> Result<(StdioGateway, usize)> {
    let source = path.map_or_else(|| Ok(Source::empty()), Source::read)?;
    let file: File = source.parse_toml()?;
    let keys = file.keys.as_ref().map(|named| keys::named(&source, named, &mut Vec::new())).transpose()?;
    let private_variables = private::variables(&file, keys.as_deref().unwrap_or_default());
    let max_message_size = file.mcp.max_message_size.map_or(sentinel_actors::mcp::MAX_MESSAGE_SIZE, |size| size.0);
    Ok((StdioGateway { private_variables, ..variables::stdio_gateway()? }, max_message_size))
}
