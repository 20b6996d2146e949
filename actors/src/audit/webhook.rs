//! Telling people that a call waits for them: a message in Slack's form, signed as Standard Webhooks describes.

use std::collections::HashSet;

use base64::prelude::*;
use http::StatusCode;
use ring::hmac;
use serde_json::json;

use super::{AuditRecord, AuditSink, NamedSink, SinkError};
use crate::ledger::{CallProposed, CallRecord, Ledger};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::util::lock::Lock;
use crate::util::net::{self, Endpoint, Method};
use crate::util::visible::visible;

pub(super) const FEED_NAME: &str = "webhook";
const DEFAULT_CONSOLE: &str = "http://127.0.0.1:8000";

pub struct Webhook {
    endpoint: Endpoint,
    key: Option<hmac::Key>,
    console_url: Option<String>,
}

impl Webhook {
    /// A secret that starts with `whsec_` is base64 after that.
    pub fn new(url: &str, secret: Option<&str>, console_url: Option<String>) -> Result<Self> {
        let bytes = |secret: &str| {
            secret.strip_prefix("whsec_").map_or(Ok(secret.into()), |encoded| BASE64_STANDARD.decode(encoded))
        };
        let bytes = secret
            .map(bytes)
            .transpose()
            .map_err(|_| Error::Invalid("what follows whsec_ in the secret is not base64".into()))?;
        let key = bytes.map(|bytes| hmac::Key::new(hmac::HMAC_SHA256, &bytes));
        Ok(Self { endpoint: Endpoint::new(url, []).map_err(Error::Invalid)?, key, console_url })
    }

    pub(crate) fn into_feed(self, ledger: Ledger) -> NamedSink {
        let mut feed = NamedSink::new(FEED_NAME.into(), Notifier { webhook: self, ledger, sent: Lock::default() });
        feed.skips_the_past = true;
        feed
    }
}

struct Notifier {
    webhook: Webhook,
    ledger: Ledger,
    /// Of the batch in hand, which comes again if any of it fails.
    sent: Lock<HashSet<CallId>>,
}

/// What an agent wrote goes only where Slack reads no markup, or with its markup escaped.
fn message(call: &CallRecord, link: &str) -> String {
    let plain = |text: String| json!({"type": "section", "text": {"type": "plain_text", "text": visible(&text).chars().take(1000).collect::<String>(), "emoji": false}});
    let headline = format!("{} asks to call {:.200}", call.principal(), call.name());
    let escaped = visible(&headline).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let verdict = call.verdict();
    json!({
        "text": format!("Approval needed: {escaped}. <{link}|Review>"),
        "unfurl_links": false,
        "blocks": [
            plain(headline), plain(format!("{} (risk {})", verdict.reason, verdict.risk)), plain(call.arguments().into()),
            {"type": "section", "text": {"type": "mrkdwn", "text": format!("<{link}|Review in Sentinel>")}},
        ],
        "type": "approval.pending",
        "data": {
            "call": call.id(), "tool": visible(call.name()), "principal": call.principal(), "rule": verdict.rule, "risk": verdict.risk,
            "expires_at": call.expires_at().map(|at| at.to_string()), "url": link,
        },
    }).to_string()
}

impl Notifier {
    async fn notify(&self, call: &CallRecord) -> Result<(), SinkError> {
        let console = match &self.webhook.console_url {
            Some(url) => url.clone(),
            None => self.ledger.served_at().await?.unwrap_or_else(|| DEFAULT_CONSOLE.into()),
        };
        let (id, seconds) = (call.id().to_string(), (Timestamp::now().millis() / 1000).to_string());
        let (mut endpoint, body) = (
            self.webhook.endpoint.clone(),
            message(call, &format!("{}/#/approvals/{id}", console.trim_end_matches('/'))),
        );
        endpoint.set_header("webhook-id", &id)?;
        endpoint.set_header("webhook-timestamp", &seconds)?;
        if let Some(key) = &self.webhook.key {
            let signature = hmac::sign(key, format!("{id}.{seconds}.{body}").as_bytes());
            endpoint.set_header("webhook-signature", &format!("v1,{}", BASE64_STANDARD.encode(signature)))?;
        }
        let response = endpoint.send(Method::POST, body).await?;
        let status = response.status();
        let _ = net::read_body(response, 64 * 1024).await;
        match status {
            // One message that will never be taken must not hold up the others.
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
                log::warn!("the webhook refused the notice of call {id} with HTTP {status}")
            }
            _ if !status.is_success() => return Err(format!("it answered HTTP {status}").into()),
            _ => {}
        }
        Ok(())
    }
}

impl AuditSink for Notifier {
    async fn write(&self, records: &[AuditRecord]) -> Result<(), SinkError> {
        let proposals =
            records.iter().filter(|record| record.kind() == "call_proposed" && record.data().contains("PENDING"));
        let held: Vec<_> = proposals
            .filter_map(|record| serde_json::from_str::<CallProposed>(record.data()).ok())
            .map(|proposed| proposed.call)
            .collect();
        for id in held {
            // After an outage nobody needs to hear of what has been decided since.
            let call = self
                .ledger
                .call(id)
                .await?
                .filter(|call| call.status() == CallStatus::Pending && !self.sent.lock().contains(&id));
            if let Some(call) = call {
                self.notify(&call).await?;
                self.sent.lock().insert(id);
            }
        }
        self.sent.lock().clear();
        Ok(())
    }
}
