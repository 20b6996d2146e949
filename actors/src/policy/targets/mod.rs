//! A call's targets: the paths, URLs, simple commands and SQL statements in its arguments.

mod collect;
mod command;
mod overrides;
mod path;
mod roles;
mod sql;
mod url;

use std::collections::HashSet;
use std::sync::Arc;

use collect::{Found, Written};
pub(crate) use overrides::Override;
pub use overrides::ToolTable;
pub(crate) use path::FileSystem;
pub(super) use path::{Links, Spelling, composed, folded};
pub use roles::TargetArgument;
pub(crate) use roles::Tool;
pub(super) use sql::SqlKind;
pub(super) use url::{Address, host_of, read as read_url};

use crate::protocol::json::RawValue;
use crate::util::shell::Command;

/// Each target may cost several system calls, and a comparison with every pattern.
pub(super) const MAX_TARGETS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum TargetKind {
    Path,
    Url,
    Command,
    Sql,
}

impl TargetKind {
    pub(super) const ALL: [Self; 4] = [Self::Path, Self::Url, Self::Command, Self::Sql];

    pub(super) fn noun(self) -> &'static str {
        ["path", "URL", "command", "SQL statement"][self as usize]
    }

    /// The key of a rule that matches this kind.
    pub(super) fn matcher_key(self) -> &'static str {
        ["paths", "hosts", "commands", "sql"][self as usize]
    }

    /// The key of `[[tools]]` that names the arguments of this kind.
    pub(super) fn override_key(self) -> &'static str {
        ["path_args", "url_args", "command_args", "sql_args"][self as usize]
    }
}

/// Which kinds are looked for, indexed by [`TargetKind`].
pub(super) type Wanted = [bool; 4];

pub(super) struct Target {
    /// Where it is in the arguments, such as `files[2].path`.
    pub argument: String,
    pub text: String,
    pub meaning: Meaning,
    /// Why it cannot be understood.
    pub problem: Option<&'static str>,
    /// It is only inside another target, as a command's words are. It counts for blocks and holds alone.
    pub is_indirect: bool,
    pub is_declared: bool,
    /// For a statement, all of the SQL that it is part of.
    pub whole_sql: Option<Arc<str>>,
}

pub(super) enum Meaning {
    /// Every place that the path may name.
    Path(Vec<Spelling>),
    Url(Option<Address>),
    Command(Command),
    Sql(Vec<SqlKind>),
}

impl Target {
    pub fn kind(&self) -> TargetKind {
        match self.meaning {
            Meaning::Path(_) => TargetKind::Path,
            Meaning::Url(_) => TargetKind::Url,
            Meaning::Command(_) => TargetKind::Command,
            Meaning::Sql(_) => TargetKind::Sql,
        }
    }

    /// What it was read as, where that is not plain from its text.
    pub fn read_as(&self) -> Vec<String> {
        let all = match &self.meaning {
            Meaning::Path(spellings) => {
                spellings.iter().map(|it| it.exact.clone()).filter(|it| !it.is_empty()).collect()
            }
            Meaning::Url(address) => address.iter().map(Address::to_string).collect(),
            Meaning::Command(_) => Vec::new(),
            Meaning::Sql(kinds) => kinds.iter().map(SqlKind::to_string).collect(),
        };
        if all == [&*self.text] { Vec::new() } else { all }
    }
}

#[derive(Default)]
pub(super) struct Targets {
    pub all: Vec<Target>,
    /// Not all were read, so the call cannot be judged.
    pub is_over_limit: bool,
}

impl Targets {
    pub fn of_arguments(arguments: &RawValue, tool: &Tool, files: &FileSystem, wanted: Wanted) -> Self {
        let (found, is_complete) = collect::collect(arguments, tool, wanted);
        let mut reader = Reader::new(files, wanted);
        found.iter().for_each(|found| reader.read(found));
        reader.finish(is_complete)
    }

    /// A resource of a scheme that is the server's own has no targets.
    pub fn of_resource(uri: &str, files: &FileSystem, wanted: Wanted) -> Self {
        let found = Found::new(TargetKind::Url, "uri".into(), Written::Text(uri.into()));
        let mut reader = Reader::new(files, wanted);
        if path::is_file_uri(uri) {
            reader.path(&found, uri, path::Style::Argument, None, false);
        } else if url::is_on_network(uri) {
            reader.url(&found, uri, false);
        }
        reader.finish(true)
    }
}

/// Turns the values that were found into targets.
struct Reader<'a> {
    files: &'a FileSystem,
    wanted: Wanted,
    links: Links,
    targets: Vec<Target>,
    /// The paths already taken from the argument that is being read.
    seen: HashSet<(String, Option<String>)>,
}

impl<'a> Reader<'a> {
    fn new(files: &'a FileSystem, wanted: Wanted) -> Self {
        Self { files, wanted, links: Links::default(), targets: Vec::new(), seen: HashSet::new() }
    }

    fn is_over_limit(&self) -> bool {
        self.targets.len() > MAX_TARGETS || self.links.is_exhausted()
    }

    fn finish(self, is_complete: bool) -> Targets {
        Targets { is_over_limit: !is_complete || self.is_over_limit(), all: self.targets }
    }

    fn wants(&self, kind: TargetKind) -> bool {
        self.wanted[kind as usize] && !self.is_over_limit()
    }

    fn add(&mut self, found: &Found, text: &str, meaning: Meaning, problem: Option<&'static str>, is_indirect: bool) {
        let (argument, text) = (found.argument.clone(), text.to_owned());
        self.targets.push(Target {
            argument,
            text,
            meaning,
            problem,
            is_indirect,
            is_declared: found.is_declared,
            whole_sql: None,
        });
    }

    fn read(&mut self, found: &Found) {
        self.seen.clear();
        match (found.kind, &found.written) {
            (_, Written::Argv(words)) => self.commands(found, &command::line_of_argv(words)),
            (TargetKind::Command, Written::Text(text)) => self.commands(found, text),
            (TargetKind::Path, Written::Text(text)) => {
                self.path(found, text, path::Style::Argument, found.folder.as_deref(), found.is_indirect);
                if url::is_on_network(text) {
                    self.url(found, text, true);
                }
            }
            (TargetKind::Url, Written::Text(text)) if text.is_empty() => {}
            (TargetKind::Url, Written::Text(text)) => {
                self.url(found, text, false);
                let inner = text.trim_start().strip_prefix("view-source:").unwrap_or(text);
                if path::is_file_uri(inner) || text.starts_with(['/', '~', '.']) {
                    self.path(found, inner, path::Style::Argument, None, false);
                }
            }
            (TargetKind::Sql, Written::Text(text)) if self.wants(TargetKind::Sql) => match sql::statements(text) {
                Ok(statements) => {
                    let (first, whole) = (self.targets.len(), Arc::<str>::from(text.trim()));
                    statements
                        .into_iter()
                        .for_each(|(text, kinds)| self.add(found, &text, Meaning::Sql(kinds), None, false));
                    self.targets[first..].iter_mut().for_each(|target| target.whole_sql = Some(whole.clone()));
                }
                Err(problem) => self.add(found, text, Meaning::Sql(Vec::new()), Some(problem), false),
            },
            (TargetKind::Sql, _) => {}
        }
    }

    fn path(&mut self, found: &Found, text: &str, style: path::Style, folder: Option<&str>, is_indirect: bool) {
        if self.wants(TargetKind::Path) && (!is_indirect || self.seen.insert((text.into(), folder.map(Into::into)))) {
            let (spellings, problem) = path::read(text, style, folder, self.files, &mut self.links);
            self.add(found, text, Meaning::Path(spellings), problem, is_indirect);
        }
    }

    fn url(&mut self, found: &Found, text: &str, is_indirect: bool) {
        if self.wants(TargetKind::Url) {
            let address = url::read(text);
            self.add(found, text, Meaning::Url(address.clone().ok().flatten()), address.err(), is_indirect);
        }
    }
}
