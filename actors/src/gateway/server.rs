//! An MCP server of any revision, on any transport, as a [`ToolServer`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use futures_util::future::BoxFuture;
use http::StatusCode;
use tokio::sync::broadcast;

use super::error::UpstreamError;
use super::exchange::{Exchange, Outgoing, Received};
use super::http::remote::Remote;
use super::link::Link;
use super::listing::{self, CallHints};
use super::pending::Caller;
use super::questions::{self, ParkedCalls, Resume};
use super::side_lists::SideLists;
use super::stdio::supervisor::ChildHandle;
use super::watching::Subscriptions;
use super::{Gateways, Upstream, tasks};
use crate::protocol::json::{self, Object};
use crate::protocol::mcp::{Answer, Era, RpcError, code, encode, translate};
use crate::types::error::Result;
use crate::types::principal::Principal;
use crate::types::tool::{Failure, Health, Kind, Listing, Reply, Request, Requester, Round, ServerEvent, ToolServer};
use crate::util::boxed;
use crate::util::net::Endpoint;
use crate::util::process::Program;

/// Limits how often a modern server may ask for a call to be repeated without requesting any input.
const MAX_EMPTY_ROUNDS: usize = 100;
const EMPTY_ROUND_DELAY: Duration = Duration::from_millis(100);
/// How long a call waits for an HTTP server that takes no connection, and may be restarting.
const MAX_RESTART_WAIT: Duration = Duration::from_secs(3);
const RECONNECT_DELAY: Duration = Duration::from_millis(200);
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(10);

enum Connection {
    Child(ChildHandle),
    Remote(Box<Remote>),
}

/// How a server is reached.
#[derive(Clone)]
pub(crate) enum Address {
    Child(Program),
    /// The flag says that the server is known to use HTTP+SSE.
    Http(Endpoint, bool),
}

pub(crate) struct McpServer {
    upstream: Arc<Upstream>,
    connection: Connection,
    hints: Arc<ArcSwap<CallHints>>,
    /// One for each era.
    side_lists: [SideLists; 2],
    pub(super) parked_calls: ParkedCalls,
    subscriptions: Subscriptions,
}

impl McpServer {
    /// Nothing is started or contacted until the first use.
    pub async fn new(gateways: &Gateways, upstream: Arc<Upstream>, address: Address) -> Result<Self> {
        let connection = match address {
            Address::Child(program) => Connection::Child(gateways.supervise(upstream.clone(), program).await?),
            Address::Http(endpoint, sse) => Connection::Remote(Box::new(Remote::new(upstream.clone(), endpoint, sse))),
        };
        Ok(Self {
            upstream,
            connection,
            hints: Arc::default(),
            side_lists: Default::default(),
            parked_calls: ParkedCalls::default(),
            subscriptions: Subscriptions::default(),
        })
    }

    /// Takes the hints that another copy of the server has listed.
    pub(super) fn sharing_hints(self, hints: Arc<ArcSwap<CallHints>>) -> Self {
        Self { hints, ..self }
    }

    /// Takes what earlier copies have learnt of the side lists, such as that one makes the server exit.
    pub(super) fn sharing_side_lists(self, side_lists: [SideLists; 2]) -> Self {
        Self { side_lists, ..self }
    }

    /// Returns the link for a request. If the server supports both eras, the link is in the caller's era, unless only
    /// the other era offers `name`.
    async fn link(&self, kind: Kind, name: &str, caller: &Caller) -> Result<Arc<Link>, Failure> {
        match &self.connection {
            Connection::Child(child) => child.link().await,
            Connection::Remote(remote) => {
                let hints = self.hints.load();
                let only_era =
                    (!hints.only_in.is_empty()).then(|| hints.only_in.get(&(kind, name.to_owned())).copied()).flatten();
                drop(hints);
                let caller_era = caller.client.as_ref().map_or(Era::Modern, |client| client.revision.era());
                remote.link(only_era.unwrap_or(caller_era), caller).await
            }
        }
    }

    fn invalidate(&self, link: &Arc<Link>) {
        if let Connection::Remote(remote) = &self.connection {
            remote.invalidate(link);
        }
    }

    pub async fn list_all(&self, max_pages: usize) -> Result<Listing, Failure> {
        let mut may_retry = true;
        loop {
            let links = match &self.connection {
                Connection::Child(child) => vec![child.link().await?],
                Connection::Remote(remote) => remote.links().await?,
            };
            self.subscriptions.ensure_listening(&links[0]).await;
            match listing::list(&links, &self.side_lists, max_pages).await {
                Ok((listing, hints)) => {
                    self.hints.store(Arc::new(hints));
                    self.restore_watches().await;
                    return Ok(listing);
                }
                Err((link, error)) if error.may_be_about_session() && std::mem::take(&mut may_retry) => {
                    self.invalidate(&link)
                }
                Err((link, error)) => {
                    self.invalidate(&link);
                    return Err(error.into());
                }
            }
        }
    }

    /// Renews the resource subscriptions whose link has been replaced.
    async fn restore_watches(&self) {
        for (uri, caller, before) in self.subscriptions.all() {
            if let Some(link) =
                self.link(Kind::Resource, &uri, &caller).await.ok().filter(|link| before.as_ptr() != Arc::as_ptr(link))
            {
                let _ = self.subscriptions.subscribe(&uri, &link).await;
            }
        }
    }

    /// Sends a call, and sends it again only if the server provably did not process it. The `bool` is true if the call
    /// was sent as a task.
    async fn send(
        &self,
        request: &Request,
        round: Option<&Round>,
        caller: &Caller,
    ) -> Result<(Exchange, bool), Failure> {
        let (mut may_retry, began) = (true, Instant::now());
        loop {
            let mut link = self.link(request.kind, &request.name, caller).await?;
            if link.session_may_have_expired() && Box::pin(link.refuses_ping()).await {
                self.invalidate(&link);
                link = Box::pin(self.link(request.kind, &request.name, caller)).await?;
            }
            let outgoing = outgoing(request, round, &link, &self.hints.load()).by(caller);
            let as_task = outgoing.params.has("task");
            match link.start(outgoing).await {
                Ok(exchange) => return Ok((exchange, as_task)),
                Err(UpstreamError::Stale(_)) if std::mem::take(&mut may_retry) => self.invalidate(&link),
                // A 401 may come from the tool itself. One that a ping gets too comes before any tool is reached.
                Err(UpstreamError::Status { status: StatusCode::UNAUTHORIZED, .. })
                    if link.has_session()
                        && !self.upstream.account.as_ref().is_some_and(|account| account.has_grant())
                        && std::mem::take(&mut may_retry)
                        && Box::pin(link.refuses_ping()).await =>
                {
                    self.invalidate(&link)
                }
                Err(UpstreamError::Failed(Failure::NotSent(_)))
                    if !link.is_child()
                        && began.elapsed() < MAX_RESTART_WAIT.min(self.upstream.settings.timeout / 2) =>
                {
                    tokio::time::sleep(RECONNECT_DELAY).await
                }
                Err(error) => {
                    if matches!(error, UpstreamError::Rejected(_) | UpstreamError::BadRequest(_)) {
                        self.invalidate(&link);
                    }
                    return Err(error.into());
                }
            }
        }
    }

    async fn start(&self, request: &Request, mut round: Option<Round>, caller: &Caller) -> Result<Reply, Failure> {
        for _ in 0..MAX_EMPTY_ROUNDS {
            let (mut exchange, as_task) = self.send(request, round.as_ref(), caller).await?;
            if exchange.link.era() == Era::Legacy && !as_task {
                return self.parked_calls.follow(exchange, None).await;
            }
            let answer = loop {
                match exchange.next().await? {
                    Received::Answer(answer) => break answer,
                    Received::ServerRequest { id, .. } => exchange.link.tell(encode::response(
                        &id,
                        Err(&RpcError::invalid_request("A request is not expected at this point")),
                    )),
                    Received::Subscribed => {}
                }
            };
            let result = match answer {
                Ok(result) => result,
                Err(mut error) => {
                    // The modern era has no "resource not found" code, but a legacy client expects one.
                    if request.kind == Kind::Resource && round.is_none() && error.code == code::INVALID_PARAMS {
                        error.code = code::RESOURCE_NOT_FOUND;
                    }
                    if error.code == code::HEADER_MISMATCH {
                        self.upstream.emit(ServerEvent::Connected);
                    }
                    return Ok(Reply::Error(error));
                }
            };
            let members = Object::open_or_empty(Some(&result));
            if let Some(task) = members.child("task").read("taskId").filter(|_| as_task) {
                return Box::pin(tasks::follow_legacy(&exchange.link, task, exchange.id, caller, &self.parked_calls))
                    .await;
            }
            match (members.string("resultType").as_deref(), members.read("taskId")) {
                (None | Some("complete"), _) => return Ok(questions::reply(Ok(result))),
                (Some("task"), Some(task)) => {
                    let interval = members.read("pollIntervalMs");
                    return Box::pin(tasks::follow_modern(&exchange.link, task, Vec::new(), None, interval, caller))
                        .await;
                }
                (Some("input_required"), _) => {
                    match (members.child("inputRequests").to_raw_if_any(), members.read("requestState")) {
                        (Some(requests), state) => return Ok(Resume::Repeat(state).ask(requests)),
                        (None, state) => round = Some(Round { state, answers: None }),
                    }
                }
                (Some(other), _) => {
                    return Err(Failure::Lost(format!("it answered with the unknown resultType {other:.40}")));
                }
            }
            tokio::time::sleep(EMPTY_ROUND_DELAY).await;
        }
        Err(Failure::Lost(format!("it asked to be called again {MAX_EMPTY_ROUNDS} times")))
    }

    async fn resume(
        &self,
        request: &Request,
        Round { state, answers }: &Round,
        caller: &Caller,
    ) -> Result<Reply, Failure> {
        let resume = state.as_deref().and_then(|state| serde_json::from_str(state).ok());
        match resume.ok_or_else(|| Failure::NotSent("the state of its question is not valid".into()))? {
            Resume::Parked(handle) => self.parked_calls.resume(&handle, answers.as_deref(), caller).await,
            Resume::Task { id, answered } => {
                let modern = Caller { client: None, ..caller.clone() };
                tasks::follow_modern(
                    &self.link(request.kind, "", &modern).await?,
                    id,
                    answered,
                    answers.as_deref(),
                    None,
                    caller,
                )
                .await
            }
            Resume::Repeat(state) => match questions::refusal(answers.as_deref()) {
                Some(error) => Ok(Reply::Error(error)),
                None => self.start(request, Some(Round { state, answers: answers.clone() }), caller).await,
            },
        }
    }
}

fn outgoing<'a>(request: &'a Request, round: Option<&'a Round>, link: &Link, hints: &CallHints) -> Outgoing<'a> {
    let Request { kind, name, payload, .. } = request;
    let mut params = Object::open_or_empty(payload.extra.as_deref()).with(kind.name_member(), name);
    // Some servers match keys case-insensitively. Remove keys that they could mistake for the name or the arguments.
    params.retain(|key| {
        key == kind.name_member()
            || !["name", "uri", "arguments"].iter().any(|reserved| json::differs_only_in_case(key, reserved))
    });
    if *kind != Kind::Resource {
        params.set_raw("arguments", payload.arguments.raw());
    }
    if let Some(Round { state, answers }) = round {
        params.take("inputResponses");
        state.iter().for_each(|state| params.set("requestState", state));
        answers.iter().for_each(|answers| params.set_raw("inputResponses", answers));
    }
    let task = params.take("task");
    let hint = hints.needs_task.get(&**name).filter(|_| *kind == Kind::Tool && link.era() == Era::Legacy);
    if hint.is_some_and(|required| *required || task.is_some()) && link.capabilities().has("tasks") {
        params.set("task", &Object::open_or_empty(task.as_deref()));
    }
    let mirrored_headers = if link.era() == Era::Modern { param_headers(request, link, hints) } else { Vec::new() };
    Outgoing { mirrored_headers, ..Outgoing::new(kind.method(), params) }
}

/// The headers that the tool's schema asks for are made from the judged arguments. The caller's others are passed on,
/// unless the config sets them.
fn param_headers(
    Request { kind, name, payload, .. }: &Request,
    link: &Link,
    hints: &CallHints,
) -> Vec<(String, String)> {
    let known = hints.mirrored_headers.get(&**name).filter(|_| *kind == Kind::Tool).map_or(&[][..], Vec::as_slice);
    let mirrored = known.iter().filter_map(|param| Some((param.header.clone(), param.value(payload.arguments.raw())?)));
    let is_unknown = |header: &str| {
        known.iter().all(|param| param.header != header)
            && link.endpoint().is_some_and(|it| !it.headers.contains_key(header))
    };
    mirrored.chain(payload.param_headers.iter().filter(|(header, _)| is_unknown(header)).cloned()).collect()
}

impl From<Requester> for Caller {
    fn from(Requester { principal, client }: Requester) -> Self {
        Self { principal: principal.shared_name(), client: Some(client), observer: None, wants_progress: false }
    }
}

impl ToolServer for McpServer {
    fn list(&self) -> BoxFuture<'_, Result<Listing, Failure>> {
        Box::pin(self.list_all(self.upstream.settings.max_pages))
    }

    fn call(&self, mut request: Request) -> BoxFuture<'_, Result<Reply, Failure>> {
        boxed(|| async move {
            let caller = Caller {
                principal: request.principal.shared_name(),
                client: request.payload.client.clone(),
                observer: request.observer.take(),
                wants_progress: request.payload.wants_progress,
            };
            match &request.round {
                None => self.start(&request, None, &caller).await,
                Some(round) => Box::pin(self.resume(&request, round, &caller)).await,
            }
        })
    }

    fn abandon(&self, state: &str) {
        if let Ok(Resume::Parked(handle)) = serde_json::from_str(state) {
            self.parked_calls.abandon(&handle);
        }
    }

    fn complete<'a>(&'a self, params: Object<'a>, requester: Requester) -> BoxFuture<'a, Option<Answer>> {
        Box::pin(async move {
            let caller = requester.into();
            let link = self.link(Kind::Prompt, "", &caller).await.ok()?;
            link.pending.lock().note_principal(&caller.principal);
            let outgoing = Outgoing::new("completion/complete", params);
            match link.ask(outgoing, COMPLETION_TIMEOUT).await.ok()? {
                Err(error) if error.code == code::METHOD_NOT_FOUND => None,
                answer => Some(answer.map(translate::neutral_result)),
            }
        })
    }

    fn watch(&self, uri: String, requester: Requester) -> BoxFuture<'_, Result<(), RpcError>> {
        Box::pin(async move {
            let caller = requester.into();
            let link = self.link(Kind::Resource, &uri, &caller).await;
            let link = link.map_err(|failure| RpcError::new(code::NOT_CARRIED_OUT, failure.to_string()))?;
            link.pending.lock().note_principal(&caller.principal);
            self.subscriptions.add(&uri, caller, &link).await.inspect_err(|_| self.subscriptions.remove(&uri))
        })
    }

    fn unwatch(&self, uri: &str, _: &str) {
        self.subscriptions.remove(uri);
    }

    fn events(&self) -> Option<broadcast::Receiver<ServerEvent>> {
        Some(self.upstream.events.subscribe())
    }

    fn request_health_check(&self, _: &Principal) {
        if let Connection::Child(child) = &self.connection {
            child.request_health_check();
        }
    }

    fn health(&self) -> Option<Health> {
        match &self.connection {
            Connection::Child(child) => Some(child.health()),
            Connection::Remote(remote) => remote.health(),
        }
    }

    fn check(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Connection::Remote(remote) = &self.connection {
                remote.check().await;
            }
        })
    }
}
