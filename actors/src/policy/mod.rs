//! Rules and decisions.

mod actor;
mod condition;
mod draft;
mod explain;
mod rule;
mod set;

pub(crate) use actor::PolicyHandle;
pub use draft::OneOrMany;
pub use explain::{RuleInfo, RuleTrace};
pub use rule::Rule;
pub use set::Policy;
pub(crate) use set::RuleSet;

use crate::protocol::json::RawValue;
use crate::types::arguments::Arguments;
use crate::types::tool::Kind;

/// What a rule is asked about.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject<'a> {
    pub kind: Kind,
    /// The one identity of the tool, prompt or resource.
    pub name: &'a str,
    pub server: &'a str,
    pub principal: &'a str,
    /// The role that acts in an agent run; empty outside one.
    pub agent_role: &'a str,
    /// `None` asks whether any arguments could get through.
    pub arguments: Option<&'a Arguments>,
    pub annotations: Option<&'a RawValue>,
    /// The folder that the server takes relative paths from, where that is known.
    pub base_folder: Option<&'a str>,
    /// The server's own rules, tried after the operator's.
    pub defaults: Option<&'a RuleSet>,
}

#[cfg(test)]
mod tests;
