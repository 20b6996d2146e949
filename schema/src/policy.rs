//! GraphQL types for policy rules, explanations and replays.

use juniper::GraphQLObject;
use sentinel_actors::Kind;
use sentinel_actors::internal::{Explanation, Replay, Replayed, RuleInfo, RuleStats, RuleTrace, TargetInfo};

use crate::budget::Weight;
use crate::calls::ToolCallType;
use crate::context::{Context, int};
use crate::contexts::ContextValuesType;
use crate::scalar::Scalar;

fn covers(rule: &RuleInfo) -> Vec<String> {
    rule.globs
        .iter()
        .map(|(kind, glob)| if *kind == Kind::Tool { glob.clone() } else { format!("{kind} {glob}") })
        .collect()
}

/// One of a rule's `paths`, `hosts`, `commands`, `sql` and `principals`.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct MatcherType {
    key: String,
    patterns: Vec<String>,
}

fn matchers(rule: &RuleInfo) -> Vec<MatcherType> {
    rule.matchers.keys().map(|(key, patterns)| MatcherType { key: key.into(), patterns: patterns.into() }).collect()
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct RuleType {
    /// Counted from 1, among the operator's rules or among one built-in's; 0 for the default.
    number: i32,
    label: String,
    id: Option<String>,
    /// What a call's `decision.ruleKey` names it by.
    key: String,
    /// The built-in whose own rule it is.
    server_name: Option<String>,
    /// Its globs. Those that are not for tools follow the word prompt or resource.
    covers: Vec<String>,
    matchers: Vec<MatcherType>,
    when: Option<String>,
    decision: String,
    risk: f64,
    reason: String,
    /// Who may approve what it holds; empty for any approver.
    approvers: Vec<String>,
    quorum: i32,
    /// How many calls it has decided, on all nodes. The count follows its id, or else what it says.
    hits: f64,
    /// Why it can never decide.
    warning: Option<String>,
}

impl From<RuleStats> for RuleType {
    fn from(RuleStats { rule, hits, warning }: RuleStats) -> Self {
        let (matchers, key) = (matchers(&rule), rule.key().into());
        let (label, covers, RuleInfo { number, server, when, verdict, .. }) = (rule.label(), covers(&rule), rule);
        let decision = verdict.decision.to_string();
        Self {
            number: int(number),
            label,
            id: verdict.rule,
            server_name: server,
            covers,
            matchers,
            when,
            decision,
            risk: verdict.risk,
            reason: verdict.reason,
            key,
            approvers: verdict.approvers,
            quorum: int(verdict.quorum.unwrap_or(1)),
            hits: hits as f64,
            warning,
        }
    }
}

/// One rule, asked about one call.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct TrialType {
    label: String,
    covers: Vec<String>,
    matchers: Vec<MatcherType>,
    when: Option<String>,
    decision: String,
    decides: bool,
    why: String,
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct ExplanationType {
    /// The name that policy judges.
    tool_name: String,
    decision: String,
    reason: String,
    risk: f64,
    /// In order, up to the rule that decides. Empty if the call is blocked before any rule is asked.
    trials: Vec<TrialType>,
    targets: Vec<TargetType>,
    /// Null if the policy has no flow rules.
    context: Option<ContextValuesType>,
}

/// A path, URL, simple command or SQL statement that was found in a call.
#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct TargetType {
    /// path, url, command or sql.
    kind: String,
    /// Where it is in the arguments.
    argument: String,
    text: String,
    /// The places that a path may name, a URL's host, or what a statement does.
    read_as: Vec<String>,
    /// Why it cannot be understood.
    problem: Option<String>,
    /// It is only inside another target, as a command's words are, and so counts for blocks and holds alone.
    indirect: bool,
    decides: bool,
}

impl Weight for TargetType {
    fn bytes(&self) -> usize {
        self.text.len() + self.read_as.bytes()
    }
}

impl From<TargetInfo> for TargetType {
    fn from(TargetInfo { kind, argument, text, read_as, problem, is_indirect, decides }: TargetInfo) -> Self {
        Self {
            kind: kind.to_string(),
            argument,
            text,
            read_as,
            problem: problem.map(Into::into),
            indirect: is_indirect,
            decides,
        }
    }
}

impl From<Explanation> for ExplanationType {
    fn from(Explanation { name, verdict, traces, targets, context }: Explanation) -> Self {
        let trial = |RuleTrace { rule, decides, why }| TrialType {
            label: rule.label(),
            covers: covers(&rule),
            matchers: matchers(&rule),
            decision: rule.verdict.decision.to_string(),
            when: rule.when,
            decides,
            why,
        };
        Self {
            tool_name: name,
            context: context.as_ref().map(Into::into),
            decision: verdict.decision.to_string(),
            reason: verdict.reason.clone(),
            risk: verdict.risk,
            trials: traces.into_iter().map(trial).collect(),
            targets: targets.into_iter().map(Into::into).collect(),
        }
    }
}

/// A recorded call that a candidate policy would decide otherwise, or cannot judge.
#[derive(GraphQLObject)]
#[graphql(context = Context, scalar = Scalar)]
pub(crate) struct ReplayedType {
    call: ToolCallType,
    /// Null if it cannot be judged.
    decision: Option<String>,
    /// The candidate's reason, or why it cannot judge.
    reason: String,
}

#[derive(GraphQLObject)]
#[graphql(context = Context, scalar = Scalar)]
pub(crate) struct ReplayPage {
    examined: i32,
    findings: Vec<ReplayedType>,
    /// The `after` of the next page; null on the last.
    next: Option<String>,
}

impl From<Replay> for ReplayPage {
    fn from(Replay { examined, findings, next }: Replay) -> Self {
        let finding = |Replayed { call, verdict }| ReplayedType {
            call: ToolCallType(call),
            decision: verdict.as_ref().ok().map(|verdict| verdict.decision.to_string()),
            reason: verdict.map_or_else(|why| why, |verdict| verdict.reason.clone()),
        };
        Self {
            examined: int(examined),
            findings: findings.into_iter().map(finding).collect(),
            next: next.map(|id| id.to_string()),
        }
    }
}
