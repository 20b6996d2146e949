//! A custom orchestrator, and the client for a remote Sentinel.

use sentinel_actors::{
    Arguments, Budget, CallStatus, Decision, Error, Invoker, Move, Orchestrator, Policy, Principal, Remote, Ruling,
    RunRequest, RunStatus, RunStep, Runtime, Server, StepKind, ToolError,
};

use super::*;

struct Bank;

impl Invoker for Bank {
    async fn invoke(&self, tool: &str, _: Arguments) -> Result<Value, ToolError> {
        Ok(json!({"did": tool}))
    }
}

/// Calls each word of the task as a tool.
struct Words;

impl Orchestrator for Words {
    fn next(&self, task: &str, steps: &[RunStep]) -> Move {
        match task.split(' ').nth(steps.iter().filter(|step| step.kind() == StepKind::Result).count()) {
            Some("panic") => panic!("on purpose"),
            Some(tool) => Move::call("clerk", tool, Arguments::default()),
            None => Move::finish(steps.last().unwrap().text()),
        }
    }
}

#[tokio::test]
async fn a_custom_orchestrator_pauses_at_each_held_call_and_its_panic_fails_only_its_run() {
    let folder = tempfile::tempdir().unwrap();
    let builder =
        Runtime::builder(folder.path()).server(Server::from_invoker("bank", Bank)).orchestrator("words", Words);
    let sentinel = builder.policy(Policy::new(Decision::ApprovalRequired)).start().await.unwrap();
    let (agent, boss) = (Principal::agent("clerk"), Principal::root());
    let start =
        async |task| sentinel.start_run(RunRequest::new(agent.clone(), task).orchestrator("words")).await.unwrap().id();
    let broken = sentinel.wait_for_run(&agent, start("panic").await).await.unwrap();
    assert_mentions(broken.error().unwrap(), &["panicked", "on purpose"]);

    let id = start("bank.reserve bank.pay").await;
    for steps in [2, 5] {
        let run = sentinel.wait_for_run_to_pause(&agent, id).await.unwrap();
        assert_eq!((run.status(), run.step_count()), (RunStatus::Suspended, steps));
        sentinel.approve(run.held_calls()[0], Ruling::by(boss.clone())).await.unwrap();
    }
    assert_eq!(sentinel.wait_for_run_to_pause(&agent, id).await.unwrap().answer(), Some(r#"{"did":"pay"}"#));
    sentinel.shutdown().await;
}

#[tokio::test]
async fn a_run_is_waited_for_through_its_approval_and_ends_with_its_budget() {
    let folder = tempfile::tempdir().unwrap();
    let mut budget = Budget::default();
    budget.steps = 1;
    let builder =
        Runtime::builder(folder.path()).server(Server::from_invoker("bank", Bank)).orchestrator("words", Words);
    let sentinel = builder.policy(Policy::new(Decision::ApprovalRequired)).run_budget(budget).start().await.unwrap();
    let agent = Principal::agent("clerk");
    let request = RunRequest::new(agent.clone(), "bank.reserve bank.pay").orchestrator("words");
    let id = sentinel.start_run(request).await.unwrap().id();
    let held = sentinel.wait_for_run_to_pause(&agent, id).await.unwrap().held_calls()[0];
    assert_eq!(sentinel.pending(&Principal::root(), usize::MAX).await.unwrap()[0].id(), held);

    let (ended, approved) =
        tokio::join!(sentinel.wait_for_run(&agent, id), sentinel.approve(held, Ruling::by(Principal::root())));
    assert_eq!(approved.unwrap().status(), CallStatus::Executed);
    let ended = ended.unwrap();
    assert_eq!((ended.status(), ended.step_count()), (RunStatus::Failed, 3));
    assert_mentions(ended.error().unwrap(), &["runs.max_steps"]);
    sentinel.shutdown().await;
}

#[tokio::test]
async fn the_remote_client_proposes_decides_and_waits() {
    let sentinel = Rig::new().serve();
    let agent = Remote::new(&format!("{}/graphql", sentinel.url)).unwrap();
    let admin = Remote::new(&sentinel.url).unwrap().key(&sentinel.admin_key).unwrap();
    let propose = async |arguments: &str| agent.propose("t.echo", &arguments.parse().unwrap()).await.unwrap();
    let exact = r#"{"n":123456789012345678901234567890}"#;
    assert_eq!(propose(exact).await.result.unwrap(), exact);
    assert_eq!(propose(r#"{"blocked":1}"#).await.status, CallStatus::Blocked);

    let (first, second) = (propose(r#"{"held":1}"#).await.id, propose(r#"{"held":2}"#).await.id);
    let pending = admin.pending(10).await.unwrap();
    assert_eq!(pending.iter().map(|call| call.id).collect::<Vec<_>>(), [second, first]);
    assert_eq!((&*pending[0].tool, pending[0].arguments.as_str()), ("t.echo", r#"{"held":2}"#));
    assert!(matches!(agent.approve(first, None).await, Err(Error::Forbidden(_))));
    let (waited, approved) = tokio::join!(agent.wait(first), admin.approve(first, None));
    assert_eq!(approved.unwrap().status, CallStatus::Executed);
    assert_eq!(waited.unwrap().result.unwrap(), r#"{"held":1}"#);
    assert_eq!(admin.deny(second, Some("No")).await.unwrap().reason, "No");
    assert!(matches!(admin.approve(second, None).await, Err(Error::Conflict(_))));
}
