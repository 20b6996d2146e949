//! The four `mcp_sentinel_*` tools. Their names and parameters are the same as in mcp-sentinel.

mod replies;

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::json;

use crate::ledger::JobFilter;
use crate::policy::Rule;
use crate::poll::{PollRecord, PollRequest, PollStatus, Polls};
use crate::protocol::json::{self, Object, Raw};
use crate::protocol::mcp::content;
use crate::types::arguments::Arguments;
use crate::types::decision::Decision;
use crate::types::error::{Error, Result};
use crate::types::principal::{Principal, Role};
use crate::types::tool::{Failure, Listing, Reply, Report, Request, ToolServer};

pub(super) const POLL: &str = "mcp_sentinel_poll";
pub(super) const STATUS: &str = "mcp_sentinel_status";
pub(super) const ATTACH: &str = "mcp_sentinel_attach";
pub(super) const READ: &str = "mcp_sentinel_read";

const MAX_LISTED: usize = 200;
const MAX_FINISHED_LISTED: usize = 20;

pub(crate) fn default_rules() -> Vec<Rule> {
    vec![Rule::new(Decision::Allow).tool("*").reason("Each call that a poll makes is judged by itself")]
}

fn definitions() -> Vec<Raw> {
    let id = json!({"type": "string", "description": "The id that mcp_sentinel_poll gave"});
    let millis =
        |minimum: u32, description: &str| json!({"type": "integer", "minimum": minimum, "description": description});
    let tool = |name, description, properties, required: &[&str], read_only: bool| {
        let schema = json!({"type": "object", "properties": properties, "required": required});
        json::raw(
            &json!({"name": name, "description": description, "inputSchema": schema, "annotations": {"readOnlyHint": read_only, "destructiveHint": false}}),
        )
    };
    let until = "What to wait for: {\"path\": \"a.b[0]\", \"is\": OPERATOR, \"value\": …}, or {\"not\": …}, {\"and\": […]}, {\"or\": […]}. \
                 Operators: eq, ne, gt, gte, lt, lte, contains, match (a JavaScript regex), exists. Without a path, the whole result is tested.";
    vec![
        tool(
            POLL,
            "Call a tool again and again in the background until its result meets a condition. Use it to wait for a build, a deployment \
             or any long job, instead of asking repeatedly. It returns at once; then call mcp_sentinel_attach to wait for the end.",
            json!({
                "server": {"type": "string", "description": "The server's name, which is the part of a tool's name before the double underscore"},
                "tool": {"type": "string", "description": "The tool to call"},
                "args": {"description": "Its arguments, as an object"},
                "interval": millis(1000, "Milliseconds between calls; 5000 if left out"),
                "timeout": millis(0, "Milliseconds until it gives up; 0 or left out for never"),
                "until": {"description": until},
            }),
            &["server", "tool", "until"],
            false,
        ),
        tool(
            STATUS,
            "Show a poll task and why its condition is not met yet, list your tasks, or cancel one.",
            json!({"action": {"type": "string", "enum": ["status", "list", "cancel"], "default": "status"}, "id": id}),
            &[],
            false,
        ),
        tool(
            ATTACH,
            "Wait until a poll task ends, and get its result.",
            json!({"id": id, "timeout": millis(0, "Milliseconds to wait at most; the task goes on regardless")}),
            &["id"],
            true,
        ),
        tool(
            READ,
            "Read the results that a poll task has collected, by default the last five.",
            json!({"id": id, "offset": {"type": "integer", "minimum": 0}, "limit": {"type": "integer", "minimum": 1, "default": 5}}),
            &["id"],
            true,
        ),
    ]
}

pub(crate) struct PollTools(pub Polls);

/// One call to a poll tool.
struct PollCall<'a> {
    polls: &'a Polls,
    request: &'a Request,
    given: Object<'a>,
    /// The caller with the agent role, so that it sees only its own tasks whatever its real role is.
    owner: Principal,
}

type Answer = (String, Raw);

fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("Invalid arguments (-32602): {problem}"))
}

impl PollCall<'_> {
    fn optional<T: serde::de::DeserializeOwned>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let value = self.given.get(name).filter(|value| value.get() != "null");
        value
            .map(|value| json::read(value).ok_or_else(|| invalid(format_args!("{name} must be {expected}"))))
            .transpose()
    }

    fn text(&self, name: &str) -> Result<String> {
        self.optional(name, "a string")?.ok_or_else(|| invalid(format_args!("{name} is required")))
    }

    fn count(&self, name: &str, minimum: u64) -> Result<Option<u64>> {
        let expected = format!("a whole number, at least {minimum}");
        let whole = |number: f64| (number.fract() == 0.0 && number >= minimum as f64).then_some(number as u64);
        self.optional(name, &expected)?
            .map(|number| whole(number).ok_or_else(|| invalid(format_args!("{name} must be {expected}"))))
            .transpose()
    }

    fn session(&self) -> Option<String> {
        self.request.payload.client.as_ref()?.session.clone()
    }

    async fn poll(&self) -> Result<Answer> {
        let until = self.given.get("until").ok_or_else(|| invalid("until is required"))?;
        let arguments = match self.given.get("args").filter(|args| args.get() != "null") {
            Some(args) => json::string(args)
                .as_deref()
                .unwrap_or(args.get())
                .parse()
                .map_err(|error| invalid(format_args!("args: {error}")))?,
            None => Arguments::default(),
        };
        let request =
            PollRequest::new(self.request.principal.clone(), self.text("server")?, self.text("tool")?, &until);
        let request = request
            .with_timing_ms(self.optional("interval", "a number")?, self.optional("timeout", "a number")?)
            .map_err(invalid)?;
        let poll = self.polls.submit(request.arguments(arguments).in_session(self.session())).await?;
        Ok(answer_with_facts(&poll, replies::started(&poll)))
    }

    async fn status(&self) -> Result<Answer> {
        let id = || {
            self.optional::<String>("id", "a string")?
                .ok_or_else(|| Error::Invalid("id is required for this action.".into()))
        };
        match self.optional::<String>("action", "a string")?.as_deref() {
            None | Some("status") => {
                self.polls.get(&self.owner, &id()?).await.map(|poll| answer_with_facts(&poll, replies::status(&poll)))
            }
            Some("cancel") => self
                .polls
                .cancel(&self.owner, &id()?)
                .await
                .map(|poll| answer_with_facts(&poll, format!("Poll task `{}` cancelled.", poll.id()))),
            Some("list") => {
                let some = |is_live, limit| {
                    self.polls.list(
                        &self.owner,
                        JobFilter { session: self.session(), is_live: Some(is_live), limit, ..JobFilter::default() },
                    )
                };
                let (mut live, finished) = (some(true, MAX_LISTED).await?, some(false, MAX_FINISHED_LISTED).await?);
                live.reverse();
                let tasks: Vec<_> =
                    live.iter().chain(&finished).map(|poll| poll.facts().with("result", &None::<()>)).collect();
                Ok((replies::list(&live, &finished), Object::new().with("tasks", &tasks).to_raw()))
            }
            Some(_) => Err(invalid("action must be status, list or cancel")),
        }
    }

    async fn attach(&self) -> Result<Answer> {
        let (id, limit) = (self.text("id")?, self.count("timeout", 0)?.filter(|millis| *millis > 0));
        let mut reports = 0;
        let report = |poll: &PollRecord| {
            reports += 1;
            let progress = json!({"progress": reports, "message": format!("{} polls so far. {}", poll.count(), poll.unmet().unwrap_or_default())});
            self.request.observer.iter().for_each(|observer| observer(Report::Progress(json::raw(&progress))));
        };
        let poll = match tokio::time::timeout(
            limit.map_or(Duration::MAX, Duration::from_millis),
            self.polls.wait(&self.owner, &id, report),
        )
        .await
        {
            Ok(waited) => waited?,
            Err(_) => self.polls.get(&self.owner, &id).await?,
        };
        Ok(answer_with_facts(
            &poll,
            if poll.status() == PollStatus::Polling {
                replies::still_polling(&poll, limit)
            } else {
                replies::ended(&poll)
            },
        ))
    }

    async fn read(&self) -> Result<Answer> {
        let (id, offset, limit) = (self.text("id")?, self.count("offset", 0)?, self.count("limit", 1)?.unwrap_or(5));
        let poll = self.polls.get(&self.owner, &id).await?;
        let log = self.polls.log(&poll, offset, limit.try_into().unwrap_or(usize::MAX)).await?;
        let entry = |entry: &crate::poll::PollEntry| {
            Object::new().with("poll", &entry.number).with("at", &entry.at.to_string()).with("result", &entry.value)
        };
        let facts = poll
            .facts()
            .with("retained", &log.retained)
            .with("entries", &log.entries.iter().map(entry).collect::<Vec<_>>());
        Ok((replies::log(&poll, &log, offset, limit), facts.to_raw()))
    }
}

fn answer_with_facts(poll: &PollRecord, text: String) -> Answer {
    (text, poll.facts().to_raw())
}

impl ToolServer for PollTools {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(async { Ok(Listing { tools: definitions(), ..Listing::default() }) })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async move {
            let owner = Principal::new(request.principal.name(), Role::Agent);
            let call =
                PollCall { polls: &self.0, given: request.payload.arguments.members(), request: &request, owner };
            let answered = match &*request.name {
                POLL => call.poll().await.map_err(|error| Error::Invalid(error.to_string())),
                STATUS => call.status().await,
                ATTACH => call.attach().await,
                _ => call.read().await,
            };
            Ok(match answered {
                Ok((text, facts)) => {
                    Reply::Result(content::text_result(&text).with("structuredContent", &facts).to_raw())
                }
                // mcp-sentinel returns these errors as ordinary results.
                Err(Error::NotFound(notice) | Error::Conflict(notice)) => Reply::text(&format!("{notice}.")),
                Err(error) => Reply::tool_error(&format!("Error: {error}")),
            })
        })
    }
}
