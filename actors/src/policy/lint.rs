//! Finds the mistakes in a policy that show only beside the tools' schemas.

use std::collections::BTreeSet;

use super::analysis::{Part, ValueType};
use super::condition::{Condition, DEFAULT_HINTS};
use super::matchers::{GROUP_PREFIX, names_caller};
use super::schema::{Member, Schema};
use super::set::Compiled;
use super::targets::{TargetArgument, TargetKind};
use super::{Access, LOCAL_AGENT, Policy, RuleInfo, Subject};
use crate::protocol::json::Object;
use crate::types::decision::Decision;
use crate::types::principal::Principal;
use crate::types::tool::Kind;
use crate::util::spelling::did_you_mean;

/// How many names a message lists.
const MAX_NAMED: usize = 3;

pub struct Finding {
    /// The keys that lead to it in the config file. A number is a position in a list.
    pub place: Vec<String>,
    pub message: String,
}

impl Finding {
    pub(crate) fn at(place: &[&str], message: String) -> Self {
        Self { place: place.iter().map(|key| (*key).into()).collect(), message }
    }
}

/// A tool or a prompt that a server lists.
pub(crate) struct Listed<'a> {
    pub subject: Subject<'a>,
    pub schema: &'a serde_json::Value,
}

impl Policy {
    /// `is_complete` says that there are no other tools, so that what none of these has is a mistake.
    pub(crate) fn lint(&self, listed: &[Listed], is_complete: bool, access: &Access) -> Vec<Finding> {
        let mut covered = vec![Vec::new(); self.rules.rules.len()];
        for one in listed {
            let positions = BTreeSet::from_iter(self.rules.positions(one.subject.kind, one.subject.name));
            positions.into_iter().for_each(|position| covered[position].push(one));
        }
        let (mut findings, mut ids) = (Vec::new(), BTreeSet::new());
        for (position, (rule, tools)) in self.rules.rules.iter().zip(covered).enumerate() {
            // A glob such as `*` may also cover the tools of a server that is down.
            let knows_all = is_complete || rule.globs.iter().all(|(_, glob)| names_its_server(glob.glob()));
            let mut check = RuleCheck { policy: self, rule, tools, found: Vec::new() };
            check.principals(access);
            check.approvers(access);
            if let Some(id) = rule.verdict.rule.as_ref().filter(|id| !ids.insert(*id)) {
                check.found.push(("id", format!("an earlier rule has the id {id} too; give each its own")));
            }
            if !check.tools.is_empty() {
                rule.condition.iter().for_each(|condition| check.condition(condition, knows_all));
                check.matchers(knows_all);
            }
            let (label, position) = (RuleInfo::of(rule, None).label(), position.to_string());
            let finding =
                |(key, problem)| Finding::at(&["policy", "rules", &position, key], format!("{label}: {problem}"));
            findings.extend(check.found.into_iter().map(finding));
        }
        findings.extend(self.lint_overrides(listed, is_complete));
        for (position, mask) in
            self.masks.iter().enumerate().filter(|(_, mask)| is_complete && mask.names.names_only_tools())
        {
            if !listed.iter().any(|one| mask.covers(&one.subject)) {
                let message = "the mask covers no tool of any server; tools are named SERVER.tool".into();
                findings.push(Finding::at(&["masks", &position.to_string(), "tool"], message));
            }
        }
        findings.extend(self.unknown_labels());
        findings.extend(self.uncovered_servers(listed));
        findings
    }

    fn lint_overrides(&self, listed: &[Listed], is_complete: bool) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (position, entry) in self.overrides.iter().enumerate() {
            let mut report = |key, message| findings.push(Finding::at(&["tools", &position.to_string(), key], message));
            let tools: Vec<_> = listed.iter().filter(|one| entry.covers(one.subject.name)).collect();
            if tools.is_empty() && is_complete && entry.names.names_only_tools() {
                report("tool", "the entry covers no tool of any server; tools are named SERVER.tool".into());
            }
            for keys in
                entry.flow.target_args.iter().flatten().filter(|keys| !tools.is_empty() && !keys.contains(&"*".into()))
            {
                missing_argument(&tools, keys).into_iter().for_each(|problem| report("target_args", problem));
            }
            for (kind, places) in TargetKind::ALL.into_iter().zip(&entry.places) {
                for keys in places.iter().flatten().filter(|keys| !tools.is_empty() && !keys.contains(&"*".into())) {
                    missing_argument(&tools, keys).into_iter().for_each(|problem| report(kind.override_key(), problem));
                }
            }
        }
        findings
    }

    fn uncovered_servers(&self, listed: &[Listed]) -> Vec<Finding> {
        let tools = || listed.iter().map(|one| &one.subject).filter(|subject| subject.kind == Kind::Tool);
        // A rule that only blocks some calls says nothing about the others.
        let speaks_of = |subject: &&Subject| {
            let decides = |rule: &Compiled| rule.is_unconditional() || rule.verdict.decision != Decision::Block;
            subject.defaults.is_some() || !self.rules.positions_where(Kind::Tool, subject.name, decides).is_empty()
        };
        let covered: BTreeSet<_> = tools().filter(speaks_of).map(|subject| subject.server).collect();
        let uncovered: BTreeSet<_> = tools().map(|subject| subject.server).filter(|it| !covered.contains(it)).collect();
        let finding = |server: &str| {
            let example = tools().find(|subject| subject.server == server).and_then(|it| it.name.rsplit_once('.'));
            let glob =
                example.map_or_else(|| "one of its tools".into(), |(prefix, _)| format!("tool = \"{prefix}.*\""));
            let message = format!(
                "no rule covers the server {server}, so its calls get the default, {}; add a rule with {glob}",
                self.default
            );
            Finding::at(&["servers", server], message)
        };
        uncovered.into_iter().map(finding).collect()
    }
}

fn names_its_server(glob: &str) -> bool {
    glob.split_once('.').is_some_and(|(server, _)| !server.contains(['*', '?', '[', '{']))
}

struct RuleCheck<'a> {
    policy: &'a Policy,
    rule: &'a Compiled,
    tools: Vec<&'a Listed<'a>>,
    /// Each problem, after the rule's key that has it.
    found: Vec<(&'static str, String)>,
}

impl RuleCheck<'_> {
    fn targets_of(&self, tool: &Listed) -> Vec<TargetArgument> {
        self.policy.target_arguments(&tool.subject, tool.schema)
    }

    fn principals(&mut self, access: &Access) {
        let callers: Vec<_> = access.principals().chain([LOCAL_AGENT]).collect();
        for pattern in self.rule.matchers.principals() {
            if access.may_name_token(pattern)
                || callers.iter().any(|name| names_caller(pattern, name, access.groups_of_key(name)))
            {
                continue;
            }
            let groups = callers.iter().flat_map(|name| access.groups_of_key(name)).map(String::as_str);
            self.found.push((
                "principals",
                match pattern.strip_prefix(GROUP_PREFIX) {
                    Some(group) => format!("no key has `{group}` among its `groups`{}", did_you_mean(group, groups)),
                    None => format!("no key is named `{pattern}`{}", did_you_mean(pattern, callers.iter().copied())),
                },
            ));
        }
    }

    fn approvers(&mut self, access: &Access) {
        let verdict = &self.rule.verdict;
        let all = Vec::from_iter(
            access.principals().map(|name| Principal::approver(name, None)).filter(|by| access.is_approver(by)),
        );
        // Nothing tells who could sign in with a token.
        if access.takes_tokens()
            && (verdict.approvers.is_empty() || verdict.approvers.iter().any(|it| access.may_name_token(it)))
        {
            return;
        }
        for pattern in verdict.approvers.iter().filter(|pattern| !pattern.starts_with('!')) {
            if !all.iter().any(|by| names_caller(pattern, by.name(), access.groups_of(by))) {
                self.found.push(("approvers", format!("`{pattern}` names no key that has the role approver or admin")));
            }
        }
        if let (Some(quorum), missing @ 1..) = (verdict.quorum, verdict.missing_approvals(all, access)) {
            let problem =
                format!("its quorum of {quorum} can never be met; {missing} more keys must be able to approve");
            self.found.push(("quorum", problem));
        }
    }

    fn matchers(&mut self, knows_all: bool) {
        let covers_resources = self.rule.globs.iter().any(|(kind, _)| *kind == Kind::Resource);
        for kind in self.rule.matchers.kinds().filter(|_| knows_all) {
            // A command's words count as paths and URLs for a rule that blocks or holds.
            let is_seen = |found: TargetKind| {
                found == kind
                    || (found == TargetKind::Url && kind == TargetKind::Path)
                    || (found == TargetKind::Command
                        && kind != TargetKind::Sql
                        && self.rule.verdict.decision != Decision::Allow)
            };
            let has_target = |tool: &&Listed| self.targets_of(tool).iter().any(|argument| is_seen(argument.kind));
            let is_in_resources = covers_resources && matches!(kind, TargetKind::Path | TargetKind::Url);
            if !is_in_resources && !self.tools.iter().any(has_target) {
                let (key, noun, fix) = (kind.matcher_key(), kind.noun(), kind.override_key());
                let tools = some_of(self.tools.iter().map(|tool| tool.subject.name.to_owned()));
                let problem = format!(
                    "`{key}` can never match, because no {noun} argument was found in {tools}; name it with `{fix}` under [[tools]]"
                );
                self.found.push((key, problem));
            }
        }
    }

    fn condition(&mut self, condition: &Condition, knows_all: bool) {
        let mut problems = Vec::new();
        let read = leaves(&condition.arguments.root);
        if knows_all {
            problems.extend(read.iter().filter_map(|keys| missing_argument(&self.tools, keys)));
            problems.extend(condition.types.iter().filter_map(|(keys, wanted)| wrong_type(&self.tools, keys, *wanted)));
        }
        for hint in &condition.hints {
            let known = || DEFAULT_HINTS.iter().map(|(name, _)| *name).chain(["title"]);
            let is_stated = |tool: &&Listed| Object::open_or_empty(tool.subject.annotations).has(hint);
            if !known().any(|name| name == hint) && !self.tools.iter().any(is_stated) {
                problems
                    .push(format!("no tool that it covers has the annotation `{hint}`{}", did_you_mean(hint, known())));
            }
        }
        problems.extend(self.paths_elsewhere(condition));
        self.found.extend(problems.into_iter().map(|problem| ("when", problem)));
    }

    /// A condition on one path argument does not see the paths that a tool takes in another.
    fn paths_elsewhere(&self, condition: &Condition) -> Option<String> {
        let is_read = |argument: &TargetArgument| {
            condition.arguments.includes_argument(argument.name.split(['.', '[']).next().unwrap_or_default())
        };
        let paths = self.tools.iter().flat_map(|tool| {
            self.targets_of(tool).into_iter().filter(|it| it.kind == TargetKind::Path).map(|it| (tool.subject.name, it))
        });
        let (read, unread): (Vec<_>, Vec<_>) = paths.partition(|(_, argument)| is_read(argument));
        let name = read
            .first()
            .map(|(_, argument)| &*argument.name)
            .or(condition.arguments.includes_argument("path").then_some("path"))?;
        let others = some_of(unread.iter().map(|(tool, argument)| format!("`{}` of {tool}", argument.name)));
        (!unread.is_empty() && self.rule.matchers.kinds().all(|kind| kind != TargetKind::Path)).then(|| {
            format!(
                "it tests `args.{name}`, but paths also travel in {others}; use `paths = [...]`, which sees them all"
            )
        })
    }
}

/// The keys that lead to each value that a condition reads.
fn leaves(part: &Part) -> Vec<Vec<String>> {
    let below = |(key, member): (&String, &Part)| {
        let rests = if member.members.is_empty() { vec![Vec::new()] } else { leaves(member) };
        rests.into_iter().map(|rest| [vec![key.clone()], rest].concat()).collect::<Vec<_>>()
    };
    part.members.iter().flat_map(below).collect()
}

/// The schema of the object that holds the last key. The error is the first key that is not declared, and its siblings.
fn parent_of<'a>(schema: &'a serde_json::Value, keys: &[String]) -> Result<Schema<'a>, (usize, Vec<&'a str>)> {
    let mut parent = Schema::of(schema);
    for (depth, key) in keys.iter().enumerate() {
        let (Member::Declared(member) | Member::Unnamed(member)) = parent.member(key) else {
            return Err((depth, parent.names().map(String::as_str).collect()));
        };
        if depth + 1 < keys.len() {
            parent = if member.items().is_unknown() { member } else { member.items() };
        }
    }
    Ok(parent)
}

/// A tool that declares no arguments at all is not taken to have every one, unless no tool declares any.
fn described<'a>(tools: &'a [&'a Listed]) -> impl Iterator<Item = &'a serde_json::Value> {
    tools.iter().map(|tool| tool.schema).filter(|schema| Schema::of(schema).names().next().is_some())
}

fn missing_argument(tools: &[&Listed], keys: &[String]) -> Option<String> {
    let misses: Vec<_> = described(tools).map(|schema| parent_of(schema, keys).err()).collect::<Option<_>>()?;
    let depth = misses.iter().map(|(depth, _)| *depth).max()?;
    let siblings = misses.iter().filter(|(at, _)| *at == depth).flat_map(|(_, names)| names.iter().copied());
    Some(format!(
        "no tool that it covers has the argument `{}`{}",
        keys[..=depth].join("."),
        did_you_mean(&keys[depth], siblings)
    ))
}

fn wrong_type(tools: &[&Listed], keys: &[String], wanted: ValueType) -> Option<String> {
    let last = keys.last()?;
    let of_each =
        described(tools).filter_map(|schema| parent_of(schema, keys).ok()).map(|parent| parent.own_types(last));
    let of_each: Vec<_> = of_each.collect();
    let fits = |types: &Vec<&str>| types.is_empty() || types.iter().any(|declared| wanted.fits(declared));
    let declared = *of_each.iter().flatten().find(|name| **name != "null").filter(|_| !of_each.iter().any(fits))?;
    let name = format!("args.{}", keys.join("."));
    let fix = match declared {
        "array" => format!("test its items, as in `{name}.all(item, …)`"),
        "object" => "test one of its members".into(),
        "string" => "compare it with text in quotes".into(),
        "boolean" => "compare it with true or false, without quotes".into(),
        _ => "compare it with a number, without quotes".into(),
    };
    Some(format!("it uses `{name}` as {}, but the tool declares the type {declared}; {fix}", wanted.noun()))
}

fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(MAX_NAMED);
    let named = Vec::from_iter(names.take(MAX_NAMED)).join(", ");
    if more == 0 { named } else { format!("{named} and {more} more") }
}
