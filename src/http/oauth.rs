//! The routes of sign-in. None of them needs a key, and none changes anything.

use actix_web::dev::ServiceResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderValue};
use actix_web::{HttpRequest, HttpResponse, web};
use sentinel_actors::internal::{CALLBACK_PATH, CLIENT_DOCUMENT_PATH, client_document};
use serde::Deserialize;
use serde_json::json;

use super::{State, body};
use crate::oidc::MIN_FETCH_INTERVAL;
use crate::oidc::console::SignIn;

const METADATA_PATH: &str = "/.well-known/oauth-protected-resource";
/// Some issuers' codes are several kilobytes long.
const MAX_BODY_BYTES: usize = 16 * 1024;

pub fn routes(routes: &mut web::ServiceConfig) {
    routes
        .service(web::resource(METADATA_PATH).get(metadata))
        .service(web::resource(format!("{METADATA_PATH}/mcp")).get(metadata))
        .service(web::resource(CLIENT_DOCUMENT_PATH).get(client))
        .service(web::resource(CALLBACK_PATH).get(callback))
        .service(web::resource("/console/sso").get(is_offered).post(sign_in));
}

pub async fn keep_keys_fresh(state: web::Data<State>) {
    loop {
        if let Some(oidc) = state.node.settings.load_full().oidc.as_ref() {
            state.tokens.issuer.fetch_if_old(&oidc.issuer).await;
        }
        tokio::time::sleep(MIN_FETCH_INTERVAL).await;
    }
}

/// Tells a client in every 401 where it can sign in.
pub fn with_challenge(mut response: ServiceResponse) -> ServiceResponse {
    let state =
        response.request().app_data::<web::Data<State>>().filter(|_| response.status() == StatusCode::UNAUTHORIZED);
    let Some(settings) = state.map(|state| state.node.settings.load_full()) else { return response };
    let Some((oidc, url)) = settings.oidc.as_ref().zip(settings.public_url.as_ref()) else { return response };
    let mut challenge = format!("Bearer resource_metadata=\"{url}{METADATA_PATH}/mcp\"");
    if !oidc.scopes.is_empty() {
        challenge += &format!(", scope={}", json!(oidc.scopes.join(" ")));
    }
    if response.request().headers().contains_key(header::AUTHORIZATION) {
        challenge += ", error=\"invalid_token\"";
    }
    if let Ok(challenge) = HeaderValue::try_from(challenge) {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

async fn metadata(state: web::Data<State>) -> HttpResponse {
    let settings = state.node.settings.load();
    let Some((oidc, url)) = settings.oidc.as_ref().zip(settings.public_url.as_ref()) else {
        return HttpResponse::NotFound().finish();
    };
    let mut document = json!({"resource": format!("{url}/mcp"), "authorization_servers": [oidc.issuer], "bearer_methods_supported": ["header"]});
    if !oidc.scopes.is_empty() {
        document["scopes_supported"] = json!(oidc.scopes);
    }
    HttpResponse::Ok().insert_header((header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")).json(document)
}

async fn client(state: web::Data<State>) -> HttpResponse {
    HttpResponse::Ok().json(client_document(state.node.settings.load().public_url.as_deref().unwrap_or_default()))
}

/// The console has the caller's credential, so it is the console that hands the redirect to Sentinel.
async fn callback(request: HttpRequest) -> HttpResponse {
    HttpResponse::SeeOther()
        .insert_header((header::LOCATION, format!("../#/callback?{}", request.query_string())))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .finish()
}

async fn is_offered(state: web::Data<State>) -> HttpResponse {
    let settings = state.node.settings.load();
    let is_offered = settings.oidc.as_ref().is_some_and(|oidc| oidc.client_id.is_some());
    HttpResponse::Ok().json(json!({"offered": is_offered, "publicUrl": settings.public_url}))
}

#[derive(Deserialize)]
struct Return {
    ticket: String,
    redirect: String,
}

/// Without a ticket it begins a sign-in, and with one it finishes it.
async fn sign_in(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    let body = body::read_up_to(&request, payload, MAX_BODY_BYTES).await.unwrap_or_default();
    let (settings, snapshot) = (state.node.settings.load_full(), state.node.runtime.config().snapshot());
    let answer = match (SignIn::new(&state.tokens.issuer, &settings, &snapshot), serde_json::from_slice(&body)) {
        (None, _) => Err("[auth.oidc] has no `client_id`".into()),
        (Some(sign_in), Ok(Return { ticket, redirect })) => {
            sign_in.finish(&ticket, &redirect).await.map(|key| json!({"key": key}))
        }
        (Some(sign_in), Err(_)) => sign_in.begin().await.map(|(url, ticket)| json!({"url": url, "ticket": ticket})),
    };
    match answer {
        Ok(answer) => HttpResponse::Ok().insert_header((header::CACHE_CONTROL, "no-store")).json(answer),
        Err(why) => HttpResponse::Unauthorized().json(json!({"detail": format!("You are not signed in: {why}")})),
    }
}
