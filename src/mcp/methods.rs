//! Dispatches a request to the handler for its method.

use sentinel_actors::Kind;
use sentinel_actors::json::{self, Object, RawValue};
use sentinel_actors::mcp::{Answer, Era, Revision, RpcError, encode, translate};

use super::request::required;
use super::{Outbound, Request, call, lists, notices, tasks};

impl Request {
    /// Handles the request in its own tokio task, which keeps running if a legacy client disconnects.
    pub fn start(self, method: &str, params: Option<&RawValue>) {
        let (method, params) = (method.to_owned(), params.map(RawValue::to_owned));
        // The future is boxed because spawning would otherwise copy its kilobytes of state several times.
        tokio::spawn(Box::pin(async move {
            let answer = match params.as_deref().map_or(Some(Object::new()), Object::open) {
                Some(params) => self.answer(&method, params).await,
                None => Err(RpcError::invalid_params("params must be an object")),
            };
            drop(params);
            if self.cancel.is_cancelled() {
                return;
            }
            let answer = answer.map(|result| translate::result(result, &method, self.client.revision));
            let answer = answer.map_err(|error| translate::error(error, self.era()));
            let outbound = Outbound::Answer {
                message: encode::response(&self.id, answer.as_deref()),
                error: answer.err().map(|error| error.code),
            };
            let _ = self.outbox.send(outbound).await;
        }));
    }

    async fn answer(&self, method: &str, params: Object<'_>) -> Answer {
        match Kind::ALL.into_iter().find(|kind| kind.method() == method) {
            Some(kind) => call::handle_call(self, kind, params).await,
            // Boxing keeps the state of the other methods out of an ordinary call's future.
            None => Box::pin(self.answer_other(method, &params)).await,
        }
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
