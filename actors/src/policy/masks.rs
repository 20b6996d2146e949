//! `[[masks]]`: which results are masked, and of what.

use std::sync::Arc;

use regex::Regex;
use serde::Deserialize;

use super::names::NameGlobs;
use super::{OneOrMany, Policy, RuleError, Subject};
use crate::redact::{Find, Masker, Secrets};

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
    /// If there are none, the mask covers everything.
    pub names: NameGlobs,
    finds: Vec<Find>,
}

impl Mask {
    fn compile(table: &MaskTable) -> Result<Self, RuleError> {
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
        Ok(Self { names: NameGlobs::compile(&table.tool, &table.prompt, &table.resource)?, finds })
    }

    pub fn covers(&self, subject: &Subject) -> bool {
        self.names.is_empty() || self.names.covers(subject)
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
