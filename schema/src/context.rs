//! Who is asking, and how a refusal is worded.

use juniper::{FieldError, IntoFieldError, graphql_value};
use sentinel_actors::{CallId, Error, Principal, Role, Runtime};

use crate::scalar::Scalar;

const MAX_PAGE_SIZE: usize = 1000;

#[derive(Clone, Debug)]
pub struct Caller {
    pub principal: Principal,
    /// The keyless agent on this machine, who may also look after the servers.
    pub is_local: bool,
}

impl Caller {
    pub fn local() -> Self {
        Self { principal: Principal::agent("local"), is_local: true }
    }

    pub fn require_unless_local(&self, role: Role, action: &str) -> Result<(), Error> {
        if self.is_local { Ok(()) } else { self.principal.require(role, action) }
    }
}

impl From<Principal> for Caller {
    fn from(principal: Principal) -> Self {
        Self { principal, is_local: false }
    }
}

#[derive(Clone)]
pub struct Context {
    pub runtime: Runtime,
    pub caller: Caller,
}

impl juniper::Context for Context {}

impl Context {
    pub(crate) fn principal(&self) -> &Principal {
        &self.caller.principal
    }
}

#[derive(Debug, derive_more::From)]
pub(crate) struct Fault(pub Error);

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;

impl IntoFieldError<Scalar> for Fault {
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

/// A larger page is cut to the largest.
pub(crate) fn page_size(limit: i32) -> Result<usize> {
    let size =
        usize::try_from(limit).map_err(|_| Error::Invalid(format!("limit must be from 0 to {MAX_PAGE_SIZE}")))?;
    Ok(size.min(MAX_PAGE_SIZE))
}

pub(crate) fn call_id(text: &str) -> Result<CallId, Error> {
    text.parse().map_err(|_| Error::NotFound("Tool call not found".into()))
}

/// For the fields that answer null to an id that is unknown, or somebody else's.
pub(crate) fn optional<T>(found: Result<T, Error>) -> Result<Option<T>> {
    match found {
        Err(Error::NotFound(_)) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// GraphQL's `Int` has 32 bits.
pub(crate) fn int(count: impl TryInto<i32>) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}
