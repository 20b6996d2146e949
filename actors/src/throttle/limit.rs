use std::num::NonZeroU32;
use std::time::Duration;

use globset::{Glob, GlobSet};

use crate::types::error::{Error, Result};

/// A limit on calls to a set of tools. It applies to each principal separately unless it is [shared](Limit::shared).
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
    pub(super) spec: LimitSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct LimitSpec {
    pub tools: Vec<String>,
    pub is_shared: bool,
    pub rate: Option<(NonZeroU32, Duration)>,
    pub concurrent: Option<NonZeroU32>,
}

fn at_least_one(count: u32) -> NonZeroU32 {
    NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN)
}

impl Limit {
    /// Creates one limit for all the tools whose names match any of these globs. Fails if a glob is malformed.
    pub fn on(tools: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        let tools: Vec<String> = tools.into_iter().map(Into::into).collect();
        let globs = tools.iter().map(|glob| Glob::new(glob)).collect::<Result<Vec<_>, _>>().and_then(GlobSet::new);
        Ok(Self {
            globs: globs.map_err(|error| Error::Invalid(error.to_string()))?,
            spec: LimitSpec { tools, ..LimitSpec::default() },
        })
    }

    /// Allows at most `calls` calls in any window of length `per`. Zero is treated as one.
    pub fn rate(mut self, calls: u32, per: Duration) -> Self {
        self.spec.rate = Some((at_least_one(calls), per));
        self
    }

    /// Allows at most `calls` calls to run at once. Zero is treated as one.
    pub fn concurrent(mut self, calls: u32) -> Self {
        self.spec.concurrent = Some(at_least_one(calls));
        self
    }

    /// Counts the calls of all principals together.
    pub fn shared(mut self) -> Self {
        self.spec.is_shared = true;
        self
    }
}
