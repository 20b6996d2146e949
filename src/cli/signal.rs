//! Being told to stop.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Takes over SIGINT and SIGTERM now, and is ready when one arrives.
pub fn stop_signal() -> Result<impl Future<Output = SignalKind>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        }
    })
}
