//! Puts changes of the config in history. It has a task of its own, so that a reload never waits for the database.

use std::path::PathBuf;
use std::time::Duration;

use sentinel_actors::{Error, Runtime};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::config::outline;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// While the database is down, this many reloads are kept. What a later one changed is recorded with the next.
const MAX_WAITING: usize = 64;

/// What a config said when it was put in force, or why it was refused.
type Reload = Result<Value, String>;

pub struct ConfigHistory(mpsc::Sender<Reload>);

impl ConfigHistory {
    /// Without a config file, nothing is recorded.
    pub fn start(runtime: Runtime, file: Option<&PathBuf>) -> Self {
        let (sender, mut reloads) = mpsc::channel(MAX_WAITING);
        if let Some(file) = file.map(|file| std::path::absolute(file).unwrap_or(file.clone()).display().to_string()) {
            actix_web::rt::spawn(async move {
                while let Some(reload) = reloads.recv().await {
                    while record(&runtime, &file, &reload).await.is_err() {
                        tokio::time::sleep(RETRY_DELAY).await;
                    }
                }
            });
        }
        Self(sender)
    }

    pub fn applied(&self, outline: Value) {
        let _ = self.0.try_send(Ok(outline));
    }

    pub fn refused(&self, why: String) {
        let _ = self.0.try_send(Err(why));
    }
}

/// A config is compared with the last one in the ledger, so a change that was made while Sentinel was stopped is recorded
/// too, and replicas that reload one after another record it once.
async fn record(runtime: &Runtime, file: &str, reload: &Reload) -> Result<(), Error> {
    let new = match reload {
        Ok(outline) => outline,
        Err(why) => return runtime.config().record_refused(file, why).await,
    };
    let changes = match runtime.config().last_applied(file).await {
        Ok(Some(old)) if old == *new => return Ok(()),
        Ok(old) => old.map(|old| outline::changes(&old, new)).unwrap_or_default(),
        Err(_) => vec!["what changed is not known, since the config before could not be read from the ledger".into()],
    };
    runtime.config().record_applied(file, new, &changes).await
}
