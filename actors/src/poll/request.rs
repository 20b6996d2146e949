use std::time::Duration;

use serde::Serialize;

use super::condition::Condition;
use super::record::Plan;
use crate::call::{CallRequest, Pipeline};
use crate::catalog::{Resolution, Target};
use crate::ledger::Frontend;
use crate::protocol::json::{self, Raw};
use crate::telemetry::Span;
use crate::types::arguments::Arguments;
use crate::types::decision::Decision;
use crate::types::error::{Error, Result};
use crate::types::principal::Principal;
use crate::types::tool::Kind;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The size is limited because a task stays in memory for as long as it polls.
const MAX_ARGUMENTS_BYTES: usize = 64 * 1024;

/// A request to poll a tool until a condition is met.
#[must_use]
pub struct PollRequest {
    pub(super) principal: Principal,
    server: String,
    tool: String,
    until: Option<Raw>,
    arguments: Arguments,
    interval: Duration,
    timeout: Option<Duration>,
    session: Option<String>,
}

impl PollRequest {
    /// Polls a server's tool every five seconds until a condition such as
    /// `json!({"path": "state", "is": "eq", "value": "done"})` holds for its result.
    pub fn new(
        principal: Principal,
        server: impl Into<String>,
        tool: impl Into<String>,
        until: &impl Serialize,
    ) -> Self {
        let (server, tool, until) = (server.into(), tool.into(), serde_json::value::to_raw_value(until).ok());
        Self {
            principal,
            server,
            tool,
            until,
            arguments: Arguments::default(),
            interval: Duration::from_secs(5),
            timeout: None,
            session: None,
        }
    }

    /// Sets the arguments of every call.
    pub fn arguments(self, arguments: Arguments) -> Self {
        Self { arguments, ..self }
    }

    /// Sets the time between calls. The minimum is one second.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.max(MIN_INTERVAL), ..self }
    }

    /// Sets the timeout. The minimum is five seconds, and zero means no timeout.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout).filter(|timeout| !timeout.is_zero()), ..self }
    }

    /// Sets the interval and timeout for a front end. Unlike [`Self::interval`], this rejects an interval that is too
    /// short instead of raising it to the minimum.
    #[doc(hidden)]
    pub fn with_timing_ms(self, interval_ms: Option<f64>, timeout_ms: Option<f64>) -> Result<Self> {
        let span =
            |name: &str, millis: f64, min: Duration| match millis.fract() == 0.0 && millis >= min.as_millis() as f64 {
                true => Ok(Duration::from_millis(millis as u64)),
                false => Err(Error::Invalid(format!(
                    "{name} must be a whole number of milliseconds, at least {}",
                    min.as_millis()
                ))),
            };
        let interval = interval_ms.map_or(Ok(self.interval), |millis| span("interval", millis, MIN_INTERVAL))?;
        Ok(self.interval(interval).timeout(span("timeout", timeout_ms.unwrap_or_default(), Duration::ZERO)?))
    }

    pub(crate) fn in_session(self, session: Option<String>) -> Self {
        Self { session, ..self }
    }

    pub(super) async fn into_plan(self, pipeline: &Pipeline) -> Result<(Plan, Target)> {
        let until = self.until.clone().ok_or_else(|| Error::Invalid("until is not JSON".into()))?;
        // Models often send a nested object as a string of JSON.
        let until = json::string(&until).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or(until.clone());
        if self.arguments.as_str().len() + until.get().len() > MAX_ARGUMENTS_BYTES {
            return Err(Error::Invalid(format!(
                "args and until may together have at most {MAX_ARGUMENTS_BYTES} bytes"
            )));
        }
        Condition::from_until(&until)?;
        let target = self.target(pipeline).await?;
        let (principal, origin) = (self.principal.clone(), Frontend::Poll.into());
        let verdict = pipeline
            .verdict(CallRequest::new(Kind::Tool, &target.name, principal, origin, self.arguments.clone()))
            .await;
        if verdict.decision != Decision::Allow {
            let how = if verdict.decision == Decision::Block { "is blocked" } else { "needs approval" };
            return Err(Error::Forbidden(format!(
                "only a call that policy allows outright can be polled, and {} {how}: {}",
                target.name, verdict.reason
            )));
        }
        let millis = |span: Duration| span.as_millis().try_into().unwrap_or(u64::MAX);
        let Self { principal, server, tool, arguments, interval, timeout, session, .. } = self;
        let (name, interval_ms, timeout_ms) = (target.name.to_string(), millis(interval), timeout.map(millis));
        Ok((
            Plan {
                principal,
                session,
                server,
                tool,
                name,
                arguments,
                until,
                interval_ms,
                timeout_ms,
                trace: Span::current().context(),
            },
            target,
        ))
    }

    /// Resolves the tool. The server may be named by its prefix, and the tool by any of its names.
    async fn target(&self, pipeline: &Pipeline) -> Result<Target> {
        let (index, server, tool) = (pipeline.catalog.index(), self.server.trim(), self.tool.trim());
        let by_prefix = || index.listings.iter().find(|listing| listing.mount.prefix.strip_suffix('.') == Some(server));
        let Some(listing) = index.server_listing(server).or_else(by_prefix) else {
            let known: Vec<_> = index
                .listings
                .iter()
                .filter(|listing| listing.mount.is_pollable)
                .map(|listing| &*listing.mount.name)
                .collect();
            return Err(Error::NotFound(format!("unknown server {server:?}; the servers are: {}", known.join(", "))));
        };
        if !listing.mount.is_pollable || tool.is_empty() {
            return Err(Error::Invalid(if tool.is_empty() {
                "tool must not be blank".into()
            } else {
                format!("the tools of {server} cannot be polled")
            }));
        }
        pipeline.catalog.wait_for_listing(listing).await;
        let is_own = |target: &Target| target.mount.name == listing.mount.name;
        let own_name = format!("{}{tool}", listing.mount.prefix);
        let listed = [&*own_name, tool]
            .into_iter()
            .filter_map(|name| Some(pipeline.catalog.index().listed(Kind::Tool, name)?.target()))
            .find(is_own);
        match listed.map_or(pipeline.catalog.resolve(&self.principal, Kind::Tool, &own_name).await, Resolution::Found) {
            Resolution::Found(target) if is_own(&target) => Ok(target),
            Resolution::Unavailable(_, why) => Err(Error::Unavailable(why)),
            _ => Err(Error::NotFound(format!("unknown tool {tool:?} on the server {server}"))),
        }
    }
}
