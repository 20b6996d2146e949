//! The inspect stage: reads the arguments once, against the tool's schema, for all the rules that cover the call.

use super::context::CallContext;
use crate::catalog::Target;
use crate::types::arguments::Arguments;
use crate::types::tool::Kind;

pub(super) fn inspect(call: &mut CallContext) {
    if call.objection.is_some() {
        return;
    }
    // A server is sent no arguments for a resource, so no rule may rely on any.
    let none = (call.request.kind == Kind::Resource).then(Arguments::default);
    let arguments = none.as_ref().unwrap_or(&call.request.payload.arguments);
    let schema = call.target().and_then(Target::input_schema).unwrap_or(&serde_json::Value::Null);
    call.inspection = call.snapshot.policy.inspect(&call.subject(), arguments, schema, call.request.is_explained);
    call.objection = call.inspection.objection.take();
}
