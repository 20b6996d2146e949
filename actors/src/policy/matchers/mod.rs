//! A rule's `paths`, `hosts`, `commands`, `sql` and `principals`.
//!
//! A pattern is read in one of two ways. One that lets a call through must surely match, and one that stops a call need
//! only possibly match. An exception works against its rule, so it is read the other way.

mod command;
mod host;
mod path;

use command::CommandPattern;
use host::HostPattern;
use path::PathPattern;
use serde::Serialize;

use super::targets::{Meaning, SqlKind, Target, TargetKind};
use super::{RuleError, Subject};
use crate::util::wildcard;

pub(super) const GROUP_PREFIX: &str = "group:";
const PRINCIPALS_KEY: &str = "principals";

/// A rule's matchers as they are written. `None` means that the rule has no such key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Written {
    /// Indexed by [`TargetKind`].
    pub(super) targets: [Option<Vec<String>>; 4],
    pub(super) principals: Option<Vec<String>>,
}

impl Written {
    /// Each key that is set, with its patterns.
    pub fn keys(&self) -> impl Iterator<Item = (&'static str, &[String])> {
        let targets = TargetKind::ALL.into_iter().map(TargetKind::matcher_key).zip(&self.targets);
        targets
            .chain([(PRINCIPALS_KEY, &self.principals)])
            .filter_map(|(key, patterns)| Some((key, patterns.as_deref()?)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Certainty {
    Surely,
    Possibly,
}

/// A list of nothing but exceptions includes everything else.
struct Patterns<P> {
    included: Vec<P>,
    excepted: Vec<P>,
}

impl<P> Patterns<P> {
    fn compile(
        key: &'static str,
        written: Option<&[String]>,
        allows: bool,
        read: impl Fn(&str, Certainty) -> Result<P, String>,
    ) -> Result<Option<Self>, RuleError> {
        let Some(written) = written else { return Ok(None) };
        if written.is_empty() {
            return Err(RuleError::Matcher {
                key,
                index: 0,
                problem: format!("`{key}` is empty; give it a pattern, or remove it"),
            });
        }
        let mut patterns = Self { included: Vec::new(), excepted: Vec::new() };
        for (index, text) in written.iter().enumerate() {
            let exception = text.trim().strip_prefix('!').map(str::trim);
            let certainty = if allows == exception.is_none() { Certainty::Surely } else { Certainty::Possibly };
            let bare = Some(exception.unwrap_or(text.trim())).filter(|bare| !bare.is_empty());
            let pattern = bare.map_or_else(|| Err("it is empty".into()), |bare| read(bare, certainty));
            let list = if exception.is_some() { &mut patterns.excepted } else { &mut patterns.included };
            list.push(pattern.map_err(|problem| RuleError::pattern(key, index, text, &problem))?);
        }
        Ok(Some(patterns))
    }

    fn includes(&self, matches: impl Fn(&P) -> bool) -> bool {
        self.included.is_empty() || self.included.iter().any(matches)
    }

    fn matches(&self, matches: impl Fn(&P) -> bool) -> bool {
        self.includes(&matches) && !self.excepted.iter().any(matches)
    }
}

#[derive(Default)]
pub(super) struct Matchers {
    pub written: Written,
    allows: bool,
    paths: Option<Patterns<PathPattern>>,
    hosts: Option<Patterns<HostPattern>>,
    commands: Option<Patterns<CommandPattern>>,
    sql: Option<Patterns<SqlKind>>,
    principals: Option<Patterns<String>>,
}

/// Why a rule's matchers do not hold.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    Principal,
    /// The call has no target of this kind, or none that matches.
    Kind(TargetKind),
    /// The target at this position is not allowed.
    Target(usize),
}

impl Matchers {
    pub fn compile(written: Written, allows: bool) -> Result<Self, RuleError> {
        Self::compile_with(written, allows, PathPattern::compile)
    }

    /// Matchers that allow, whose paths come from [`resolve_path`]. A link that is made later cannot widen them.
    pub fn of_resolved(written: Written) -> Result<Self, RuleError> {
        Self::compile_with(written, true, |text, certainty| PathPattern::of(vec![text.into()], certainty))
    }

    fn compile_with(
        written: Written,
        allows: bool,
        path: impl Fn(&str, Certainty) -> Result<PathPattern, String>,
    ) -> Result<Self, RuleError> {
        let [paths, hosts, commands, sql] = written.targets.each_ref().map(Option::as_deref);
        let kind = |text: &str, _| text.parse().map_err(|_| "write read, write, schema or other".into());
        let principal = |text: &str, _| match text.strip_prefix(GROUP_PREFIX).map(str::trim) {
            Some("") => Err("name the group, as in `group:dba`".into()),
            Some(group) => Ok(format!("{GROUP_PREFIX}{group}")),
            None => Ok(text.to_owned()),
        };
        Ok(Self {
            allows,
            paths: Patterns::compile("paths", paths, allows, path)?,
            hosts: Patterns::compile("hosts", hosts, allows, HostPattern::compile)?,
            commands: Patterns::compile("commands", commands, allows, CommandPattern::compile)?,
            sql: Patterns::compile("sql", sql, allows, kind)?,
            principals: Patterns::compile(PRINCIPALS_KEY, written.principals.as_deref(), allows, principal)?,
            written,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.principals.is_none() && !self.reads_targets()
    }

    pub fn reads_targets(&self) -> bool {
        self.kinds().next().is_some()
    }

    pub fn kinds(&self) -> impl Iterator<Item = TargetKind> {
        TargetKind::ALL.into_iter().filter(|kind| self.written.targets[*kind as usize].is_some())
    }

    /// The patterns of `principals`, without the marks of exceptions.
    pub fn principals(&self) -> impl Iterator<Item = &String> {
        self.principals.iter().flat_map(|patterns| patterns.included.iter().chain(&patterns.excepted))
    }

    pub fn covers_caller(&self, subject: &Subject) -> bool {
        self.principals
            .as_ref()
            .is_none_or(|patterns| patterns.matches(|pattern| names_caller(pattern, subject.principal, subject.groups)))
    }

    /// Returns the positions of the targets that make the matchers hold.
    pub fn test<'a>(
        &self,
        subject: &Subject,
        targets: impl Iterator<Item = (usize, &'a Target)> + Clone,
    ) -> Result<Vec<usize>, Miss> {
        if !self.covers_caller(subject) {
            return Err(Miss::Principal);
        }
        let mut deciding = Vec::new();
        for kind in self.kinds() {
            let (mut of_kind, before) = (targets.clone().filter(|(_, target)| target.kind() == kind), deciding.len());
            if self.allows {
                for (position, target) in of_kind.filter(|(_, target)| !target.is_indirect) {
                    if target.problem.is_some() || !self.matches(&target.meaning) {
                        return Err(Miss::Target(position));
                    }
                    deciding.push(position);
                }
            } else {
                let understood =
                    of_kind.clone().find(|(_, target)| target.problem.is_none() && self.matches(&target.meaning));
                let found = understood.or_else(|| of_kind.find(|(_, target)| target.problem.is_some()));
                deciding.extend(found.map(|(position, _)| position));
            }
            if deciding.len() == before {
                return Err(Miss::Kind(kind));
            }
        }
        Ok(deciding)
    }

    fn matches(&self, meaning: &Meaning) -> bool {
        match (meaning, self) {
            (Meaning::Path(spellings), Self { paths: Some(patterns), allows: true, .. }) => {
                path::allows(patterns, spellings)
            }
            (Meaning::Path(spellings), Self { paths: Some(patterns), .. }) => path::stops(patterns, spellings),
            (Meaning::Url(Some(address)), Self { hosts: Some(patterns), .. }) => {
                (address.is_web || !self.allows) && patterns.matches(|pattern| pattern.matches(address))
            }
            (Meaning::Command(command), Self { commands: Some(patterns), .. }) => {
                (!self.allows || command::is_plain(command)) && patterns.matches(|pattern| pattern.matches(command))
            }
            (Meaning::Sql(kinds), Self { sql: Some(patterns), .. }) => {
                let matches = |kind: &SqlKind| patterns.matches(|pattern| pattern == kind);
                if self.allows { kinds.iter().all(matches) } else { kinds.iter().any(matches) }
            }
            _ => false,
        }
    }
}

/// The patterns that one of an allow's `paths` stands for now.
pub(super) fn resolve_path(pattern: &str) -> Result<Vec<String>, String> {
    let (mark, text, certainty) = match pattern.trim().strip_prefix('!') {
        Some(rest) => ("!", rest.trim(), Certainty::Possibly),
        None => ("", pattern.trim(), Certainty::Surely),
    };
    Ok(PathPattern::resolve(text, certainty)?.iter().map(|glob| format!("{mark}{glob}")).collect())
}

/// Whether one pattern of `principals` names this caller.
pub(super) fn names_caller(pattern: &str, principal: &str, groups: &[String]) -> bool {
    match pattern.strip_prefix(GROUP_PREFIX) {
        Some(pattern) => groups.iter().any(|group| wildcard::matches(pattern, group)),
        None => wildcard::matches(pattern, principal),
    }
}

#[cfg(test)]
mod tests;
