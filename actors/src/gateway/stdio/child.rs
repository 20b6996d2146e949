//! The Gateway actor: one stdio child, through all its restarts.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};
use futures_util::FutureExt;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::pipe;
use super::stderr::Tail;
use crate::gateway::exchange::Outgoing;
use crate::gateway::link::{Link, Transport};
use crate::gateway::{Upstream, handshake};
use crate::protocol::json::Object;
use crate::protocol::mcp::Era;
use crate::types::tool::ServerEvent;
use crate::util::backoff::Backoff;
use crate::util::process::{self, Pipes, Process, Program};
use crate::util::supervise::message;

const MAX_QUEUED_MESSAGES: usize = 4096;
const MAX_PROBE_TIMEOUT: Duration = Duration::from_secs(10);
/// A child that lived this long was not in a crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// For the last output of a child that has ended to be read.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub(in crate::gateway) enum Phase {
    /// Next: starting, on first use.
    #[default]
    Idle,
    /// Next: ready, or down.
    Starting,
    /// Next: down.
    Ready(Arc<Link>),
    /// Next: starting, at that time.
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
}

/// What outlives the actor, and what callers read in place.
pub(in crate::gateway) struct Child {
    pub upstream: Arc<Upstream>,
    pub program: Program,
    pub status: watch::Sender<Status>,
    pub stderr: Tail,
    pub suspected: Notify,
    pub stopping: CancellationToken,
}

pub(in crate::gateway) struct Gateway {
    child: Arc<Child>,
    backoff: Backoff,
    /// Cleared for a server that exits on the probe, and for as long as it accepts the legacy handshake.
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
        let life = async move { live(&child, probe).await };
        context.spawn(
            life.into_actor(self).map(move |ending, this, context| this.ended(ending, began.elapsed(), context)),
        );
    }

    fn ended(&mut self, ending: Ending, lifetime: Duration, context: &mut Context<Self>) {
        self.running = false;
        if self.child.stopping.is_cancelled() {
            return self.retire(context);
        }
        if self.child.upstream.settings.revision.is_none() {
            // Some legacy servers exit on a method they do not know.
            if self.probe && ending.during_handshake {
                self.probe = false;
                return self.launch(context);
            }
            self.probe = ending.era != Some(Era::Legacy);
        }
        if lifetime > STABLE_AFTER {
            self.backoff.reset();
        }
        let pause = self.backoff.next();
        if self.child.status.borrow().error.as_ref() != Some(&ending.why) {
            log::warn!("server {} is down, and will be restarted: {}", self.child.upstream.name, ending.why);
        }
        self.child.status.send_modify(|status| {
            *status = Status {
                phase: Phase::Down(Instant::now() + pause),
                pid: None,
                exit_code: ending.exit_code,
                error: Some(ending.why),
                ..*status
            };
        });
        context.run_later(pause, |this, context| {
            this.child.status.send_modify(|status| status.restarts += 1);
            this.launch(context);
        });
    }

    fn retire(&mut self, context: &mut Context<Self>) {
        self.child.status.send_modify(|status| (status.phase, status.pid) = (Phase::Stopped, None));
        context.stop();
    }
}

impl Actor for Gateway {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        // After a panic the child is gone, and its callers must hear so.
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
                this.retire(context);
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

struct Ending {
    why: String,
    exit_code: Option<i32>,
    /// It exited by itself before it was ready.
    during_handshake: bool,
    /// The era in which it was greeted, if it got that far.
    era: Option<Era>,
}

/// One life of the child, up to the death of its last descendant.
async fn live(child: &Arc<Child>, probe: bool) -> Ending {
    let (mut process, Pipes { stdin, stdout, stderr }) = match Process::spawn(&child.program) {
        Ok(spawned) => spawned,
        Err(why) => return Ending { why, exit_code: None, during_handshake: false, era: None },
    };
    child.status.send_modify(|status| status.pid = process.id());
    let (outbox, outgoing) = mpsc::channel(MAX_QUEUED_MESSAGES);
    let link = Link::new(child.upstream.clone(), Transport::Pipe(outbox));
    let writer = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(pipe::write(stdin, outgoing)));
    let (reading, draining) = (link.clone(), child.clone());
    let mut reader =
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move { pipe::read(stdout, &reading).await }));
    let drainer = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        draining.stderr.drain(stderr, &draining.upstream).await
    }));
    let silence = drainer.map(drop).shared();

    let fault = tokio::select! {
        why = serve(child, &link, probe) => Some(why),
        () = child.stopping.cancelled() => Some("Sentinel stopped it".into()),
        read = &mut reader => read.ok().and_then(Result::err).map(|oversized| oversized.to_string()),
        _ = process.exit() => timeout(OUTPUT_DRAIN_TIMEOUT, &mut reader).await.ok().and(None),
    };
    let was_ready = matches!(child.status.borrow().phase, Phase::Ready(_));
    child.status.send_modify(|status| status.phase = Phase::Starting);
    let era = link.revision().map(|revision| revision.era());
    let during_handshake = fault.is_none() && !was_ready;
    let why = match fault {
        Some(why) => why,
        None => {
            let ended = timeout(OUTPUT_DRAIN_TIMEOUT, process.exit()).await.ok().flatten().and_then(process::exit_code);
            let _ = timeout(OUTPUT_DRAIN_TIMEOUT, silence.clone()).await;
            let how = ended.map_or_else(|| "it closed its output".into(), |code| format!("it exited with code {code}"));
            let diagnosis =
                super::docker::diagnose(&child.program, &child.stderr.shown(&child.upstream)).map(str::to_owned);
            diagnosis
                .or_else(|| child.stderr.last_line(&child.upstream))
                .map_or(how.clone(), |words| format!("{how}: {words}"))
        }
    };
    link.close(&why);
    drop(writer);
    Ending { why, exit_code: process.stop(silence).await.and_then(process::exit_code), during_handshake, era }
}

/// Greets the child and watches over it. Returns only if it must be replaced, with the reason.
async fn serve(child: &Child, link: &Arc<Link>, probe: bool) -> String {
    let settings = &child.upstream.settings;
    match timeout(settings.startup_timeout, handshake::greet_child(link, probe)).await {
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
        child.upstream.announce(ServerEvent::Connected);
    }
    let probe_timeout = settings.health_interval.min(MAX_PROBE_TIMEOUT);
    loop {
        let is_suspect = timeout(settings.health_interval, child.suspected.notified()).await.is_ok();
        // A server that works on one call at a time cannot answer meanwhile, and is not hung.
        if !is_suspect && link.pending.lock().has_calls() {
            continue;
        }
        let heard = link.heard();
        let method = if link.era() == Era::Modern { "server/discover" } else { "ping" };
        let _ = link.ask(Outgoing::new(method, Object::new()), probe_timeout).await;
        if link.heard() == heard {
            return format!("it hung: no answer to {method} within {}", humantime::format_duration(probe_timeout));
        }
    }
}
