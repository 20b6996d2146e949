#[path = "../../../actors/src/policy/analysis.rs"]
mod analysis;
#[path = "../../../actors/src/policy/arguments.rs"]
mod arguments;
#[path = "../../../actors/src/policy/condition.rs"]
mod condition;
#[path = "../../../actors/src/policy/functions.rs"]
mod functions;
#[path = "../../../actors/src/policy/schema.rs"]
mod schema;
#[path = "../../../actors/src/policy/uri.rs"]
mod uri;

use arguments::Undeclared;
use condition::{Condition, Scope};

use crate::protocol::json::RawValue;
use crate::types::arguments::Arguments;

#[derive(Default)]
struct Subject<'a> {
    name: &'a str,
    server: &'a str,
    principal: &'a str,
    groups: &'a [String],
    agent_role: &'a str,
    annotations: Option<&'a RawValue>,
    base_folder: Option<&'a str>,
    context: Option<&'a crate::types::flow::ContextValues>,
}

/// A condition gives the same answer for the parts of the arguments that it is found to read as for all of them.
pub fn condition(input: &[u8]) {
    let Some([source, given, schema]) = crate::parts(input) else { return };
    let Ok(given) = given.parse::<Arguments>() else { return };
    let Ok(condition) = Condition::compile(source) else { return };
    let schema = serde_json::from_str(schema).unwrap_or_default();
    let parse = |undeclared| arguments::parse(given.raw(), &schema, &condition.arguments, undeclared);
    let holds = |value: &cel::Value| condition.holds(&mut Scope::new(&Subject::default(), Some(value))).ok();

    let (kept, dropped) = (parse(Undeclared::Keep), parse(Undeclared::Drop));
    assert_eq!(holds(kept.value.as_ref().unwrap()), holds(&arguments::whole(given.raw())));
    if kept.undeclared.is_none() {
        assert_eq!(kept.value, dropped.value);
    }
}

/// No reading of a URI with an absolute path keeps a dot segment, or depends on the case of the scheme.
pub fn resource_uri(input: &[u8]) {
    let Some([given]) = crate::parts(input) else { return };
    let (normalized, readings) = (uri::normalize(given), uri::readings(given));
    let Some((scheme, rest)) = given.split_once(':').filter(|(scheme, _)| !scheme.contains(['?', '#'])) else { return };
    assert_eq!(uri::normalize(&format!("{}:{rest}", scheme.to_ascii_uppercase())), normalized);
    if rest.starts_with('/') {
        for reading in [readings.bare, readings.literal] {
            let rest = reading.split_once(':').unwrap().1;
            let mut segments = rest.split('/').skip(if rest.starts_with("//") { 3 } else { 1 });
            assert!(!segments.any(|segment| matches!(segment, "." | "..")), "{reading}");
        }
    }
}
