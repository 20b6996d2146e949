//! The functions that conditions can call: CEL's own, and two helpers for paths.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use cel::extractors::This;
use cel::{Context, Env, ExecutionError, FunctionContext, Value};
use globset::{GlobBuilder, GlobMatcher};

use crate::util::lock::Lock;
use crate::util::paths;

/// The name of this variable is not a CEL identifier, so only the path helpers can read it.
pub(super) const BASE_FOLDER: &str = "base folder";
const MAX_CACHED_GLOBS: usize = 4096;

pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("the extension does not clash with the standard library");
    Arc::new(env)
});

pub(super) static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut root = Context::with_env(ENV.clone());
    root.add_function("under", under).and_then(|()| root.add_function("glob", glob)).expect("the names are free");
    root
});

/// CEL looks a function up only when it is called, so this calls it, both as a function and as a method.
pub(super) fn is_unknown_function(name: &str) -> bool {
    /// Rules use the same few functions over and over, and each check is a parse.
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

fn resolved(call: &FunctionContext, path: &str) -> String {
    match call.ptx.get_variable(BASE_FOLDER).and_then(|folder| Value::try_from(folder.as_ref()).ok()) {
        Some(Value::String(folder)) => paths::resolve(&folder, path),
        _ => paths::normalize(path),
    }
}

/// Only the server knows where a relative path leads, so comparing it with an absolute one is an error.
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
