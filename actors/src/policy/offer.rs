//! Which tools, prompts and resources are worth listing for a caller.

use std::collections::HashMap;
use std::sync::Arc;

use super::condition::Scope;
use super::set::Compiled;
use super::{Policy, Subject};
use crate::types::decision::Decision;

/// The answers so far in one listing, for one policy and one caller. Most tools look alike to the rules.
#[derive(Default)]
pub(crate) struct Offers(HashMap<Question, bool>);

/// All that an answer depends on.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    /// The addresses of the rules that cover the name.
    rules: Vec<usize>,
    server: String,
    annotations: Option<String>,
}

/// Bounds the memory of one listing, when no two tools are alike.
const MAX_REMEMBERED: usize = 256;

impl Policy {
    /// Whether some arguments could get the subject past the rules. When in doubt it says yes, so it decides no call.
    pub(crate) fn could_permit(&self, subject: &Subject, Offers(known): &mut Offers) -> bool {
        std::iter::once(subject.name).chain(subject.alias).all(|name| {
            let subject = Subject { name, ..*subject };
            let rules = self.covering(&subject, |set| set.positions(subject.kind, name));
            let reads = |variable| rules.iter().any(|rule| rule.reads(variable));
            if reads("tool") {
                return self.any_could_permit(&rules, &subject);
            }
            if known.len() >= MAX_REMEMBERED {
                known.clear();
            }
            let question = Question {
                rules: rules.iter().map(|rule| Arc::as_ptr(rule).addr()).collect(),
                server: subject.server.to_owned(),
                annotations: subject.annotations.filter(|_| reads("annotations")).map(|it| it.get().to_owned()),
            };
            *known.entry(question).or_insert_with(|| self.any_could_permit(&rules, &subject))
        })
    }

    fn any_could_permit(&self, rules: &[Arc<Compiled>], subject: &Subject) -> bool {
        let mut scope = Scope::new(subject, None);
        for rule in rules.iter().filter(|rule| rule.matchers.covers_caller(subject)) {
            let permits = rule.verdict.decision != Decision::Block;
            match rule.condition_holds(&mut scope) {
                Ok(true) if permits || !rule.matchers.reads_targets() => return permits,
                Err(_) if permits => return true,
                Ok(_) | Err(_) => {}
            }
        }
        self.default != Decision::Block
    }
}
