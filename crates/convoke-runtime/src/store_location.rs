//! Opens a cluster's store, and tells the cluster's MCP servers where that store is.

use convoke_mcp::{ClientSettings, Servers, TokenStore};
use convoke_spec::Cluster;
use convoke_store::{Address, Logins, Store};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// What MCP servers need to know about the store: its folder, and where OAuth logins are saved.
pub struct StoreLocation {
    folder: PathBuf,
    /// The logins in a store that several machines share. Without it, they are files in `folder`.
    logins: Option<Logins>,
}

impl StoreLocation {
    /// The location of an open store.
    pub fn of(store: &Store) -> StoreLocation {
        StoreLocation { folder: store.folder().into(), logins: store.logins() }
    }

    /// The location of a store that is not open.
    pub fn at(folder: &Path) -> StoreLocation {
        StoreLocation { folder: folder.into(), logins: None }
    }

    /// The folder for this machine's copies of workspaces.
    pub fn workspaces(&self) -> PathBuf {
        let chosen = std::env::var_os("CONVOKE_WORKSPACES").filter(|folder| !folder.is_empty());
        chosen.map_or_else(|| self.folder.join("workspaces"), PathBuf::from)
    }

    /// These keep servers away from the store and from the cluster's secrets.
    pub fn client_settings(&self, cluster: &Cluster) -> ClientSettings {
        ClientSettings {
            secrets: cluster.secrets.clone(),
            data_folder: self.folder.clone(),
            token_folder: self.folder.join("tokens"),
            token_store: self.logins.clone().map(|logins| Arc::new(StoreVault { logins }) as _),
            private: self.private_paths(cluster),
            read_only: vec![cluster.path.clone()],
        }
    }

    /// What no tool may read: the store, the workspaces and the cluster's variables.
    pub(crate) fn private_paths(&self, cluster: &Cluster) -> Vec<PathBuf> {
        vec![self.folder.clone(), self.workspaces(), cluster.path.with_file_name(".env")]
    }
}

/// Opens the store for the cluster in `file`. If there is no such file, the handle covers all clusters: it can read
/// runs and decide inbox items, but there are no definitions to run anything with.
pub async fn open_store(address: Address, file: &Path) -> convoke_store::Result<Store> {
    let store = Store::open(address).await?;
    if !file.exists() {
        return Ok(store);
    }
    let store = store.for_cluster(file, convoke_spec::declared_name(file).as_deref()).await?;
    let file = std::path::absolute(file)?;
    Ok(store.with_sibling_check(move || convoke_spec::has_sibling_cluster_files(&file)))
}

/// Creates the clients for the cluster's MCP servers, without starting any.
pub fn mcp_servers(cluster: &Cluster, location: &StoreLocation) -> Servers {
    Servers::new(&cluster.servers, location.client_settings(cluster))
}

/// Lets the MCP client save its OAuth logins in the store.
struct StoreVault {
    logins: Logins,
}

impl TokenStore for StoreVault {
    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        self.logins.read(name).map_err(io::Error::other)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.logins.write(name, bytes).map_err(io::Error::other)
    }

    fn lock(&self, name: &str) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.logins.lock(name).map_err(io::Error::other)?))
    }
}
