//! The recall stage: what the call's principal has read, and whether the call goes where a stranger could have chosen.

use std::sync::Arc;
use std::time::Duration;

use super::Pipeline;
use super::context::CallContext;
use crate::ledger::Context;
use crate::policy::TargetValues;
use crate::redact::Secrets;
use crate::types::decision::Verdict;
use crate::types::error::Result;
use crate::types::flow::{ContextValues, GivenContext};
use crate::types::time::Timestamp;

const MAX_SHOWN_VALUE_BYTES: usize = 200;
const MAX_SHOWN_SOURCES: usize = 3;

/// Where a call's context comes from.
#[derive(Clone, Default)]
pub(super) enum ContextSource {
    #[default]
    Database,
    /// This node's copy will do, because the write that records the call checks it.
    Cache,
    Given(GivenContext),
}

pub(super) struct Recalled {
    pub values: ContextValues,
    pub context: Arc<Context>,
    /// Why the call is not vouched for, or else not prompted.
    doubt: Option<String>,
}

pub(super) async fn recall(pipeline: &Pipeline, call: &mut CallContext) {
    if call.objection.is_some() || call.snapshot.policy.forget_after().is_none() {
        return;
    }
    if let ContextSource::Given(given) = &call.request.context {
        return suppose(call, &given.clone());
    }
    match Box::pin(from_ledger(pipeline, call)).await {
        Ok(recalled) => call.recalled = Some(Box::new(recalled)),
        Err(error) => {
            call.objection = Some(format!("What the caller has read cannot be known, so the call is blocked: {error}"))
        }
    }
}

pub(super) fn suppose(call: &mut CallContext, given: &GivenContext) {
    let mut recalled = Recalled::of(Arc::default(), &target_values(call), &[]);
    let prompted = given.prompted.unwrap_or(false);
    let vouched = given.vouched.unwrap_or(prompted || recalled.values.vouched);
    recalled.doubt.take_if(|_| given.vouched.is_some() || prompted);
    recalled.values = ContextValues { labels: given.labels.clone(), vouched, prompted, sources: Vec::new() };
    call.recalled = Some(Box::new(recalled));
}

fn target_values(call: &CallContext) -> TargetValues {
    let (arguments, schema) = call.judged_arguments();
    call.snapshot.policy.target_values(&call.subject(), &arguments, schema)
}

async fn from_ledger(pipeline: &Pipeline, call: &CallContext) -> Result<Recalled> {
    let (ledger, principal) = (&pipeline.ledger, call.request.principal.shared_name());
    let context =
        match ledger.cached_context(&principal).filter(|_| matches!(call.request.context, ContextSource::Cache)) {
            Some(cached) => cached,
            None => ledger.context(&principal).await?,
        };
    let values = target_values(call);
    let doubtful =
        values.all.iter().filter(|value| !value.is_trusted && context.has_vouched && values.problem().is_none());
    let asked = Vec::from_iter(doubtful.flat_map(|value| value.spellings()));
    let answers = if asked.is_empty() { Vec::new() } else { ledger.are_vouched(&context, &asked).await? };
    let vouched =
        Vec::from_iter(asked.into_iter().zip(answers).filter_map(|(text, is_vouched)| is_vouched.then_some(text)));
    Ok(Recalled::of(context, &values, &vouched))
}

impl Recalled {
    fn of(context: Arc<Context>, values: &TargetValues, vouched: &[&str]) -> Self {
        let unprompted = || values.all.iter().filter(|value| !context.prompts.iter().any(|prompt| value.is_in(prompt)));
        let unvouched =
            unprompted().find(|value| !value.is_trusted && !value.spellings().any(|text| vouched.contains(&text)));
        let (first_unprompted, is_known) = (unprompted().next(), values.problem().is_none());
        let shown = |text: &str| Secrets::default().excerpt(text, MAX_SHOWN_VALUE_BYTES).into_owned();
        let doubt = match (values.problem(), unvouched, first_unprompted) {
            (Some(problem), ..) => Some(problem.into()),
            (_, Some(value), _) => Some(format!("{} is not trusted, vouched for or in the prompt", shown(&value.text))),
            (_, _, value) => value.map(|value| format!("{} is not in the prompt", shown(&value.text))),
        };
        let (vouched, prompted) = (is_known && unvouched.is_none(), is_known && first_unprompted.is_none());
        Self {
            values: ContextValues { labels: context.labels(), vouched, prompted, sources: Vec::new() },
            context,
            doubt,
        }
    }

    /// Adds to a verdict's reason what the agent had read, and which target is in doubt.
    pub fn explaining(&self, verdict: &Verdict) -> Verdict {
        let read = self.context.sources.iter().take(MAX_SHOWN_SOURCES).map(|source| {
            format!("read {} ({}) {} ago", source.name, source.label, age(Timestamp::now().since(source.at)))
        });
        let facts = Vec::from_iter(read.chain(self.doubt.clone()));
        let reason = if facts.is_empty() {
            verdict.reason.clone()
        } else {
            format!("{}. Context: {}", verdict.reason.trim_end_matches('.'), facts.join("; "))
        };
        Verdict { reason, ..verdict.clone() }
    }
}

fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ 0..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}
