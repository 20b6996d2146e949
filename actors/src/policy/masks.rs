//! `[[masks]]`: which results are masked, and of what.

use std::sync::Arc;

use globset::{Glob, GlobSet};
use regex::Regex;
use serde::Deserialize;

use super::{OneOrMany, Policy, RuleError, Subject};
use crate::redact::{Find, Masker, Secrets};
use crate::types::tool::Kind;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MaskTable {
    tool: OneOrMany,
    prompt: OneOrMany,
    resource: OneOrMany,
    find: OneOrMany,
    patterns: OneOrMany,
}

pub(super) struct Mask {
    /// Indexed by [`Kind`]. If all are empty, the mask covers everything.
    names: [GlobSet; 3],
    finds: Vec<Find>,
}

impl Mask {
    fn compile(table: &MaskTable) -> Result<Self, RuleError> {
        let globs = |written: &OneOrMany| {
            let globs = written.0.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>();
            globs.and_then(GlobSet::new).map_err(|error| RuleError::Glob(error.to_string()))
        };
        let mut finds = Vec::new();
        for (index, name) in table.find.0.iter().enumerate() {
            let unknown = || RuleError::pattern("find", index, name, "write secrets, emails or cards");
            finds.push(Find::named(name).ok_or_else(unknown)?);
        }
        for (index, text) in table.patterns.0.iter().enumerate() {
            // The pattern may spell out a secret, and so does the first part of the library's message.
            let invalid = |problem: &str| RuleError::Matcher {
                key: "patterns",
                index,
                problem: format!("the pattern is not valid: {}", problem.trim_start_matches("error: ")),
            };
            let pattern =
                Regex::new(text).map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default()))?;
            if pattern.is_match("") {
                return Err(invalid("it matches empty text; write + for *"));
            }
            finds.push(Find::Pattern(Arc::new(pattern)));
        }
        if finds.is_empty() {
            let problem = "the mask finds nothing; give it `find` or `patterns`".into();
            return Err(RuleError::Matcher { key: "find", index: 0, problem });
        }
        Ok(Self { names: [globs(&table.tool)?, globs(&table.prompt)?, globs(&table.resource)?], finds })
    }

    /// A glob that covers all of a server's tools also covers its prompts and resources, which can carry the same text.
    pub fn covers(&self, Subject { kind, name, alias, server, .. }: &Subject) -> bool {
        self.names.iter().all(GlobSet::is_empty)
            || [*name].iter().chain(alias).any(|name| self.names[*kind as usize].is_match(name))
            || (*kind != Kind::Tool && self.names[Kind::Tool as usize].is_match(format!("{server}.*")))
    }

    pub fn names_only_tools(&self) -> bool {
        Kind::ALL.iter().all(|kind| self.names[*kind as usize].is_empty() != (*kind == Kind::Tool))
    }
}

#[doc(hidden)]
impl Policy {
    pub fn push_mask(&mut self, table: &MaskTable) -> Result<(), RuleError> {
        self.masks.push(Mask::compile(table)?);
        Ok(())
    }

    pub(crate) fn has_masks(&self) -> bool {
        !self.masks.is_empty()
    }

    /// What to mask in the results of this call. `known` holds the secrets in its server's settings.
    pub(crate) fn masker(&self, subject: &Subject, known: &Secrets) -> Option<Arc<Masker>> {
        let finds: Vec<_> =
            self.masks.iter().filter(|mask| mask.covers(subject)).flat_map(|mask| &mask.finds).collect();
        (!finds.is_empty()).then(|| Arc::new(Masker::new(finds, known)))
    }

    /// What to mask in a message that belongs to no one call.
    pub(crate) fn masker_for_any_call(&self) -> Option<Masker> {
        self.has_masks().then(|| Masker::new(self.masks.iter().flat_map(|mask| &mask.finds), &Secrets::default()))
    }
}
