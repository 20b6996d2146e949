//! `sentinel context`.

use std::process::ExitCode;

use anyhow::Result;
use sentinel_actors::json::Object;

use super::Api;
use super::output::{print_fields, print_json, text_at};
use crate::terminal;

const FIELDS: &str =
    "{ principal labels sources { label toolName toolCallId at } promptCount vouchedCount expiresAt error }";

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the principals that have read something
    List,
    /// Show a principal's labels, and the calls that they came from
    Show { principal: String },
    /// Forget all that a principal has read. Do this only once its agent has started a new conversation
    Clear { principal: String },
}

pub async fn run(api: &Api, action: Action) -> Result<ExitCode> {
    let named = |principal: &str| Object::new().with("principal", principal.trim());
    match action {
        Action::List => {
            let columns = [
                ("WHO", "principal"),
                ("LABELS", "labels"),
                ("PROMPTS", "promptCount"),
                ("VOUCHED", "vouchedCount"),
                ("UNTIL", "expiresAt"),
            ];
            api.print_table(
                &api.ask(&format!("{{ contexts {FIELDS} }}"), Object::new()).await?,
                &columns,
                "Nobody has a context.",
            );
        }
        Action::Show { principal } => {
            let answer = api
                .ask(
                    &format!("query($principal: String!) {{ context(principal: $principal) {FIELDS} }}"),
                    named(&principal),
                )
                .await?;
            if api.wants_json {
                print_json(&answer);
                return Ok(ExitCode::SUCCESS);
            }
            let context = Object::open_or_empty(Some(&answer));
            let fields = [
                ("Principal", "principal"),
                ("Labels", "labels"),
                ("Prompts", "promptCount"),
                ("Vouched values", "vouchedCount"),
                ("Kept until", "expiresAt"),
                ("Error", "error"),
            ];
            print_fields(&context, &fields);
            terminal::print("");
            let columns = [("LABEL", "label"), ("FROM", "toolName"), ("AT", "at"), ("CALL", "toolCallId")];
            context
                .get("sources")
                .inspect(|sources| api.print_table(sources, &columns, "It has read nothing that has a label."));
        }
        Action::Clear { principal } => {
            let cleared = api
                .ask("mutation($principal: String!) { clearContext(principal: $principal) }", named(&principal))
                .await?;
            match (api.wants_json, cleared.get()) {
                (true, _) => print_json(&named(&principal).with("cleared", &cleared).to_raw()),
                (_, "true") => terminal::print(&format!("Cleared the context of {principal}.")),
                _ => terminal::print(&format!("{principal} had no context.")),
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the `context` of a call or of an explanation, if it has one.
pub fn print_values(context: &Object) {
    if !context.is_empty() {
        let labels = context.read::<Vec<String>>("labels").unwrap_or_default().join(", ");
        let [vouched, prompted] = ["vouched", "prompted"].map(|key| text_at(context, key));
        terminal::print(&terminal::visible(&format!(
            "Context: labels [{labels}], vouched {vouched}, prompted {prompted}"
        )));
    }
    for source in context.read::<Vec<Object>>("sources").unwrap_or_default() {
        let [label, name, call] = ["label", "toolName", "toolCallId"].map(|key| text_at(&source, key));
        terminal::print(&terminal::visible(&format!("    {label} from {name}: sentinel approvals show {call}")));
    }
}
