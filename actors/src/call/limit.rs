//! The limit stage: the operator's rates and concurrency, and the bound on each server's calls in flight.

use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::Pipeline;
use super::context::CallContext;
use crate::catalog::{Mount, Resolution, Target};
use crate::ledger::Frontend;
use crate::throttle::{Charge, Claim, LimitExceeded, Permit};
use crate::types::decision::{Decision, Verdict};
use crate::util::bulk;

/// What is to happen to a new call.
pub(super) enum Action {
    Block,
    /// Its server is down, for this reason.
    Fail(String),
    Throttle(LimitExceeded),
    Hold(Target, CallPermit),
    Run(Target, CallPermit),
}

pub(super) fn limit(pipeline: &Pipeline, call: &CallContext, verdict: &Verdict) -> Action {
    let admit = |target: &Target, charge, action: fn(Target, CallPermit) -> Action| {
        if call.request.origin.frontend == Frontend::Poll {
            check_spare_capacity(&target.mount)?;
        }
        Ok(action(target.clone(), CallPermit::take(pipeline, call, target, charge)?))
    };
    let admitted = match (verdict.decision, &call.resolution) {
        (Decision::Block, _) | (_, Resolution::Unknown(_)) => Ok(Action::Block),
        (_, Resolution::Unavailable(_, why)) => Ok(Action::Fail(why.clone())),
        (Decision::ApprovalRequired, Resolution::Found(target)) if call.grant.is_none() => {
            admit(target, Charge::Rate, Action::Hold)
        }
        (Decision::Allow | Decision::ApprovalRequired, Resolution::Found(target)) => {
            admit(target, Charge::Both, Action::Run)
        }
    };
    admitted.unwrap_or_else(Action::Throttle)
}

/// Polls leave a quarter of a server's capacity to the calls that somebody is waiting for.
fn check_spare_capacity(mount: &Mount) -> Result<(), LimitExceeded> {
    if mount.slots.available_permits() > mount.max_in_flight / 4 {
        return Ok(());
    }
    let reason = format!("The server {} has no room to spare for a poll (max_in_flight)", mount.name);
    Err(LimitExceeded::new(reason, Duration::from_secs(1)))
}

/// Counts a call as running until it is dropped.
pub(super) struct CallPermit {
    _slot: Option<OwnedSemaphorePermit>,
    /// A call can outlive its request, and then nothing else counts its arguments.
    _memory: Option<Claim>,
    limits: Permit,
}

impl CallPermit {
    /// For a call that was charged to the rates when it was proposed.
    pub fn after_waiting(pipeline: &Pipeline, call: &CallContext, target: &Target) -> Result<Self, LimitExceeded> {
        Self::take(pipeline, call, target, Charge::Concurrency)
    }

    fn take(pipeline: &Pipeline, call: &CallContext, target: &Target, charge: Charge) -> Result<Self, LimitExceeded> {
        let Mount { name, max_in_flight, slots, is_pollable, .. } = &*target.mount;
        let slot = (charge != Charge::Rate).then(|| slots.clone().try_acquire_owned()).transpose().map_err(|_| {
            let reason = format!("The server {name} has {max_in_flight} calls in flight already (max_in_flight)");
            LimitExceeded::new(reason, Duration::from_secs(1))
        })?;
        let size = call.request.payload.size();
        let claim = || pipeline.throttle.quotas().running.claim(call.request.principal.name(), size);
        let memory = (slot.is_some() && size >= bulk::LARGE_BYTES).then(claim).transpose();
        let memory = memory.map_err(|exceeded| LimitExceeded::new(exceeded.to_string(), Duration::from_secs(1)))?;
        // The poll tools only wait. An `attach` that counted as running could keep its own task from ever calling.
        let charge = match charge {
            Charge::Concurrency if !is_pollable => {
                return Ok(Self { _slot: slot, _memory: memory, limits: Permit::default() });
            }
            Charge::Both if !is_pollable => Charge::Rate,
            charge => charge,
        };
        let (limits, principal) = ((call.snapshot.version, &*call.snapshot.limits), call.request.principal.name());
        let names = [&*target.name, target.subject(principal).alias.unwrap_or(&target.name)];
        Ok(Self { _slot: slot, _memory: memory, limits: pipeline.throttle.admit(limits, &names, principal, charge)? })
    }

    /// For a call that its caller runs, which takes none of this node's memory or connections.
    pub fn into_limits(self) -> Permit {
        self.limits
    }

    /// Gives back the charge to the rates, for a call that was not recorded.
    pub fn refund(&mut self) {
        self.limits.refund();
    }
}
