//! Takes an ordinary POST to `/mcp` or `/graphql` straight to its handler, since nearly all requests are such.
//!
//! The router keeps a request's head, and several objects of its own, until the call ends. They leave the processor's
//! cache meanwhile, which makes them slow to free and reuse. A request still goes to the router if its middleware could
//! act on it: one that names an origin, or one whose caller is refused.

use actix_http::{Request, Response};
use actix_service::Service;
use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::ServiceResponse;
use actix_web::http::Method;
use actix_web::{Error, HttpResponse, web};
use futures_util::future::LocalBoxFuture;
use sentinel_actors::internal::boxed;
use sentinel_schema::Caller;

use super::credentials::Credentials;
use super::stream::with_back_pressure;
use super::{State, graphql, guard, mcp};

enum Route {
    Mcp,
    Graphql,
}

pub fn call<B: MessageBody + 'static>(
    state: &web::Data<State>,
    request: Request,
    router: &impl Service<Request, Response = ServiceResponse<B>, Error = Error, Future: 'static>,
) -> LocalBoxFuture<'static, Result<Response<BoxBody>, Error>> {
    let finish = |response: HttpResponse| Ok(with_back_pressure(response).into());
    let Some((route, caller, credentials)) = identify_if_ordinary(state, &request) else {
        let routed = router.call(request);
        return Box::pin(async move { finish(routed.await?.map_into_boxed_body().into()) });
    };
    let (state, (head, payload)) = (state.clone(), request.into_parts());
    match route {
        Route::Mcp => {
            boxed(|| async move { finish(mcp::post_as(state, caller.principal, credentials, head, payload).await) })
        }
        Route::Graphql => boxed(|| async move { finish(graphql::post_as(&state, caller, head, payload).await) }),
    }
}

fn identify_if_ordinary(state: &State, request: &Request) -> Option<(Route, Caller, Credentials)> {
    let route = match (request.method(), request.path()) {
        (&Method::POST, "/mcp") => Route::Mcp,
        (&Method::POST, "/graphql") => Route::Graphql,
        _ => return None,
    };
    let credentials = Some(Credentials::of_head(request.head(), request.path())).filter(|it| it.origin.is_none())?;
    Some((route, guard::identify_now(state, &credentials, request.conn_data()).ok()?, credentials))
}
