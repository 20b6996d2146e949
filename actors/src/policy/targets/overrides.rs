//! `[[tools]]`, which says which of a tool's arguments hold targets, and what its results mean for flow rules.

use serde::{Deserialize, Serialize};

use super::TargetKind;
use crate::policy::flow::ToolFlow;
use crate::policy::names::NameGlobs;
use crate::policy::{OneOrMany, RuleError};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolTable {
    #[serde(default)]
    tool: OneOrMany,
    #[serde(default)]
    prompt: OneOrMany,
    #[serde(default)]
    resource: OneOrMany,
    #[serde(default)]
    labels: OneOrMany,
    #[serde(default)]
    vouches: OneOrMany,
    target_args: Option<OneOrMany>,
    path_args: Option<OneOrMany>,
    url_args: Option<OneOrMany>,
    command_args: Option<OneOrMany>,
    sql_args: Option<OneOrMany>,
}

pub(crate) struct Override {
    pub table: ToolTable,
    pub(in crate::policy) names: NameGlobs,
    pub(in crate::policy) flow: ToolFlow,
    /// Indexed by [`TargetKind`]. Each place is the keys that lead to it. `None` leaves the kind to the schema.
    pub(in crate::policy) places: [Option<Vec<Vec<String>>>; 4],
}

impl Override {
    pub fn compile(table: &ToolTable) -> Result<Self, RuleError> {
        let names = NameGlobs::compile(&table.tool, &table.prompt, &table.resource)?;
        if names.is_empty() {
            return Err(RuleError::Matcher {
                key: "tool",
                index: 0,
                problem: "give the entry a `tool`, `prompt` or `resource`".into(),
            });
        }
        let read = |key, written: &Option<OneOrMany>| {
            let advice = "name an argument as in `path`, `options.path` or `files[*].name`";
            let read =
                |(at, text): (usize, &String)| keys_of(text).ok_or_else(|| RuleError::pattern(key, at, text, advice));
            written.as_ref().map(|it| it.0.iter().enumerate().map(read).collect::<Result<Vec<_>, _>>()).transpose()
        };
        let mut places = [None, None, None, None];
        let written = [&table.path_args, &table.url_args, &table.command_args, &table.sql_args];
        for (kind, written) in TargetKind::ALL.into_iter().zip(written) {
            places[kind as usize] = read(kind.override_key(), written)?;
        }
        let flow = ToolFlow::compile(&table.labels, &table.vouches, read("target_args", &table.target_args)?)?;
        Ok(Self { table: table.clone(), names, flow, places })
    }

    pub fn covers(&self, tool: &str) -> bool {
        self.names.has_tool(tool)
    }
}

/// A list's items are found with or without `[*]`.
fn keys_of(place: &str) -> Option<Vec<String>> {
    let keys: Vec<_> = place.trim().replace("[*]", "").replace("[]", "").split('.').map(str::to_owned).collect();
    keys.iter().all(|key| !key.is_empty() && !key.contains(['[', ']'])).then_some(keys)
}
