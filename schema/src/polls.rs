//! Poll tasks.

use juniper::{GraphQLObject, graphql_object};
use sentinel_actors::PollRecord;

use crate::budget::Weight;
use crate::context::{Context, Result, int, page_size};
use crate::scalar::{DateTime, Json, Scalar};

pub(crate) struct PollType(pub PollRecord);

impl PollType {
    fn shows_results(&self, context: &Context) -> bool {
        context.principal().may_see_exact(self.0.principal())
    }
}

impl Weight for PollType {
    fn bytes(&self) -> usize {
        self.0.until().get().len() + self.0.raw_result().map_or(0, |result| result.get().len())
    }
}

impl Weight for PollEntryType {
    fn bytes(&self) -> usize {
        self.result.bytes()
    }
}

/// A tool that Sentinel calls again and again until a condition holds.
#[graphql_object(context = Context, scalar = Scalar)]
impl PollType {
    fn id(&self) -> &str {
        self.0.id()
    }

    /// polling, completed, cancelled, timeout or error.
    fn status(&self) -> &'static str {
        self.0.status().into()
    }

    fn principal(&self) -> &str {
        self.0.principal()
    }

    fn server(&self) -> &str {
        self.0.server()
    }

    fn tool(&self) -> &str {
        self.0.tool()
    }

    async fn args_redacted(&self, context: &Context) -> Result<Json> {
        context.charged("argsRedacted", Json::new(&context.runtime.jobs().poll_arguments(&self.0))).await
    }

    /// It has not ended, but no Sentinel that is up has its server, so nothing is polled.
    async fn stalled(&self, context: &Context) -> Result<bool> {
        Ok(self.0.ended_at().is_none() && context.runtime.jobs().is_stalled(self.0.id()).await?)
    }

    fn until(&self) -> Json {
        Json::new(self.0.until())
    }

    /// In milliseconds.
    fn interval(&self) -> f64 {
        self.0.interval().as_millis() as f64
    }

    /// In milliseconds.
    fn timeout(&self) -> Option<f64> {
        Some(self.0.timeout()?.as_millis() as f64)
    }

    /// How many calls have given a result.
    fn poll_count(&self) -> i32 {
        int(self.0.count())
    }

    /// The result that met the condition. Results are not redacted, so a viewer gets none, here or in `unmet` and `log`.
    fn result(&self, context: &Context) -> Option<Json> {
        self.0.raw_result().filter(|_| self.shows_results(context)).map(Json::new)
    }

    /// Why the last result did not meet the condition.
    fn unmet(&self, context: &Context) -> Option<&str> {
        self.0.unmet().filter(|_| self.shows_results(context))
    }

    /// Why the last call failed.
    fn error(&self) -> Option<&str> {
        self.0.error()
    }

    fn created_at(&self) -> DateTime {
        self.0.created_at().into()
    }

    fn ended_at(&self) -> Option<DateTime> {
        self.0.ended_at().map(DateTime)
    }

    /// Its results, oldest first: from `offset` among those it keeps, or else the newest.
    async fn log(
        &self,
        context: &Context,
        offset: Option<i32>,
        #[graphql(default = 5)] limit: i32,
    ) -> Result<Vec<PollEntryType>> {
        let read = async {
            let log = context
                .runtime
                .poll_log(&self.0, offset.map(|offset| offset.max(0).unsigned_abs().into()), page_size(limit)?)
                .await?;
            Ok(log
                .entries
                .iter()
                .filter(|_| self.shows_results(context))
                .map(|entry| PollEntryType {
                    number: int(entry.number),
                    at: entry.at.into(),
                    result: Json::new(&entry.value),
                })
                .collect())
        };
        context.load("log", read).await
    }
}

#[derive(GraphQLObject)]
#[graphql(scalar = Scalar)]
pub(crate) struct PollEntryType {
    number: i32,
    at: DateTime,
    result: Json,
}
