//! The inspect stage: reads the arguments once, against the tool's schema, for all the rules that cover the call.

use super::context::CallContext;

pub(super) fn inspect(call: &mut CallContext) {
    if call.objection.is_some() {
        return;
    }
    let (arguments, schema) = call.judged_arguments();
    call.inspection = call.snapshot.policy.inspect(&call.subject(), &arguments, schema, call.request.is_explained);
    call.objection = call.inspection.objection.take();
}
