//! The desktop pet: three tools that control the OpenPets app, and notifications of held calls and finished polls.

mod app;
mod discovery;
mod speech;
mod status;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::ArbiterHandle;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;
use tokio_util::sync::CancellationToken;

use app::{App, AppError};
use speech::REACTIONS;

use crate::call::Calls;
use crate::lease::{Heartbeat, LeaseState};
use crate::policy::Rule;
use crate::poll::{PollStatus, Polls};
use crate::protocol::json;
use crate::protocol::mcp::content;
use crate::types::decision::Decision;
use crate::types::error::{Error, Result};
use crate::types::principal::Principal;
use crate::types::tool::{Failure, Listing, Reply, Request, ToolServer};

const SAME_REACTION_COOL_DOWN: Duration = Duration::from_secs(10);
const MESSAGE_COOL_DOWN: Duration = Duration::from_secs(3);
const INSTRUCTIONS: &str = "Call openpets_status first, to see whether the pet is there. Keep what it says to a few friendly words: \
    no code, logs, secrets, URLs or paths.";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PetSettings {
    pet: Option<String>,
    /// Whether the pet also notifies the user of held calls and finished polls.
    notifies: bool,
}

impl PetSettings {
    pub fn new(pet: Option<&str>, notifies: bool) -> Result<Self> {
        let is_plain = |letter: u8| letter.is_ascii_lowercase() || letter.is_ascii_digit();
        let is_id = |id: &str| {
            id.len() <= 64
                && id.bytes().next().is_some_and(is_plain)
                && id.bytes().all(|letter| is_plain(letter) || b"_-".contains(&letter))
        };
        match pet.map(str::trim) {
            Some(id) if !is_id(id) => Err(Error::Invalid(
                "a pet's id is 1 to 64 lower-case letters, digits, _ and -, and starts with a letter or digit".into(),
            )),
            id => Ok(Self { pet: id.map(str::to_owned), notifies }),
        }
    }
}

pub(crate) fn default_rules() -> Vec<Rule> {
    vec![Rule::new(Decision::Allow).tool("*").reason("The pet only shows things")]
}

#[derive(Clone)]
pub(crate) struct Pets(Arc<Inner>);

struct Inner {
    app: Arc<App>,
    notifies: bool,
    calls: Calls,
    polls: Polls,
    arbiter: ArbiterHandle,
    /// The lease heartbeat, which starts when the tools are first listed.
    heartbeat: OnceLock<Heartbeat<App>>,
    closed: CancellationToken,
}

impl Pets {
    pub fn new(settings: &PetSettings, calls: Calls, polls: Polls, arbiter: ArbiterHandle) -> Self {
        let (app, closed) = (Arc::new(App::new(settings.pet.clone())), calls.stopping().child_token());
        Self(Arc::new(Inner {
            app,
            notifies: settings.notifies,
            calls,
            polls,
            arbiter,
            heartbeat: OnceLock::new(),
            closed,
        }))
    }

    fn heartbeat(&self) -> &Heartbeat<App> {
        self.0.heartbeat.get_or_init(|| {
            if self.0.notifies {
                let notifying = self.0.closed.clone().run_until_cancelled_owned(self.notify_events());
                self.0.arbiter.spawn(async move { _ = notifying.await });
            }
            Heartbeat::start(&self.0.arbiter, self.0.app.clone())
        })
    }

    /// Returns a future that shows notifications of held calls and finished polls. It subscribes immediately, so no
    /// event is missed before the future is first polled.
    fn notify_events(&self) -> impl Future<Output = ()> + use<> {
        let (pets, mut held, mut ended) =
            (self.clone(), self.0.calls.pipeline.held_events.subscribe(), self.0.polls.endings());
        // The text is fixed, because a tool's name is untrusted and must not be put on the user's screen.
        let notice = json!({"message": "A tool call is waiting for your approval", "reaction": "waiting"});
        async move {
            loop {
                let _ = tokio::select! {
                    call = held.recv() => match call {
                        Err(RecvError::Closed) => return,
                        // Notifications have their own cool-down, so an agent's messages cannot suppress them.
                        _ => pets.show("pet.say", notice.clone(), "pet notice".into(), MESSAGE_COOL_DOWN).await,
                    },
                    poll = ended.recv() => match poll {
                        Ok(id) => match pets.0.polls.get(&Principal::root(), &id).await.map(|poll| poll.status()) {
                            Ok(PollStatus::Completed) => pets.react("success").await,
                            Ok(PollStatus::Timeout | PollStatus::Error) => pets.react("error").await,
                            _ => continue,
                        },
                        Err(RecvError::Lagged(_)) => continue,
                        Err(RecvError::Closed) => return,
                    },
                };
            }
        }
    }

    async fn react(&self, reaction: &str) -> Result<Value, String> {
        self.show(
            "pet.react",
            json!({"reaction": reaction}),
            format!("pet reaction {reaction}"),
            SAME_REACTION_COOL_DOWN,
        )
        .await
    }

    async fn say(&self, message: &str, reaction: Option<&str>) -> Result<Value, String> {
        let mut params = json!({"message": message});
        reaction.into_iter().for_each(|reaction| params["reaction"] = reaction.into());
        self.show("pet.say", params, "pet message".into(), MESSAGE_COOL_DOWN).await
    }

    async fn show(&self, method: &str, params: Value, what: String, cool_down: Duration) -> Result<Value, String> {
        let throttle = &self.0.calls.pipeline.throttle;
        if !throttle.begin_cool_down(&what, cool_down) {
            return Ok(json!({"ok": true, "shown": false, "reason": "throttled"}));
        }
        self.send(method, params).await.inspect_err(|_| throttle.end_cool_down(&what))
    }

    async fn send(&self, method: &str, params: Value) -> Result<Value, String> {
        let send_with_lease = async |lease_state| {
            let lease = match lease_state {
                LeaseState::Held(lease) => lease,
                LeaseState::Vacant(Some(why)) | LeaseState::Stale(_, why) => {
                    return Err(format!("OpenPets gave no lease. {why}"));
                }
                _ => return Err("OpenPets gave no lease.".to_owned()),
            };
            let mut params = params.clone();
            params["leaseId"] = app::lease_id(&lease).clone();
            Ok(app::request(method, params).await)
        };
        let lease_state = match self.heartbeat().lease_state().await {
            held @ LeaseState::Held(_) => held,
            _ => self.heartbeat().recover().await,
        };
        let answered = match send_with_lease(lease_state).await? {
            Err(AppError::UnknownLease) => send_with_lease(self.heartbeat().recover().await).await?,
            answered => answered,
        };
        answered.map_err(|error| format!("The request to the OpenPets app failed. {error}"))
    }

    async fn answer(&self, request: &Request) -> Result<(String, Value), String> {
        let given: Value = request.payload.arguments.parse().unwrap_or_default();
        let invalid = |problem: &str| format!("Invalid arguments (-32602): {problem}");
        let reaction = || {
            let known = given["reaction"].as_str().filter(|reaction| REACTIONS.contains(reaction));
            known.ok_or_else(|| invalid(&format!("reaction must be one of {}", REACTIONS.join(", "))))
        };
        let describe = |what: &str, result: &Value| match result["reason"].as_str().filter(|_| result["shown"] == false)
        {
            Some(reason) => format!("{what} was not shown: {}.", speech::sanitised(reason)),
            None => format!("{what} was sent to the pet."),
        };
        match &*request.name {
            "openpets_status" => Ok(status::report(&self.0.app, self.heartbeat().lease_state().await).await),
            "openpets_react" => {
                let (reaction, result) = (reaction()?, self.react(reaction()?).await?);
                Ok((
                    describe(&format!("The reaction {reaction}"), &result),
                    json!({"ok": true, "reaction": reaction, "result": result}),
                ))
            }
            _ => {
                let message = given["message"]
                    .as_str()
                    .ok_or("message must be a string")
                    .and_then(speech::checked)
                    .map_err(invalid)?;
                let result = self.say(message, given.get("reaction").map(|_| reaction()).transpose()?).await?;
                Ok((describe("The message", &result), json!({"ok": true, "result": result})))
            }
        }
    }
}

impl ToolServer for Pets {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        self.heartbeat();
        let tool = |name: &str, title: &str, description: &str, properties: Value, required: &[&str]| {
            let schema = json!({"type": "object", "properties": properties, "required": required});
            let annotations = json!({"readOnlyHint": required.is_empty(), "idempotentHint": required.is_empty()});
            json::raw(
                &json!({"name": name, "title": title, "description": description, "inputSchema": schema, "annotations": annotations}),
            )
        };
        let reaction = json!({"type": "string", "enum": REACTIONS});
        let message = json!({"type": "string", "minLength": 1, "maxLength": speech::MAX_MESSAGE_UTF16_UNITS});
        let tools = vec![
            tool(
                "openpets_status",
                "OpenPets Status",
                "See whether the OpenPets app is running, and which pet is yours.",
                json!({}),
                &[],
            ),
            tool(
                "openpets_react",
                "OpenPets React",
                "Have the desktop pet show what you are doing.",
                json!({"reaction": reaction}),
                &["reaction"],
            ),
            tool(
                "openpets_say",
                "OpenPets Say",
                "Have the desktop pet say one short line, with no code, URL, path or secret in it.",
                json!({"message": message, "reaction": reaction}),
                &["message"],
            ),
        ];
        Box::pin(async { Ok(Listing { tools, instructions: Some(INSTRUCTIONS.into()), ..Listing::default() }) })
    }

    fn call(&self, request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        Box::pin(async move {
            Ok(match self.answer(&request).await {
                Ok((text, facts)) => {
                    Reply::Result(content::text_result(&text).with("structuredContent", &facts).to_raw())
                }
                Err(why) => Reply::tool_error(&why),
            })
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.0.closed.cancel();
        Box::pin(async {
            if let Some(heartbeat) = self.0.heartbeat.get() {
                heartbeat.release().await;
            }
        })
    }
}
