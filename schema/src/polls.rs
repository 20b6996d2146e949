//! Poll tasks.

use juniper::{GraphQLObject, graphql_object};
use sentinel_actors::PollRecord;

use crate::budget::Weight;
use crate::context::{Context, Result, int, page_size};
use crate::scalar::{DateTime, Json, Scalar};

pub(crate) struct PollType(pub PollRecord);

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

    /// The result that met the condition.
    fn result(&self) -> Option<Json> {
        self.0.raw_result().map(Json::new)
    }

    /// Why the last result did not meet the condition.
    fn unmet(&self) -> Option<&str> {
        self.0.unmet()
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
