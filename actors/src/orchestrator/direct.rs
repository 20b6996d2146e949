//! The orchestrator for a task that specifies a single tool call and needs no model.

use serde::{Deserialize, Serialize};

use super::moves::{Move, Orchestrator};
use super::step::RunStep;
use crate::types::arguments::Arguments;
use crate::types::status::CallStatus;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Direct {
    pub role: String,
    pub tool: String,
    pub arguments: Arguments,
}

impl Orchestrator for Direct {
    fn next(&self, _: &str, steps: &[RunStep]) -> Move {
        match steps.last() {
            None => Move::call(&self.role, &self.tool, self.arguments.clone()),
            Some(result) if result.status() == Some(CallStatus::Executed) => Move::finish(result.text()),
            Some(result) => Move::fail(result.text()),
        }
    }
}
