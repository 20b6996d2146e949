use std::num::NonZeroU32;
use std::time::Duration;

use globset::{Glob, GlobSet};

use crate::types::error::{Error, Result};

/// A bound on the calls of some tools, for each principal unless it is [shared](Limit::shared).
///
/// ```
/// # use std::time::Duration;
/// let limit = sentinel_actors::Limit::on(["issues.*"])?.rate(60, Duration::from_secs(60)).concurrent(4);
/// # Ok::<(), sentinel_actors::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Limit {
    pub(super) globs: GlobSet,
    pub(super) terms: Terms,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Terms {
    pub tools: Vec<String>,
    pub is_shared: bool,
    pub rate: Option<(NonZeroU32, Duration)>,
    pub concurrent: Option<NonZeroU32>,
}

fn at_least_one(count: u32) -> NonZeroU32 {
    NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN)
}

impl Limit {
    /// One budget for all the tools whose names match any of these globs. It fails if a glob is malformed.
    pub fn on(tools: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        let tools: Vec<String> = tools.into_iter().map(Into::into).collect();
        let globs = tools.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        Ok(Self {
            globs: globs.map_err(|error| Error::Invalid(error.to_string()))?,
            terms: Terms { tools, ..Terms::default() },
        })
    }

    /// Lets at most `calls` (one at least) through in any stretch of time of length `per`.
    pub fn rate(mut self, calls: u32, per: Duration) -> Self {
        self.terms.rate = Some((at_least_one(calls), per));
        self
    }

    /// Lets at most `calls` (one at least) run at once.
    pub fn concurrent(mut self, calls: u32) -> Self {
        self.terms.concurrent = Some(at_least_one(calls));
        self
    }

    /// Counts the calls of all principals together.
    pub fn shared(mut self) -> Self {
        self.terms.is_shared = true;
        self
    }
}
