//! The caller's identity, the conversion of errors to GraphQL errors, and helpers for resolvers.

use std::sync::Arc;

use juniper::{FieldError, IntoFieldError, graphql_value};
use sentinel_actors::internal::LOCAL_AGENT;
use sentinel_actors::{CallId, Error, Principal, Role, Runtime};

use crate::budget::Budget;
use crate::scalar::Scalar;

const MAX_PAGE_SIZE: usize = 1000;

#[derive(Clone, Debug)]
pub struct Caller {
    pub principal: Principal,
    /// Whether this is the keyless agent on this machine, which may also list and sync servers and read the metrics.
    pub is_local: bool,
}

impl Caller {
    pub fn require_unless_local(&self, role: Role, action: &str) -> Result<(), Error> {
        if self.is_local { Ok(()) } else { self.principal.require(role, action) }
    }
}

impl From<Principal> for Caller {
    fn from(principal: Principal) -> Self {
        Self { is_local: principal.name() == LOCAL_AGENT, principal }
    }
}

#[derive(Clone)]
pub struct Context {
    pub runtime: Runtime,
    pub caller: Caller,
    pub(crate) budget: Arc<Budget>,
}

impl juniper::Context for Context {}

impl Context {
    /// The context of one request, or of one batch.
    pub fn new(runtime: Runtime, caller: Caller) -> Self {
        let budget = Arc::new(Budget::new(runtime.node().quotas().replies.account(caller.principal.name())));
        Self { runtime, caller, budget }
    }

    pub(crate) fn principal(&self) -> &Principal {
        &self.caller.principal
    }
}

#[derive(Debug, derive_more::From)]
pub(crate) struct ResolverError(pub Error);

pub(crate) type Result<T, E = ResolverError> = std::result::Result<T, E>;

impl IntoFieldError<Scalar> for ResolverError {
    fn into_field_error(self) -> FieldError<Scalar> {
        let code = match self.0 {
            Error::Invalid(_) => "INVALID",
            Error::NotFound(_) => "NOT_FOUND",
            Error::Forbidden(_) => "FORBIDDEN",
            Error::Conflict(_) => "CONFLICT",
            Error::Throttled(_) => "THROTTLED",
            _ => "UNAVAILABLE",
        };
        FieldError::new(self.0, graphql_value!({ "code": code }))
    }
}

/// Converts a `limit` argument to a page size, capped at `MAX_PAGE_SIZE`. A negative limit is an error.
pub(crate) fn page_size(limit: i32) -> Result<usize> {
    let size =
        usize::try_from(limit).map_err(|_| Error::Invalid(format!("limit must be from 0 to {MAX_PAGE_SIZE}")))?;
    Ok(size.min(MAX_PAGE_SIZE))
}

pub(crate) fn call_id(text: &str) -> Result<CallId, Error> {
    text.parse().map_err(|_| Error::NotFound("Tool call not found".into()))
}

/// Turns `NotFound` into `None`, for fields that return null when an id is unknown or belongs to someone else.
pub(crate) fn optional<T>(found: Result<T, Error>) -> Result<Option<T>> {
    match found {
        Err(Error::NotFound(_)) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// Converts to GraphQL's 32-bit `Int`. A value that does not fit becomes `i32::MAX`.
pub(crate) fn int(count: impl TryInto<i32>) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}
