//! The web pages embedded in the binary. They contain no data and load nothing from other origins.

use actix_web::http::header;
use actix_web::{HttpResponse, web};

const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! assets {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../console/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = assets![
    "activity.js",
    "api.js",
    "approvals.js",
    "base.css",
    "batch.js",
    "call.js",
    "changes.js",
    "chart.js",
    "decide.js",
    "dom.js",
    "explorer.css",
    "explorer.js",
    "filters.js",
    "format.js",
    "contexts.js",
    "grants.js",
    "icon.svg",
    "icons.js",
    "jobs.js",
    "keyboard.js",
    "layout.css",
    "live.js",
    "login.js",
    "main.js",
    "pager.js",
    "policy.js",
    "polls.js",
    "request.js",
    "ruling.js",
    "runs.js",
    "script.js",
    "servers.js",
    "shell.js",
    "signin.js",
    "split.js",
    "values.js",
    "views.css",
    "widgets.js",
];

fn page(kind: &str, content: impl Into<web::Bytes>) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(format!("{kind}; charset=utf-8"))
        .insert_header((header::CONTENT_SECURITY_POLICY, CSP))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(content.into())
}

pub fn console() -> HttpResponse {
    page("text/html", include_str!("../console/index.html"))
}

/// The page's addresses are relative to `path`, which may end in a slash.
pub fn explorer(path: &str) -> HttpResponse {
    let assets = if path.ends_with('/') { "\"../assets/" } else { "\"assets/" };
    page("text/html", include_str!("../console/explorer.html").replace("\"assets/", assets))
}

pub async fn asset(name: web::Path<String>) -> HttpResponse {
    if name.as_str() == "schema.graphql" {
        return page("text/plain", sentinel_schema::sdl());
    }
    let Some((name, content)) = ASSETS.iter().find(|(known, _)| *known == name.as_str()) else {
        return HttpResponse::NotFound().finish();
    };
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    page(kind, *content)
}
