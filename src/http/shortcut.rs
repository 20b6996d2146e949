//! Takes an ordinary `POST /mcp` straight to its handler, since nearly all requests are such.
//!
//! The router would build a second request object and several boxed futures, and keep them for the whole call. Any
//! request that its middleware could act on still goes there: one from a page, or one whose caller is refused.

use actix_http::{Request, Response};
use actix_service::Service;
use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::ServiceResponse;
use actix_web::http::Method;
use actix_web::{Error, HttpResponse, web};
use futures_util::future::LocalBoxFuture;
use sentinel_actors::Principal;
use sentinel_actors::internal::boxed;

use super::credentials::Credentials;
use super::stream::with_back_pressure;
use super::{State, guard, mcp};

const PATH: &str = "/mcp";

pub fn call<B: MessageBody + 'static>(
    state: &web::Data<State>,
    request: Request,
    router: &impl Service<Request, Response = ServiceResponse<B>, Error = Error, Future: 'static>,
) -> LocalBoxFuture<'static, Result<Response<BoxBody>, Error>> {
    let finish = |response: HttpResponse| Ok(with_back_pressure(response).into());
    let Some((principal, credentials)) = ordinary_caller(state, &request) else {
        let routed = router.call(request);
        return Box::pin(async move { finish(routed.await?.map_into_boxed_body().into()) });
    };
    let (state, (head, payload)) = (state.clone(), request.into_parts());
    boxed(|| async move { finish(mcp::post_as(state, principal, credentials, head, payload).await) })
}

fn ordinary_caller(state: &State, request: &Request) -> Option<(Principal, Credentials)> {
    let is_call = request.method() == Method::POST && request.path() == PATH;
    let credentials = is_call.then(|| Credentials::of_head(request.head(), PATH)).filter(|it| it.origin.is_none())?;
    Some((guard::identify_now(state, &credentials, request.conn_data()).ok()?.principal, credentials))
}
