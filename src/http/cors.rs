//! CORS middleware. Pages from the origins in `CORS_ORIGINS` may read responses, but they still need a key.

use actix_web::body::{BoxBody, MessageBody};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::http::header::{self, HeaderValue};
use actix_web::middleware::Next;
use actix_web::{Error, HttpResponse, web};

use super::{State, guard};

pub async fn middleware(
    state: web::Data<State>,
    request: ServiceRequest,
    next: Next<impl MessageBody + 'static>,
) -> Result<ServiceResponse<BoxBody>, Error> {
    let is_listed = |origin: &&HeaderValue| {
        origin.to_str().is_ok_and(|origin| guard::is_listed(&state.node.settings.load().cors_origins, origin))
    };
    let Some(origin) = request.headers().get(header::ORIGIN).filter(is_listed).cloned() else {
        return Ok(next.call(request).await?.map_into_boxed_body());
    };
    let mut response = if request.method() == Method::OPTIONS {
        let mut preflight = HttpResponse::NoContent();
        preflight.insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, DELETE"));
        if let Some(asked) = request.headers().get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
            preflight.insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, asked));
        }
        request.into_response(preflight.finish())
    } else {
        next.call(request).await?.map_into_boxed_body()
    };
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("mcp-session-id"));
    headers.append(header::VARY, HeaderValue::from_static("origin"));
    Ok(response)
}
