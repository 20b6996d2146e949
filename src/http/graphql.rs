//! `/graphql`.

use std::ops::Deref;

use actix_web::dev::RequestHead;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, web};
use sentinel_actors::internal::telemetry::Span;
use sentinel_actors::internal::{boxed, bulk};
use sentinel_actors::json::{self, RawValue};
use sentinel_schema::{Caller, Context, Refusal as SchemaRefusal, Request, Response, execute, execute_anonymously};
use serde::Deserialize;

use super::body::Chunks;
use super::credentials::header_text;
use super::guard::{self, Refusal};
use super::{State, body, pages, stream, websocket};

const MAX_BATCH_OPERATIONS: usize = 32;

fn error(mut response: HttpResponseBuilder, message: &str) -> HttpResponse {
    response.json(Response::refusing(SchemaRefusal::Malformed, message).body)
}

fn refuse(refusal: Refusal) -> HttpResponse {
    error(refusal.response(), &refusal.message())
}

pub async fn post(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    match guard::identify(&state, &request).await {
        Ok(caller) => post_as(&state, caller, request.head(), payload).await,
        Err(refusal) => {
            match body::read_anonymous(&request, payload).await.map(|body| parse(is_document(request.headers()), &body))
            {
                Ok(Ok(Body::One(operation))) => answer_anonymously(refusal, &operation),
                _ => refuse(refusal),
            }
        }
    }
}

/// Answers the POST of a caller who has been identified. `head` is dropped as soon as it has been read.
pub(super) async fn post_as(
    state: &State,
    caller: Caller,
    head: impl Deref<Target = RequestHead>,
    payload: impl Chunks,
) -> HttpResponse {
    let (body, _claim) = match body::read(state, &caller.principal, &head.headers, payload).await {
        Ok(read) => read,
        Err((status, why)) => return error(HttpResponse::build(status), &why),
    };
    let (is_document, parent) = (is_document(&head.headers), guard::trace_parent(&head.headers));
    drop(head);
    match bulk::run(caller.principal.name(), body.len(), move || parse(is_document, &body)).await {
        Ok(body) => answer(state, parent, caller, body, false).await,
        Err(why) => error(HttpResponse::BadRequest(), &why),
    }
}

fn is_document(head: &HeaderMap) -> bool {
    header_text(head, header::CONTENT_TYPE).is_some_and(|kind| kind.split(';').next() == Some("application/graphql"))
}

enum Body {
    One(Request),
    Batch(Vec<Request>),
}

fn parse(is_document: bool, body: &[u8]) -> Result<Body, String> {
    if is_document {
        return Ok(Body::One(Request { query: String::from_utf8_lossy(body).into_owned(), ..Request::default() }));
    }
    let body = &*json::mend(body);
    json::check(body).map_err(|error| format!("The body is not valid JSON: {error}"))?;
    let wrong_shape = |_| r#"The body must be {"query": "…", "variables": {…}}, or a list of those"#.to_owned();
    if !body.trim_ascii_start().starts_with(b"[") {
        return serde_json::from_slice(body).map(Body::One).map_err(wrong_shape);
    }
    let operations: Vec<Request> = serde_json::from_slice(body).map_err(wrong_shape)?;
    if !(1..=MAX_BATCH_OPERATIONS).contains(&operations.len()) {
        return Err(format!("A batch holds from 1 to {MAX_BATCH_OPERATIONS} operations"));
    }
    Ok(Body::Batch(operations))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Parameters {
    query: Option<String>,
    operation_name: Option<String>,
    variables: Option<String>,
}

pub async fn get(
    state: web::Data<State>,
    request: HttpRequest,
    parameters: web::Query<Parameters>,
    payload: web::Payload,
) -> HttpResponse {
    if request.head().upgrade() {
        return websocket::upgrade(state, request, payload).await;
    }
    let Parameters { query, operation_name, variables } = parameters.into_inner();
    let Some(query) = query else {
        let is_browser = guard::text(&request, header::ACCEPT).is_some_and(|accepted| accepted.contains("text/html"));
        return if is_browser {
            pages::explorer(request.path())
        } else {
            error(HttpResponse::BadRequest(), "Give a `query` parameter, or POST one")
        };
    };
    let read = |text: String| {
        let text = json::mend_str(&text).into_owned();
        json::check(text.as_bytes()).ok().and_then(|()| RawValue::from_string(text).ok()).ok_or(())
    };
    match variables.filter(|text| !text.is_empty() && text != "null").map(read).transpose() {
        Ok(variables) => {
            let operation = Request { query, operation_name, variables };
            match guard::identify(&state, &request).await {
                Ok(caller) => {
                    answer(&state, guard::trace_parent(request.headers()), caller, Body::One(operation), true).await
                }
                Err(refusal) => answer_anonymously(refusal, &operation),
            }
        }
        Err(()) => error(HttpResponse::BadRequest(), "The `variables` parameter is not valid JSON"),
    }
}

/// A caller with no key can only query `ping`.
fn answer_anonymously(refusal: Refusal, operation: &Request) -> HttpResponse {
    match execute_anonymously(operation)
        .filter(|_| !matches!(refusal, Refusal::WrongKey | Refusal::ExpiredKey | Refusal::Token(_)))
    {
        Some(response) => HttpResponse::build(status_of(response.refusal)).json(response.body),
        None => refuse(refusal),
    }
}

async fn answer(state: &State, parent: Span, caller: Caller, body: Body, only_queries: bool) -> HttpResponse {
    let unread = state.node.runtime.node().quotas().replies.account(caller.principal.name());
    let owner = caller.principal.shared_name();
    let context = Context::new(state.node.runtime.clone(), caller);
    let executed = bulk::movable(
        owner,
        boxed(|| {
            parent.scope(async move {
                match body {
                    Body::One(operation) => execute(&operation, &context, only_queries).await,
                    Body::Batch(operations) => {
                        bulk::move_if_large(operations.iter().map(Request::size).sum()).await;
                        let mut bodies = Vec::new();
                        for operation in &operations {
                            bodies.push(execute(operation, &context, only_queries).await.body);
                        }
                        Response { body: json::raw(&bodies), refusal: None }
                    }
                }
            })
        }),
    );
    let Response { body, refusal } = executed.await;
    let claim = unread.claim_anyway(body.get().len());
    stream::json(HttpResponse::build(status_of(refusal)), Box::<str>::from(body).into_string().into(), claim)
}

fn status_of(refusal: Option<SchemaRefusal>) -> StatusCode {
    match refusal {
        None => StatusCode::OK,
        Some(SchemaRefusal::Malformed) => StatusCode::BAD_REQUEST,
        Some(SchemaRefusal::NotAQuery) => StatusCode::METHOD_NOT_ALLOWED,
    }
}
