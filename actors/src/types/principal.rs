use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::types::error::{Error, Result};

/// What a principal may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[strum(parse_err_ty = crate::types::error::Error, parse_err_fn = crate::types::error::unknown_variant)]
#[non_exhaustive]
pub enum Role {
    /// Calls tools, and sees its own work.
    Agent,
    /// Sees everything, approves and denies.
    Approver,
    /// Does everything.
    Admin,
    /// Reads history and state, redacted. It neither calls nor decides.
    Viewer,
}

/// The identity that makes a request. The ledger records its name, and policy can test it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Principal {
    name: Arc<str>,
    role: Role,
    #[serde(skip)]
    is_root: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    claims: Option<Arc<Claims>>,
}

/// Begins the name of each principal who signs in with a token, so that none can pass for a key.
pub const OIDC_PREFIX: &str = "oidc:";

/// What a token said of its user. It is stored with the work that outlives the token, so its fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub groups: Vec<String>,
    /// The values of the role claim.
    pub roles: Vec<String>,
    /// The token was issued to the console, and so not to an agent.
    pub is_console: bool,
}

impl Principal {
    /// A principal with this name and role.
    pub fn new(name: &str, role: Role) -> Self {
        Self { name: name.into(), role, is_root: false, claims: None }
    }

    #[doc(hidden)]
    pub fn with_claims(self, claims: Option<Arc<Claims>>) -> Self {
        Self { claims, ..self }
    }

    pub(crate) fn approver(name: &str, claims: Option<Arc<Claims>>) -> Self {
        Self::new(name, Role::Approver).with_claims(claims)
    }

    #[doc(hidden)]
    pub fn claims(&self) -> Option<&Arc<Claims>> {
        self.claims.as_ref()
    }

    /// A principal with the role [`Role::Agent`].
    pub fn agent(name: &str) -> Self {
        Self::new(name, Role::Agent)
    }

    /// The holder of the installation's admin key. Any number of people may share this name, and on a laptop it may be
    /// the only user. It is therefore the only principal that may approve calls made under its own name.
    #[doc(hidden)]
    pub fn root() -> Self {
        Self { is_root: true, ..Self::new("admin", Role::Admin) }
    }

    /// The name that the ledger records.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The principal's role.
    pub fn role(&self) -> Role {
        self.role
    }

    #[doc(hidden)]
    pub fn shared_name(&self) -> Arc<str> {
        self.name.clone()
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.role == role || self.role == Role::Admin || (self.role, role) == (Role::Approver, Role::Viewer)
    }

    #[doc(hidden)]
    pub fn require(&self, role: Role, action: &str) -> Result<()> {
        let Self { name, role: own, .. } = self;
        let advice = "use a key with that role, or the admin key in Sentinel's data folder";
        let refusal = || {
            let needed = if role == Role::Viewer { "approver or viewer".into() } else { role.to_string() };
            Error::Forbidden(format!("to {action} takes the role {needed}, and {name} has the role {own}; {advice}"))
        };
        self.has(role).then_some(()).ok_or_else(refusal)
    }

    pub(crate) fn may_approve_for(&self, owner: &str) -> bool {
        self.is_root || self.name() != owner
    }

    #[doc(hidden)]
    pub fn may_see(&self, owner: &str) -> bool {
        self.has(Role::Viewer) || self.name() == owner
    }

    /// Whether it may see the owner's results as the tool gave them.
    #[doc(hidden)]
    pub fn may_see_exact(&self, owner: &str) -> bool {
        self.has(Role::Approver) || (self.has(Role::Agent) && self.name() == owner)
    }

    /// Returns the owner that this principal's listings are restricted to, or `None` if it may see everything.
    pub(crate) fn owner_filter(&self) -> Option<String> {
        (!self.has(Role::Viewer)).then(|| self.name().to_owned())
    }
}
