//! Keys, whom they belong to, and what each principal may do at present.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

use super::RoleMap;
use super::matchers::GROUP_PREFIX;
use crate::protocol::json;
use crate::types::error::Error;
use crate::types::principal::{Claims, OIDC_PREFIX, Principal, Role};
use crate::types::time::Timestamp;
use crate::util::FastMap;

/// Begins the keys that Sentinel makes, so that redaction and secret scanners recognize them.
pub const KEY_PREFIX: &str = "snt_";

/// The name of the agent on this machine that needs no key.
pub const LOCAL_AGENT: &str = "local";

#[derive(Clone, Copy)]
pub struct KeyHash(pub [u8; 32]);

impl KeyHash {
    pub fn of(secret: &str) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, secret.as_bytes()).as_ref());
        Self(hash)
    }

    /// Compares in constant time.
    pub fn matches(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

/// An entry of `[keys]`.
pub struct NamedKey {
    pub principal: Principal,
    pub groups: Vec<String>,
    /// There are two during a rotation, and none if its secret is in a variable that this process lacks. The principal's
    /// work still goes on then.
    pub hashes: Vec<KeyHash>,
    pub expires_at: Option<Timestamp>,
}

impl NamedKey {
    fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|at| at <= Timestamp::now())
    }
}

/// Tells whether a key is still what it was. It is only ever stored encrypted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct KeyVersion {
    settings: String,
    hashes: Vec<String>,
}

impl KeyVersion {
    /// A process that lacks the key's secret cannot tell whether that has changed.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.settings == other.settings
            && (self.hashes == other.hashes || self.hashes.is_empty() || other.hashes.is_empty())
    }
}

/// Why a principal's work may not go on.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Revoked {
    #[error("the key {0} is no longer in the config")]
    KeyRemoved(String),
    #[error("the key {0} has expired")]
    Expired(String),
    #[error("the config has [keys] or [auth.oidc], which ends keyless access for the agent local")]
    KeylessClosed,
    #[error("the key {0} now has the role {1}, which may not call tools")]
    RoleChanged(String, Role),
    #[error("{0} signed in with a token, and [auth.oidc] no longer gives it a role")]
    NoRole(String),
}

impl From<Revoked> for Error {
    fn from(revoked: Revoked) -> Self {
        Self::Forbidden(revoked.to_string())
    }
}

/// The default has no keys. It is for a program that embeds Sentinel and vouches for its own principals.
#[derive(Default)]
pub struct Access {
    keys: FastMap<String, NamedKey>,
    /// Whether a principal needs a key for its work to go on.
    checks_principals: bool,
    groups: FastMap<String, Vec<String>>,
    /// `SENTINEL_AUTH=none`.
    pub is_open: bool,
    /// The config has `[keys]`, or has had since this process started.
    requires_key: bool,
    /// Signs the console's keys. It is derived from the admin key, so they work on every replica and end with that key.
    signer: Option<hmac::Key>,
    /// Set if principals may sign in with tokens.
    roles: Option<RoleMap>,
}

impl Access {
    /// `named` is `None` for a config without `[keys]`.
    pub fn new(admin_key: &SecretString, named: Option<Vec<NamedKey>>, is_open: bool) -> Self {
        let requires_key = named.is_some();
        let admin = NamedKey {
            principal: Principal::root(),
            groups: Vec::new(),
            hashes: vec![KeyHash::of(admin_key.expose_secret())],
            expires_at: None,
        };
        let all: Vec<_> = named.into_iter().flatten().chain([admin]).collect();
        Self {
            groups: all.iter().map(|key| (key.principal.name().to_owned(), key.groups.clone())).collect(),
            keys: all.into_iter().map(|key| (key.principal.name().to_owned(), key)).collect(),
            checks_principals: !is_open,
            is_open,
            requires_key,
            signer: Some(hmac::Key::new(hmac::HMAC_SHA256, admin_key.expose_secret().as_bytes())),
            roles: None,
        }
    }

    #[must_use]
    pub fn with_tokens(self, roles: RoleMap) -> Self {
        Self { roles: Some(roles), requires_key: true, ..self }
    }

    pub(super) fn takes_tokens(&self) -> bool {
        self.roles.is_some()
    }

    /// Whether a pattern of `principals` or `approvers` may mean somebody who signs in with a token.
    pub(super) fn may_name_token(&self, pattern: &str) -> bool {
        self.takes_tokens() && [OIDC_PREFIX, GROUP_PREFIX, "*", "!"].iter().any(|start| pattern.starts_with(start))
    }

    /// The principal for a token that has been verified, if its claims give it a role.
    pub fn signed_in(&self, name: &str, claims: Arc<Claims>) -> Option<Principal> {
        Some(
            Principal::new(&format!("{OIDC_PREFIX}{name}"), self.roles.as_ref()?.role_of(&claims)?)
                .with_claims(Some(claims)),
        )
    }

    /// The same groups with no keys, for calls that are only asked about.
    pub(super) fn without_keys(&self) -> Self {
        Self { groups: self.groups.clone(), ..Self::default() }
    }

    /// The names of all who have a key.
    pub(super) fn principals(&self) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str)
    }

    pub(crate) fn groups_of<'a>(&'a self, principal: &'a Principal) -> &'a [String] {
        principal.claims().map_or_else(|| self.groups_of_key(principal.name()), |claims| &claims.groups)
    }

    pub(super) fn groups_of_key(&self, name: &str) -> &[String] {
        self.groups.get(name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn add_to_group(&mut self, principal: String, group: &str) {
        self.groups.entry(principal).or_default().push(group.into());
    }

    /// Whether it may approve now. A program that embeds Sentinel vouches for its own.
    pub(crate) fn is_approver(&self, principal: &Principal) -> bool {
        let name = principal.name();
        self.standing(&Principal::approver(name, principal.claims().cloned())).is_ok_and(|now| now.has(Role::Approver))
            && (name != LOCAL_AGENT || !self.checks_principals)
    }

    pub(crate) fn version_of(&self, name: &str) -> KeyVersion {
        let key = self.keys.get(name);
        let settings = key.map(|key| (key.principal.role(), key.expires_at));
        KeyVersion {
            settings: json::text(&(settings, self.groups_of_key(name))),
            hashes: key.iter().flat_map(|key| &key.hashes).map(|hash| hex::encode(hash.0)).collect(),
        }
    }

    /// When the next key expires.
    pub(super) fn next_expiry(&self) -> Option<Timestamp> {
        self.keys.values().filter(|key| !key.has_expired()).filter_map(|key| key.expires_at).min()
    }

    /// Deleting the last key is meant to take access away, so it must not open Sentinel to callers without one.
    pub(super) fn after(self, previous: &Self) -> Self {
        if previous.requires_key && !self.requires_key && !self.is_open {
            log::warn!(
                "the config no longer has [keys]. Keyless access stays closed until Sentinel restarts; \
                 keep an empty [keys] table to leave it closed after that"
            );
        }
        Self { requires_key: self.requires_key || previous.requires_key, ..self }
    }

    /// Makes a key that works as the admin key until the given time.
    pub fn console_key(&self, until_millis: i64) -> Option<String> {
        let until = format!("{until_millis:016x}");
        Some(format!("{KEY_PREFIX}{until}{:.48}", self.sign(&format!("console until {until}"))?))
    }

    fn is_console_key(&self, key: &str) -> bool {
        let until = key.strip_prefix(KEY_PREFIX).and_then(|rest| i64::from_str_radix(rest.get(..16)?, 16).ok());
        let expected = until.and_then(|until| self.console_key(until));
        expected.is_some_and(|expected| KeyHash::of(&expected).matches(&KeyHash::of(key)))
            && until > Some(Timestamp::now().millis())
    }

    fn key_with(&self, secret: &str) -> Option<&NamedKey> {
        let presented = KeyHash::of(secret.trim());
        // Every key is compared, so that the time taken does not tell which one matched.
        let all = self.keys.values().flat_map(|key| key.hashes.iter().map(move |hash| (hash, key)));
        all.fold(None, |found, (hash, key)| if hash.matches(&presented) { Some(key) } else { found })
    }

    pub fn holder_of(&self, key: &str) -> Option<Principal> {
        let holder = self.key_with(key).filter(|key| !key.has_expired()).map(|key| key.principal.clone());
        holder.or_else(|| (self.is_open || self.is_console_key(key.trim())).then(Principal::root))
    }

    pub fn has_expired(&self, key: &str) -> bool {
        self.key_with(key).is_some_and(NamedKey::has_expired)
    }

    /// The principal of a caller on this machine who has no key.
    pub fn keyless_local(&self) -> Option<Principal> {
        if self.is_open { Some(Principal::root()) } else { (!self.requires_key).then(|| Principal::agent(LOCAL_AGENT)) }
    }

    /// The principal as it stands now. Work that outlives its request asks this whenever it acts.
    pub(crate) fn standing(&self, principal: &Principal) -> Result<Principal, Revoked> {
        let name = principal.name();
        match self.keys.get(name) {
            _ if !self.checks_principals => Ok(principal.clone()),
            Some(key) if key.has_expired() => Err(Revoked::Expired(name.into())),
            // Work keeps the role that it began with, for as long as its key has at least that role.
            Some(key) if [principal.role(), Role::Admin].contains(&key.principal.role()) => Ok(principal.clone()),
            Some(key) => Ok(Principal::new(name, key.principal.role())),
            None if name.starts_with(OIDC_PREFIX) => {
                self.standing_by_claims(principal).ok_or_else(|| Revoked::NoRole(name.into()))
            }
            None if name != LOCAL_AGENT => Err(Revoked::KeyRemoved(name.into())),
            None if self.requires_key => Err(Revoked::KeylessClosed),
            None => Ok(principal.clone()),
        }
    }

    /// The issuer is not asked again, so the claims are those of the token that the work began with.
    fn standing_by_claims(&self, principal: &Principal) -> Option<Principal> {
        let roles = self.roles.as_ref()?;
        let now = principal.claims().map_or(Some(principal.role()), |claims| roles.role_of(claims))?;
        let role = if now == Role::Admin { principal.role() } else { now };
        Some(Principal::new(principal.name(), role).with_claims(principal.claims().cloned()))
    }

    /// Signs a text for the console's keys.
    pub fn sign(&self, text: &str) -> Option<String> {
        Some(hex::encode(hmac::sign(self.signer.as_ref()?, text.as_bytes())))
    }

    pub(crate) fn may_call(&self, principal: &Principal) -> Result<(), Revoked> {
        let now = self.standing(principal)?;
        if now.has(Role::Agent) { Ok(()) } else { Err(Revoked::RoleChanged(now.name().into(), now.role())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_keys(keys: &[(&str, Role)]) -> Access {
        let key = |(name, role): &(&str, Role)| NamedKey {
            principal: Principal::new(name, *role),
            groups: Vec::new(),
            hashes: Vec::new(),
            expires_at: None,
        };
        Access::new(&"secret".into(), Some(keys.iter().map(key).collect()), false)
    }

    #[test]
    fn work_follows_its_key_down_and_never_up() {
        let access = with_keys(&[("demoted", Role::Agent), ("promoted", Role::Admin), ("moved", Role::Approver)]);
        assert_eq!(access.standing(&Principal::new("demoted", Role::Admin)), Ok(Principal::agent("demoted")));
        assert_eq!(access.standing(&Principal::agent("promoted")), Ok(Principal::agent("promoted")));
        assert!(matches!(access.may_call(&Principal::agent("moved")), Err(Revoked::RoleChanged(..))));
        assert!(matches!(access.may_call(&Principal::agent("gone")), Err(Revoked::KeyRemoved(_))));
        assert_eq!(access.may_call(&Principal::agent(LOCAL_AGENT)), Err(Revoked::KeylessClosed));
        assert_eq!(access.may_call(&Principal::root()), Ok(()));
    }

    #[test]
    fn keyless_access_does_not_reopen() {
        let keyless = || Access::new(&"secret".into(), None, false);
        assert!(keyless().after(&Access::default()).keyless_local().is_some());
        assert!(keyless().after(&keyless().after(&with_keys(&[]))).keyless_local().is_none());
    }
}
