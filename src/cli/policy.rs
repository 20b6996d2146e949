//! `sentinel policy`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use sentinel_actors::json::{self, Object, Raw};

use super::api::Api;
use super::call::read_arguments;
use super::output::{counted, print_json, text_at};
use super::probe::TimeoutOption;
use super::progress::Progress;
use crate::{config, terminal};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the rules in the order they are tried, with how often each has decided
    List,
    /// Show each rule that a call would be tried against, and why it does or does not match. Nothing runs
    Explain(Explain),
    /// Run the config's [[policy.tests]], and exit with 1 if one fails. Servers are asked for their tools, but no tool runs
    Test(TimeoutOption),
    /// List the recorded calls that another config's rules would decide otherwise. Nothing runs
    Replay {
        /// A config file with the candidate [policy]
        file: PathBuf,
        /// A time such as 2031-05-02T14:00:00Z, or an age such as 2h
        #[arg(long, value_name = "WHEN", value_parser = super::audit::parse_since)]
        since: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Explain {
    /// The tool, such as fs.read_file
    tool: String,
    /// Its arguments as a JSON object, or - to read them from standard input
    #[arg(default_value = "{}")]
    args: String,
    /// Who makes the call
    #[arg(long, value_name = "NAME", default_value = "local")]
    principal: String,
    /// A group that the caller has from a token; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    /// The role that acts, in an agent run
    #[arg(long, value_name = "ROLE")]
    agent_role: Option<String>,
    /// Stands in for what the caller has read, as in '{"labels": ["untrusted"], "vouched": false}'
    #[arg(long, value_name = "JSON")]
    context: Option<String>,
    /// What TOOL names
    #[arg(long, default_value = "tool", value_parser = ["tool", "prompt", "resource"])]
    kind: String,
}

pub async fn run(api: &Api, action: Action) -> Result<ExitCode> {
    match action {
        Action::List => list(api).await?,
        Action::Explain(call) => explain(api, call).await?,
        Action::Test(_) => bail!("the tests are run from the config file, not by a server"),
        Action::Replay { file, since } => replay(api, config::policy_of(&file)?.to_json(), since).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(api: &Api) -> Result<()> {
    let answer = api
        .ask(
            "{ policyRules { label id covers matchers { key patterns } when decision risk reason hits warning } }",
            Object::new(),
        )
        .await?;
    if api.wants_json {
        print_json(&answer);
        return Ok(());
    }
    let mut rules: Vec<Object> = json::read(&answer).unwrap_or_default();
    for rule in &mut rules {
        rule.set("covers", &rule.read::<Vec<String>>("covers").unwrap_or_default().join(", "));
        rule.set("when", &conditions(rule));
        // `hits` is a Float in the schema, because a GraphQL Int has only 32 bits.
        rule.set("hits", &(rule.read::<f64>("hits").unwrap_or_default() as u64));
    }
    let columns =
        [("RULE", "label"), ("COVERS", "covers"), ("DECISION", "decision"), ("HITS", "hits"), ("WHEN", "when")];
    api.print_table(&json::raw(&rules), &columns, "");
    for [label, why] in rules.iter().map(|rule| ["label", "warning"].map(|field| text_at(rule, field))) {
        if !why.is_empty() {
            terminal::print(&terminal::visible(&format!("warning {label} can never match: {why}")));
        }
    }
    Ok(())
}

async fn explain(
    api: &Api,
    Explain { tool, args, principal, groups, agent_role, context, kind }: Explain,
) -> Result<()> {
    let query = "query($tool: String!, $args: JSON!, $principal: String, $role: String, $kind: String, $groups: [String!], $context: JSON) { \
        explainToolCall(tool: $tool, args: $args, principal: $principal, agentRole: $role, kind: $kind, groups: $groups, context: $context) { \
        toolName decision reason risk context { labels vouched prompted } trials { label covers matchers { key patterns } when decision decides why } \
        targets { kind argument text readAs problem indirect decides } } }";
    let call = Object::new()
        .with("tool", &tool)
        .with("args", &read_arguments(&args)?)
        .with("principal", &principal)
        .with("role", &agent_role)
        .with("kind", &kind)
        .with("context", &context.as_deref().map(read_arguments).transpose()?)
        .with("groups", &Some(groups).filter(|groups| !groups.is_empty()));
    let answer = api.ask(query, call).await?;
    if api.wants_json {
        print_json(&answer);
        return Ok(());
    }
    let (explained, say) =
        (Object::open_or_empty(Some(&answer)), |line: String| terminal::print(&terminal::visible(&line)));
    for trial in explained.read::<Vec<Object>>("trials").unwrap_or_default() {
        let ([label, decision, why], covers) = (
            ["label", "decision", "why"].map(|field| text_at(&trial, field)),
            trial.read::<Vec<String>>("covers").unwrap_or_default(),
        );
        let when = conditions(&trial);
        let when = if when.is_empty() { when } else { format!(" when {when}") };
        say(format!(
            "{} {label}: {decision} {}{when}",
            if trial.is_true("decides") { "MATCH" } else { "no   " },
            covers.join(", ")
        )
        .trim_end()
        .into());
        say(format!("        {why}"));
    }
    super::context::print_values(&explained.child("context"));
    let targets = explained.read::<Vec<Object>>("targets").unwrap_or_default();
    if !targets.is_empty() {
        say("Targets (* decided):".into());
    }
    targets.iter().map(target_line).for_each(say);
    let [decision, name, reason] = ["decision", "toolName", "reason"].map(|field| text_at(&explained, field));
    say(format!("{decision}  {name}  {reason}"));
    Ok(())
}

/// A rule's matchers and its `when`, as one text.
fn conditions(rule: &Object) -> String {
    let matchers = rule.read::<Vec<Object>>("matchers").unwrap_or_default();
    let shown = |matcher: &Object| {
        format!(
            "{} [{}]",
            text_at(matcher, "key"),
            matcher.read::<Vec<String>>("patterns").unwrap_or_default().join(", ")
        )
    };
    let all = matchers.iter().map(shown).chain(Some(text_at(rule, "when")).filter(|when| !when.is_empty()));
    Vec::from_iter(all).join(" and ")
}

fn target_line(target: &Object) -> String {
    let [kind, argument, text, problem] = ["kind", "argument", "text", "problem"].map(|field| text_at(target, field));
    let read_as = target.read::<Vec<String>>("readAs").unwrap_or_default().join(", ");
    let remark = match () {
        () if !problem.is_empty() => format!("  (cannot be understood: {problem})"),
        () if !read_as.is_empty() => format!("  (read as {read_as})"),
        () => String::new(),
    };
    let (mark, within) =
        (if target.is_true("decides") { '*' } else { ' ' }, if target.is_true("indirect") { "within" } else { "in" });
    format!("  {mark} {kind} {within} {argument}: {text}{remark}")
}

/// Replays recorded calls against `policy`. Findings are printed page by page, so there can be any number.
async fn replay(api: &Api, policy: Raw, since: Option<String>) -> Result<()> {
    let query = "query($policy: JSON!, $since: DateTime, $after: String) { replayPolicy(policy: $policy, since: $since, after: $after) { \
        examined next findings { decision reason call { id createdAt principal toolName decision { decision } } } } }";
    let (mut after, mut examined, mut changed, mut unjudged, mut progress) =
        (None::<String>, 0, 0, 0, Progress::start());
    loop {
        let page =
            api.ask(query, Object::new().with("policy", &policy).with("since", &since).with("after", &after)).await?;
        let page = Object::open_or_empty(Some(&page));
        progress.clear();
        for finding in page.read::<Vec<Object>>("findings").unwrap_or_default() {
            let [id, who, tool, was, now, why] =
                ["call.id", "call.principal", "call.toolName", "call.decision.decision", "decision", "reason"]
                    .map(|path| text_at(&finding, path));
            *if now.is_empty() { &mut unjudged } else { &mut changed } += 1;
            match api.wants_json {
                true => print_json(&json::raw(&finding)),
                false => terminal::print(&terminal::visible(&format!(
                    "{id}  {who}  {tool}  {was} -> {}  {why}",
                    if now.is_empty() { "cannot be judged" } else { &now }
                ))),
            }
        }
        (after, examined) = (page.read("next"), examined + page.read::<usize>("examined").unwrap_or_default());
        if after.is_none() {
            break;
        }
        progress.show(format_args!("Replayed {examined} calls"));
    }
    progress.clear();
    match api.wants_json {
        true => {
            print_json(&json::raw(&serde_json::json!({"examined": examined, "changed": changed, "unjudged": unjudged})))
        }
        false => terminal::print(&format!(
            "{} replayed: {changed} would be decided otherwise, and {unjudged} cannot be judged.",
            counted(examined, "call")
        )),
    }
    Ok(())
}
