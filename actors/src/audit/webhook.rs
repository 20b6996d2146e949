//! Notifies people that a call awaits approval. The message uses Slack's format and a Standard Webhooks signature.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use base64::prelude::*;
use http::StatusCode;
use ring::hmac;
use serde_json::json;

use super::sink::Rejected;
use super::{AuditRecord, AuditSink, NamedSink, SinkError};
use crate::ledger::{CallProposed, CallRecord, Ledger};
use crate::types::error::{Error, Result};
use crate::types::ids::CallId;
use crate::types::status::CallStatus;
use crate::types::time::Timestamp;
use crate::util::lock::Lock;
use crate::util::net::{self, Endpoint, Method};
use crate::util::visible::visible;

pub(super) const SINK_NAME: &str = "webhook";
const DEFAULT_CONSOLE_URL: &str = "http://127.0.0.1:8000";

pub struct Webhook {
    endpoint: Endpoint,
    key: Option<hmac::Key>,
    console_url: Option<String>,
}

impl Webhook {
    /// If the secret starts with `whsec_`, the rest of it is decoded as base64.
    pub fn new(url: &str, secret: Option<&str>, console_url: Option<String>) -> Result<Self> {
        if secret.is_some_and(|secret| !secret.starts_with("whsec_")) {
            log::warn!(
                "the webhook's secret does not start with whsec_, so its own bytes sign each notice. A Standard Webhooks \
                 library would decode it as base64; to use one, put whsec_ before it"
            );
        }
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

    pub(crate) fn into_sink(self, ledger: Ledger) -> NamedSink {
        let mut sink = NamedSink::new(
            SINK_NAME.into(),
            Notifier { webhook: self, ledger, sent: Lock::default(), is_gone: AtomicBool::new(false) },
        );
        sink.skips_backlog = true;
        sink
    }
}

struct Notifier {
    webhook: Webhook,
    ledger: Ledger,
    /// The calls of the current batch that were already notified. A failure retries the whole batch.
    sent: Lock<HashSet<CallId>>,
    is_gone: AtomicBool,
}

/// Builds the message body. Text from an agent is either escaped or put in fields where Slack ignores markup.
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
            None => self.ledger.server_url().await?.unwrap_or_else(|| DEFAULT_CONSOLE_URL.into()),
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
        let (status, rejected) = (response.status(), Rejected::of(&response));
        let _ = net::read_body(response, 64 * 1024).await;
        match status {
            // A retry would be rejected too, so drop this message rather than block the later ones.
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
                log::warn!("the webhook refused the notice of call {id} with HTTP {status}")
            }
            StatusCode::GONE => {
                log::error!("the webhook answered HTTP {status}, so it gets no more notices until Sentinel restarts");
                self.is_gone.store(true, Relaxed);
            }
            _ if !status.is_success() => return Err(rejected.into()),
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
            // Skip calls that are no longer pending, such as those decided during an outage.
            let call = self
                .ledger
                .call(id)
                .await?
                .filter(|call| call.status() == CallStatus::Pending && !self.sent.lock().contains(&id));
            if let Some(call) = call.filter(|_| !self.is_gone.load(Relaxed)) {
                self.notify(&call).await?;
                self.sent.lock().insert(id);
            }
        }
        self.sent.lock().clear();
        Ok(())
    }
}
