//! Legacy MCP sessions over HTTP.
//!
//! A session's id is signed and says what its handshake settled, so any node can take the session up,
//! also after a restart. What is kept in memory, such as subscriptions, expires.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sentinel_actors::internal::Lock;
use sentinel_actors::json::Object;
use sentinel_actors::mcp::{Abilities, Client, Revision};
use sentinel_actors::{Principal, Runtime};

use crate::mcp::Session;

const MAX_SESSIONS: usize = 10_000;
const IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Sessions(Lock<Table>);

#[derive(Default)]
struct Table {
    live: HashMap<String, (Arc<Session>, Instant)>,
    /// The ids ended by DELETE, in two generations so that the older can be dropped whole.
    ended: [HashSet<String>; 2],
    swept: Option<Instant>,
}

fn signed(runtime: &Runtime, principal: &Principal, claim: &str) -> String {
    format!("{claim}.{}", runtime.digest("session", &[principal.name(), claim]))
}

fn read_id(runtime: &Runtime, principal: &Principal, id: &str) -> Option<Client> {
    let (claim, _) = id.rsplit_once('.')?;
    let [revision, abilities, tasks, name] = claim.split('.').collect::<Vec<_>>()[..] else { return None };
    let mut capabilities = Abilities::from_bits(abilities.parse().ok()?).to_capabilities();
    if tasks == "1" {
        capabilities.set("tasks", &Object::new());
    }
    let client = Client::new(Revision::parse(revision)?, Some(&capabilities.to_raw()), None);
    (signed(runtime, principal, claim) == id).then(|| Client { session: Some(name.into()), ..client })
}

impl Sessions {
    /// Gives the new session's id.
    pub fn add(&self, runtime: &Runtime, session: Arc<Session>) -> String {
        let client = session.client();
        let claim = format!(
            "{}.{}.{}.{}",
            client.revision.as_str(),
            client.abilities.to_bits(),
            u8::from(client.has_tasks()),
            client.session.as_deref().unwrap_or_default()
        );
        let id = signed(runtime, &session.principal, &claim);
        self.0.lock().insert(id.clone(), session);
        id
    }

    /// A session id is no credential: it works only for the principal who opened the session.
    pub fn find(&self, runtime: &Runtime, principal: &Principal, id: &str) -> Option<Arc<Session>> {
        let mut table = self.0.lock();
        if let Some((session, used)) = table.live.get_mut(id).filter(|(session, _)| session.principal == *principal) {
            *used = Instant::now();
            return Some(session.clone());
        }
        let client = read_id(runtime, principal, id).filter(|_| !table.ended.iter().any(|ended| ended.contains(id)))?;
        let session = Session::new(principal.clone(), client);
        table.insert(id.to_owned(), session.clone());
        Some(session)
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
        let is_full = self.live.len() >= MAX_SESSIONS;
        if is_full || self.swept.is_none_or(|swept| swept.elapsed() > SWEEP_INTERVAL) {
            self.swept = Some(Instant::now());
            // When full, the less recently used half goes. One with a request or a stream open always stays.
            let mut idle: Vec<_> = self.live.values().map(|(_, used)| used.elapsed()).collect();
            let limit =
                if is_full { IDLE_LIMIT.min(*idle.select_nth_unstable(MAX_SESSIONS / 2).1) } else { IDLE_LIMIT };
            self.live.retain(|_, (session, used)| used.elapsed() < limit || Arc::strong_count(session) > 1);
        }
        self.live.insert(id, (session, Instant::now()));
    }
}
