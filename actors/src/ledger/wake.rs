//! Wakes this node when another node may have changed the database. PostgreSQL sends notifications. SQLite has none, so
//! nodes poll it more often.

use std::time::Duration;

use diesel::QueryResult;
use tokio::sync::watch;

use super::connection::{Connection, Connector};

/// diesel cannot block on a notification, so it is checked at this interval. A check sends nothing to the server.
const NOTIFICATION_CHECK_INTERVAL: Duration = Duration::from_millis(10);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const SQLITE_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// PostgreSQL is polled too, because notifications can be lost, for example behind a pooler in transaction mode.
const POSTGRES_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Notifies the other nodes. The notification is delivered when the transaction commits.
pub(super) fn notify_peers(connection: &mut Connection) -> QueryResult<()> {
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

    /// Waits until it is time to check the database again.
    pub async fn next(&mut self) {
        match &mut self.0 {
            Some(woken) => drop(tokio::time::timeout(POSTGRES_POLL_INTERVAL, woken.changed()).await),
            None => tokio::time::sleep(SQLITE_POLL_INTERVAL).await,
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
        std::thread::sleep(NOTIFICATION_CHECK_INTERVAL);
    }
    Ok(())
}
