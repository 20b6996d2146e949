//! Rules, keys and limits, and what they say about a call.

mod access;
mod actor;
mod analysis;
mod approvers;
mod arguments;
mod cases;
mod condition;
mod evaluate;
mod explain;
mod flow;
mod functions;
mod lint;
mod masks;
mod matchers;
mod names;
mod offer;
mod protect;
mod roles;
mod rule;
mod schema;
mod scope;
mod set;
mod snapshot;
mod table;
mod targets;
pub(crate) mod uri;

pub(crate) use access::KeyVersion;
pub use access::{Access, KEY_PREFIX, KeyHash, LOCAL_AGENT, NamedKey};
pub use actor::ConfigStatus;
pub(crate) use actor::PolicyHandle;
pub(crate) use cases::PolicyTest;
pub(crate) use evaluate::Inspection;
pub use explain::{RuleInfo, RuleTrace, TargetInfo};
pub use flow::FlowTable;
pub(crate) use flow::{ResultFlow, TargetValues, stored_prompt};
pub use lint::Finding;
pub(crate) use lint::Listed;
pub use masks::MaskTable;
pub(crate) use offer::Offers;
pub(crate) use protect::OwnFiles;
pub use roles::RoleMap;
pub use rule::{Rule, RuleError};
pub use scope::GrantScope;
pub(crate) use scope::{CallTargets, CompiledScope};
pub use set::Policy;
pub(crate) use set::RuleSet;
pub use snapshot::Snapshot;
pub(crate) use snapshot::{ApprovalSettings, Settings};
pub use table::{AnyCase, OneOrMany, PolicyTable};
pub(crate) use targets::{FileSystem, Tool};
pub use targets::{TargetArgument, TargetKind, ToolTable};

use crate::protocol::json::RawValue;
use crate::types::flow::ContextValues;
use crate::types::tool::Kind;

/// Everything but the arguments that a rule may ask about a call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Subject<'a> {
    pub kind: Kind,
    /// The one identity of the tool, prompt or resource.
    pub name: &'a str,
    /// A second identity that the rules must permit too, while it is not known which of the two applies.
    pub alias: Option<&'a str>,
    /// A resource's URI exactly as its server will get it.
    pub sent_uri: Option<&'a str>,
    pub server: &'a str,
    pub principal: &'a str,
    pub groups: &'a [String],
    /// The role that acts in an agent run. It is empty outside a run.
    pub agent_role: &'a str,
    pub annotations: Option<&'a RawValue>,
    pub definition: Option<&'a RawValue>,
    /// The folder that a condition's path helpers take relative paths from, where that is known.
    pub base_folder: Option<&'a str>,
    pub files: Option<&'a FileSystem>,
    /// Its schema leaves no room for a target.
    pub has_no_targets: bool,
    /// A built-in server's own rules, which are tried after the operator's.
    pub defaults: Option<&'a RuleSet>,
    /// Without it, a condition that depends on `context` cannot be evaluated.
    pub context: Option<&'a ContextValues>,
}

#[cfg(test)]
mod tests;
