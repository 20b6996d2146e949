//! Hearing that another node has done something worth a look. PostgreSQL says so; on SQLite nodes look more often.

use std::time::Duration;

use diesel::QueryResult;
use tokio::sync::watch;

use super::connection::{Connection, Connector};

/// diesel can only be asked whether a notification has come. Asking sends nothing to the server.
const ASK_INTERVAL: Duration = Duration::from_millis(10);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const LOOK_ON_SQLITE: Duration = Duration::from_millis(200);
/// In case a notification is lost, as it is behind a pooler in transaction mode.
const LOOK_ON_POSTGRES: Duration = Duration::from_secs(1);

/// It is delivered when the transaction commits.
pub(super) fn announce(connection: &mut Connection) -> QueryResult<()> {
    match connection {
        Connection::Sqlite(_) => Ok(()),
        Connection::Postgres(_) => connection.run("NOTIFY sentinel"),
    }
}

#[derive(Clone)]
pub(crate) struct Wakeups(Option<watch::Receiver<()>>);

impl Wakeups {
    pub(super) fn listen(connector: Connector) -> Self {
        if connector.0.file().is_some() {
            return Self(None);
        }
        let (wake, woken) = watch::channel(());
        std::thread::spawn(move || {
            while !wake.is_closed() {
                if let Err(error) = relay(&connector, &wake) {
                    log::debug!("cannot listen for other nodes: {error}");
                }
                std::thread::sleep(RECONNECT_DELAY);
            }
        });
        Self(Some(woken))
    }

    /// Ready when it is time to look at the database again.
    pub async fn next(&mut self) {
        match &mut self.0 {
            Some(woken) => drop(tokio::time::timeout(LOOK_ON_POSTGRES, woken.changed()).await),
            None => tokio::time::sleep(LOOK_ON_SQLITE).await,
        }
    }
}

fn relay(connector: &Connector, wake: &watch::Sender<()>) -> crate::types::error::Result<()> {
    let mut connection = connector.open()?;
    connection.run("LISTEN sentinel")?;
    let Connection::Postgres(db) = &mut connection else { return Ok(()) };
    while !wake.is_closed() {
        if db.notifications_iter().try_fold(false, |_, notification| notification.map(|_| true))? {
            wake.send_replace(());
        }
        std::thread::sleep(ASK_INTERVAL);
    }
    Ok(())
}
