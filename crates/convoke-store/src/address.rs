//! Where a store is: in a folder, or at a PostgreSQL URL.

use crate::db::Server;
use crate::db::url::looks_like_postgres;
use crate::{Result, Store};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Where a store is, with the settings for opening it.
#[derive(Clone, Default)]
pub struct Address {
    /// With SQLite, this holds the journal. With PostgreSQL, it holds only the key and the first token.
    pub folder: PathBuf,
    /// The PostgreSQL URL, or `None` for SQLite.
    pub url: Option<String>,
    /// With PostgreSQL, the secret that the sealing key is derived from, in place of the folder's key file.
    pub key: Option<String>,
    /// If this process freezes for longer than this, others may take its runs.
    pub lease: Option<Duration>,
}

impl Address {
    /// `store` is a folder or a PostgreSQL URL. If it is a URL or is not given, the folder is `.convoke` next to
    /// the cluster file.
    pub fn new(store: Option<&Path>, cluster_file: &Path) -> Address {
        let url = store.and_then(as_url);
        let folder = match store {
            Some(folder) if url.is_none() => folder.to_owned(),
            _ => cluster_file.with_file_name(".convoke"),
        };
        let key = std::env::var("CONVOKE_STORE_KEY").ok().filter(|key| !key.is_empty());
        Address { folder, url, key, lease: None }
    }

    /// The address as it may be printed: the folder, or the URL without its password.
    pub fn redacted(&self) -> Result<String> {
        match self.server()? {
            Some(server) => Ok(server.to_string()),
            None => Ok(self.folder.display().to_string()),
        }
    }

    pub(crate) fn server(&self) -> Result<Option<Server>> {
        self.url.as_deref().map(Server::at).transpose()
    }
}

/// A folder that already holds a store is never taken for a URL, whatever its name.
fn as_url(store: &Path) -> Option<String> {
    if Store::exists(store) {
        return None;
    }
    let text = store.to_str()?.trim();
    looks_like_postgres(text).then(|| text.to_owned())
}
