//! The model, orchestrators and limits for runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::style::built_in_name;
use super::{Budget, Model, Orchestrator, Style};
use crate::types::error::{Error, Result};

#[derive(Clone)]
pub struct RunSettings {
    pub model: Option<Model>,
    pub default: String,
    pub styles: BTreeMap<String, Style>,
    pub(crate) custom: BTreeMap<String, Arc<dyn Orchestrator>>,
    pub budget: Budget,
    /// The maximum number of unfinished runs per principal.
    pub max_live: usize,
}

impl Default for RunSettings {
    fn default() -> Self {
        let (styles, budget) = (Style::defaults().collect(), Budget::default());
        Self { model: None, default: "langgraph".into(), styles, custom: BTreeMap::new(), budget, max_live: 2000 }
    }
}

impl RunSettings {
    /// Resolves a requested name or alias to the orchestrator's canonical name. No name selects the default.
    pub fn resolve_name<'a>(&'a self, asked: Option<&'a str>) -> Result<&'a str> {
        let asked = asked.map(str::trim).filter(|name| !name.is_empty()).unwrap_or(&self.default);
        let own = (self.styles.contains_key(asked) || self.custom.contains_key(asked)).then_some(asked);
        own.or_else(|| built_in_name(asked)).ok_or_else(|| {
            let known: Vec<_> = self.styles.keys().chain(self.custom.keys()).map(|name| &**name).collect();
            Error::Invalid(format!("Unknown orchestrator '{asked:.80}'; use one of {}", known.join(", ")))
        })
    }
}
