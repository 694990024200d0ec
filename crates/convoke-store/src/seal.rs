//! Encrypts what must be kept but not be readable: webhooks' credentials and logins in the store, and tokens
//! in cookies.

use crate::{Address, Error, Result, Store};
use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use tempfile::NamedTempFile;

/// A shorter `CONVOKE_STORE_KEY` could be guessed.
const KEY_CHARS: usize = 32;

pub struct Seal {
    key: RandomizedNonceKey,
    /// It tells keys apart, and gives nothing away.
    pub(crate) name: String,
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system gives random bytes");
    bytes
}

/// A synced file in `folder` that only this user can read, ready to be given its name.
pub fn private_file(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn read_or_make(folder: &Path, path: &Path) -> io::Result<Vec<u8>> {
    if !path.exists()
        && let Err(failed) = private_file(folder, &random::<32>())?.persist_noclobber(path)
        && failed.error.kind() != ErrorKind::AlreadyExists
    {
        return Err(failed.error);
    }
    std::fs::read(path)
}

impl Store {
    pub fn seal(&self) -> Result<Seal> {
        Seal::of(&self.inner.address)
    }
}

impl Seal {
    /// The key is never in the database, so a copy of that alone gives nothing away.
    pub(crate) fn of(address: &Address) -> Result<Seal> {
        let path = address.folder.join("key");
        let key = match address.key.as_deref().map(str::trim).filter(|_| address.url.is_some()) {
            Some(text) if text.chars().count() < KEY_CHARS => {
                return Err(Error::Refused(format!(
                    "CONVOKE_STORE_KEY needs at least {KEY_CHARS} characters. `openssl rand -hex 32` \
                     makes one"
                )));
            }
            Some(text) => digest(&SHA256, text.as_bytes()).as_ref().to_vec(),
            None => {
                Store::make_folder(&address.folder)?;
                read_or_make(&address.folder, &path)
                    .map_err(|error| Error::Refused(format!("cannot use {}: {error}", path.display())))?
            }
        };
        let damaged = |_| {
            let path = path.display();
            Error::Refused(format!(
                "{path} is damaged. Restore it, or delete it and lose the A2A webhooks that are set"
            ))
        };
        let name = convoke_core::digest(&key)[..16].into();
        Ok(Seal { key: RandomizedNonceKey::new(&AES_256_GCM, &key).map_err(damaged)?, name })
    }

    /// It opens only for the same `purpose`.
    pub fn seal(&self, purpose: &str, mut bytes: Vec<u8>) -> Vec<u8> {
        let nonce = self
            .key
            .seal_in_place_append_tag(Aad::from(purpose), &mut bytes)
            .expect("it is far below the cipher's limit");
        [nonce.as_ref().as_slice(), &bytes].concat()
    }

    pub fn unseal(&self, purpose: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk::<NONCE_LEN>()?;
        self.key
            .open_in_place(Nonce::from(nonce), Aad::from(purpose), &mut rest.to_vec())
            .ok()
            .map(|bytes| bytes.to_vec())
    }
}
