//! The console's one-time login link, which can be used instead of the admin key.

use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, web};
use sentinel_actors::Timestamp;
use sentinel_actors::internal::KeyHash;
use sentinel_actors::internal::{Lock, random_token};
use serde::Deserialize;
use serde_json::json;

use super::{State, body};
use crate::oidc::console::KEY_LIFETIME;

/// The link is printed to standard output, which often ends up in a log, so it expires soon.
const LINK_LIFETIME: Duration = Duration::from_hours(1);

pub struct LoginLink(Lock<Option<(KeyHash, Timestamp)>>);

impl LoginLink {
    /// Creates a link and returns it with its token.
    pub fn new() -> (Self, String) {
        let token = random_token();
        (Self(Lock::new(Some((KeyHash::of(&token), Timestamp::now() + LINK_LIFETIME)))), token)
    }

    fn redeem(&self, token: &str) -> bool {
        self.0.lock().take_if(|(hash, until)| hash.matches(&KeyHash::of(token)) && Timestamp::now() < *until).is_some()
    }
}

#[derive(Deserialize)]
struct Login {
    token: String,
}

pub async fn post(state: web::Data<State>, request: HttpRequest, payload: web::Payload) -> HttpResponse {
    let body = body::read_anonymous(&request, payload).await.unwrap_or_default();
    let is_valid = serde_json::from_slice(&body).is_ok_and(|Login { token }| state.login_link.redeem(&token));
    let expires_at = (Timestamp::now() + KEY_LIFETIME).millis();
    match state.node.runtime.config().snapshot().access.console_key(expires_at).filter(|_| is_valid) {
        Some(key) => HttpResponse::Ok().insert_header(("cache-control", "no-store")).json(json!({"key": key})),
        None => HttpResponse::Unauthorized().json(json!({
            "detail": "That link has been used, or has expired. Sign in with a key: the admin key is SENTINEL_ADMIN_KEY, or admin.key in Sentinel's data folder",
        })),
    }
}
