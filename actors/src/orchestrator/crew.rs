//! The crewai style: agents work through tasks in order. Each task is a separate conversation, which sees only the
//! results of the tasks that it depends on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::moves::{Move, Orchestrator, Turn};
use super::step::{RunStep, awaits_tools, exchanges, last_text};
use super::tool_globs::{DEFAULT_TOOLS, ToolGlobs};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Crew {
    /// The agents, keyed by role.
    agents: BTreeMap<String, Agent>,
    tasks: Vec<Task>,
    /// The first task with tools starts from the request alone, without the results of those before it.
    #[serde(default)]
    defer_plan: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Agent {
    goal: String,
    #[serde(default)]
    tools: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Task {
    name: String,
    agent: String,
    description: String,
    /// The tasks whose results this task sees. Defaults to the previous task.
    context: Option<Vec<String>>,
}

impl Crew {
    pub(super) fn default_definition() -> serde_json::Value {
        serde_json::json!({
            "defer_plan": true,
            "agents": {
                "planner": {"goal": "Say which tools a request needs. Another agent will call them."},
                "investigator": {"goal": "", "tools": DEFAULT_TOOLS},
                "auditor": {"goal": "Check that a report answers the request and claims only what was found."},
            },
            "tasks": [
                {"name": "plan", "agent": "planner", "description": "Say in one sentence which tools the request needs, in order."},
                {"name": "investigate", "agent": "investigator", "description": ""},
                {"name": "audit", "agent": "auditor", "description": "Write the reply to the user: copy that result, and change it only if it is wrong."},
            ],
        })
    }

    pub(super) fn check(&self) -> Result<(), String> {
        self.agents.values().try_for_each(|agent| ToolGlobs::new(&agent.tools).map(drop))?;
        for (index, Task { name, agent, context, .. }) in self.tasks.iter().enumerate() {
            let is_earlier = |other: &String| self.tasks[..index].iter().any(|task| task.name == *other);
            if is_earlier(name) {
                return Err(format!("two tasks are named `{name}`"));
            }
            if !self.agents.contains_key(agent) {
                let known = self.agents.keys().cloned().collect::<Vec<_>>().join(", ");
                return Err(format!("the task `{name}` names the agent `{agent}`; the agents are {known}"));
            }
            if let Some(other) = context.iter().flatten().find(|other| !is_earlier(other)) {
                return Err(format!("the context of `{name}` names `{other}`, which is not an earlier task"));
            }
        }
        if self.tasks.is_empty() { Err("it has no tasks".into()) } else { Ok(()) }
    }

    /// The first role that has tools, and those tools.
    pub(super) fn tool_role(&self) -> Option<(&str, &[String])> {
        self.agents.iter().find(|(_, agent)| !agent.tools.is_empty()).map(|(role, agent)| (&**role, &*agent.tools))
    }
}

impl Orchestrator for Crew {
    fn next(&self, request: &str, steps: &[RunStep]) -> Move {
        if awaits_tools(steps) {
            return Move::use_tools();
        }
        let result_of =
            |name: &str| steps.iter().find(|step| step.stage == name && step.ends_turn()).map(RunStep::text);
        let open = self.tasks.iter().enumerate().find(|(_, task)| result_of(&task.name).is_none());
        let Some((index, task, agent)) =
            open.and_then(|(index, task)| Some((index, task, self.agents.get(&task.agent)?)))
        else {
            return Move::finish(last_text(steps));
        };
        let context = task
            .context
            .clone()
            .unwrap_or_else(|| self.tasks[..index].last().map(|before| before.name.clone()).into_iter().collect());
        let instructions =
            (!agent.goal.is_empty()).then(|| format!("You are the {}. Your goal: {}", task.agent, agent.goal));
        let turn = Turn::new(&task.agent, instructions.unwrap_or_default())
            .stage(&task.name)
            .tools(&agent.tools)
            .planning_for(self.tool_role(), steps);
        let has_tools = |task: &Task| self.agents.get(&task.agent).is_some_and(|agent| !agent.tools.is_empty());
        let results = context.iter().map(|name| (name, result_of(name).unwrap_or_default()));
        let turn = if self.defer_plan && self.tasks.iter().position(has_tools) == Some(index) {
            results.fold(turn, |turn, (_, text)| turn.with_deferred_plan(text, steps)).user(request)
        } else {
            let add = |turn: Turn, (name, text)| turn.user(format!("The result of the task {name}:\n{text}"));
            results.fold(turn.user(format!("The user's request: {request}")), add)
        };
        let turn =
            if task.description.is_empty() { turn } else { turn.user(format!("Your task: {}", task.description)) };
        let own = exchanges(steps).filter(|exchange| exchange.message.stage == task.name);
        Move::ask(own.fold(turn, Turn::add_own_exchange).noting_refusal(steps))
    }
}
