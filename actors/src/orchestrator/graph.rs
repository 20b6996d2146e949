//! The langgraph style: model and tool nodes that share one list of messages, with conditional edges and cycles.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::moves::{Move, Next, Orchestrator, Turn};
use super::step::{RunStep, awaits_tools, exchanges, last_text};
use super::tool_globs::{DEFAULT_TOOLS, ToolGlobs};
use crate::types::status::CallStatus;

const END: &str = "end";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Graph {
    start: String,
    /// What the nodes write before the first one with tools is kept out of the shared messages.
    #[serde(default)]
    defer_plan: bool,
    nodes: BTreeMap<String, Node>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Node {
    kind: NodeKind,
    prompt: String,
    tools: Vec<String>,
    /// The first edge whose condition matches is taken. If none matches, the run ends.
    edges: Vec<Edge>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum NodeKind {
    #[default]
    Model,
    Tools,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Edge {
    to: String,
    when: Option<When>,
    contains: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum When {
    ToolCalls,
    ToolFailed,
}

impl Edge {
    fn matches(&self, steps: &[RunStep]) -> bool {
        let Some(last) = exchanges(steps).next_back() else { return self.when.is_none() && self.contains.is_none() };
        let results = || (0..last.message.requests.len()).filter_map(|index| last.result(index));
        let mut latest = results().chain(last.follow_ups.is_empty().then_some(last.message));
        let when_matches = self.when.is_none_or(|when| match when {
            When::ToolCalls => last.has_unanswered(),
            When::ToolFailed => results().any(|result| result.status() != Some(CallStatus::Executed)),
        });
        when_matches && self.contains.as_ref().is_none_or(|wanted| latest.any(|step| step.text.contains(wanted)))
    }
}

impl Graph {
    pub(super) fn default_definition() -> serde_json::Value {
        serde_json::json!({"start": "plan", "defer_plan": true, "nodes": {
            "plan": {"prompt": "Say in one sentence which tools the task needs, in order. Another step will call them.", "edges": [{"to": "act"}]},
            "act": {
                "tools": DEFAULT_TOOLS,
                "edges": [{"when": "tool_calls", "to": "tools"}, {"to": "answer"}],
            },
            "tools": {"kind": "tools", "edges": [{"to": "act"}]},
            "answer": {"prompt": "Copy this reply for the user. Change it only if it is wrong:"},
        }})
    }

    pub(super) fn check(&self) -> Result<(), String> {
        let names = || self.nodes.keys().cloned().collect::<Vec<_>>().join(", ");
        if self.nodes.contains_key(END) {
            return Err(format!("the name `{END}` is kept for the edge that ends the run; rename that node"));
        }
        if !self.nodes.contains_key(&self.start) {
            return Err(format!("it starts at `{}`, which is not a node; the nodes are {}", self.start, names()));
        }
        let mut reached = BTreeSet::from([&self.start]);
        for (name, node) in &self.nodes {
            ToolGlobs::new(&node.tools)?;
            if let Some(edge) = node.edges.iter().find(|edge| edge.to != END && !self.nodes.contains_key(&edge.to)) {
                return Err(format!(
                    "an edge of `{name}` leads to `{}`, which is not a node; use `{END}` or one of {}",
                    edge.to,
                    names()
                ));
            }
            let runs_tools = |edge: &Edge| self.nodes.get(&edge.to).is_some_and(|next| next.kind == NodeKind::Tools);
            if !node.tools.is_empty() && !node.edges.iter().any(runs_tools) {
                return Err(format!(
                    "`{name}` has tools, but no edge to a node with kind = \"tools\" that would run them"
                ));
            }
            let onward: Vec<_> = reached
                .iter()
                .filter_map(|name| self.nodes.get(*name))
                .flat_map(|node| &node.edges)
                .map(|edge| &edge.to)
                .collect();
            reached.extend(onward);
        }
        self.nodes
            .keys()
            .find(|name| !reached.contains(name))
            .map_or(Ok(()), |name| Err(format!("no path leads from the start to `{name}`")))
    }

    /// The first role that has tools, and those tools.
    pub(super) fn tool_role(&self) -> Option<(&str, &[String])> {
        self.nodes.iter().find(|(_, node)| !node.tools.is_empty()).map(|(name, node)| (&**name, &*node.tools))
    }

    /// A small model attends most to the last message. So each turn opens with its node's prompt, and with what the
    /// node works on: the task if it has tools, and else the last text.
    fn with_history(&self, turn: Turn, task: &str, steps: &[RunStep]) -> Turn {
        let has_tools = |name: &str| self.nodes.get(name).is_some_and(|node| !node.tools.is_empty());
        let open = |turn: Turn, name: &str, last: &str| {
            let prompt = self.nodes.get(name).map_or("", |node| &node.prompt);
            turn.prompt_if_needed(format!("{prompt}\n\n{}", if has_tools(name) { task } else { last }).trim())
        };
        let (speaker, mut history, mut last) = (turn.role.clone(), exchanges(steps).peekable(), task);
        let mut turn = match &turn.plans_for {
            Some(_) => {
                let opening = format!("{}\n\nThe task: {task}", turn.instructions);
                turn.user(opening.trim_start())
            }
            None => turn.user(task),
        };
        while self.defer_plan
            && turn.plans_for.is_none()
            && let Some(plan) =
                history.next_if(|exchange| !has_tools(&exchange.message.role) && exchange.message.requests.is_empty())
        {
            turn = turn.with_deferred_plan(&plan.message.text, steps);
        }
        for exchange in history {
            let message = exchange.message;
            turn = open(turn, &message.role, last).add_own_exchange(exchange);
            last = &message.text;
        }
        open(turn, &speaker, last)
    }

    fn next_node(&self, name: &str, steps: &[RunStep]) -> &str {
        self.nodes
            .get(name)
            .and_then(|node| node.edges.iter().find(|edge| edge.matches(steps)))
            .map_or(END, |edge| &edge.to)
    }
}

impl Orchestrator for Graph {
    fn next(&self, task: &str, steps: &[RunStep]) -> Move {
        let mut name = steps.last().map_or(&*self.start, |last| self.next_node(&last.stage, steps));
        // A tool node with no calls to run is skipped.
        for _ in 0..=self.nodes.len() {
            match self.nodes.get(name) {
                None => return Move::finish(last_text(steps)),
                Some(node) if node.kind == NodeKind::Model => {
                    let turn = Turn::new(name, &node.prompt).tools(&node.tools).planning_for(self.tool_role(), steps);
                    return Move::ask(self.with_history(turn, task, steps).noting_refusal(steps));
                }
                Some(_) if awaits_tools(steps) => return Move(Next::UseTools { stage: Some(name.into()) }),
                Some(_) => name = self.next_node(name, steps),
            }
        }
        Move::fail(format!("The graph goes round its tool nodes at `{name}` with nothing to run"))
    }
}
