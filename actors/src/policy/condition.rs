//! A rule's `when`, which is a CEL expression.

use std::collections::{BTreeSet, HashMap};

use cel::{Context, ExecutionError, Program, Value};

use super::Subject;
use super::analysis::{Analysis, Reads, ValueType};
use super::functions::{BASE_FOLDER, ENV, ROOT, is_unknown_function};
use crate::protocol::json::{self, RawValue};
use crate::types::flow::ContextValues;

const VARIABLES: [&str; 8] = ["args", "tool", "server", "principal", "groups", "agent_role", "annotations", "context"];

/// The protocol's defaults, which assume the worst of a tool that says nothing.
pub(super) const DEFAULT_HINTS: [(&str, bool); 4] =
    [("readOnlyHint", false), ("destructiveHint", true), ("idempotentHint", false), ("openWorldHint", true)];

pub(super) struct Condition {
    pub source: String,
    program: Program,
    variables: Vec<&'static str>,
    pub arguments: Reads,
    pub types: Vec<(Vec<String>, ValueType)>,
    pub hints: BTreeSet<String>,
    /// The labels that it looks for in `context.labels`.
    pub labels: BTreeSet<String>,
}

impl Condition {
    pub fn compile(source: &str) -> Result<Self, String> {
        let program = ENV.compile(source).map_err(|errors| errors.to_string())?;
        let Analysis { variables, functions, reads, types, hints, labels, context_fields } =
            Analysis::of(program.expression());
        // Types, such as `string`, are written like variables.
        let is_known = |name: &str| VARIABLES.contains(&name) || ENV.types().find_type(name).is_some();
        if let Some(unknown) = variables.iter().find(|name| !is_known(name)) {
            return Err(format!("there is no variable `{unknown}`; the variables are {}", VARIABLES.join(", ")));
        }
        if let Some(unknown) = functions.iter().find(|name| is_unknown_function(name)) {
            let known = "`under`, `glob`, and CEL's own but those for time";
            return Err(format!("there is no function `{unknown}` with those arguments; there are {known}"));
        }
        if let Some(unknown) =
            context_fields.iter().find(|field| !["labels", "vouched", "prompted"].contains(&field.as_str()))
        {
            return Err(format!("there is no `context.{unknown}`; there are `labels`, `vouched` and `prompted`"));
        }
        let variables = VARIABLES.into_iter().filter(|name| variables.contains(*name)).collect();
        Ok(Self { source: source.into(), program, variables, arguments: reads, types, hints, labels })
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.variables.contains(&variable)
    }

    pub fn is_always_false(&self) -> bool {
        self.variables.is_empty() && self.holds(&mut Scope::new(&Subject::default(), None)) == Ok(false)
    }

    /// An error says what went wrong without quoting any argument, since it is recorded and shown.
    pub fn holds(&self, scope: &mut Scope) -> Result<bool, String> {
        match self.program.execute(scope.with(&self.variables)) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("its condition is not true or false".into()),
            Err(ExecutionError::NoSuchKey(key)) => Err(format!("there is no `{key:.40}`; test for it with has()")),
            Err(ExecutionError::FunctionError { function, message }) if ["under", "glob"].contains(&&*function) => {
                Err(format!("{function}() {message}"))
            }
            Err(error @ (ExecutionError::NoSuchOverload(_) | ExecutionError::UndeclaredReference(_))) => {
                Err(error.to_string())
            }
            Err(_) => Err("a value has the wrong type or is out of range".into()),
        }
    }
}

/// The variables of one call. Each is converted when a condition first needs it, and then shared by all the others.
pub(super) struct Scope<'a> {
    subject: &'a Subject<'a>,
    arguments: Option<&'a Value>,
    context: Option<Context<'static, 'static>>,
    converted: Vec<&'static str>,
}

impl<'a> Scope<'a> {
    /// Without `arguments`, a condition that depends on them cannot be evaluated.
    pub fn new(subject: &'a Subject<'a>, arguments: Option<&'a Value>) -> Self {
        Self { subject, arguments, context: None, converted: Vec::new() }
    }

    fn with(&mut self, variables: &[&'static str]) -> &Context<'static, 'static> {
        let subject = self.subject;
        let context = self.context.get_or_insert_with(|| {
            let mut context = ROOT.new_inner_scope();
            subject.base_folder.into_iter().for_each(|folder| context.add_variable_from_value(BASE_FOLDER, folder));
            context
        });
        for name in variables {
            if self.converted.contains(name) {
                continue;
            }
            self.converted.push(name);
            let value = match *name {
                "args" => self.arguments.cloned(),
                "tool" => Some(subject.name.into()),
                "server" => Some(subject.server.into()),
                "principal" => Some(subject.principal.into()),
                "groups" => Some(subject.groups.to_vec().into()),
                "agent_role" => Some(subject.agent_role.into()),
                "context" => subject.context.map(context_value),
                _ => Some(annotations(subject.annotations)),
            };
            value.into_iter().for_each(|value| context.add_variable_from_value(*name, value));
        }
        context
    }
}

fn context_value(context: &ContextValues) -> Value {
    let labels = Vec::from_iter(context.labels.iter().map(|label| Value::from(&**label)));
    HashMap::from([
        ("labels", Value::from(labels)),
        ("vouched", context.vouched.into()),
        ("prompted", context.prompted.into()),
    ])
    .into()
}

fn annotations(stated: Option<&RawValue>) -> Value {
    let mut hints: HashMap<String, serde_json::Value> = stated.and_then(json::read).unwrap_or_default();
    for (hint, default) in DEFAULT_HINTS {
        let stated = hints.get(hint).and_then(serde_json::Value::as_bool);
        hints.insert(hint.into(), stated.unwrap_or(default).into());
    }
    super::arguments::whole(&json::raw(&hints))
}
