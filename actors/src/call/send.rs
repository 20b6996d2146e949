//! The send stage: hands a recorded call to its server, once, and waits for the answer.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::context::RunningCall;
use super::proposal::EarlyReply;
use super::{CallOptions, Detach, Outcome, Pipeline};
use crate::catalog::Target;
use crate::redact::{MaskCounts, Masker};
use crate::types::tool::{Failure, Observer, Reply, Report, Request};
use crate::util::lock::Lock;
use crate::util::supervise::panic_text;

pub(super) enum Response {
    Replied(Reply),
    Failed(Failure),
    Cancelled,
}

impl Response {
    pub fn size(&self) -> usize {
        if let Self::Replied(Reply::Result(result)) = self { result.get().len() } else { 0 }
    }
}

pub(super) async fn send(
    pipeline: &Arc<Pipeline>,
    call: &mut RunningCall,
    CallOptions { mut observer, mut cancel, detach, .. }: CallOptions,
    early: EarlyReply,
) -> Response {
    let mut has_detached = None;
    // A call that may outlast its request is cancelled by its id, and reports to whoever waits for it.
    if detach != Detach::Never || call.is_detached {
        let flag = has_detached.insert(Arc::new(AtomicBool::new(false))).clone();
        let token = cancel.insert(cancel.as_ref().map_or_else(CancellationToken::new, CancellationToken::child_token));
        pipeline.waiters.started(call.outcome.id, token.clone());
        let relay = relay(pipeline.clone(), call.outcome.clone(), observer, early, flag);
        if detach == Detach::AtOnce {
            relay(Report::Detached);
        }
        observer = Some(relay);
    }
    if let Some(masker) = &call.masker {
        observer = observer.map(|observer| masking(masker.clone(), observer));
    }
    let began = Instant::now();
    let response = invoke(call, observer, cancel).await;
    call.duration = began.elapsed();
    call.is_detached |= has_detached.is_some_and(|flag| flag.load(Ordering::Relaxed));
    response
}

fn masking(masker: Arc<Masker>, observer: Observer) -> Observer {
    Arc::new(move |report| {
        let mask = |params| masker.message(params, &mut MaskCounts::new());
        observer(match report {
            Report::Progress(params) => Report::Progress(mask(params)),
            Report::Log(params) => Report::Log(mask(params)),
            Report::Detached => report,
        });
    })
}

/// Passes the tool's reports to the caller and to later waiters, and answers the caller early if the call detaches.
fn relay(
    pipeline: Arc<Pipeline>,
    running: Outcome,
    caller: Option<Observer>,
    EarlyReply(early): EarlyReply,
    has_detached: Arc<AtomicBool>,
) -> Observer {
    let early = Lock::new(early);
    Arc::new(move |report| match report {
        Report::Detached => {
            if let Some(early) = early.lock().take() {
                has_detached.store(true, Ordering::Relaxed);
                let _ = early.send(running.clone());
            }
        }
        report => {
            caller.iter().for_each(|caller| caller(report.clone()));
            pipeline.waiters.report(running.id, &report);
        }
    })
}

async fn invoke(call: &mut RunningCall, observer: Option<Observer>, cancel: Option<CancellationToken>) -> Response {
    let Target { kind, own_name, mount, .. } = &call.target;
    let request = Request {
        kind: *kind,
        name: own_name.clone(),
        principal: call.request.principal.clone(),
        payload: call.request.payload.clone(),
        round: call.answers.take(),
        observer,
    };
    let cancelled = async {
        match &cancel {
            Some(token) => token.cancelled().await,
            None => std::future::pending().await,
        }
    };
    let called = AssertUnwindSafe(async { mount.server.call(request).await }).catch_unwind();
    let called = tokio::select! {
        biased;
        () = cancelled => return Response::Cancelled,
        called = tokio::time::timeout(mount.timeout, called) => called,
    };
    match called {
        Ok(Ok(answered)) => answered.map_or_else(Response::Failed, Response::Replied),
        Ok(Err(panic)) => Response::Failed(Failure::Lost(format!("it panicked: {}", panic_text(&*panic)))),
        Err(_) => {
            mount.server.request_health_check(&call.request.principal);
            let timeout = humantime::format_duration(mount.timeout);
            Response::Failed(Failure::Lost(format!("it did not answer within {timeout} (timeout)")))
        }
    }
}
