use crate::types::decision::{Decision, Verdict};
use crate::types::error::Error;
use crate::types::tool::Kind;

/// One rule of a [`Policy`](crate::Policy): what it covers, when it applies, and what it decides.
///
/// ```
/// use sentinel_actors::{Decision, Rule};
///
/// let rule = Rule::new(Decision::Allow).tool("files.read_*").when("args.path.under('/srv/docs')");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    pub(super) globs: Vec<(Kind, String)>,
    pub(super) when: Option<String>,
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
}

impl RuleError {
    /// The key of a `[[policy.rules]]` table that holds the mistake, where there is just one.
    pub fn key(&self) -> Option<&'static str> {
        match self {
            Self::Condition(_) => Some("when"),
            Self::Risk(_) => Some("risk"),
            Self::CoversNothing | Self::Glob(_) => None,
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
            Decision::Block => (1.0, "Blocked by policy"),
        };
        Self {
            globs: Vec::new(),
            when: None,
            verdict: Verdict { decision, risk, reason: reason.into(), ..Verdict::default() },
        }
    }

    /// Covers the tools whose names match a glob.
    pub fn tool(self, glob: impl Into<String>) -> Self {
        self.covering(Kind::Tool, glob.into())
    }

    /// Covers the tools whose names start with exactly this text.
    pub fn prefix(self, prefix: &str) -> Self {
        self.tool(globset::escape(prefix).replace('\\', "\\\\") + "*")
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
