//! Reloads the config when it changes. Until a new config can be applied whole, the old one stays in force.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use sentinel_actors::internal::TestResult;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, Search, locate};
use crate::config_history::ConfigHistory;
use crate::node::Node;

/// Reading a few small files this often costs less than a watcher, and also works through renames and mounted volumes.
const CHECK_INTERVAL: Duration = Duration::from_millis(300);

/// Trying a refused config again starts its new servers again, for the policy's tests.
const REFUSED_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// How long the tests wait for a server's tools after a start.
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);

fn contents(files: &[PathBuf]) -> Vec<Option<Vec<u8>>> {
    files.iter().map(|file| std::fs::read(file).ok()).collect()
}

/// The contents of a config's files before the node starts. Starting takes a while, and they may change meanwhile.
pub struct Loaded(Vec<PathBuf>, Vec<Option<Vec<u8>>>, String, Value);

impl Loaded {
    pub fn of(config: &Config) -> Self {
        Self(config.files.clone(), contents(&config.files), config.essence.clone(), config.outline.clone())
    }
}

/// Reloads on SIGHUP, and when one of the files changes. The signal handler is installed before this returns.
pub fn follow(
    node: Node,
    Loaded(mut files, mut loaded, mut in_force, outline): Loaded,
    load: impl Fn() -> Result<Config> + 'static,
) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let history = ConfigHistory::start(node.runtime.clone(), files.first());
    history.applied(outline);
    actix_web::rt::spawn(report_failing_tests(node.clone()));
    actix_web::rt::spawn(async move {
        let (mut last_seen, mut failure, mut retry_at) = (loaded.clone(), None, Instant::now());
        while !node.runtime.node().stopping().is_cancelled() {
            let is_asked = tokio::time::timeout(CHECK_INTERVAL, hangup.recv()).await.is_ok();
            let now = contents(&files);
            // A file that is being written may be empty or cut short for a moment, and still parse.
            let is_steady = std::mem::replace(&mut last_seen, now.clone()) == now;
            let has_changed = is_asked || now != loaded;
            // A failure is tried again, since its cause may be the database or a file that is not followed yet.
            if !(is_asked || (is_steady && (has_changed || (failure.is_some() && Instant::now() >= retry_at)))) {
                continue;
            }
            loaded = now;
            let reloading = async {
                let config = refuse_emptied(&files, &loaded).and_then(|()| load())?;
                let (read, essence) = (config.files.clone(), config.essence.clone());
                if is_asked || failure.is_some() || essence != in_force || read != files {
                    let outline = config.outline.clone();
                    apply(&node, config).await?;
                    history.applied(outline);
                    in_force = essence;
                }
                anyhow::Ok(read)
            };
            match reloading.await {
                Ok(read) => {
                    failure = None;
                    // A newly followed file may have changed since it was read, so it is read once more.
                    if read != files {
                        (loaded, files) = (Vec::new(), read);
                    }
                }
                Err(error) => {
                    let was_refused = matches!(error.downcast_ref(), Some(sentinel_actors::Error::Invalid(_)));
                    retry_at = Instant::now() + if was_refused { REFUSED_RETRY_INTERVAL } else { Duration::ZERO };
                    let error = format!("{error:#}");
                    if failure.replace(error.clone()).is_none_or(|earlier| has_changed || earlier != error) {
                        log::error!("the config was not reloaded, and the old one stays in force: {error}");
                        history.refused(error.clone());
                        node.runtime.config().report_failure(error);
                    }
                }
            }
        }
    });
    Ok(())
}

/// At a start there is no older policy to keep, so a failing test is only reported.
async fn report_failing_tests(node: Node) {
    for problem in node.runtime.policy().test(LISTING_TIMEOUT).await.iter().filter_map(TestResult::problem) {
        log::error!("the policy is in force although a test of it fails: {problem}");
    }
}

/// A config that appears later is not loaded automatically, since a tool may have written it.
pub async fn warn_of_late_config() {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if let Some(path) = locate(None, Search::Everywhere) {
            return log::warn!(
                "{} is not in use, since Sentinel started without it; restart to use it",
                path.display()
            );
        }
    }
}

/// A failed save or script leaves an empty config, which would stop every server and drop every key.
fn refuse_emptied(files: &[PathBuf], contents: &[Option<Vec<u8>>]) -> Result<()> {
    match (files.first(), contents.first()) {
        (Some(file), Some(Some(bytes))) if bytes.is_empty() => bail!("{} is empty", file.display()),
        _ => Ok(()),
    }
}

async fn apply(node: &Node, Config { setup, settings, files, .. }: Config) -> Result<()> {
    node.runtime.config().apply(setup).await?;
    node.settings.store(Arc::new(settings));
    log::info!("{}", if files.is_empty() { "there is no config file to reload" } else { "reloaded the config" });
    Ok(())
}
