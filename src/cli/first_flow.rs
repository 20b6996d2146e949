//! The labels and flow rules that `sentinel init` proposes for the servers that it knows.

use sentinel_actors::internal::escape_glob;
use sentinel_actors::json::{self, Object};

use super::first_policy::Tool;

/// Tools, by their own names, whose results hold text that a stranger can write.
#[rustfmt::skip]
const READ_STRANGERS: &[&str] = &[
    "fetch", "browser_navigate", "browser_snapshot", "browser_click", "puppeteer_navigate", "brave_web_search", "tavily_search",
    "get_issue", "get_issue_comments", "issue_read", "list_issues", "search_issues", "get_pull_request", "pull_request_read",
    "get_pull_request_comments", "list_pull_requests", "search_pull_requests", "get_file_contents", "search_code",
    "slack_get_channel_history", "slack_get_thread_replies", "conversations_history", "read_email", "search_emails",
];
/// Tools that send something, each with the arguments that say where to.
#[rustfmt::skip]
const SEND: &[(&str, &[&str])] = &[
    ("send_email", &["to", "cc", "bcc", "attachments"]), ("slack_post_message", &["channel_id"]), ("slack_reply_to_thread", &["channel_id"]),
];
/// Tools that only get the page at their `url`.
const FETCH: &[&str] = &["fetch"];

pub const HEADING: &str = r#"
# Flow rules decide by what an agent has read. A target is "vouched" if it is listed here, or if the user's prompt names it.
[flow]
trusted = []  # such as ["*@example.com", "docs.example.com"]
"#;

/// Goes before the rule that holds the rest of the server's tools.
pub fn for_server(server: &str, tools: &[Tool]) -> String {
    let named = |list: &[&str]| {
        let is_listed = |tool: &&Tool| {
            Object::open_or_empty(Some(tool.item.definition()))
                .string("name")
                .is_some_and(|name| list.contains(&&*name))
        };
        Vec::from_iter(tools.iter().filter(is_listed))
    };
    let globs = |tools: &[&Tool]| {
        json::text(&Vec::from_iter(tools.iter().map(|tool| escape_glob(&tool.item.name)))).replace("\",\"", "\", \"")
    };
    let (mut text, readers, mut targeted) = (String::new(), named(READ_STRANGERS), named(FETCH));
    if !readers.is_empty() {
        text += &format!(
            "\n# A stranger can write what these return.\n[[tools]]\ntool = {}\nlabels = [\"untrusted\"]\n",
            globs(&readers)
        );
    }
    for (name, arguments) in SEND {
        for tool in named(&[name]) {
            let has = |argument: &&&str| {
                Object::open_or_empty(Some(tool.item.definition()))
                    .child("inputSchema")
                    .child("properties")
                    .has(argument)
            };
            let arguments = json::text(&Vec::from_iter(arguments.iter().filter(has)));
            text += &format!("\n[[tools]]\ntool = {}\ntarget_args = {arguments}\n", globs(&[tool]));
            targeted.push(tool);
        }
    }
    if !targeted.is_empty() {
        text += &format!(
            "\n# These need no approval for a target that no stranger can have chosen,\n# unless the agent has read a result with any other label, such as \"secret\".\n\
             [[policy.rules]]\nid = {}\ntool = {}\nwhen = 'context.vouched && context.labels.all(label, label == \"untrusted\")'\ndecision = \"ALLOW\"\n",
            json::text(&format!("{server}-vouched")),
            globs(&targeted)
        );
    }
    text
}
