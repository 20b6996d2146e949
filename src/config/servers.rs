//! `[servers]`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
use sentinel_actors::Server;
use sentinel_actors::internal::{CALLER_NAME, Confinement, HostPattern, InstanceSettings, OneOrMany, Sharing};
use sentinel_actors::net::Endpoint;
use toml::Spanned;

use super::expand::{self, ExpandError};
use super::file::{ConfineTable, File, Scalar, ServerTable, Transport};
use super::import::{self, Entry};
use super::source::Source;

/// The default of `max_instances` where each is only a connection, and not a process.
const MAX_ACCOUNTS_IN_USE: usize = 1024;

/// The entries of the files that `import` names, and the files that they depend on.
pub fn imported(source: &Source, file: &File) -> Result<(Vec<Entry>, Vec<PathBuf>)> {
    let paths = file.import.iter().map(|written| expand::path(source, written)).collect::<Result<Vec<_>>>()?;
    let (mut entries, mut files) = (Vec::new(), Vec::new());
    for (written, path) in file.import.iter().zip(&paths) {
        let found = import::read(path, &paths, Some(&source.path))
            .map_err(|problem| source.error_at(written.span(), format!("{problem:#}")))?;
        entries.extend(found.entries);
        files.extend(found.files);
    }
    Ok((entries, files))
}

/// Builds the enabled servers: those of `[servers]`, and then the imported ones. The order decides the winner when two
/// offer the same name.
pub fn all(source: &Source, file: &File, imported: &[Entry], unresolved: &mut Vec<String>) -> Result<Vec<Server>> {
    // A table without a command or a URL adds its keys to the imported entry of that name. Any other replaces it.
    let adjusts = |name: &str, table: &ServerTable| {
        table.command.is_none() && table.url.is_none() && imported.iter().any(|entry| entry.name == name)
    };
    let mut servers =
        configured(source, file.servers.iter().filter(|(name, table)| !adjusts(name.get_ref(), table)), unresolved)?;
    let written: toml::Table = source.parse_toml()?;
    for entry in imported.iter().filter(|entry| entry.is_enabled) {
        let entry = match file.servers.iter().find(|(name, _)| *name.get_ref() == entry.name) {
            Some((_, table)) if table.enabled == Some(false) || !adjusts(&entry.name, table) => continue,
            Some(_) => {
                let own = written.get("servers").and_then(|servers| servers.get(&entry.name)?.as_table());
                own.into_iter().fold(entry.clone(), |entry, own| entry.adjusted(&source.path, own))
            }
            None => entry.clone(),
        };
        add_imported(&mut servers, [entry].into_iter());
    }
    Ok(servers)
}

fn configured<'a>(
    source: &Source,
    tables: impl Iterator<Item = (&'a Spanned<String>, &'a ServerTable)>,
    unresolved: &mut Vec<String>,
) -> Result<Vec<Server>> {
    let mut tables: Vec<_> = tables.filter(|(_, table)| table.enabled != Some(false)).collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    let server = |(name, table): (&Spanned<String>, &ServerTable)| {
        let mut reader = Reader { source, name, unset: Vec::new() };
        let server = reader.server(table)?;
        let root =
            table.root.as_ref().map(|root| source.resolve(&reader.expand(root.span(), root.get_ref())?)).transpose()?;
        let server =
            if reader.unset.is_empty() { server } else { Server::broken(name.get_ref(), reader.unset.join("; ")) };
        unresolved.append(&mut reader.unset);
        Ok(with_options(root.into_iter().fold(server, Server::root), table))
    };
    tables.into_iter().map(server).collect()
}

/// Of two imported servers with one name, the first is kept.
pub fn add_imported(servers: &mut Vec<Server>, entries: impl Iterator<Item = Entry>) {
    for entry in entries.filter(|entry| entry.is_enabled) {
        if servers.iter().all(|known| known.name() != entry.name) {
            servers.push(imported_server(&entry));
        }
    }
}

/// Builds an imported server. A bad entry gives a broken server instead of failing the whole config.
pub fn imported_server(entry: &Entry) -> Server {
    read_imported(entry).unwrap_or_else(|why| Server::broken(&entry.name, why))
}

pub fn import_problem(entry: &Entry) -> Option<String> {
    read_imported(entry).err()
}

fn read_imported(entry: &Entry) -> Result<Server, String> {
    let text = entry.to_toml().map_err(|why| format!("{}: server {}: {why}", entry.file.display(), entry.name))?;
    let (source, mut unresolved) = (Source { path: entry.file.clone(), text, is_derived: true }, Vec::new());
    let servers = source
        .parse_toml()
        .and_then(|file: File| configured(&source, file.servers.iter(), &mut unresolved))
        .map_err(|error| format!("{error:#}"))?;
    servers.into_iter().next().filter(|_| unresolved.is_empty()).ok_or_else(|| unresolved.join("; "))
}

struct Reader<'a> {
    source: &'a Source,
    name: &'a Spanned<String>,
    unset: Vec<String>,
}

impl Reader<'_> {
    fn error(&self, span: Range<usize>, problem: impl std::fmt::Display) -> anyhow::Error {
        self.source.error_at(span, format!("server {}: {problem}", self.name.get_ref()))
    }

    fn expand(&mut self, span: Range<usize>, text: &str) -> Result<String> {
        self.expand_for(None, span, text)
    }

    /// `caller` is what `${caller:name}` becomes, where that is allowed.
    fn expand_for(&mut self, caller: Option<&str>, span: Range<usize>, text: &str) -> Result<String> {
        let lookup =
            |name: &str| if name == expand::CALLER { caller.map(Into::into) } else { std::env::var(name).ok() };
        match expand::expand(text, lookup) {
            Ok(expanded) => return Ok(expanded),
            Err(problem @ (ExpandError::Unset(_) | ExpandError::Unreadable(_))) => {
                self.unset.push(self.error(span, problem).to_string())
            }
            Err(problem) => return Err(self.error(span, problem)),
        }
        Ok(String::new())
    }

    /// Expands `env` or `headers`.
    fn pairs(
        &mut self,
        caller: Option<&str>,
        written: &BTreeMap<String, Spanned<Scalar>>,
    ) -> Result<Vec<(String, String)>> {
        let mut pairs = Vec::new();
        for (name, value) in written {
            let value = match expand::optional_variable(&value.get_ref().0) {
                Some(optional) => super::environment::variable(optional),
                None => Some(self.expand_for(caller, value.span(), &value.get_ref().0)?),
            };
            pairs.extend(value.map(|value| (name.clone(), value)));
        }
        Ok(pairs)
    }

    fn server(&mut self, table: &ServerTable) -> Result<Server> {
        let has_process_keys =
            !table.args.is_empty() || !table.env.is_empty() || table.cwd.is_some() || table.env_file.is_some();
        let has_http_keys = !table.headers.is_empty() || table.transport.is_some() || table.oauth.is_some();
        let is_zero = [table.timeout, table.startup_timeout, table.health_interval, table.idle_timeout]
            .iter()
            .flatten()
            .any(|span| span.0.is_zero());
        let problem = match (&table.command, &table.url) {
            _ if self.name.get_ref().is_empty() || self.name.get_ref().contains(char::is_control) => {
                "its name is not usable"
            }
            _ if is_zero => "its time limits must be longer than zero",
            _ if sharing(table) == Sharing::Shared
                && (table.idle_timeout.is_some() || table.max_instances.is_some()) =>
            {
                "`idle_timeout` and `max_instances` go with instances = \"per-principal\" or \"per-session\""
            }
            (None, Some(_)) if table.confine.is_some() => {
                "`confine` goes with `command`; Sentinel cannot confine a server that it does not start"
            }
            (Some(command), None) if !has_http_keys => return self.child(command, table),
            (None, Some(url)) if !has_process_keys => return self.remote(url, table),
            (Some(_), None) => "`headers`, `transport` and `oauth` go with `url`, not with `command`",
            (None, Some(_)) => "`args`, `env` and `cwd` go with `command`, not with `url`",
            _ => "give it either `command` or `url`",
        };
        Err(self.error(self.name.span(), problem))
    }

    fn child(&mut self, command: &Spanned<String>, table: &ServerTable) -> Result<Server> {
        let mut program = self.expand(command.span(), command.get_ref())?;
        if program.contains('/') {
            program = self.source.resolve(&program)?.to_string_lossy().into_owned();
        }
        let caller = (table.instances != Sharing::Shared).then_some(CALLER_NAME);
        let args = table
            .args
            .iter()
            .map(|word| self.expand_for(caller, word.span(), &word.get_ref().0))
            .collect::<Result<Vec<_>>>()?;
        let folder = table
            .cwd
            .as_ref()
            .map_or(Ok(".".into()), |folder| self.expand_for(caller, folder.span(), folder.get_ref()))?;
        let server = Server::stdio(self.name.get_ref(), program, args).cwd(self.source.resolve(&folder)?);
        let server = table
            .confine
            .as_ref()
            .map(|table| self.confinement(caller, table))
            .transpose()?
            .into_iter()
            .fold(server, Server::confined);
        let from_file = table.env_file.as_ref().map(|file| self.env_file(file)).transpose()?.unwrap_or_default();
        let variables = from_file.into_iter().chain(self.pairs(caller, &table.env)?);
        Ok(variables.fold(server, |server, (name, value)| server.env(name, value)))
    }

    fn confinement(&mut self, caller: Option<&str>, table: &ConfineTable) -> Result<Confinement> {
        let mut expanded = |written: &Option<Spanned<OneOrMany>>| {
            let entries = written.iter().flat_map(|list| list.get_ref().0.iter().map(|text| (list.span(), text)));
            entries
                .map(|(span, text)| Ok((span.clone(), self.expand_for(caller, span, text.trim())?)))
                .collect::<Result<Vec<_>>>()
        };
        let (read, write, hosts) = (expanded(&table.read)?, expanded(&table.write)?, expanded(&table.hosts)?);
        // An unset variable leaves its entry empty, and has put the server down already.
        let wrong = hosts.iter().find_map(|(span, host)| Some((span, host.parse::<HostPattern>().err()?)));
        let empty = read
            .iter()
            .chain(&write)
            .find(|(_, path)| path.is_empty())
            .map(|(span, _)| (span, "a path is empty".into()));
        if let Some((span, problem)) = wrong.or(empty).filter(|_| self.unset.is_empty()) {
            return Err(self.error(span.clone(), problem));
        }
        let paths =
            |list: Vec<(_, String)>| list.iter().map(|(_, path)| self.source.resolve(path)).collect::<Result<_>>();
        let hosts = hosts.into_iter().map(|(_, host)| host).collect();
        Ok(Confinement { read: paths(read)?, write: paths(write)?, hosts, ..Confinement::default() })
    }

    fn env_file(&mut self, written: &Spanned<String>) -> Result<Vec<(String, String)>> {
        let path = self.source.resolve(&self.expand(written.span(), written.get_ref())?)?;
        Ok(Source::read(&path).and_then(|file| super::env_file::parse(&file)).unwrap_or_else(|problem| {
            self.unset.push(self.error(written.span(), format!("{problem:#}")).to_string());
            Vec::new()
        }))
    }

    fn remote(&mut self, written: &Spanned<String>, table: &ServerTable) -> Result<Server> {
        let url = self.expand(written.span(), written.get_ref())?;
        let headers = self.pairs(None, &table.headers)?;
        if self.unset.is_empty() {
            Endpoint::new(&url, headers.iter().map(|(name, value)| (&**name, &**value)))
                .map_err(|problem| self.error(written.span(), problem))?;
        }
        let mut oauth = None;
        if let Some(written) = &table.oauth {
            let settings = oauth.insert(written.get_ref().settings(|span, text| self.expand(span, text))?);
            if headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
                return Err(
                    self.error(written.span(), "its Authorization header turns OAuth off; remove that or `oauth`")
                );
            }
            if self.unset.is_empty() {
                settings.check().map_err(|problem| self.error(written.span(), problem))?;
            }
        }
        let server = headers
            .into_iter()
            .fold(Server::http(self.name.get_ref(), url), |server, (name, value)| server.header(name, value));
        let server = oauth.into_iter().fold(server, Server::oauth);
        Ok(if table.transport == Some(Transport::Sse) { server.over_sse() } else { server })
    }
}

fn has_own_accounts(table: &ServerTable) -> bool {
    table.oauth.as_ref().is_some_and(|oauth| oauth.get_ref().is_per_principal())
}

/// Principals who have accounts of their own never share a connection.
fn sharing(table: &ServerTable) -> Sharing {
    if table.instances == Sharing::Shared && has_own_accounts(table) { Sharing::PerPrincipal } else { table.instances }
}

fn with_options(server: Server, table: &ServerTable) -> Server {
    let server = table.prefix.iter().fold(server, |server, prefix| server.prefix(prefix));
    let server = table.protocol.into_iter().fold(server, Server::revision);
    let server = table.timeout.iter().fold(server, |server, span| server.timeout(span.0));
    let server = table.startup_timeout.iter().fold(server, |server, span| server.startup_timeout(span.0));
    let server = table.health_interval.iter().fold(server, |server, span| server.health_interval(span.0));
    let server = table.max_in_flight.iter().fold(server, |server, max| server.max_in_flight(max.get() as usize));
    let usual = InstanceSettings::default();
    let server = server.instances(InstanceSettings {
        sharing: sharing(table),
        idle_timeout: table.idle_timeout.map_or(usual.idle_timeout, |span| span.0),
        max: table
            .max_instances
            .map_or(if has_own_accounts(table) { MAX_ACCOUNTS_IN_USE } else { usual.max }, Into::into),
    });
    server.pin(table.pin != Some(false)).tools(table.only_tools.clone(), table.except_tools.clone())
}
