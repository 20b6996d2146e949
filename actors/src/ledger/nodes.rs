//! Nodes and their leases. The database is the only coordinator.

use diesel::prelude::*;

use super::connection::{Connector, Database, on};
use super::membership::{LEASE_DURATION, NO_LEASE, is_live};
use super::meta::get_meta;
use super::schema::nodes;
use super::{Durability, Ledger, Tx, calls};
use crate::types::error::Result;
use crate::types::ids::NodeId;
use crate::types::time::Timestamp;

/// Whether the lease stayed valid since its previous renewal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Renewal {
    Continuous,
    Lapsed,
}

/// Another node that has neither left nor been declared dead.
pub(crate) struct Peer {
    pub id: NodeId,

    pub lapsed: bool,
    lease_until: i64,
}

impl Ledger {
    pub async fn renew_lease(&self) -> Result<Renewal> {
        self.write(Durability::Committed, |tx| {
            let (own_row, now) = (nodes::table.find(tx.node().0), tx.connection.now()?);
            let until: i64 = on!(tx.connection, |db| own_row.select(nodes::lease_until).first(db))?;
            on!(tx.connection, |db| diesel::update(own_row)
                .set(nodes::lease_until.eq((now + LEASE_DURATION).0))
                .execute(db))?;
            let lapsed = std::mem::take(&mut tx.membership.rejoined) || Timestamp(until) < now;
            Ok(if lapsed { Renewal::Lapsed } else { Renewal::Continuous })
        })
        .await
    }

    pub async fn release_lease(&self) -> Result<()> {
        self.write(Durability::Committed, |tx| {
            let own_row = nodes::table.find(tx.node().0);
            on!(tx.connection, |db| diesel::update(own_row).set(nodes::lease_until.eq(NO_LEASE)).execute(db))?;
            abandon_work(tx, tx.node(), "Sentinel was stopped").map(drop)
        })
        .await
    }

    /// Stores the URL that this node serves, so that the command line can find it.
    pub async fn advertise(&self, url: String) -> Result<()> {
        self.write(Durability::Committed, move |tx| {
            let own_row = nodes::table.find(tx.node().0);
            on!(tx.connection, |db| diesel::update(own_row).set(nodes::url.eq(&url)).execute(db)).map(drop)
        })
        .await
    }

    /// Returns the URL of the newest live `serve` process, which may be this node.
    pub async fn server_url(&self) -> Result<Option<String>> {
        let query =
            nodes::table.filter(is_live()).filter(nodes::url.is_not_null()).order(nodes::id.desc()).select(nodes::url);
        Ok(self.read(move |connection| on!(connection, |db| query.first(db)).optional()).await?.flatten())
    }

    pub async fn peers(&self) -> Result<Vec<Peer>> {
        let own = self.node();
        self.read(move |connection| {
            let now = connection.now()?;
            let others = nodes::table.filter(is_live()).filter(nodes::id.ne(own.0)).order(nodes::id.desc());
            let rows: Vec<(i64, i64)> = on!(connection, |db| others.select((nodes::id, nodes::lease_until)).load(db))?;
            let peer = |(id, lease_until)| Peer { id: NodeId(id), lapsed: Timestamp(lease_until) < now, lease_until };
            Ok(rows.into_iter().map(peer).collect())
        })
        .await
    }

    /// Declares a node dead, and returns the number of calls that it left running. Returns `None` if its lease has
    /// changed since `peer` was read.
    pub async fn declare_dead(&self, peer: &Peer) -> Result<Option<usize>> {
        let (node, seen) = (peer.id, peer.lease_until);
        self.write(Durability::Committed, move |tx| {
            let unchanged = nodes::table.find(node.0).filter(nodes::lease_until.eq(seen));
            let gone = (nodes::lease_until.eq(NO_LEASE), nodes::epoch.eq(nodes::epoch + 1));
            match on!(tx.connection, |db| diesel::update(unchanged).set(gone).execute(db))? {
                0 => Ok(None),
                _ => abandon_work(tx, node, "The Sentinel node that sent it stopped responding").map(Some),
            }
        })
        .await
    }
}

fn abandon_work(tx: &mut Tx, node: NodeId, cause: &str) -> QueryResult<usize> {
    tx.notifies_peers = true;
    calls::mark_running_unknown(
        tx,
        node,
        &format!("{cause} while the call was running. It may have run, so it was not sent again"),
    )
}

/// A node's number, and its signed announcement.
type ServingNode = (i64, Option<String>);

/// The database's id, and each `serve` whose lease holds, newest first. It writes nothing and needs no key. It blocks.
pub(crate) fn serving_nodes(database: Database) -> Option<(String, Vec<ServingNode>)> {
    if database.file().is_some_and(|file| !file.exists()) {
        return None;
    }
    let mut connection = Connector(database).open().ok()?;
    let id = get_meta(&mut connection, "id").ok()?;
    let live = nodes::table.filter(is_live()).filter(nodes::lease_until.ge(connection.now().ok()?.0));
    let newest = live.filter(nodes::url.is_not_null()).order(nodes::id.desc()).select((nodes::id, nodes::url));
    Some((id, on!(&mut connection, |db| newest.load(db)).ok()?))
}
