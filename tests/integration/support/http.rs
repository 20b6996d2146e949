//! Plain HTTP requests. An error status is returned like any other response.

use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

use super::wait::TIMEOUT;

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Response {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// A client that ignores the machine's proxy settings and follows no redirect.
pub fn agent() -> Agent {
    let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
    config.timeout_global(Some(TIMEOUT)).build().into()
}

pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> Result<Response, ureq::Error> {
    let request = Request::builder().method(method).uri(url);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = match method {
        "POST" | "PUT" => agent().run(request.body(body)?)?,
        _ => agent().run(request.body(())?)?,
    };
    let (head, mut body) = response.into_parts();
    // The event stream of a GET has no end.
    let is_endless = method == "GET" && body.mime_type() == Some("text/event-stream");
    let body = if is_endless { String::new() } else { body.with_config().limit(u64::MAX).read_to_string()? };
    Ok(Response { status: head.status.as_u16(), headers: head.headers, body })
}

/// Posts JSON text.
pub fn post(url: &str, headers: &[(&str, &str)], body: &str) -> Result<Response, ureq::Error> {
    request("POST", url, &[&[("Content-Type", "application/json")], headers].concat(), body)
}
