//! `/healthz`, `/readyz` and `/metrics`.

use actix_web::{HttpRequest, HttpResponse, web};
use sentinel_actors::Role;
use serde_json::json;

use super::{State, guard};

pub async fn alive() -> HttpResponse {
    HttpResponse::Ok().json(json!({"status": "ok"}))
}

/// This route needs no key, so the cause of a failure is logged and left out of the response.
pub async fn ready(state: web::Data<State>) -> HttpResponse {
    match state.node.runtime.node().readiness().await {
        Ok(()) => HttpResponse::Ok().json(json!({"status": "ready"})),
        Err(error) => {
            log::debug!("not ready: {error}");
            HttpResponse::ServiceUnavailable().json(json!({"status": "unavailable", "detail": "Sentinel is stopping, or cannot use its ledger; see its log"}))
        }
    }
}

pub async fn metrics(state: web::Data<State>, request: HttpRequest) -> HttpResponse {
    match guard::identify(&state, &request)
        .await
        .map(|caller| caller.require_unless_local(Role::Viewer, "read the metrics"))
    {
        Ok(Ok(())) => {
            state.node.runtime.catalog().check_servers().await;
            HttpResponse::Ok()
                .content_type("application/openmetrics-text; version=1.0.0; charset=utf-8")
                .body(state.node.runtime.node().metrics())
        }
        Ok(Err(forbidden)) => HttpResponse::Forbidden().json(json!({"detail": forbidden.to_string()})),
        Err(refusal) => refusal.response().json(json!({"detail": refusal.message()})),
    }
}
