//! Keeps tools away from Sentinel's own data and config, whatever the rules say.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use super::Rule;
use super::targets::{Links, Meaning, Target, folded};
use crate::types::decision::{Decision, Verdict};
use crate::util::paths;
use crate::util::shell::file_name;
use crate::util::spelling::words;

const RULE_ID: &str = "protect-self";
/// These show what is in every file of a folder.
const SEARCH_PROGRAMS: [&str; 6] = ["grep", "egrep", "fgrep", "rg", "ag", "diff"];

static DATA: LazyLock<Arc<Verdict>> =
    LazyLock::new(|| verdict(Decision::Block, "The path is part of Sentinel's own data, which no tool may touch"));
static CONFIG: LazyLock<Arc<Verdict>> =
    LazyLock::new(|| verdict(Decision::ApprovalRequired, "The path is part of Sentinel's own config"));
static PARENT: LazyLock<Arc<Verdict>> =
    LazyLock::new(|| verdict(Decision::ApprovalRequired, "The folder holds Sentinel's own config or data"));

fn verdict(decision: Decision, reason: &str) -> Arc<Verdict> {
    let rule = Rule::new(decision).id(RULE_ID).risk(1.0).reason(format!("{reason} (policy.protect_self)"));
    Arc::new(Verdict { rule_key: Some(format!("id {RULE_ID}").into()), ..rule.verdict })
}

/// Each path is there as it is written and as it really is, with its case folded.
#[derive(Clone, Default)]
pub(crate) struct OwnFiles {
    data: Vec<String>,
    config: Vec<String>,
}

impl OwnFiles {
    /// `data` may hold folders, and `config` holds files.
    pub fn new(data: &[PathBuf], config: &[PathBuf]) -> Self {
        let spellings = |path: &PathBuf| {
            let absolute = std::path::absolute(path).unwrap_or_else(|_| path.clone()).to_string_lossy().into_owned();
            [Links::default().real(&absolute), Some(paths::normalize(&absolute))].into_iter().flatten()
        };
        let all = |paths: &[PathBuf]| {
            let mut all: Vec<_> = paths.iter().flat_map(spellings).map(|path| folded(&path)).collect();
            all.dedup();
            all
        };
        Self { data: all(data), config: all(config) }
    }

    pub fn includes(&self, path: &str) -> bool {
        let path = folded(path);
        self.data.iter().chain(&self.config).any(|own| paths::within(&path, own).is_some())
    }

    /// The strictest verdict on any of the targets, and that target's position. Moving a folder that holds the files
    /// replaces them, and searching it shows the keys.
    pub(super) fn check(&self, tool: &str, targets: &[Target]) -> Option<(Arc<Verdict>, usize)> {
        let find = |is_own: &dyn Fn(&str) -> bool| {
            targets.iter().position(|target| {
                matches!(&target.meaning, Meaning::Path(spellings) if spellings.iter().any(|it| is_own(&it.folded)))
            })
        };
        let is_data = |path: &str| {
            // SQLite keeps its journal beside the database.
            let file = ["-wal", "-shm", "-journal"].iter().find_map(|ending| path.strip_suffix(ending));
            self.data.iter().any(|own| paths::within(path, own).is_some() || file == Some(own))
        };
        let parent_of = |own: &[String]| {
            find(&|path| path.starts_with('/') && own.iter().any(|own| paths::within(own, path).is_some()))
        };
        let found = find(&is_data).map(|at| (&DATA, at));
        let found = found.or_else(|| Some((&CONFIG, find(&|path| self.config.iter().any(|own| own == path))?)));
        let found = found.or_else(|| {
            let of_data = parent_of(&self.data).filter(|_| moves_files(tool) || searches(tool, targets));
            Some((&PARENT, of_data.or_else(|| parent_of(&self.config).filter(|_| moves_files(tool)))?))
        });
        found.map(|(verdict, at)| (Arc::clone(verdict), at))
    }
}

fn moves_files(tool: &str) -> bool {
    words(tool).any(|word| ["move", "rename", "mv"].contains(&&*word.to_lowercase()))
}

fn searches(tool: &str, targets: &[Target]) -> bool {
    let programs = targets.iter().filter_map(|target| match &target.meaning {
        Meaning::Command(command) => command.words.get(command.assignments),
        _ => None,
    });
    tool == "agent.search" || programs.map(|word| file_name(&word.text)).any(|name| SEARCH_PROGRAMS.contains(&name))
}
