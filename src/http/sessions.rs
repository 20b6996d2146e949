//! Legacy MCP sessions over HTTP.
//!
//! A session id is signed and encodes what the handshake negotiated, so any node can resume the session, even after a
//! restart. State that is kept in memory, such as subscriptions, expires.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sentinel_actors::internal::{FastMap, KeyHash, Lock};
use sentinel_actors::mcp::{Abilities, Client, Revision};
use sentinel_actors::{Principal, Runtime};

use crate::mcp::{Session, bare_client};

const MAX_SESSIONS: usize = 10_000;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Sessions(Lock<Table>);

#[derive(Default)]
struct Table {
    live: FastMap<String, (Arc<Session>, Instant)>,
    /// The ids ended by DELETE, in two generations so that the older can be dropped whole.
    ended: [HashSet<String>; 2],
    swept: Option<Instant>,
}

fn signed_id(runtime: &Runtime, principal: &Principal, claim: &str) -> String {
    format!("{claim}.{}", runtime.node().digest("session", &[principal.name(), claim]))
}

fn client_from_id(runtime: &Runtime, principal: &Principal, id: &str) -> Option<Client> {
    let (claim, _) = id.rsplit_once('.')?;
    let [revision, abilities, tasks, name] = claim.split('.').collect::<Vec<_>>()[..] else { return None };
    let client = bare_client(Revision::parse(revision)?, Abilities::from_bits(abilities.parse().ok()?), tasks == "1");
    KeyHash::of(&signed_id(runtime, principal, claim))
        .matches(&KeyHash::of(id))
        .then(|| Client { session: Some(name.into()), ..client })
}

impl Sessions {
    /// Registers a session and returns its id.
    pub fn add(&self, runtime: &Runtime, session: Arc<Session>) -> String {
        let client = session.client();
        let claim = format!(
            "{}.{}.{}.{}",
            client.revision.as_str(),
            client.abilities.to_bits(),
            u8::from(client.has_tasks()),
            client.session.as_deref().unwrap_or_default()
        );
        let id = signed_id(runtime, &session.principal, &claim);
        self.0.lock().insert(id.clone(), session);
        id
    }

    /// Finds a session, or restores it from its signed id. The id is not a credential: it works only for the principal
    /// who opened the session.
    pub fn find(&self, runtime: &Runtime, principal: &Principal, id: &str) -> Option<Arc<Session>> {
        let mut table = self.0.lock();
        if let Some((session, used)) = table.live.get_mut(id).filter(|(session, _)| session.principal == *principal) {
            *used = Instant::now();
            return Some(session.clone());
        }
        let client =
            client_from_id(runtime, principal, id).filter(|_| !table.ended.iter().any(|ended| ended.contains(id)))?;
        let session = Session::new(principal.clone(), client);
        table.insert(id.to_owned(), session.clone());
        Some(session)
    }

    /// Closes the sessions whose principal has lost its key or its role, which ends their subscriptions.
    pub fn close_revoked(&self, runtime: &Runtime) {
        let is_revoked = |session: &Session| !runtime.config().is_in_good_standing(&session.principal);
        self.0
            .lock()
            .live
            .extract_if(|_, (session, _)| is_revoked(session))
            .for_each(|(_, (session, _))| session.close());
    }

    pub fn end(&self, id: &str) {
        let mut table = self.0.lock();
        table.live.remove(id).inspect(|(session, _)| session.close());
        if table.ended[0].len() >= MAX_SESSIONS {
            table.ended[1] = std::mem::take(&mut table.ended[0]);
        }
        table.ended[0].insert(id.to_owned());
    }
}

impl Table {
    fn insert(&mut self, id: String, session: Arc<Session>) {
        if self.swept.is_none_or(|swept| swept.elapsed() > SWEEP_INTERVAL) {
            self.swept = Some(Instant::now());
            self.evict(|_, used| used.elapsed() >= IDLE_TIMEOUT);
        }
        if self.live.len() >= MAX_SESSIONS {
            self.make_room();
        }
        self.live.insert(id, (session, Instant::now()));
    }

    /// Evicts the less recently used half of the sessions of the principal that has the most.
    fn make_room(&mut self) {
        let mut uses: FastMap<Arc<str>, Vec<Instant>> = FastMap::default();
        self.live
            .values()
            .for_each(|(session, used)| uses.entry(session.principal.shared_name()).or_default().push(*used));
        let Some((name, mut uses)) = uses.into_iter().max_by_key(|(_, uses)| uses.len()) else { return };
        let middle = uses.len() / 2;
        let median = *uses.select_nth_unstable(middle).1;
        self.evict(|session, used| used <= median && session.principal.name() == &*name);
    }

    /// A session with an open request or stream is never evicted.
    fn evict(&mut self, is_chosen: impl Fn(&Session, Instant) -> bool) {
        self.live.retain(|_, (session, used)| Arc::strong_count(session) > 1 || !is_chosen(session, *used));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_principals_sessions_do_not_evict_anothers() {
        let session =
            |name| Session::new(Principal::agent(name), bare_client(Revision::V2025_06_18, Abilities::ALL, false));
        let mut table = Table::default();
        table.insert("quiet".into(), session("quiet"));
        (0..MAX_SESSIONS).for_each(|number| table.insert(number.to_string(), session("greedy")));
        assert!(table.live.len() < MAX_SESSIONS);
        assert!(table.live.contains_key("quiet") && !table.live.contains_key("0"));
    }
}
