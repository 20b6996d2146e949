//! The tools that a role may use.

use globset::{Glob, GlobSet};

/// Every tool but those for polls, whose long definitions distract a model from an ordinary task.
pub(super) const DEFAULT_TOOLS: [&str; 2] = ["*", "!mcp_sentinel_*"];

pub(super) struct ToolGlobs {
    included: GlobSet,
    excluded: GlobSet,
}

impl ToolGlobs {
    pub fn new(globs: &[String]) -> Result<Self, String> {
        let compile = |globs: Vec<&str>| {
            globs
                .into_iter()
                .map(Glob::new)
                .collect::<Result<Vec<_>, _>>()
                .and_then(GlobSet::new)
                .map_err(|error| error.to_string())
        };
        Ok(Self {
            included: compile(globs.iter().map(|glob| &**glob).filter(|glob| !glob.starts_with('!')).collect())?,
            excluded: compile(globs.iter().filter_map(|glob| glob.strip_prefix('!')).collect())?,
        })
    }

    pub fn allow(&self, tool: &str) -> bool {
        self.included.is_match(tool) && !self.excluded.is_match(tool)
    }
}
