//! Keys, and whom they belong to.

use ring::digest::{SHA256, digest};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use sentinel_actors::{Principal, Timestamp};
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
    /// Signs the console's keys. It follows from the admin key, so they work on every replica and end with that key.
    signer: Option<hmac::Key>,
}

impl Access {
    pub fn new(admin_key: &SecretString, named: Option<Vec<(KeyHash, Principal)>>, is_open: bool) -> Self {
        let admits_local = named.is_none();
        let admin = (KeyHash::of(admin_key.expose_secret()), Principal::root());
        Self {
            keys: named.into_iter().flatten().chain([admin]).collect(),
            is_open,
            admits_local,
            signer: Some(hmac::Key::new(hmac::HMAC_SHA256, admin_key.expose_secret().as_bytes())),
        }
    }

    /// A key that stands in for the admin key until then.
    pub fn console_key(&self, until_millis: i64) -> Option<String> {
        let until = format!("{until_millis:016x}");
        let signature = hmac::sign(self.signer.as_ref()?, format!("console until {until}").as_bytes());
        Some(format!("{KEY_PREFIX}{until}{}", hex::encode(&signature.as_ref()[..24])))
    }

    fn is_console_key(&self, key: &str) -> bool {
        let until = key.strip_prefix(KEY_PREFIX).and_then(|rest| i64::from_str_radix(rest.get(..16)?, 16).ok());
        let expected = until.and_then(|until| self.console_key(until));
        expected.is_some_and(|expected| KeyHash::of(&expected).matches(&KeyHash::of(key)))
            && until > Some(Timestamp::now().millis())
    }

    pub fn holder_of(&self, key: &str) -> Option<Caller> {
        let presented = KeyHash::of(key.trim());
        // Every key is compared, so that the time taken does not tell which matched.
        let holder = self
            .keys
            .iter()
            .fold(None, |found, (hash, principal)| if hash.matches(&presented) { Some(principal) } else { found });
        holder
            .cloned()
            .or_else(|| (self.is_open || self.is_console_key(key.trim())).then(Principal::root))
            .map(Caller::from)
    }

    /// Who a caller on this machine is without a key.
    pub fn keyless_local(&self) -> Option<Caller> {
        if self.is_open { Some(Principal::root().into()) } else { self.admits_local.then(Caller::local) }
    }
}
