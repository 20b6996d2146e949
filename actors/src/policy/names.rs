//! The tools, prompts and resources that a mask or a label is about.

use globset::{Glob, GlobSet};

use super::{OneOrMany, RuleError, Subject};
use crate::types::tool::Kind;

/// Indexed by [`Kind`].
pub(crate) struct NameGlobs([GlobSet; 3]);

fn glob_set(written: &OneOrMany) -> Result<GlobSet, RuleError> {
    let globs = written.0.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>();
    globs.and_then(GlobSet::new).map_err(|error| RuleError::Glob(error.to_string()))
}

impl NameGlobs {
    pub fn compile(tool: &OneOrMany, prompt: &OneOrMany, resource: &OneOrMany) -> Result<Self, RuleError> {
        Ok(Self([glob_set(tool)?, glob_set(prompt)?, glob_set(resource)?]))
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(GlobSet::is_empty)
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.0[Kind::Tool as usize].is_match(name)
    }

    /// A glob that covers all of a server's tools also covers its prompts and resources, which can carry the same text.
    pub fn covers(&self, Subject { kind, name, alias, server, sent_uri, .. }: &Subject) -> bool {
        let globs = &self.0[*kind as usize];
        let readings = sent_uri.filter(|_| !globs.is_empty()).map(super::uri::readings);
        [*name].iter().chain(alias).any(|name| globs.is_match(name))
            || readings.is_some_and(|it| {
                [&it.bare, &it.literal].into_iter().chain(&it.lenient).any(|name| globs.is_match(name))
            })
            || (*kind != Kind::Tool && self.has_tool(&format!("{server}.*")))
    }

    pub fn names_only_tools(&self) -> bool {
        Kind::ALL.iter().all(|kind| self.0[*kind as usize].is_empty() != (*kind == Kind::Tool))
    }
}
