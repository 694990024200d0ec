//! A cluster's store, and what its servers must know of it.

use convoke_mcp::{Servers, Surroundings, Vault};
use convoke_spec::Cluster;
use convoke_store::{Address, Logins, Store};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Site {
    folder: PathBuf,
    logins: Option<Logins>,
}

impl Site {
    pub fn of(store: &Store) -> Site {
        Site { folder: store.folder().into(), logins: store.logins() }
    }

    /// For a store that is not open.
    pub fn at(folder: &Path) -> Site {
        Site { folder: folder.into(), logins: None }
    }
}

/// Opens the store for the cluster in `file` or, if there is no such file, for all clusters. That handle can read and
/// decide, and there is nothing to run with it.
pub async fn open_store(address: Address, file: &Path) -> convoke_store::Result<Store> {
    let store = Store::open(address).await?;
    if !file.exists() {
        return Ok(store);
    }
    let store = store.for_cluster(file, convoke_spec::declared_name(file).as_deref()).await?;
    let is_in_doubt = store.has_runs_of_no_cluster().await? && convoke_spec::has_siblings(file);
    Ok(if is_in_doubt { store.beside_other_files() } else { store })
}

/// The cluster's servers, kept away from its store and its secrets.
pub fn servers(cluster: &Cluster, site: &Site) -> Servers {
    let surroundings = Surroundings {
        secrets: cluster.secrets.clone(),
        tokens: site.folder.join("tokens"),
        vault: site.logins.clone().map(|logins| Arc::new(Shared(logins)) as _),
        private: vec![site.folder.clone(), cluster.path.with_file_name(".env")],
        protected: vec![cluster.path.clone()],
    };
    Servers::new(&cluster.servers, surroundings)
}

struct Shared(Logins);

impl Vault for Shared {
    fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        self.0.read(name).map_err(io::Error::other)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.0.write(name, bytes).map_err(io::Error::other)
    }

    fn turn(&self, name: &str) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(self.0.turn(name).map_err(io::Error::other)?))
    }
}
