//! The secret key, and the encryption and signing keys derived from it.

use std::fmt;
use std::str::FromStr;

use chacha20poly1305::aead::{Aead, AeadInOut, KeyInit, Payload};
use chacha20poly1305::{Tag, XChaCha20Poly1305, XNonce};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::protocol::json;
use crate::types::error::{Error, Result};
use crate::util::random::random;

/// The 256-bit key that encrypts the values that the ledger stores for later use, and signs its history.
#[derive(Clone)]
pub struct SecretKey([u8; 32]);

impl SecretKey {
    /// A new random key.
    pub fn generate() -> Self {
        Self(random())
    }
}

impl FromStr for SecretKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut key = [0; 32];
        hex::decode_to_slice(text.trim(), &mut key)
            .map_err(|_| Error::Invalid("a secret key is 64 hex digits; `openssl rand -hex 32` makes one".into()))?;
        Ok(Self(key))
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("SecretKey(…)")
    }
}

const SEAL_VERSION: u8 = 1;
const NONCE_BYTES: usize = 24;
/// The version and the nonce, which differ for every sealed value.
pub(super) const SEAL_HEAD_BYTES: usize = 1 + NONCE_BYTES;

pub(crate) struct Keyring {
    cipher: XChaCha20Poly1305,
    signing: [u8; 32],
}

impl Keyring {
    pub fn new(key: &SecretKey) -> Self {
        let sealing = blake3::derive_key("sentinel v1 sealing", &key.0);
        Self {
            cipher: XChaCha20Poly1305::new(&sealing.into()),
            signing: blake3::derive_key("sentinel v1 signing", &key.0),
        }
    }

    /// Returns a keyed hash of `parts`. Comparing two such hashes takes constant time.
    pub fn sign(&self, purpose: &str, parts: &[&[u8]]) -> blake3::Hash {
        self.hash(purpose, parts.iter().copied())
    }

    /// Returns the first 128 bits of [`Keyring::sign`] in hex, for equality lookups that must not reveal their input.
    pub fn digest(&self, purpose: &str, parts: &[&str]) -> String {
        self.hash(purpose, parts.iter().map(|part| part.as_bytes())).to_hex()[..32].into()
    }

    fn hash<'a>(&self, purpose: &'a str, parts: impl Iterator<Item = &'a [u8]>) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new_keyed(&self.signing);
        for part in std::iter::once(purpose.as_bytes()).chain(parts) {
            hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
        }
        hasher.finalize()
    }

    /// Encrypts a value. It can be decrypted only with the same `label`.
    pub fn seal(&self, label: &str, value: &impl Serialize) -> Vec<u8> {
        let nonce = random::<NONCE_BYTES>();
        let mut sealed = Vec::with_capacity(SEAL_HEAD_BYTES + json::size(value) + size_of::<Tag>());
        sealed.push(SEAL_VERSION);
        sealed.extend(nonce);
        serde_json::to_writer(&mut sealed, value).expect("our own types serialize, and a Vec takes any write");
        let plain = &mut sealed[SEAL_HEAD_BYTES..];
        let tag = self.cipher.encrypt_inout_detached(&nonce.into(), label.as_bytes(), plain.into());
        sealed.extend(tag.expect("messages are far below the cipher's limit"));
        sealed
    }

    pub fn open<T: DeserializeOwned>(&self, label: &str, sealed: &[u8]) -> Result<T> {
        let open = || {
            let (nonce, cipher) = sealed.strip_prefix(&[SEAL_VERSION])?.split_first_chunk::<NONCE_BYTES>()?;
            let payload = Payload { msg: cipher, aad: label.as_bytes() };
            serde_json::from_slice(&self.cipher.decrypt(&XNonce::from(*nonce), payload).ok()?).ok()
        };
        open().ok_or_else(|| Error::Ledger(format!("the encrypted record {label} was altered and cannot be opened")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_with_its_key_and_label() {
        let keys = Keyring::new(&SecretKey::generate());
        let sealed = keys.seal("a", &"hunter2");
        assert_eq!(keys.open::<String>("a", &sealed).unwrap(), "hunter2");
        assert!(keys.open::<String>("b", &sealed).is_err());
        assert!(Keyring::new(&SecretKey::generate()).open::<String>("a", &sealed).is_err());
    }

    #[test]
    fn moving_a_boundary_between_parts_changes_the_digest() {
        let keys = Keyring::new(&SecretKey::generate());
        assert_ne!(keys.digest("p", &["ab", "c"]), keys.digest("p", &["a", "bc"]));
    }
}
