//! A grant's scope: the targets that later calls may have.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::Subject;
use super::matchers::{Matchers, Written, resolve_path};
use super::targets::{Meaning, Target, TargetKind};
use crate::redact::Secrets;
use crate::util::paths::escape_glob;

/// Every call that is held for the same principal and tool has the scope compiled.
const MAX_PATTERNS: usize = 500;
const MAX_SCOPE_BYTES: usize = 64 * 1024;

/// All the targets of one call.
pub(crate) struct CallTargets(pub(super) Vec<Target>);

impl CallTargets {
    fn direct(&self) -> impl Iterator<Item = &Target> {
        self.0.iter().filter(|target| !target.is_indirect)
    }

    /// Where the path in this argument really leads, if that is one known place.
    pub fn real_path(&self, argument: &str) -> Option<&str> {
        let target = self.direct().find(|target| target.argument == argument && target.problem.is_none())?;
        let Meaning::Path(spellings) = &target.meaning else { return None };
        let real = Vec::from_iter(spellings.iter().filter(|spelling| spelling.is_real));
        if let [only] = real[..] { only.exact.starts_with('/').then_some(&only.exact) } else { None }
    }

    /// The arguments that hold paths.
    pub fn path_arguments(&self) -> impl Iterator<Item = (&str, &str)> {
        self.direct().filter(|it| it.kind() == TargetKind::Path).map(|it| (&*it.argument, &*it.text))
    }
}

/// The targets that a grant covers. If it is empty, the grant covers the calls that have no targets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GrantScope {
    /// Patterns, as in [`Rule::paths`](crate::Rule::paths).
    pub paths: Vec<String>,
    /// Patterns, as in [`Rule::hosts`](crate::Rule::hosts).
    pub hosts: Vec<String>,
    /// Patterns, as in [`Rule::commands`](crate::Rule::commands).
    pub commands: Vec<String>,
    /// The exact SQL of the approved call.
    pub sql: Vec<String>,
}

/// A scope, with its patterns compiled once they have been needed. Only the scope is stored.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct CompiledScope {
    scope: GrantScope,
    #[serde(skip)]
    matchers: Arc<OnceLock<Option<Matchers>>>,
}

impl From<GrantScope> for CompiledScope {
    fn from(scope: GrantScope) -> Self {
        Self { scope, matchers: Arc::default() }
    }
}

impl CompiledScope {
    pub fn scope(&self) -> &GrantScope {
        &self.scope
    }

    /// A server may ignore an argument that it does not declare, so the call must be covered without those too.
    pub fn covers(&self, targets: &CallTargets) -> bool {
        let scope = &self.scope;
        let is_of_scope = |target: &Target| match &target.whole_sql {
            Some(sql) => scope.sql.iter().any(|own| own == &**sql),
            None => target.kind() != TargetKind::Sql && !scope.lists()[target.kind() as usize].is_empty(),
        };
        let has_sql = || targets.direct().any(|target| target.kind() == TargetKind::Sql && target.is_declared);
        let (all, caller) = (targets.0.iter().enumerate(), Subject::default());
        targets.direct().all(is_of_scope)
            && (scope.sql.is_empty() || has_sql())
            && self.matchers.get_or_init(|| scope.matchers().ok()).as_ref().is_some_and(|matchers| {
                matchers.test(&caller, all.clone()).is_ok()
                    && matchers.test(&caller, all.filter(|(_, target)| target.is_declared)).is_ok()
            })
    }
}

impl GrantScope {
    fn lists(&self) -> [&Vec<String>; 4] {
        [&self.paths, &self.hosts, &self.commands, &self.sql]
    }

    fn from_lists([paths, hosts, commands, sql]: [Vec<String>; 4]) -> Self {
        Self { paths, hosts, commands, sql }
    }

    /// Completes what an approver asks for with the approved call's own targets of the other kinds.
    pub(crate) fn completed(&self, targets: &CallTargets) -> Result<CompiledScope, String> {
        let mut lists: [Vec<String>; 4] = Default::default();
        for (kind, asked) in TargetKind::ALL.into_iter().zip(self.lists()) {
            let (own, list) =
                (Vec::from_iter(targets.direct().filter(|it| it.kind() == kind)), &mut lists[kind as usize]);
            if own.is_empty() && !asked.is_empty() {
                return Err(format!("the call has no {}, so `{}` cannot limit it", kind.noun(), kind.matcher_key()));
            }
            for pattern in asked.iter().take(MAX_PATTERNS + 1) {
                let resolved =
                    if kind == TargetKind::Path { resolve_path(pattern) } else { Ok(vec![pattern.trim().into()]) };
                list.extend(resolved.map_err(|problem| format!("`{pattern:.200}` is not valid: {problem}"))?);
            }
            list.extend(own.into_iter().filter(|_| asked.is_empty()).flat_map(patterns_of));
            list.sort_unstable();
            list.dedup();
        }
        let all = || lists.iter().flatten();
        if all().count() > MAX_PATTERNS || all().map(String::len).sum::<usize>() > MAX_SCOPE_BYTES {
            return Err(format!("its scope is above the limit of {MAX_PATTERNS} patterns or {MAX_SCOPE_BYTES} bytes"));
        }
        let compiled = CompiledScope::from(Self::from_lists(lists));
        if *self == Self::default() && !compiled.covers(targets) {
            return Err(
                "no pattern can describe the call, as with a command that has a variable or a redirection".into()
            );
        }
        compiled.scope.matchers().map(|_| compiled)
    }

    fn matchers(&self) -> Result<Matchers, String> {
        let patterns = |list: &Vec<String>| Some(list.clone()).filter(|list| !list.is_empty());
        let targets = [patterns(&self.paths), patterns(&self.hosts), patterns(&self.commands), None];
        Matchers::of_resolved(Written { targets, principals: None }).map_err(|error| error.to_string())
    }

    pub(crate) fn redacted(&self, secrets: &Secrets) -> Self {
        Self::from_lists(self.lists().map(|list| list.iter().map(|text| secrets.scrub(text).into()).collect()))
    }
}

impl std::fmt::Display for GrantScope {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let lists = TargetKind::ALL.into_iter().zip(self.lists()).filter(|(_, list)| !list.is_empty());
        let parts = Vec::from_iter(lists.map(|(kind, list)| format!("{} {}", kind.matcher_key(), list.join(", "))));
        formatter.write_str(&if parts.is_empty() { "any arguments".into() } else { parts.join("; ") })
    }
}

/// The patterns that match this target and no other.
fn patterns_of(target: &Target) -> Vec<String> {
    // A pattern loses the space around it, and a first `!` would make it an exception.
    let exact = |path: &str| Some(escape_glob(path)).filter(|glob| glob.trim() == glob && !glob.starts_with('!'));
    match &target.meaning {
        Meaning::Path(spellings) => {
            spellings.iter().filter(|it| it.is_real).filter_map(|it| exact(&it.exact)).collect()
        }
        // A host can have these names, and as patterns they mean more.
        Meaning::Url(address) => {
            let hosts = address.iter().map(ToString::to_string);
            hosts.filter(|host| !host.contains(['*', '!']) && host.split(':').next() != Some("private")).collect()
        }
        Meaning::Command(command) => {
            let line = shlex::try_join(command.words.iter().map(|word| &*word.text));
            line.into_iter().filter(|line| !line.starts_with('!')).collect()
        }
        Meaning::Sql(_) => target.whole_sql.iter().map(ToString::to_string).collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::{FileSystem, Policy};
    use crate::types::arguments::Arguments;

    fn targets(arguments: &Value) -> CallTargets {
        let files = FileSystem { is_local: true, ..FileSystem::default() };
        let subject = Subject { name: "s.tool", files: Some(&files), ..Subject::default() };
        Policy::default().all_targets(&subject, &Arguments::new(arguments).unwrap(), &Value::Null).unwrap()
    }

    fn scope(asked: Value, approved: &Value) -> Result<CompiledScope, String> {
        serde_json::from_value::<GrantScope>(asked).unwrap().completed(&targets(approved))
    }

    #[test]
    fn by_default_it_is_the_approved_calls_own_targets() {
        for (approved, other) in [
            (json!({"path": "/srv/a*"}), json!({"path": "/srv/ab"})),
            (json!({"path": "a/b"}), json!({"path": "c/a/b"})),
            (json!({"path": "/srv/a"}), json!({})),
            (json!({"path": "/srv/a"}), json!({"path": "/srv/a", "url": "https://a.test"})),
            (json!({"url": "https://a.test/x"}), json!({"url": "https://a.test:8443/x"})),
            (json!({"command": "make 'a b' '*'"}), json!({"command": "make 'a b' c"})),
            (json!({"sql": "DELETE FROM t WHERE id = 1"}), json!({"sql": "DELETE FROM t"})),
            (json!({"text": "a"}), json!({"command": "ls"})),
        ] {
            let own = scope(json!({}), &approved).unwrap();
            assert!(own.covers(&targets(&approved)) && !own.covers(&targets(&other)), "{approved} {}", own.scope);
        }
    }

    #[test]
    fn a_kind_that_is_not_asked_for_stays_as_it_was() {
        let scope = scope(json!({"commands": ["make *"]}), &json!({"command": "make", "cwd": "/srv/a"})).unwrap();
        assert!(scope.covers(&targets(&json!({"command": "make test", "cwd": "/srv/a"}))));
        assert!(!scope.covers(&targets(&json!({"command": "make test", "cwd": "/srv/b"}))));
    }

    #[test]
    fn a_scope_that_would_mislead_is_refused() {
        assert!(scope(json!({"paths": ["/srv/**"]}), &json!({"text": "a"})).err().unwrap().contains("has no path"));
        assert!(scope(json!({"paths": ["src/**"]}), &json!({"path": "/a"})).err().unwrap().contains("must start with"));
        assert!(scope(json!({}), &json!({"command": "make > $OUT"})).is_err());
        assert!(scope(json!({}), &json!({"url": "http://private/"})).is_err());
    }

    #[test]
    fn a_link_that_is_made_later_does_not_widen_it() {
        let folder = tempfile::tempdir().unwrap();
        let (source, file) = (folder.path().join("src"), json!({"path": folder.path().join("src/passwd")}));
        let scope = scope(json!({"paths": [source.join("**")]}), &file).unwrap();
        assert!(scope.covers(&targets(&file)));
        std::os::unix::fs::symlink("/etc", source).unwrap();
        assert!(!scope.covers(&targets(&file)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_path_or_command_becomes_a_wider_pattern(text in "[a!*?{},/ \\[\\]]{1,6}", key in "path|command") {
            if let Ok(own) = scope(json!({}), &json!({&key: text})) {
                for other in ["zz", "/zz", "a zz", "a/zz"] {
                    prop_assert!(!own.covers(&targets(&json!({&key: other}))), "{}", own.scope);
                }
            }
        }
    }
}
