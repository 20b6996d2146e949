//! Shutdown signals.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

/// Installs handlers for SIGINT and SIGTERM immediately. The future resolves when either signal arrives.
pub fn stop_signal() -> Result<impl Future<Output = SignalKind>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        }
    })
}
