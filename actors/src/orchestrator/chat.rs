//! The autogen style: a group chat. Every member sees every message. Members speak in rotation, or the model chooses
//! the next speaker.

use serde::{Deserialize, Serialize};

use super::moves::{Move, Orchestrator, Turn};
use super::step::{RunStep, awaits_tools, exchanges, looks_like_a_call};
use super::tool_globs::{DEFAULT_TOOLS, ToolGlobs};

/// The role under which the model chooses a speaker.
const SELECTOR: &str = "selector";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Chat {
    /// The first member speaks first, and its last message is the answer.
    members: Vec<Member>,
    #[serde(default)]
    speaker: Choice,
    until: Option<String>,
    max_turns: Option<std::num::NonZeroUsize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Member {
    name: String,
    prompt: String,
    #[serde(default)]
    tools: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Choice {
    #[default]
    Turn,
    Model,
}

impl Chat {
    pub(super) fn default_definition() -> serde_json::Value {
        serde_json::json!({"max_turns": 3, "members": [
            {"name": "assistant", "prompt": "", "tools": DEFAULT_TOOLS},
            {"name": "critic", "prompt": "Unless the answer needs a correction, output exactly this word and nothing else: TERMINATE"},
        ]})
    }

    pub(super) fn check(&self) -> Result<(), String> {
        for (index, Member { name, tools, .. }) in self.members.iter().enumerate() {
            ToolGlobs::new(tools)?;
            if name.is_empty() || name == SELECTOR || self.members[..index].iter().any(|other| other.name == *name) {
                return Err(format!("the name `{name}` is taken or empty; each member needs one of its own"));
            }
        }
        match self.members.is_empty() || self.stop_word().is_empty() {
            true => Err("it needs at least one member, and an `until` that is not empty".into()),
            false => Ok(()),
        }
    }

    /// The first role that has tools, and those tools.
    pub(super) fn tool_role(&self) -> Option<(&str, &[String])> {
        self.members.iter().find(|member| !member.tools.is_empty()).map(|member| (&*member.name, &*member.tools))
    }

    fn stop_word(&self) -> &str {
        self.until.as_deref().unwrap_or("TERMINATE")
    }

    fn is_stop_word(&self, text: &str) -> bool {
        text.trim().trim_end_matches('.').eq_ignore_ascii_case(self.stop_word())
    }

    /// The stop word does not count where a member only repeats its own prompt.
    fn is_stopped_by(&self, message: &RunStep) -> bool {
        let prompt = self.members.iter().find(|member| member.name == message.role).map_or("", |member| &member.prompt);
        let in_prompt = surroundings(prompt, self.stop_word());
        let is_echo = |found: &[Vec<String>; 2]| {
            in_prompt.iter().any(|own| own.iter().zip(found).any(|(own, found)| own.len() == 2 && own == found))
        };
        self.is_stop_word(&message.text) || !surroundings(&message.text, self.stop_word()).iter().all(is_echo)
    }

    fn answer(&self, turns: &[&RunStep]) -> String {
        let text_of = |step: &&RunStep| {
            Some(step.text.replace(self.stop_word(), "").trim().to_owned())
                .filter(|text| !(text.is_empty() || self.is_stop_word(text) || looks_like_a_call(text)))
        };
        let is_first = |step: &RunStep| step.role == self.members[0].name;
        // A small model may answer a remark by repeating it.
        let is_copy = |step: &RunStep| {
            turns.windows(2).any(|pair| std::ptr::eq(pair[1], step) && pair[0].text == step.text && !is_first(pair[0]))
        };
        let by_first = turns.iter().rev().filter(|step| is_first(step) && !is_copy(step));
        by_first.chain(turns.iter().rev()).find_map(text_of).unwrap_or_default()
    }

    fn with_history(turn: Turn, task: &str, steps: &[RunStep]) -> Turn {
        exchanges(steps).filter(|exchange| exchange.message.role != SELECTOR).fold(turn.user(task), |turn, exchange| {
            if exchange.message.role == turn.role {
                turn.add_own_exchange(exchange)
            } else {
                turn.add_other_exchange(exchange)
            }
        })
    }

    fn selector_turn(&self, task: &str, steps: &[RunStep]) -> Turn {
        let members: String =
            self.members.iter().map(|member| format!("\n{}: {}", member.name, member.prompt)).collect();
        let turn = Turn::new(SELECTOR, format!("You choose who speaks next in a group chat. The members:{members}"));
        Self::with_history(turn, task, steps).user("Who speaks next? Answer with the name alone.")
    }
}

impl Orchestrator for Chat {
    fn next(&self, task: &str, steps: &[RunStep]) -> Move {
        if awaits_tools(steps) {
            return Move::use_tools();
        }
        let turns: Vec<_> = steps.iter().filter(|step| step.ends_turn() && step.role != SELECTOR).collect();
        if turns.last().is_some_and(|last| self.is_stopped_by(last))
            || self.max_turns.is_some_and(|max| turns.len() >= max.get())
        {
            return Move::finish(self.answer(&turns));
        }
        let index_of = |name: &str| self.members.iter().position(|member| member.name == name);
        let next_in_rotation =
            turns.last().and_then(|last| index_of(&last.role)).map_or(0, |index| (index + 1) % self.members.len());
        let index = match steps.last() {
            Some(choice) if choice.role == SELECTOR => {
                let text = choice.text.to_lowercase();
                let mention = |member: &Member| {
                    Some((text.find(&member.name.to_lowercase())?, std::cmp::Reverse(member.name.len())))
                };
                let named =
                    self.members.iter().enumerate().filter_map(|(index, member)| Some((mention(member)?, index))).min();
                named.map_or(next_in_rotation, |(_, index)| index)
            }
            // A member that has just used a tool speaks again.
            Some(result) if !result.ends_turn() => index_of(&result.role).unwrap_or(next_in_rotation),
            Some(_) if self.speaker == Choice::Model => return Move::ask(self.selector_turn(task, steps)),
            _ => next_in_rotation,
        };
        let Member { name, prompt, tools } = &self.members[index];
        let turn = Turn::new(
            name,
            if prompt.is_empty() { String::new() } else { format!("You are {name}, in a group chat. {prompt}") },
        )
        .tools(tools);
        let mut turn = Self::with_history(turn.planning_for(self.tool_role(), steps), task, steps);
        turn.answer_so_far = Some(self.answer(&turns)).filter(|answer| !answer.is_empty());
        // A small model attends most to the last message, and would otherwise do the task in place of its own part.
        let turn = if index > 0 && tools.is_empty() && !prompt.is_empty() { turn.user(prompt) } else { turn };
        Move::ask(turn.noting_refusal(steps))
    }
}

/// For each place where `mark` is in the text, the two words before it and the two after it.
fn surroundings(text: &str, mark: &str) -> Vec<[Vec<String>; 2]> {
    let is_gap = |letter: char| !letter.is_alphanumeric();
    let two = |words: &mut dyn Iterator<Item = &str>| {
        words.filter(|word| !word.is_empty()).take(2).map(str::to_lowercase).collect()
    };
    let pieces: Vec<_> = text.split(mark).collect();
    pieces.windows(2).map(|pair| [two(&mut pair[0].rsplit(is_gap)), two(&mut pair[1].split(is_gap))]).collect()
}
