//! A rule's `when`: CEL, with helpers for paths.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use cel::extractors::This;
use cel::objects::Key;
use cel::{Context, Env, ExecutionError, FunctionContext, Program, Value};
use globset::{GlobBuilder, GlobMatcher};

use super::Subject;
use crate::protocol::json;
use crate::util::lock::Lock;
use crate::util::paths;

const VARIABLES: [&str; 6] = ["args", "tool", "server", "principal", "agent_role", "annotations"];
/// The functions with a dot in their names, whose two halves CEL reports as a variable and a function.
const DOTTED: [&str; 4] = ["optional.of", "optional.ofNonZeroValue", "optional.none", "strings.quote"];
/// Not a CEL identifier, so only the path helpers can read it.
const BASE_FOLDER: &str = "base folder";
const MAX_CACHED_GLOBS: usize = 4096;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("the extension does not clash with the standard library");
    Arc::new(env)
});

static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut root = Context::with_env(ENV.clone());
    root.add_function("under", under).and_then(|()| root.add_function("glob", glob)).expect("the names are free");
    root
});

pub(super) struct Condition {
    pub source: String,
    program: Program,
    /// Converting arguments costs time, so only the variables that the expression names are set.
    variables: Vec<&'static str>,
}

impl Condition {
    pub fn compile(source: &str) -> Result<Self, String> {
        let program = ENV.compile(source).map_err(|errors| errors.to_string())?;
        let references = program.references();
        let dotted = DOTTED.into_iter().filter(|name| source.contains(&format!("{name}(")));
        let halves: Vec<_> = dotted.flat_map(|name| name.split('.')).collect();
        let is_known = |name: &str| {
            // Macros such as `exists(x, …)` bind names of their own; types such as `string` are names too.
            let bound = [format!("({name},"), format!(",{name},")]
                .iter()
                .any(|binding| source.replace(' ', "").contains(binding));
            VARIABLES.contains(&name) || bound || name.starts_with('@') || ENV.types().find_type(name).is_some()
        };
        if let Some(unknown) = references.variables().into_iter().find(|name| !is_known(name) && !halves.contains(name))
        {
            return Err(format!("there is no variable `{unknown}`; the variables are {}", VARIABLES.join(", ")));
        }
        if let Some(unknown) =
            references.functions().into_iter().find(|name| is_unknown_function(name) && !halves.contains(name))
        {
            let known = "`under`, `glob`, and CEL's own but those for time";
            return Err(format!("there is no function `{unknown}` with those arguments; there are {known}"));
        }
        let variables = VARIABLES.into_iter().filter(|name| references.has_variable(name)).collect();
        Ok(Self { source: source.into(), program, variables })
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.variables.contains(&variable)
    }

    /// Whether it could look at this argument. It errs toward yes.
    pub fn may_read_argument(&self, name: &str) -> bool {
        let is_name = |letter: char| letter.is_alphanumeric() || letter == '_';
        let reaches = |after: &str| match after
            .strip_prefix('.')
            .map(|rest| rest.split_at(rest.find(|letter| !is_name(letter)).unwrap_or(rest.len())))
        {
            Some((member, rest)) => member == name || member.is_empty() || rest.trim_start().starts_with('('),
            None => true,
        };
        self.reads("args") && self.source.split("args").skip(1).any(reaches)
    }

    pub fn is_always_false(&self) -> bool {
        self.variables.is_empty() && self.holds(&Subject::default()) == Ok(false)
    }

    /// An error says what went wrong without quoting any argument, since it is recorded and shown.
    pub fn holds(&self, subject: &Subject) -> Result<bool, String> {
        let mut scope = ROOT.new_inner_scope();
        for name in &self.variables {
            if let Some(value) = variable(name, subject) {
                scope.add_variable_from_value(*name, value);
            }
        }
        if let Some(folder) = subject.base_folder {
            scope.add_variable_from_value(BASE_FOLDER, folder);
        }
        match self.program.execute(&scope) {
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

/// CEL looks a function up only when it is called, so this calls it, both as a function and as a method.
fn is_unknown_function(name: &str) -> bool {
    /// Rules use the same few functions over and over, and each trial is a parse.
    static KNOWN: LazyLock<Lock<HashSet<String>>> = LazyLock::new(Lock::default);
    if !name.starts_with(char::is_alphabetic) || KNOWN.lock().contains(name) {
        return false;
    }
    let is_undeclared = |call: &String| {
        ENV.compile(call).is_ok_and(|call| matches!(call.execute(&ROOT), Err(ExecutionError::UndeclaredReference(_))))
    };
    let is_unknown = [format!("{name}()"), format!("''.{name}()")].iter().all(is_undeclared);
    if !is_unknown {
        KNOWN.lock().insert(name.to_owned());
    }
    is_unknown
}

fn variable(name: &str, subject: &Subject) -> Option<Value> {
    Some(match name {
        "args" => from_json(subject.arguments?.parse().ok()?),
        "tool" => subject.name.into(),
        "server" => subject.server.into(),
        "principal" => subject.principal.into(),
        "agent_role" => subject.agent_role.into(),
        _ => {
            let mut hints: serde_json::Map<_, _> = subject.annotations.and_then(json::read).unwrap_or_default();
            // The protocol's defaults, which assume the worst of a tool that says nothing.
            let defaults = [
                ("readOnlyHint", false),
                ("destructiveHint", true),
                ("idempotentHint", false),
                ("openWorldHint", true),
            ];
            for (hint, default) in defaults {
                let stated = hints.get(hint).and_then(serde_json::Value::as_bool);
                hints.insert(hint.into(), stated.unwrap_or(default).into());
            }
            from_json(hints.into())
        }
    })
}

fn from_json(value: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::Null,
        Json::Bool(truth) => truth.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(f64::NAN).into(), Value::Int),
        Json::String(text) => text.into(),
        Json::Array(items) => Value::List(Arc::new(items.into_iter().map(from_json).collect())),
        Json::Object(members) => {
            members.into_iter().map(|(key, value)| (Key::from(key), from_json(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn resolved(call: &FunctionContext, path: &str) -> String {
    match call.ptx.get_variable(BASE_FOLDER).and_then(|folder| Value::try_from(folder.as_ref()).ok()) {
        Some(Value::String(folder)) => paths::resolve(&folder, path),
        _ => paths::normalize(path),
    }
}

/// Where a relative path leads is the server's secret, so comparing it with an absolute one is an error.
fn comparable(call: &FunctionContext, path: &str, other: &str) -> Result<(), ExecutionError> {
    if other.starts_with('/') && !path.starts_with('/') {
        return Err(call.error("cannot tell where a relative path leads; send an absolute path"));
    }
    Ok(())
}

fn under(call: &FunctionContext, This(path): This<Arc<String>>, folder: Arc<String>) -> Result<bool, ExecutionError> {
    let (path, folder) = (resolved(call, &path), resolved(call, &folder));
    comparable(call, &path, &folder)?;
    Ok(if folder.is_empty() {
        !path.starts_with(['/', '~']) && paths::within(&path, "..").is_none()
    } else {
        paths::within(&path, &folder).is_some()
    })
}

fn glob(call: &FunctionContext, This(path): This<Arc<String>>, pattern: Arc<String>) -> Result<bool, ExecutionError> {
    static COMPILED: LazyLock<Lock<HashMap<Arc<String>, Arc<GlobMatcher>>>> = LazyLock::new(Lock::default);
    let path = resolved(call, &path);
    comparable(call, &path, &pattern)?;
    let cached = COMPILED.lock().get(&pattern).cloned();
    let matcher = match cached {
        Some(matcher) => matcher,
        None => {
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
            let matcher = Arc::new(glob.map_err(|_| call.error("was given a malformed pattern"))?.compile_matcher());
            let mut compiled = COMPILED.lock();
            if compiled.len() < MAX_CACHED_GLOBS {
                compiled.insert(pattern, matcher.clone());
            }
            matcher
        }
    };
    Ok(matcher.is_match(&path))
}
