//! The Gateway actor, which runs one stdio child and restarts it when it fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::gateway::confine::Jail;
use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::stderr::StderrTail;
use super::{health, pipe};
use crate::gateway::link::{Link, Transport};
use crate::gateway::{Upstream, handshake};
use crate::protocol::mcp::Era;
use crate::types::tool::ServerEvent;
use crate::util::backoff::Backoff;
use crate::util::process::{self, Pipes, Process, Program};
use crate::util::supervise::message;
use crate::util::worker;

/// A child that ran this long was not in a crash loop, so its restart backoff is reset.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// How long to wait for the remaining output of a child that has exited.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub(in crate::gateway) enum Phase {
    /// Not started yet. The first use moves it to `Starting`.
    #[default]
    Idle,
    /// Starting or restarting. It moves to `Ready` or `Down`.
    Starting,
    /// Accepting calls, until it fails or is stopped.
    Ready(Arc<Link>),
    /// Failed. It moves to `Starting` at this time.
    Down(Instant),
    Stopped,
}

#[derive(Clone, Default)]
pub(in crate::gateway) struct Status {
    pub phase: Phase,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub exit_code: Option<i32>,
    /// Why it last went down.
    pub error: Option<String>,
    pub error_for_callers: String,
}

/// The child's shared state. It survives a restart of the actor, and callers read it without sending a message.
pub(in crate::gateway) struct Child {
    pub upstream: Arc<Upstream>,
    pub program: Program,
    pub status: watch::Sender<Status>,
    pub stderr: StderrTail,
    pub check_requested: Notify,
    pub stopping: CancellationToken,
}

pub(in crate::gateway) struct Gateway {
    child: Arc<Child>,
    backoff: Backoff,
    /// Whether the next start tries `server/discover`. It is false after the server exits on that probe, and for as
    /// long as the server accepts the legacy handshake.
    probe: bool,
    running: bool,
}

impl Gateway {
    pub fn new(child: Arc<Child>) -> Self {
        let probe = child.upstream.settings.revision.is_none_or(|revision| revision.era() == Era::Modern);
        Self {
            child,
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(10)),
            probe,
            running: false,
        }
    }

    fn launch(&mut self, context: &mut Context<Self>) {
        self.running = true;
        let (child, probe, began) = (self.child.clone(), self.probe, Instant::now());
        child.status.send_modify(|status| status.phase = Phase::Starting);
        let run = async move { run_once(&child, probe).await };
        context
            .spawn(run.into_actor(self).map(move |exit, this, context| this.on_exit(exit, began.elapsed(), context)));
    }

    fn on_exit(&mut self, exit: Exit, lifetime: Duration, context: &mut Context<Self>) {
        self.running = false;
        if self.child.stopping.is_cancelled() {
            return self.finish(context);
        }
        if self.child.upstream.settings.revision.is_none() {
            // Some legacy servers exit on a method they do not know.
            if self.probe && exit.during_handshake {
                self.probe = false;
                return self.launch(context);
            }
            self.probe = exit.era != Some(Era::Legacy);
        }
        if lifetime > STABLE_AFTER {
            self.backoff.reset();
        }
        let pause = self.backoff.next();
        if self.child.status.borrow().error.as_ref() != Some(&exit.why) {
            log::warn!("server {} is down, and will be restarted: {}", self.child.upstream.name, exit.why);
        }
        self.child.status.send_modify(|status| {
            *status = Status {
                phase: Phase::Down(Instant::now() + pause),
                pid: None,
                exit_code: exit.exit_code,
                error: Some(exit.why),
                error_for_callers: exit.why_for_callers,
                ..*status
            };
        });
        context.run_later(pause, |this, context| {
            this.child.status.send_modify(|status| status.restarts += 1);
            this.launch(context);
        });
    }

    fn finish(&mut self, context: &mut Context<Self>) {
        self.child.status.send_modify(|status| (status.phase, status.pid) = (Phase::Stopped, None));
        context.stop();
    }
}

impl Actor for Gateway {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        // If the actor restarted after a panic, the process is gone, so fail its pending calls.
        let before = self.child.status.borrow().phase.clone();
        if let Phase::Ready(link) = &before {
            link.close("its supervisor failed");
        }
        if !matches!(before, Phase::Idle) {
            self.launch(context);
        }
        let stopping = self.child.stopping.clone().cancelled_owned().into_actor(self);
        context.spawn(stopping.map(|(), this, context| {
            if !this.running {
                this.finish(context);
            }
        }));
    }
}

pub(in crate::gateway) struct Wake;
message!(Wake => ());

impl Handler<Wake> for Gateway {
    type Result = ();

    fn handle(&mut self, _: Wake, context: &mut Context<Self>) {
        if matches!(self.child.status.borrow().phase, Phase::Idle) && !self.child.stopping.is_cancelled() {
            self.launch(context);
        }
    }
}

struct Exit {
    why: String,
    /// The same without the child's own output, if that could be about another principal's call.
    why_for_callers: String,
    exit_code: Option<i32>,
    /// Whether the process exited by itself before it was ready.
    during_handshake: bool,
    /// The negotiated era, if the handshake got that far.
    era: Option<Era>,
}

async fn spawn(child: &Child) -> Result<(Option<Jail>, (Process, Pipes)), String> {
    let jail = match (&child.program.confinement, &child.upstream.jailer) {
        (None, _) => None,
        (Some(confinement), Some(jailer)) => Some(jailer.prepare(&child.program, confinement).await?),
        (Some(_), None) => return Err("it cannot be confined here".into()),
    };
    let spawned = Process::spawn(jail.as_ref().map_or(&child.program, |jail| &jail.program))?;
    Ok((jail, spawned))
}

/// Runs the child once, and returns after it and all its descendants have exited.
async fn run_once(child: &Arc<Child>, probe: bool) -> Exit {
    let (jail, (mut process, Pipes { stdin, stdout, stderr })) = match spawn(child).await {
        Ok(spawned) => spawned,
        Err(why) => {
            return Exit { why_for_callers: why.clone(), why, exit_code: None, during_handshake: false, era: None };
        }
    };
    child.status.send_modify(|status| status.pid = process.id());
    let (outbox, outgoing) = pipe::channel(child.upstream.settings.max_message_size);
    let link = Link::new(child.upstream.clone(), Transport::Pipe(outbox));
    let writer = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(worker::run(pipe::write(stdin, outgoing))));
    let (reading, draining) = (link.clone(), child.clone());
    let mut reader = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(worker::run(async move {
        pipe::read(stdout, &reading).await
    })));
    let drainer = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        draining.stderr.drain(stderr, &draining.upstream).await
    }));
    let stderr_closed = drainer.map(drop).shared();

    let fault = tokio::select! {
        why = monitor(child, &link, probe) => Some(why),
        () = child.stopping.cancelled() => Some("Sentinel stopped it".into()),
        Some(why) = OptionFuture::from(jail.as_ref().map(Jail::outdated)) => Some(why),
        read = &mut reader => read.ok().flatten().and_then(Result::err).map(|oversized| oversized.to_string()),
        _ = process.exit() => timeout(OUTPUT_DRAIN_TIMEOUT, &mut reader).await.ok().and(None),
    };
    let was_ready = matches!(child.status.borrow().phase, Phase::Ready(_));
    child.status.send_modify(|status| status.phase = Phase::Starting);
    let era = link.revision().map(|revision| revision.era());
    let during_handshake = fault.is_none() && !was_ready;
    let (how, detail) = match fault {
        Some(why) => (why, None),
        None => {
            let code = timeout(OUTPUT_DRAIN_TIMEOUT, process.exit()).await.ok().flatten().and_then(process::exit_code);
            let _ = timeout(OUTPUT_DRAIN_TIMEOUT, stderr_closed.clone()).await;
            let how = code.map_or_else(|| "it closed its output".into(), |code| format!("it exited with code {code}"));
            let diagnosis =
                super::docker::diagnose(&child.program, &child.stderr.scrubbed(&child.upstream)).map(str::to_owned);
            (how, diagnosis.or_else(|| child.stderr.last_line(&child.upstream)))
        }
    };
    let why = detail.map_or(how.clone(), |detail| format!("{how}: {detail}"));
    let why = child.upstream.jailer.iter().fold(why, |why, jailer| jailer.explain(why));
    let why_for_callers = if link.pending.lock().is_shared() { how } else { why.clone() };
    link.close(&why_for_callers);
    drop(writer);
    Exit {
        why,
        why_for_callers,
        exit_code: process.stop(stderr_closed).await.and_then(process::exit_code),
        during_handshake,
        era,
    }
}

/// Performs the handshake, then runs health checks. Returns the reason once the child must be restarted.
async fn monitor(child: &Child, link: &Arc<Link>, probe: bool) -> String {
    let settings = &child.upstream.settings;
    match timeout(settings.startup_timeout, handshake::handshake_with_child(link, probe)).await {
        Ok(Ok(())) => {}
        Ok(Err(failure)) => return failure.to_string(),
        Err(_) => {
            return format!(
                "it did not answer within {} (startup_timeout)",
                humantime::format_duration(settings.startup_timeout)
            );
        }
    }
    child.status.send_modify(|status| status.phase = Phase::Ready(link.clone()));
    if child.status.borrow().restarts > 0 {
        child.upstream.emit(ServerEvent::Connected);
    }
    health::until_hung(link, &child.check_requested).await
}
