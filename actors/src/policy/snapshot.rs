//! One version of the configuration that calls are decided and limited by.

use std::time::Duration;

use super::{Access, Policy};
use crate::throttle::Limit;

/// The parts of the configuration that must change together.
#[derive(Default)]
pub(crate) struct Settings {
    pub policy: Policy,
    pub access: Access,
    pub limits: Vec<Limit>,
    pub approvals: ApprovalSettings,
}

#[derive(Clone, Copy)]
pub(crate) struct ApprovalSettings {
    /// How long a held call waits for a person, and then how long its outcome waits to be collected.
    pub expire: Duration,
    /// How many held calls each principal may have.
    pub max_held: usize,
    /// The longest grant, for a rule that does not say.
    pub max_grant: Duration,
    /// How long a front end waits for a person before it answers that the call is held.
    pub hold: Duration,
    pub serves_one_client: bool,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self {
            expire: Duration::from_hours(24),
            max_held: 2_000,
            max_grant: Duration::from_hours(8),
            hold: Duration::from_secs(25),
            serves_one_client: false,
        }
    }
}

/// The settings in force at one moment. A call uses one snapshot from start to finish, so it never sees half a reload.
#[derive(Default)]
pub struct Snapshot {
    /// Rises by one with each config that this process applies.
    pub(crate) version: u64,
    pub(crate) policy: Policy,
    pub access: Access,
    pub(crate) limits: Vec<Limit>,
    pub(crate) approvals: ApprovalSettings,
}

impl Snapshot {
    /// For calls that are only asked about, under a policy that is not in force.
    pub(crate) fn hypothetical(policy: Policy, access: &Access) -> Self {
        Self { policy, access: access.without_keys(), ..Self::default() }
    }

    pub(super) fn followed_by(&self, Settings { policy, access, limits, mut approvals }: Settings) -> Self {
        // Only the settings at start-up say so.
        approvals.serves_one_client |= self.approvals.serves_one_client;
        Self { version: self.version + 1, policy, access: access.after(&self.access), limits, approvals }
    }
}
