//! Room for one more running call: under its server's bound, and under the operator's limits on concurrency.

use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::Pipeline;
use crate::catalog::Target;
use crate::throttle::{Charge, LimitExceeded, Permit};

pub(super) struct CallPermit {
    _slot: Option<OwnedSemaphorePermit>,
    pub permit: Permit,
}

impl CallPermit {
    /// For a call that was charged to the rates when it was proposed.
    pub fn take(pipeline: &Pipeline, target: &Target, principal: &str) -> Result<Self, LimitExceeded> {
        Self::charging(pipeline, target, principal, Charge::Concurrency)
    }

    pub fn charging(
        pipeline: &Pipeline,
        target: &Target,
        principal: &str,
        charge: Charge,
    ) -> Result<Self, LimitExceeded> {
        let (server, most) = (&target.mount.name, target.mount.max_in_flight);
        let slot = (charge != Charge::Rate)
            .then(|| target.mount.slots.clone().try_acquire_owned())
            .transpose()
            .map_err(|_| {
                LimitExceeded::new(
                    format!("The server {server} has {most} calls in flight already (max_in_flight)"),
                    Duration::from_secs(1),
                )
            })?;
        // The poll tools only wait and look. An `attach` that held a place could keep its own task from ever running.
        let charge = match charge {
            Charge::Concurrency if !target.mount.is_pollable => {
                return Ok(Self { _slot: slot, permit: Permit::default() });
            }
            Charge::Both if !target.mount.is_pollable => Charge::Rate,
            charge => charge,
        };
        Ok(Self { _slot: slot, permit: pipeline.throttle.admit(&target.name, principal, charge)? })
    }

    /// Polls leave a quarter of a server's places to the calls that somebody is waiting for.
    pub fn spare_for_poll(Target { mount, .. }: &Target) -> Result<(), LimitExceeded> {
        if mount.slots.available_permits() > mount.max_in_flight / 4 {
            return Ok(());
        }
        let reason = format!("The server {} has no room to spare for a poll (max_in_flight)", mount.name);
        Err(LimitExceeded::new(reason, Duration::from_secs(1)))
    }

    /// A call that goes on after a question has begun already, and so is counted if there is room but never refused.
    pub fn reenter(pipeline: &Pipeline, target: &Target, principal: &str) -> Option<Self> {
        Self::take(pipeline, target, principal).ok()
    }
}
