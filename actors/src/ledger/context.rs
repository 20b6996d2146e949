//! One principal's context: the labels of what it has read, and its user's prompts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::flow::LabelSource;
use crate::types::time::Timestamp;
use crate::util::random::random_token;

const MAX_PROMPTS_BYTES: usize = 128 << 10;
const MAX_PROMPTS: usize = 200;
const MAX_SOURCES_OF_LABEL: usize = 3;
/// A stream of calls rewrites the context no more often than these allow.
const SOURCE_RESOLUTION: Duration = Duration::from_secs(1);
const MAX_EXPIRY_RESOLUTION: Duration = Duration::from_secs(60);

/// This is stored, encrypted, so its fields keep their names. The default is the context of one who has read nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Context {
    /// Random. It is new after the context has been cleared or forgotten.
    pub(super) id: Arc<str>,
    /// Rises with each change that a decision could depend on.
    revision: u64,
    pub expires_at: Timestamp,
    /// Newest first. Each label keeps at least one.
    pub sources: Vec<LabelSource>,
    /// Oldest first.
    pub prompts: VecDeque<Arc<str>>,
    pub has_vouched: bool,
}

/// What a principal has just received. With nothing in it, it only says that the principal is not silent.
#[derive(Clone, Default)]
pub(crate) struct Additions {
    pub sources: Vec<LabelSource>,
    pub prompt: Option<Arc<str>>,
    pub vouched: Vec<String>,
}

impl Context {
    pub fn labels(&self) -> Vec<Arc<str>> {
        let mut labels = Vec::from_iter(self.sources.iter().map(|source| source.label.clone()));
        labels.sort_unstable();
        labels.dedup();
        labels
    }

    pub fn is_empty(&self) -> bool {
        self.id.is_empty()
    }

    pub(super) fn decides_like(&self, other: &Self) -> bool {
        (&self.id, self.revision) == (&other.id, other.revision)
    }

    /// Returns `None` if there is nothing to write.
    pub(super) fn with(&self, additions: &Additions, now: Timestamp, forget_after: Duration) -> Option<Self> {
        let is_same = |one: &LabelSource, other: &LabelSource| (&one.label, &one.name) == (&other.label, &other.name);
        // Reading many resources in a row must not rewrite the context for each.
        let is_recent = |new: &LabelSource| {
            let mut recent =
                self.sources.iter().filter(|old| old.label == new.label && now.since(old.at) < SOURCE_RESOLUTION);
            recent.clone().count() >= MAX_SOURCES_OF_LABEL || recent.any(|old| is_same(old, new))
        };
        let (earliest, vouches_first) = (now + forget_after, !additions.vouched.is_empty() && !self.has_vouched);
        let latest = earliest + (forget_after / 100).min(MAX_EXPIRY_RESOLUTION);
        let is_in_time = self.is_empty() || (earliest..=latest).contains(&self.expires_at);
        if is_in_time && !vouches_first && additions.prompt.is_none() && additions.sources.iter().all(is_recent) {
            return None;
        }
        let mut next = Self { expires_at: latest, has_vouched: self.has_vouched || vouches_first, ..self.clone() };
        if next.is_empty() {
            next.id = random_token()[..32].into();
        }
        for new in &additions.sources {
            let mut others = 0;
            next.sources.retain(|old| {
                others += usize::from(old.label == new.label && !is_same(old, new));
                old.label != new.label || (!is_same(old, new) && others < MAX_SOURCES_OF_LABEL)
            });
            next.sources.insert(0, new.clone());
        }
        if let Some(prompt) = &additions.prompt {
            next.prompts.retain(|old| old != prompt);
            next.prompts.push_back(prompt.clone());
            while next.prompts.len() > MAX_PROMPTS
                || next.prompts.iter().map(|it| it.len()).sum::<usize>() > MAX_PROMPTS_BYTES
            {
                next.prompts.pop_front();
            }
        }
        next.revision += u64::from(vouches_first || additions.prompt.is_some() || next.labels() != self.labels());
        Some(next)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::types::ids::CallId;

    const HOUR: Duration = Duration::from_hours(1);

    fn read(label: &str, name: &str, at: Timestamp) -> Additions {
        let source = LabelSource { label: label.into(), name: name.into(), call: CallId::generate(), at };
        Additions { sources: vec![source], ..Additions::default() }
    }

    #[test]
    fn only_news_is_written_and_only_a_new_label_outdates_a_decision() {
        let (now, silence) = (Timestamp::now(), Additions::default());
        assert!(Context::default().with(&silence, now, HOUR).is_none());
        let first = Context::default().with(&read("a", "t", now), now, HOUR).unwrap();
        assert!(first.with(&read("a", "t", now), now, HOUR).is_none());
        assert!(first.with(&read("a", "u", now), now, HOUR).unwrap().decides_like(&first));
        assert!(!first.with(&read("b", "t", now), now, HOUR).unwrap().decides_like(&first));
        let later = first.with(&silence, now + HOUR / 2, HOUR).unwrap();
        assert!(later.decides_like(&first) && later.expires_at >= now + HOUR / 2 + HOUR);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_context_stays_bounded_and_loses_no_label(steps in prop::collection::vec(("[a-c]", "[a-z]", 0..30_000usize), 1..30)) {
            let (mut context, mut now) = (Context::default(), Timestamp::now());
            for (label, name, size) in &steps {
                now = now + SOURCE_RESOLUTION;
                let additions = Additions { prompt: Some(name.repeat(*size).into()), ..read(label, name, now) };
                context = context.with(&additions, now, HOUR).unwrap();
            }
            prop_assert!(steps.iter().all(|(label, ..)| context.labels().contains(&label.as_str().into())));
            prop_assert!(context.sources.len() <= 3 * MAX_SOURCES_OF_LABEL);
            prop_assert!(context.prompts.iter().map(|it| it.len()).sum::<usize>() <= MAX_PROMPTS_BYTES);
        }
    }
}
