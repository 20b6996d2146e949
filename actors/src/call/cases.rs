//! Running a policy's own tests. Nothing is called, and nothing is recorded.

use std::sync::Arc;
use std::time::Duration;

use super::context::{CallContext, CallRequest};
use super::decide::decide;
use super::inspect::inspect;
use super::recall::suppose;
use super::{Pipeline, resolve};
use crate::catalog::{Index, Mount, Resolution};
use crate::ledger::{Frontend, Origin};
use crate::policy::{PolicyTest, Snapshot};

pub struct TestResult {
    /// The test's file and line.
    pub place: String,
    pub name: String,
    pub failure: Option<String>,
    /// Why the test shows less than it seems to.
    pub warning: Option<String>,
}

impl TestResult {
    /// One line that says why a test that passes shows little.
    pub fn doubt(&self) -> Option<String> {
        let warning = self.warning.as_ref().filter(|_| self.failure.is_none())?;
        Some(format!("{}: the test of {} passes, but {warning}", self.place, self.name))
    }

    /// One line that says what went wrong, and where.
    pub fn problem(&self) -> Option<String> {
        let warning = self.warning.as_ref().map(|warning| format!(" ({warning})")).unwrap_or_default();
        Some(format!("{}: the test of {} {}{warning}", self.place, self.name, self.failure.as_ref()?))
    }
}

impl Pipeline {
    /// `timeout` is how long each server that a test needs may take to list its tools.
    pub async fn test(&self, snapshot: &Arc<Snapshot>, mounts: Vec<Arc<Mount>>, timeout: Duration) -> Vec<TestResult> {
        let tests = &snapshot.policy.tests;
        if tests.is_empty() {
            return Vec::new();
        }
        let names: Vec<_> = tests.iter().map(|test| (test.kind, &*test.name)).collect();
        let index = self.catalog.preview(mounts, &names, timeout).await;
        tests.iter().map(|test| run(snapshot, &index, test)).collect()
    }
}

fn run(snapshot: &Arc<Snapshot>, index: &Index, test: &PolicyTest) -> TestResult {
    let origin = Origin { agent_role: test.agent_role(), ..Frontend::Run.into() };
    let request = CallRequest::new(test.kind, &test.name, test.principal(), origin, test.arguments.clone());
    let (request, resolution) =
        (CallRequest { is_hypothetical: true, ..request }, index.resolve(test.kind, &test.name));
    let warning = match &resolution {
        Resolution::Found(_) => None,
        Resolution::Unavailable(_, why) => Some(format!("it was judged without a schema, because {why}")),
        Resolution::Unknown(why) => Some(format!("no rule was asked, because {why}")),
    };
    let objection = resolve::objection(&request, &resolution);
    let mut call = CallContext { objection, ..resolve::context(request.into(), snapshot.clone(), resolution) };
    inspect(&mut call);
    suppose(&mut call, test.context());
    TestResult { place: test.place.clone(), name: test.name.clone(), failure: test.failure(&decide(&call)), warning }
}
