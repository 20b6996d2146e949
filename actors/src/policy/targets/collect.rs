//! One pass over a call's arguments, which picks out the values that hold targets.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::rc::Rc;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::command::line_of_argv;
use super::{MAX_TARGETS, TargetKind, Tool, Wanted};
use crate::policy::schema::{Member, Schema};
use crate::protocol::json::{RawValue, Text, fold_case};

/// The path arguments that say where the others start, and where a command runs. Case and underscores are ignored.
const FOLDER_KEYS: &[&str] = &["cwd", "workdir", "workingdir", "workingdirectory", "repopath", "repositorypath"];
/// Beside a command, these are its folder too.
const COMMAND_FOLDER_KEYS: &[&str] = &["directory", "dir", "path"];
/// Beside a repository, these can name a file, as in `HEAD:.env`.
const REVISION_KEYS: &[&str] = &["revision", "rev", "ref", "target"];
const ARGUMENT_KEYS: &[&str] = &["args", "arguments"];
const VARIABLE_KEYS: &[&str] = &["env", "envs", "envvars", "environment"];
const MAX_ARGUMENT_NAME_BYTES: usize = 200;

pub(super) enum Written {
    Text(String),
    /// A program and its arguments.
    Argv(Vec<String>),
}

pub(super) struct Found {
    pub kind: TargetKind,
    pub argument: String,
    pub written: Written,
    /// Where a relative path starts, according to another argument.
    pub folder: Option<Rc<str>>,
    /// Another argument gives the command variables.
    pub sets_variables: bool,
    pub is_indirect: bool,
    pub is_declared: bool,
}

impl Found {
    pub fn new(kind: TargetKind, argument: String, written: Written) -> Self {
        Self { kind, argument, written, folder: None, sets_variables: false, is_indirect: false, is_declared: true }
    }
}

/// Also says whether these are all.
pub(super) fn collect(arguments: &RawValue, tool: &Tool, wanted: Wanted) -> (Vec<Found>, bool) {
    let mut pass = Pass { tool, wanted, keys: Vec::new(), indexes: Vec::new(), found: Vec::new(), values: 0 };
    let place = Place { kind: None, is_kept: false, is_declared: true };
    let is_read = Walk { pass: &mut pass, schema: &Schema::of(tool.schema), place }.deserialize(arguments).is_ok();
    (pass.found, is_read && pass.values <= MAX_TARGETS)
}

struct Pass<'a> {
    tool: &'a Tool<'a>,
    wanted: Wanted,
    /// The way to the value that is being read. Each index is kept with the number of keys before it.
    keys: Vec<String>,
    indexes: Vec<(usize, usize)>,
    found: Vec<Found>,
    /// How many values have been kept.
    values: usize,
}

impl Pass<'_> {
    fn has_room(&mut self) -> bool {
        self.values += 1;
        self.values <= MAX_TARGETS
    }

    fn argument(&self) -> String {
        let mut name = String::new();
        for (depth, key) in self.keys.iter().enumerate() {
            name.extend([if depth == 0 { "" } else { "." }, &key[..key.floor_char_boundary(MAX_ARGUMENT_NAME_BYTES)]]);
            for (_, index) in self.indexes.iter().filter(|(keys, _)| *keys == depth + 1) {
                let _ = write!(name, "[{index}]");
            }
        }
        name.truncate(name.floor_char_boundary(MAX_ARGUMENT_NAME_BYTES));
        name
    }

    fn add(&mut self, kind: TargetKind, written: Written, is_declared: bool) {
        // Paths and URLs are also found inside each other, and inside commands.
        let is_wanted = match kind {
            TargetKind::Sql => self.wanted[kind as usize],
            _ => self.wanted[..TargetKind::Sql as usize].contains(&true),
        };
        if is_wanted && self.has_room() {
            self.found.push(Found { is_declared, ..Found::new(kind, self.argument(), written) });
        }
    }
}

#[derive(Clone, Copy)]
struct Place {
    kind: Option<TargetKind>,
    /// The object that holds the value needs it.
    is_kept: bool,
    is_declared: bool,
}

/// What is kept of a value for the object that holds it.
enum Kept {
    Nothing,
    Text(String),
    List(Vec<String>),
    /// An object with members.
    Members,
}

struct Walk<'w, 'a> {
    pass: &'w mut Pass<'a>,
    schema: &'w Schema<'a>,
    place: Place,
}

impl<'de> DeserializeSeed<'de> for Walk<'_, '_> {
    type Value = Kept;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Kept, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Walk<'_, '_> {
    /// A lenient server turns a number into text.
    fn number(self, number: impl ToString) -> Kept {
        if self.place.kind.is_some() || self.place.is_kept { self.text(&number.to_string()) } else { Kept::Nothing }
    }

    fn text(self, text: &str) -> Kept {
        if let Some(kind) = self.place.kind.filter(|kind| *kind != TargetKind::Command) {
            self.pass.add(kind, Written::Text(text.into()), self.place.is_declared);
        }
        if self.place.is_kept { Kept::Text(text.into()) } else { Kept::Nothing }
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_> {
    type Value = Kept;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Kept, E> {
        Ok(Kept::Nothing)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Kept, E> {
        Ok(Kept::Nothing)
    }

    fn visit_i64<E>(self, number: i64) -> Result<Kept, E> {
        Ok(self.number(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Kept, E> {
        Ok(self.number(number))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Kept, E> {
        Ok(self.number(number))
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Kept, E> {
        // Python's SDK takes a string of JSON where it expects a list or an object.
        let expects_structure = !self.schema.is_unknown() && text.trim_start().starts_with(['[', '{']);
        match expects_structure.then(|| serde_json::from_str::<&RawValue>(text).ok()).flatten() {
            Some(inner) => {
                let walk = Walk { pass: self.pass, schema: self.schema, place: self.place };
                let kept = walk.deserialize(inner).map_err(E::custom)?;
                // Another server takes it as it stands.
                Ok(if self.place.kind == Some(TargetKind::Command) {
                    self.text(text)
                } else {
                    (self.text(text), kept).1
                })
            }
            None => Ok(self.text(text)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Kept, A::Error> {
        let (schema, mut kept, at) = (self.schema.items(), Vec::new(), self.pass.indexes.len());
        self.pass.indexes.push((self.pass.keys.len(), 0));
        while let Some(item) = items.next_element_seed(Walk { pass: self.pass, schema: &schema, place: self.place })? {
            match item {
                Kept::Text(text) if self.pass.has_room() => kept.push(text),
                Kept::List(words) if self.pass.has_room() => kept.push(line_of_argv(&words)),
                _ => {}
            }
            self.pass.indexes[at].1 += 1;
        }
        self.pass.indexes.pop();
        Ok(if kept.is_empty() { Kept::Nothing } else { Kept::List(kept) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Kept, A::Error> {
        let (mut object, is_root) = (Siblings::new(self.pass.found.len()), self.pass.keys.is_empty());
        let mut defaults: Vec<_> = if is_root { self.schema.defaults().collect() } else { Vec::new() };
        let mut is_empty = true;
        while let Some(Text(key)) = members.next_key()? {
            is_empty = false;
            let (schema, is_declared) = match self.schema.member(&key) {
                Member::Declared(schema) | Member::Unnamed(schema) => (schema, self.place.is_declared),
                Member::Undeclared => (self.schema.unknown(), false),
            };
            let sibling = Sibling::of(&key);
            let default = defaults.iter().position(|(name, _)| **name == key);
            self.pass.keys.push(Cow::into_owned(key));
            let kind = self.pass.tool.kind_of(&self.pass.keys, self.schema);
            let is_declared = is_declared || self.pass.tool.configured_kind(&self.pass.keys).is_some();
            let place = Place { kind, is_kept: sibling.is_some() || kind == Some(TargetKind::Command), is_declared };
            let first = self.pass.found.len();
            let kept = members.next_value_seed(Walk { pass: self.pass, schema: &schema, place })?;
            if self.pass.found.len() > first || !matches!(kept, Kept::Nothing) {
                default.map(|at| defaults.swap_remove(at));
            }
            object.note(self.pass, sibling, place, kept);
            self.pass.keys.pop();
        }
        // An argument that is left out has its default.
        for (key, default) in defaults {
            self.pass.keys.push(key.clone());
            if let Some(kind) = self.pass.tool.kind_of(&self.pass.keys, self.schema).filter(|_| !default.is_empty()) {
                self.pass.add(kind, Written::Text(default.into()), true);
            }
            self.pass.keys.pop();
        }
        object.apply(self.pass);
        Ok(if is_empty { Kept::Nothing } else { Kept::Members })
    }
}

/// An argument that changes what another means.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sibling {
    Folder,
    CommandFolder,
    Revision,
    Arguments,
    Variables,
}

impl Sibling {
    fn of(key: &str) -> Option<Self> {
        let lists = [
            (FOLDER_KEYS, Self::Folder),
            (COMMAND_FOLDER_KEYS, Self::CommandFolder),
            (REVISION_KEYS, Self::Revision),
            (ARGUMENT_KEYS, Self::Arguments),
            (VARIABLE_KEYS, Self::Variables),
        ];
        let key: String = fold_case(key).filter(|letter| !"_-".contains(*letter)).take(20).collect();
        lists.into_iter().find(|(keys, _)| keys.contains(&&*key)).map(|(_, sibling)| sibling)
    }
}

/// What the members of one object say about each other. Each number is a position among the values found.
#[derive(Default)]
struct Siblings {
    first: usize,
    commands: Vec<usize>,
    folder: Option<(usize, String)>,
    command_folder: Option<Rc<str>>,
    revisions: Vec<Found>,
    /// Further words of the commands, as shell text.
    arguments: String,
    sets_variables: bool,
}

impl Siblings {
    fn new(first: usize) -> Self {
        Self { first, ..Self::default() }
    }

    fn note(&mut self, pass: &mut Pass, sibling: Option<Sibling>, place: Place, kept: Kept) {
        let is_own_path = place.kind == Some(TargetKind::Path) && place.is_declared;
        match (place.kind, sibling, kept) {
            (_, _, Kept::Nothing) => {}
            (Some(TargetKind::Command), _, Kept::Text(line)) => self.add_command(pass, Written::Text(line), place),
            (Some(TargetKind::Command), _, Kept::List(items)) => {
                let are_lines = pass.keys.last().is_some_and(|key| key.ends_with(['s', 'S']) && !key.ends_with("args"));
                // A program's name has no space, so such a list is taken for lines too.
                if are_lines || items[0].contains(' ') {
                    items.into_iter().for_each(|line| self.add_command(pass, Written::Text(line), place));
                } else {
                    self.add_command(pass, Written::Argv(items), place);
                }
            }
            (_, Some(Sibling::Folder), Kept::Text(folder)) if is_own_path => {
                self.folder = Some((pass.found.len().saturating_sub(1), folder));
            }
            (_, Some(Sibling::CommandFolder), Kept::Text(folder)) if is_own_path => {
                self.command_folder = Some(super::path::shortened(&folder).into())
            }
            (_, Some(Sibling::Revision), Kept::Text(revision)) => {
                let files = revision.split("..").filter_map(|one| Some(one.rsplit_once(':')?.1)).take(2);
                // The two dots may be a range, or part of the path.
                let files =
                    files.chain(revision.split_once(':').map(|(_, file)| file).filter(|file| file.contains("..")));
                let found = |file: &str| Found::new(TargetKind::Path, pass.argument(), Written::Text(file.into()));
                self.revisions.extend(files.map(|file| Found { is_indirect: true, ..found(file) }));
            }
            // An undeclared list may be ignored, so it must not complete a command that a rule allows.
            (_, Some(Sibling::Arguments), _) if !place.is_declared => self.sets_variables = true,
            (_, Some(Sibling::Arguments), Kept::Text(words)) => self.arguments.extend([" ", &words]),
            (_, Some(Sibling::Arguments), Kept::List(words)) => self.arguments.extend([" ", &line_of_argv(&words)]),
            (_, Some(Sibling::Variables), _) => self.sets_variables = true,
            _ => {}
        }
    }

    fn add_command(&mut self, pass: &mut Pass, written: Written, place: Place) {
        let at = pass.found.len();
        pass.add(TargetKind::Command, written, place.is_declared);
        self.commands.extend((pass.found.len() > at).then_some(at));
    }

    fn apply(self, pass: &mut Pass) {
        for found in self.commands.iter().copied() {
            let found = &mut pass.found[found];
            found.sets_variables = self.sets_variables;
            found.folder = self.command_folder.clone().filter(|_| self.folder.is_none());
        }
        if let ([only], false) = (&self.commands[..], self.arguments.is_empty()) {
            let command = &mut pass.found[*only].written;
            let line = match &*command {
                Written::Text(line) => line.clone(),
                Written::Argv(words) => line_of_argv(words),
            };
            *command = Written::Text(line + &self.arguments);
        } else if !self.arguments.is_empty() {
            self.commands.iter().for_each(|found| pass.found[*found].sets_variables = true);
        }
        let Some((own, folder)) = self.folder else { return };
        for revision in self.revisions {
            if pass.has_room() {
                pass.found.push(revision);
            }
        }
        let folder: Rc<str> = super::path::shortened(&folder).into();
        for (_, found) in pass.found.iter_mut().enumerate().skip(self.first).filter(|(at, _)| *at != own) {
            found.folder.get_or_insert_with(|| folder.clone());
        }
    }
}
