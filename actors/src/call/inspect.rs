//! The inspect stage: reads the arguments once, against the tool's schema, for all the rules that cover the call.

use super::context::CallContext;
use crate::types::arguments::Arguments;

const MAX_PARTS: usize = 500;
/// Every part is read with the rest of the arguments.
const MAX_BYTES_OF_PARTS: usize = 128 << 20;

pub(super) fn inspect(call: &mut CallContext) {
    if call.objection.is_some() {
        return;
    }
    let (arguments, schema) = call.judged_arguments();
    let inspect = |arguments: &Arguments| {
        call.snapshot.policy.inspect(&call.subject(), arguments, schema, call.request.is_explained)
    };
    let mut inspection = inspect(&arguments);
    if call.is_run_by_caller() && inspection.objection.is_none() {
        match parts(&arguments) {
            Ok(parts) => inspection.parts = parts.map(|part| inspect(&part)).collect(),
            Err(problem) => inspection.objection = Some(problem),
        }
    }
    call.objection = inspection.objection.take();
    call.inspection = inspection;
}

/// A coding agent's call with several `paths` or `urls` is judged as one call for each, with that `path` or `url`.
fn parts(arguments: &Arguments) -> Result<impl Iterator<Item = Arguments>, String> {
    let mut members = arguments.members();
    let (one, many) = if members.get("urls").is_some() { ("url", "urls") } else { ("path", "paths") };
    let mut values = members
        .get(many)
        .map_or(Some(Vec::new()), crate::protocol::json::read::<Vec<String>>)
        .ok_or(format!("`{many}` must be a list of strings"))?;
    values.extend(members.read(one).filter(|first| !values.is_empty() && !values.contains(first)));
    if values.len() > MAX_PARTS || values.len() * arguments.as_str().len() > MAX_BYTES_OF_PARTS {
        return Err(format!(
            "The call has too many {many} to check; the limit is {MAX_PARTS}, or fewer in a large call. Split it"
        ));
    }
    members.retain(|key| key != many);
    Ok(values
        .into_iter()
        .map(move |value| members.clone().with(one, &value).to_raw().try_into().unwrap_or_else(|_| arguments.clone())))
}
