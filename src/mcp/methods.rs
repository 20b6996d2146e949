//! Dispatches a request to the handler for its method.

use sentinel_actors::Kind;
use sentinel_actors::internal::telemetry::Span;
use sentinel_actors::internal::{boxed, bulk};
use sentinel_actors::json::{self, Object, Raw, RawValue};
use sentinel_actors::mcp::{Answer, Era, Revision, RpcError, code, encode, translate};

use super::request::required;
use super::{Outbound, Request, call, lists, notices, tasks};

/// About what a request holds besides its own text.
const TASK_BYTES: usize = 8 * 1024;

impl Request {
    /// Handles the request in its own tokio task, which keeps running if a legacy client disconnects.
    pub fn start(mut self, method: &str, params: Option<&RawValue>) {
        let size = method.len() + self.id.get().len() + params.map_or(0, |params| params.get().len());
        let claim = self.runtime().node().quotas().requests.claim(self.principal.name(), size + TASK_BYTES);
        let claim = match claim.and_then(|claim| self.outbox.check_room_for_answer().map(|()| claim)) {
            Ok(claim) => Some(claim),
            Err(_) if self.outbox.is_only_client => None,
            Err(exceeded) => {
                self.outbox
                    .try_send(Outbound::error(&self.id, &RpcError::new(code::NOT_CARRIED_OUT, exceeded.to_string())));
                return;
            }
        };
        self.span = Span::mcp_request(method, &self.id, params, self.client.revision, self.outbox.is_only_client);
        let (method, params) = (method.to_owned(), params.map(RawValue::to_owned));
        // The future is boxed because spawning would otherwise copy its kilobytes of state several times.
        let (owner, is_local) = (self.principal.shared_name(), self.outbox.is_local);
        let work = boxed(|| async move {
            let _claim = claim;
            bulk::move_if_large(size).await;
            let answer = self.span.scope(self.answer(&method, params)).await;
            if self.cancel.is_cancelled() {
                return;
            }
            let size = answer.as_ref().map_or(0, |result| result.get().len());
            let backlog = bulk::Backlog::of(size);
            bulk::move_if_large(size).await;
            let answer = answer.map(|result| translate::result(result, &method, self.client.revision));
            let answer = answer.map_err(|error| translate::error(error, self.era()));
            answer.as_ref().err().inspect(|error| self.span.set_error_code(error.code));
            self.span.end();
            let outbound = Outbound::Answer {
                message: encode::response(&self.id, answer.as_deref()),
                error: answer.err().map(|error| error.code),
            };
            drop(backlog);
            self.outbox.answer(&self.id, outbound).await;
        });
        // Tasks of one `LocalSet` wake each other without a system call.
        if is_local {
            tokio::task::spawn_local(bulk::movable(owner, work));
        } else {
            tokio::spawn(bulk::movable(owner, work));
        }
    }

    async fn answer(&self, method: &str, text: Option<Raw>) -> Answer {
        let params = text.as_deref().map_or(Some(Object::new()), Object::open);
        let params = params.ok_or_else(|| RpcError::invalid_params("params must be an object"))?;
        let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.method() == method) else {
            // Boxing keeps the state of the other methods out of an ordinary call's future.
            return Box::pin(self.answer_other(method, &params)).await;
        };
        let call = call::CallParams::read(self, kind, params)?;
        // The call has its own copy, and may take long.
        drop(text);
        call::handle_call(self, kind, call).await
    }

    async fn answer_other(&self, method: &str, params: &Object<'_>) -> Answer {
        let done = || Ok(Object::new().to_raw());
        let session = self.session().filter(|_| self.era() == Era::Legacy);
        match (method, session) {
            ("initialize", Some(_)) | ("server/discover", None) => Ok(lists::describe_server(self).await),
            ("tools/list" | "prompts/list" | "resources/list" | "resources/templates/list", _) => {
                lists::list(self, method, params).await
            }
            ("completion/complete", _) => {
                let none = || Ok(json::raw(&serde_json::json!({"completion": {"values": [], "hasMore": false}})));
                self.runtime()
                    .calls()
                    .complete(self.requester(), &call::forwarded_params(params.clone()).to_raw())
                    .await
                    .unwrap_or_else(none)
            }
            ("ping", Some(_)) => done(),
            ("logging/setLevel", Some(session)) => {
                session.set_log_level(
                    params.read("level").ok_or_else(|| RpcError::invalid_params("level is not a log level"))?,
                );
                done()
            }
            ("resources/subscribe", Some(session)) => {
                notices::subscribe(self, &session.interest, &required(params, "uri")?).await.and(done())
            }
            ("resources/unsubscribe", Some(session)) => {
                session.interest.lock().forget(&required(params, "uri")?);
                done()
            }
            ("subscriptions/listen", None) => notices::listen(self, &params.child("notifications")).await,
            _ if method.starts_with("tasks/") && self.client.revision >= Revision::V2025_11_25 => {
                tasks::answer(self, method, params).await
            }
            _ => Err(RpcError::method_not_found(method)),
        }
    }
}
