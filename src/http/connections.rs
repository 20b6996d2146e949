//! Shares out the connections that the limit on open files allows, so that some are always left for a quiet caller and
//! for the servers.
//!
//! A connection is anonymous until one of its requests shows a key. Then it counts against that principal's quota.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;

use actix_web::dev::Extensions;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sentinel_actors::Principal;
use sentinel_actors::internal::{Claim, Lock, Quota, QuotaExceeded, QuotaLimits};
use tokio::net::TcpStream;

/// Children inherit the limit, and some are slow to start under a very large one.
const MAX_OPEN_FILES: u64 = 32_768;
const MAX_ANONYMOUS: usize = 2048;

/// A second handle on each anonymous connection, by which it can be closed. The oldest has the lowest number.
type Anonymous = Arc<Lock<(BTreeMap<u64, std::net::TcpStream>, u64)>>;

pub struct Connections {
    open_files: usize,
    anonymous: Anonymous,
    by_principal: Quota,
}

/// The state of one connection, which actix drops with it.
pub struct Connection {
    number: u64,
    anonymous: Anonymous,
    claim: OnceCell<Claim>,
}

impl Connections {
    /// Raises the soft limit on open files as far as is useful and allowed.
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile);
        let [soft, hard] = [limit.current, limit.maximum].map(|it| it.unwrap_or(u64::MAX).min(MAX_OPEN_FILES));
        let is_raised = soft < hard && setrlimit(Resource::Nofile, Rlimit { current: Some(hard), ..limit }).is_ok();
        let open_files = if is_raised { hard } else { soft } as usize;
        let limits = QuotaLimits { reserved: 16, per_principal: open_files / 4, total: open_files * 3 / 8 };
        Self { open_files, anonymous: Anonymous::default(), by_principal: Quota::new("open connections", limits) }
    }

    /// More than the quotas add up to, and few enough to leave files for the ledger and the servers.
    pub fn max_accepted(&self) -> usize {
        self.open_files * 5 / 8
    }

    /// Registers a new connection. If too many are anonymous, the oldest of them is closed.
    pub fn accepted(&self, stream: &TcpStream, data: &mut Extensions) {
        let (open, count) = &mut *self.anonymous.lock();
        *count += 1;
        open.extend(stream.as_fd().try_clone_to_owned().map(|handle| (*count, handle.into())));
        if open.len() > MAX_ANONYMOUS.min(self.open_files / 8) {
            open.pop_first().map(|(_, oldest)| oldest.shutdown(Shutdown::Both));
        }
        data.insert(Connection { number: *count, anonymous: self.anonymous.clone(), claim: OnceCell::new() });
    }

    /// Counts the connection for `principal`, unless it is counted already.
    pub fn identified(&self, connection: Option<&Connection>, principal: &Principal) -> Result<(), QuotaExceeded> {
        if let Some(connection) = connection.filter(|it| it.claim.get().is_none()) {
            let _ = connection.claim.set(self.by_principal.claim(principal.name(), 1)?);
            self.anonymous.lock().0.remove(&connection.number);
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.anonymous.lock().0.remove(&self.number);
    }
}
