//! The pages that are part of the binary. They hold no data, and load nothing from elsewhere.

use actix_web::http::header;
use actix_web::{HttpResponse, web};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

fn page(kind: &str, content: impl Into<web::Bytes>) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(format!("{kind}; charset=utf-8"))
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(content.into())
}

pub fn console() -> HttpResponse {
    page("text/html", include_str!("../console/index.html"))
}

pub fn explorer() -> HttpResponse {
    page("text/html", include_str!("../console/explorer.html"))
}

pub async fn asset(name: web::Path<String>) -> HttpResponse {
    match name.as_str() {
        "explorer.js" => page("text/javascript", include_str!("../console/explorer.js")),
        "explorer.css" => page("text/css", include_str!("../console/explorer.css")),
        "schema.graphql" => page("text/plain", sentinel_schema::sdl()),
        _ => HttpResponse::NotFound().finish(),
    }
}
