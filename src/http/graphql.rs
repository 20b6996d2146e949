//! `/graphql`.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, web};
use sentinel_actors::json::{self, RawValue};
use sentinel_schema::{Caller, Context, Refusal as SchemaRefusal, Request, Response, execute, execute_anonymously};
use serde::Deserialize;

use super::guard::{self, Refusal};
use super::{State, body, pages, websocket};

const MAX_BATCH_OPERATIONS: usize = 32;
/// An unauthenticated caller can only query `ping`, so a small body is enough.
const MAX_ANONYMOUS_BODY_BYTES: usize = 4096;

fn error(mut response: HttpResponseBuilder, message: &str) -> HttpResponse {
    response.json(Response::refusing(SchemaRefusal::Malformed, message).body)
}

fn refuse(refusal: Refusal) -> HttpResponse {
    error(refusal.response(), &refusal.message())
}

pub async fn post(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    let caller = guard::identify(&state, &request);
    let limit = if caller.is_ok() { state.node.settings.load().max_message_size } else { MAX_ANONYMOUS_BODY_BYTES };
    let parsed = body::read(&request, payload, limit)
        .await
        .and_then(|body| parse(&request, &body).map_err(|why| (StatusCode::BAD_REQUEST, why)));
    match (parsed, caller) {
        (Ok(Body::One(operation)), caller) => answer(&state, caller, &operation, false).await,
        (_, Err(refusal)) => refuse(refusal),
        (Err((status, why)), _) => error(HttpResponse::build(status), &why),
        (Ok(Body::Batch(operations)), Ok(caller)) => {
            let (context, mut bodies) = (Context { runtime: state.node.runtime.clone(), caller }, Vec::new());
            for operation in &operations {
                bodies.push(execute(operation, &context, false).await.body);
            }
            HttpResponse::Ok().json(bodies)
        }
    }
}

enum Body {
    One(Request),
    Batch(Vec<Request>),
}

fn parse(request: &HttpRequest, body: &[u8]) -> Result<Body, String> {
    if guard::text(request, header::CONTENT_TYPE)
        .is_some_and(|kind| kind.split(';').next() == Some("application/graphql"))
    {
        return Ok(Body::One(Request { query: String::from_utf8_lossy(body).into_owned(), ..Request::default() }));
    }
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
        return websocket::upgrade(state, request, payload);
    }
    let Parameters { query, operation_name, variables } = parameters.into_inner();
    let Some(query) = query else {
        let is_browser = guard::text(&request, header::ACCEPT).is_some_and(|accepted| accepted.contains("text/html"));
        return if is_browser {
            pages::explorer()
        } else {
            error(HttpResponse::BadRequest(), "Give a `query` parameter, or POST one")
        };
    };
    let read =
        |text: String| json::check(text.as_bytes()).ok().and_then(|()| RawValue::from_string(text).ok()).ok_or(());
    match variables.filter(|text| !text.is_empty() && text != "null").map(read).transpose() {
        Ok(variables) => {
            answer(&state, guard::identify(&state, &request), &Request { query, operation_name, variables }, true).await
        }
        Err(()) => error(HttpResponse::BadRequest(), "The `variables` parameter is not valid JSON"),
    }
}

async fn answer(
    state: &State,
    caller: Result<Caller, Refusal>,
    operation: &Request,
    only_queries: bool,
) -> HttpResponse {
    let response = match caller {
        Ok(caller) => execute(operation, &Context { runtime: state.node.runtime.clone(), caller }, only_queries).await,
        Err(refusal) => match execute_anonymously(operation).filter(|_| refusal != Refusal::WrongKey) {
            Some(response) => response,
            None => return refuse(refusal),
        },
    };
    let status = match response.refusal {
        None => StatusCode::OK,
        Some(SchemaRefusal::Malformed) => StatusCode::BAD_REQUEST,
        Some(SchemaRefusal::NotAQuery) => StatusCode::METHOD_NOT_ALLOWED,
    };
    HttpResponse::build(status)
        .content_type(header::ContentType::json())
        .body(Box::<str>::from(response.body).into_string())
}
