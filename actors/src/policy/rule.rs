use std::time::Duration;

use super::matchers::Written;
use super::targets::TargetKind;
use crate::types::decision::{Decision, Verdict};
use crate::types::error::Error;
use crate::types::tool::Kind;
use crate::util::paths;

pub(super) const DEFAULT_BLOCK_REASON: &str = "Blocked by policy";

/// One rule of a [`Policy`](crate::Policy): what it covers, when it applies, and what it decides.
///
/// ```
/// use sentinel_actors::{Decision, Rule};
///
/// let rule = Rule::new(Decision::Allow).tool("files.read_*").paths(["/srv/docs/**", "!**/.env*"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    pub(super) globs: Vec<(Kind, String)>,
    pub(super) when: Option<String>,
    pub(super) matchers: Written,
    pub(super) max_grant: Option<Duration>,
    pub(super) verdict: Verdict,
}

/// Which part of a rule is wrong, and why.
#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("the rule covers nothing; give it a tool, a resource or a prompt")]
    CoversNothing,
    #[error("{0}")]
    Glob(String),
    #[error("the condition is not valid: {0}")]
    Condition(String),
    #[error("the risk is {0}; it must be from 0 to 1")]
    Risk(f64),
    /// `index` is the position of the wrong value in the list under `key`.
    #[error("{problem}")]
    Matcher { key: &'static str, index: usize, problem: String },
}

impl RuleError {
    pub(super) fn pattern(key: &'static str, index: usize, text: &str, problem: &str) -> Self {
        Self::Matcher { key, index, problem: format!("`{text}` in `{key}` is not valid: {problem}") }
    }

    /// The keys that lead from the rule's table to the mistake, where it has one place.
    pub fn place(&self) -> Vec<String> {
        match self {
            Self::Condition(_) => vec!["when".into()],
            Self::Risk(_) => vec!["risk".into()],
            Self::Matcher { key, index, .. } => vec![(*key).into(), index.to_string()],
            Self::CoversNothing | Self::Glob(_) => Vec::new(),
        }
    }
}

#[doc(hidden)]
impl From<RuleError> for Error {
    fn from(error: RuleError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl Rule {
    /// A rule that covers nothing yet.
    pub fn new(decision: Decision) -> Self {
        let (risk, reason) = match decision {
            Decision::Allow => (0.0, "Allowed by policy"),
            Decision::ApprovalRequired => (0.5, "Policy requires approval"),
            Decision::Block => (1.0, DEFAULT_BLOCK_REASON),
        };
        Self {
            globs: Vec::new(),
            when: None,
            matchers: Written::default(),
            max_grant: None,
            verdict: Verdict { decision, risk, reason: reason.into(), ..Verdict::default() },
        }
    }

    /// Covers the tools whose names match a glob.
    pub fn tool(self, glob: impl Into<String>) -> Self {
        self.covering(Kind::Tool, glob.into())
    }

    /// Covers the tools whose names start with exactly this text.
    pub fn prefix(self, prefix: &str) -> Self {
        self.tool(paths::escape_glob(prefix) + "*")
    }

    /// Covers the prompts whose names match a glob.
    pub fn prompt(self, glob: impl Into<String>) -> Self {
        self.covering(Kind::Prompt, glob.into())
    }

    /// Covers the resources whose URIs match a glob.
    pub fn resource(self, glob: impl Into<String>) -> Self {
        self.covering(Kind::Resource, glob.into())
    }

    fn covering(mut self, kind: Kind, glob: String) -> Self {
        self.globs.push((kind, glob));
        self
    }

    /// Applies only where this CEL expression is true.
    pub fn when(mut self, condition: impl Into<String>) -> Self {
        self.when = Some(condition.into());
        self
    }

    /// Applies by the paths in a call, in whichever argument they are. Each pattern is a glob such as `~/.ssh/**`, and
    /// one that starts with `!` makes an exception.
    ///
    /// A rule that allows needs all of a call's paths to match, and any other rule needs one. The same goes for
    /// [`Rule::hosts`], [`Rule::commands`] and [`Rule::sql`].
    pub fn paths(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.matching(TargetKind::Path, patterns)
    }

    /// Applies by the hosts of a call's URLs, such as `docs.rs`, `*.github.com` or `private`.
    pub fn hosts(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.matching(TargetKind::Url, patterns)
    }

    /// Applies by the simple commands in a call's shell lines, such as `git diff *`.
    pub fn commands(self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.matching(TargetKind::Command, patterns)
    }

    /// Applies by what a call's SQL statements do: `read`, `write`, `schema` or `other`.
    pub fn sql(self, kinds: impl IntoIterator<Item: Into<String>>) -> Self {
        self.matching(TargetKind::Sql, kinds)
    }

    pub(super) fn matching(mut self, kind: TargetKind, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.matchers.targets[kind as usize].get_or_insert_default().extend(patterns.into_iter().map(Into::into));
        self
    }

    /// Applies only to the callers with these names.
    pub fn principals(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.matchers.principals.get_or_insert_default().extend(names.into_iter().map(Into::into));
        self
    }

    /// Lets only these approve the calls that it holds: names, and groups as `group:NAME`.
    pub fn approvers(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        let names: Vec<_> = names.into_iter().map(Into::into).collect();
        // An empty list must not come to mean everybody, so it is kept as a name that is refused.
        self.verdict.approvers.extend(if names.is_empty() { vec![String::new()] } else { names });
        self
    }

    /// Makes the calls that it holds need this many different approvers.
    pub fn quorum(mut self, quorum: u32) -> Self {
        self.verdict.quorum = Some(quorum);
        self
    }

    /// Sets the longest [grant](crate::GrantRequest) for the calls that it holds. Zero forbids grants, and so does a
    /// quorum unless this is set.
    pub fn max_grant(self, longest: Duration) -> Self {
        Self { max_grant: Some(longest), ..self }
    }

    /// Names the rule; the name comes back as a citation.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.verdict.rule = Some(id.into());
        self
    }

    /// Sets the risk, from 0 to 1.
    pub fn risk(mut self, risk: f64) -> Self {
        self.verdict.risk = risk;
        self
    }

    /// Sets the reason that callers and approvers see.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.verdict.reason = reason.into();
        self
    }

    /// Cites a control.
    pub fn control(mut self, control: impl Into<String>) -> Self {
        self.verdict.controls.push(control.into());
        self
    }

    /// Cites an incident.
    pub fn incident(mut self, incident: impl Into<String>) -> Self {
        self.verdict.incidents.push(incident.into());
        self
    }
}
