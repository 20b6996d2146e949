//! `[servers]`.

use std::ops::Range;

use anyhow::Result;
use sentinel_actors::Server;
use sentinel_actors::net::Endpoint;
use toml::Spanned;

use super::expand::{self, ExpandError};
use super::file::{File, ServerTable, Transport};
use super::import::Entry;
use super::source::Source;

/// Builds the enabled servers in the file's order, which decides the winner when two offer the same name.
pub fn configured(source: &Source, file: &File, unresolved: &mut Vec<String>) -> Result<Vec<Server>> {
    let mut tables: Vec<_> = file.servers.iter().filter(|(_, table)| table.enabled != Some(false)).collect();
    tables.sort_by_key(|(name, _)| name.span().start);
    let server = |(name, table): (&Spanned<String>, &ServerTable)| {
        let mut reader = Reader { source, name, unset: Vec::new() };
        let server = reader.server(table)?;
        let server =
            if reader.unset.is_empty() { server } else { Server::broken(name.get_ref(), reader.unset.join("; ")) };
        unresolved.append(&mut reader.unset);
        Ok(with_options(server, table))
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
        .and_then(|file| configured(&source, &file, &mut unresolved))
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
        match expand::from_environment(text) {
            Ok(expanded) => return Ok(expanded),
            Err(problem @ (ExpandError::Unset(_) | ExpandError::Unreadable(_))) => {
                self.unset.push(self.error(span, problem).to_string())
            }
            Err(problem) => return Err(self.error(span, problem)),
        }
        Ok(String::new())
    }

    fn server(&mut self, table: &ServerTable) -> Result<Server> {
        let has_process_keys =
            !table.args.is_empty() || !table.env.is_empty() || table.cwd.is_some() || table.env_file.is_some();
        let has_http_keys = !table.headers.is_empty() || table.transport.is_some();
        let is_zero =
            [table.timeout, table.startup_timeout, table.health_interval].iter().flatten().any(|span| span.0.is_zero());
        let problem = match (&table.command, &table.url) {
            _ if self.name.get_ref().is_empty() || self.name.get_ref().contains(char::is_control) => {
                "its name is not usable"
            }
            _ if is_zero => "its time limits must be longer than zero",
            (Some(command), None) if !has_http_keys => return self.child(command, table),
            (None, Some(url)) if !has_process_keys => return self.remote(url, table),
            (Some(_), None) => "`headers` and `transport` go with `url`, not with `command`",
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
        let args =
            table.args.iter().map(|word| self.expand(word.span(), &word.get_ref().0)).collect::<Result<Vec<_>>>()?;
        let folder =
            table.cwd.as_ref().map_or(Ok(".".into()), |folder| self.expand(folder.span(), folder.get_ref()))?;
        let server = Server::stdio(self.name.get_ref(), program, args).cwd(self.source.resolve(&folder)?);
        let from_file = table.env_file.as_ref().map(|file| self.env_file(file)).transpose()?.unwrap_or_default();
        let server = from_file.into_iter().fold(server, |server, (name, value)| server.env(name, value));
        table.env.iter().try_fold(server, |server, (name, value)| {
            Ok(server.env(name, self.expand(value.span(), &value.get_ref().0)?))
        })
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
        let headers =
            table.headers.iter().map(|(name, value)| Ok((name, self.expand(value.span(), &value.get_ref().0)?)));
        let headers = headers.collect::<Result<Vec<_>>>()?;
        if self.unset.is_empty() {
            Endpoint::new(&url, headers.iter().map(|(name, value)| (&***name, &**value)))
                .map_err(|problem| self.error(written.span(), problem))?;
        }
        let server = headers
            .into_iter()
            .fold(Server::http(self.name.get_ref(), url), |server, (name, value)| server.header(name, value));
        Ok(if table.transport == Some(Transport::Sse) { server.over_sse() } else { server })
    }
}

fn with_options(server: Server, table: &ServerTable) -> Server {
    let server = table.prefix.iter().fold(server, |server, prefix| server.prefix(prefix));
    let server = table.protocol.into_iter().fold(server, Server::revision);
    let server = table.timeout.iter().fold(server, |server, span| server.timeout(span.0));
    let server = table.startup_timeout.iter().fold(server, |server, span| server.startup_timeout(span.0));
    let server = table.health_interval.iter().fold(server, |server, span| server.health_interval(span.0));
    let server = table.max_in_flight.iter().fold(server, |server, max| server.max_in_flight(max.get() as usize));
    server.pin(table.pin != Some(false)).tools(table.only_tools.clone(), table.except_tools.clone())
}
