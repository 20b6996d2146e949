//! `[[policy.tests]]`: calls, and what the policy must decide about them.

use serde::Deserialize;

use super::{AnyCase, LOCAL_AGENT, OneOrMany};
use crate::types::arguments::Arguments;
use crate::types::decision::Verdict;
use crate::types::flow::GivenContext;
use crate::types::principal::{Claims, Principal};
use crate::types::tool::Kind;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestTable {
    tool: Option<String>,
    prompt: Option<String>,
    resource: Option<String>,
    #[serde(default)]
    args: serde_json::Map<String, serde_json::Value>,
    principal: Option<String>,
    groups: Option<OneOrMany>,
    agent_role: Option<String>,
    #[serde(default)]
    context: GivenContext,
    expect: AnyCase,
    rule: Option<String>,
}

#[derive(Clone)]
pub(crate) struct PolicyTest {
    /// Its file and line.
    pub place: String,
    pub kind: Kind,
    pub name: String,
    pub arguments: Arguments,
    table: TestTable,
}

impl PolicyTest {
    pub fn compile(table: &TestTable, place: String) -> Result<Self, String> {
        let named = [(Kind::Tool, &table.tool), (Kind::Prompt, &table.prompt), (Kind::Resource, &table.resource)];
        let named: Vec<_> = named.into_iter().filter_map(|(kind, name)| Some((kind, name.as_ref()?))).collect();
        let [(kind, name)] = named[..] else { return Err("give the test one `tool`, `prompt` or `resource`".into()) };
        let arguments = Arguments::new(&table.args).map_err(|problem| format!("args: {problem}"))?;
        Ok(Self { place, kind, name: name.trim().into(), arguments, table: table.clone() })
    }

    pub fn principal(&self) -> Principal {
        let claims = self.table.groups.clone().map(|groups| Claims { groups: groups.0, ..Claims::default() }.into());
        Principal::agent(self.table.principal.as_deref().unwrap_or(LOCAL_AGENT)).with_claims(claims)
    }

    pub fn context(&self) -> &GivenContext {
        &self.table.context
    }

    pub fn agent_role(&self) -> Option<String> {
        self.table.agent_role.clone()
    }

    /// How the verdict differs from the expected one, if it does.
    pub fn failure(&self, verdict: &Verdict) -> Option<String> {
        let TestTable { expect: AnyCase(expect), rule, .. } = &self.table;
        let decided_by =
            verdict.rule.as_deref().or(verdict.rule_key.as_deref().filter(|key| *key == super::set::DEFAULT_KEY));
        let by = |rule: Option<&str>| rule.map(|rule| format!(" by {rule}")).unwrap_or_default();
        (verdict.decision != *expect || rule.as_deref().is_some_and(|rule| Some(rule) != decided_by)).then(|| {
            format!(
                "expected {expect}{}, but got {}{}: {}",
                by(rule.as_deref()),
                verdict.decision,
                by(decided_by.or(rule.as_ref().map(|_| "a rule with no id"))),
                verdict.reason
            )
        })
    }
}
