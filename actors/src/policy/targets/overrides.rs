//! `[[tools]]`, which says which of a tool's arguments hold targets.

use globset::{Glob, GlobSet};
use serde::{Deserialize, Serialize};

use super::TargetKind;
use crate::policy::{OneOrMany, RuleError};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolTable {
    tool: OneOrMany,
    path_args: Option<OneOrMany>,
    url_args: Option<OneOrMany>,
    command_args: Option<OneOrMany>,
    sql_args: Option<OneOrMany>,
}

pub(crate) struct Override {
    pub table: ToolTable,
    tools: GlobSet,
    /// Indexed by [`TargetKind`]. Each place is the keys that lead to it. `None` leaves the kind to the schema.
    pub(in crate::policy) places: [Option<Vec<Vec<String>>>; 4],
}

impl Override {
    pub fn compile(table: &ToolTable) -> Result<Self, RuleError> {
        let tools =
            table.tool.0.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        let mut places = [None, None, None, None];
        let written = [&table.path_args, &table.url_args, &table.command_args, &table.sql_args];
        for (kind, written) in TargetKind::ALL.into_iter().zip(written) {
            let read = |(at, text): (usize, &String)| {
                let advice = "name an argument as in `path`, `options.path` or `files[*].name`";
                keys_of(text).ok_or_else(|| RuleError::pattern(kind.override_key(), at, text, advice))
            };
            places[kind as usize] =
                written.as_ref().map(|it| it.0.iter().enumerate().map(read).collect()).transpose()?;
        }
        Ok(Self { table: table.clone(), tools: tools.map_err(|error| RuleError::Glob(error.to_string()))?, places })
    }

    pub fn covers(&self, tool: &str) -> bool {
        self.tools.is_match(tool)
    }
}

/// A list's items are found with or without `[*]`.
fn keys_of(place: &str) -> Option<Vec<String>> {
    let keys: Vec<_> = place.trim().replace("[*]", "").replace("[]", "").split('.').map(str::to_owned).collect();
    keys.iter().all(|key| !key.is_empty() && !key.contains(['[', ']'])).then_some(keys)
}
