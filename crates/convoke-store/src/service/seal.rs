//! Encrypting secrets that must be stored: webhooks' credentials and logins in the database, and tokens in
//! cookies.

use crate::address::Address;
use crate::{Error, Result, Store};
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use tempfile::NamedTempFile;

/// A shorter `CONVOKE_STORE_KEY` could be guessed.
const MIN_KEY_CHARS: usize = 32;

/// The store's encryption key. To seal is to encrypt and authenticate, with AES-256-GCM.
pub struct SealingKey {
    key: RandomizedNonceKey,
    /// A hash that tells keys apart without revealing them.
    pub(crate) id: String,
}

/// Returns cryptographically secure random bytes.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    // aws-lc's generator would first spend tens of milliseconds on seeding itself.
    getrandom::fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

/// Writes and syncs a temporary file in `folder` that only this user can read. The caller gives it its name.
pub fn private_file(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// If two processes create the key at once, both read the one that was written first.
fn read_or_create_key(folder: &Path, path: &Path) -> io::Result<Vec<u8>> {
    if !path.exists()
        && let Err(failed) = private_file(folder, &random_bytes::<32>())?.persist_noclobber(path)
        && failed.error.kind() != ErrorKind::AlreadyExists
    {
        return Err(failed.error);
    }
    std::fs::read(path)
}

impl Store {
    /// Loads the key, and creates its file if that is missing.
    pub fn sealing_key(&self) -> Result<SealingKey> {
        SealingKey::load(&self.inner.address)
    }
}

impl SealingKey {
    /// The key is never in the database, so a copy of the database alone reveals no secrets.
    pub(crate) fn load(address: &Address) -> Result<SealingKey> {
        let path = address.folder.join("key");
        let secret = if address.url.is_some() { address.key.as_deref() } else { None };
        let key = match secret.map(str::trim) {
            Some(text) if text.chars().count() < MIN_KEY_CHARS => {
                return Err(Error::Refused(format!(
                    "CONVOKE_STORE_KEY needs at least {MIN_KEY_CHARS} characters. `openssl rand -hex 32` \
                     makes one"
                )));
            }
            Some(text) => digest(&SHA256, text.as_bytes()).as_ref().to_vec(),
            None => {
                Store::make_folder(&address.folder)?;
                read_or_create_key(&address.folder, &path)
                    .map_err(|error| Error::Refused(format!("cannot use {}: {error}", path.display())))?
            }
        };
        let damaged = |_| {
            let path = path.display();
            Error::Refused(format!(
                "{path} is damaged. Restore it, or delete it and lose the A2A webhooks that are set"
            ))
        };
        let id = convoke_core::digest(&key)[..16].into();
        Ok(SealingKey { key: RandomizedNonceKey::new(&AES_256_GCM, &key).map_err(damaged)?, id })
    }

    /// Encrypts the bytes. They can be decrypted only with the same `purpose`.
    pub fn seal(&self, purpose: &str, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce = self
            .key
            .seal_in_place_append_tag(Aad::from(purpose), &mut bytes)
            .expect("it is far below the cipher's limit");
        [nonce.as_ref().as_slice(), &bytes].concat()
    }

    /// Returns `None` if the key or the purpose differs, or if the bytes were altered.
    pub fn unseal(&self, purpose: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk::<NONCE_LEN>()?;
        self.key
            .open_in_place(Nonce::from(nonce), Aad::from(purpose), &mut rest.to_vec())
            .ok()
            .map(|bytes| bytes.to_vec())
    }
}
