//! Following the config as it changes. One that does not load leaves the running one in force.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::Config;
use crate::node::Node;

/// Reading a few small files this often costs less than a watcher, and sees through renames and mounted volumes.
const LOOK_EVERY: Duration = Duration::from_millis(300);

fn contents(files: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    files.iter().map(|file| std::fs::read(file).ok()).collect()
}

/// Reloads on SIGHUP, and when one of `files` changes. The signal is taken over before this returns.
pub fn follow(node: Node, mut files: Vec<PathBuf>, load: impl Fn() -> Result<Config> + 'static) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut loaded = contents(&files);
    actix_web::rt::spawn(async move {
        let mut last_seen = loaded.clone();
        while !node.runtime.stopping().is_cancelled() {
            let is_asked = tokio::time::timeout(LOOK_EVERY, hangup.recv()).await.is_ok();
            let now = contents(&files);
            // A file that is being written may be empty or cut short for a moment, and still parse.
            let is_steady = std::mem::replace(&mut last_seen, now.clone()) == now;
            if !is_asked && (!is_steady || now == loaded) {
                continue;
            }
            loaded = now;
            match apply(&node, &load).await {
                Ok(read) if read != files => (loaded, files) = (contents(&read), read),
                Ok(_) => {}
                Err(error) => log::error!("the config was not reloaded, and the old one stays in force: {error:#}"),
            }
        }
    });
    Ok(())
}

async fn apply(node: &Node, load: &impl Fn() -> Result<Config>) -> Result<Vec<PathBuf>> {
    let Config { setup, settings, files, .. } = load()?;
    node.runtime.reconfigure(setup).await?;
    node.settings.store(Arc::new(settings));
    log::info!("reloaded the config");
    Ok(files)
}
