//! Keys, and whom they belong to.

use ring::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};
use sentinel_actors::Principal;
use sentinel_schema::Caller;

/// Begins the keys that Sentinel makes, so that redaction and secret scanners know one when they see it.
pub const KEY_PREFIX: &str = "snt_";

#[derive(Clone, Copy)]
pub struct KeyHash(pub [u8; 32]);

impl KeyHash {
    pub fn of(secret: &str) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, secret.as_bytes()).as_ref());
        Self(hash)
    }

    /// Takes the same time wherever the two differ.
    pub fn matches(&self, other: &Self) -> bool {
        std::hint::black_box(self.0.iter().zip(other.0).fold(0, |difference, (one, other)| difference | (one ^ other)))
            == 0
    }
}

#[derive(Clone, Default)]
pub struct Access {
    keys: Vec<(KeyHash, Principal)>,
    /// `SENTINEL_AUTH=none`.
    pub is_open: bool,
    /// The config has no `[keys]`.
    admits_local: bool,
}

impl Access {
    pub fn new(admin_key: &SecretString, named: Option<Vec<(KeyHash, Principal)>>, is_open: bool) -> Self {
        let admits_local = named.is_none();
        let admin = (KeyHash::of(admin_key.expose_secret()), Principal::root());
        Self { keys: named.into_iter().flatten().chain([admin]).collect(), is_open, admits_local }
    }

    pub fn holder_of(&self, key: &str) -> Option<Caller> {
        let presented = KeyHash::of(key.trim());
        // Every key is compared, so that the time taken does not tell which matched.
        let holder = self
            .keys
            .iter()
            .fold(None, |found, (hash, principal)| if hash.matches(&presented) { Some(principal) } else { found });
        holder.cloned().or_else(|| self.is_open.then(Principal::root)).map(Caller::from)
    }

    /// Who a caller on this machine is without a key.
    pub fn keyless_local(&self) -> Option<Caller> {
        if self.is_open { Some(Principal::root().into()) } else { self.admits_local.then(Caller::local) }
    }
}
