//! Where the cluster file and the store are, and who is at the keyboard.

use crate::arguments::Common;
use crate::exit::{Outcome, Trouble};
use crate::output;
use convoke_runtime::Site;
use convoke_spec::{Cluster, Options};
use convoke_store::{Address, Store};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::sync::OnceCell;

pub(crate) const CALLER: &str = convoke_spec::LOCAL;

pub(crate) struct Place {
    pub(crate) file: PathBuf,
    pub(crate) is_named: bool,
    pub(crate) json: bool,
    pub(crate) person: String,
    pub(crate) server: Option<String>,
    /// The flags that lead back here, for commands that we suggest.
    flags: String,
    pub(crate) address: Address,
    store: OnceCell<Store>,
}

impl Place {
    pub(crate) fn new(Common { file, store, json, by, server }: Common) -> Place {
        let store = store.filter(|store| !store.is_empty()).map(PathBuf::from);
        let file_flag = flag("-f", file.as_deref());
        let is_named = file.is_some();
        let file = convoke_spec::locate(file.as_deref().unwrap_or(Path::new(".")));
        let file = file.strip_prefix(".").unwrap_or(&file).to_owned();
        let address = Address::new(store.as_deref(), &file);
        let store_flag = match &address.url {
            Some(url) if std::env::var("CONVOKE_STORE").is_ok_and(|set| set.trim() == url) => String::new(),
            // It is shown without its password and its options.
            Some(_) => flag("--store", address.shown().ok()),
            None => flag("--store", store.as_deref()),
        };
        let flags = [file_flag, store_flag, flag("--server", server.as_ref())].concat();
        let login = || ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        Place {
            address,
            person: by.or_else(login).filter(|name| !name.trim().is_empty()).unwrap_or_else(|| CALLER.into()),
            store: OnceCell::new(),
            file,
            is_named,
            json,
            flags,
            server,
        }
    }

    pub(crate) fn cluster(&self, model: Option<String>) -> Outcome<Cluster> {
        self.cluster_with(&Options { model, ..Options::default() })
    }

    /// A file that was named must exist, even for a command that can do without one.
    pub(crate) fn cluster_with(&self, options: &Options) -> Outcome<Cluster> {
        if self.is_misnamed() {
            return Cluster::load(&self.file, &Options::default()).map_err(Trouble::File);
        }
        Cluster::load(&self.file, options).map_err(Trouble::File)
    }

    /// `-f` names a file that is not there. A folder may be named without having one.
    fn is_misnamed(&self) -> bool {
        let is_folder =
            self.file.parent().is_some_and(|folder| self.file.ends_with("cluster.yaml") && folder.is_dir());
        self.is_named && !self.file.exists() && !is_folder
    }

    /// For a command that would otherwise change something of every cluster in the store.
    pub(crate) async fn store_of_one_cluster(&self) -> Outcome<Store> {
        Ok(self.store().await?.for_one_cluster().await?)
    }

    /// A store's folder is made only beside a cluster file, or for one.
    pub(crate) fn store_folder(&self) -> Outcome<&Path> {
        let folder = &self.address.folder;
        if self.address.url.is_some() {
            return self.address.shown().map(|_| folder.as_path()).map_err(Trouble::usage);
        }
        if !Store::exists(folder) && !self.file.exists() {
            let (folder, file) = (folder.display(), self.file.display());
            return Err(Trouble::usage(format!(
                "there is no store in {folder}, and no {file}. Name the cluster with `-f`, or the store \
                 with `--store`"
            )));
        }
        // A cluster on a read-only disk can still be checked. Whoever needs to write there will report it.
        drop(Store::make_folder(folder));
        Ok(folder)
    }

    pub(crate) fn existing_store(&self) -> Option<PathBuf> {
        Some(self.address.folder.clone()).filter(|folder| folder.exists())
    }

    /// For starting servers. It opens only a store that holds their logins.
    pub(crate) async fn site(&self) -> Outcome<Site> {
        Ok(if self.address.url.is_some() {
            Site::of(self.store().await?)
        } else {
            Site::at(self.store_folder()?)
        })
    }

    pub(crate) async fn store(&self) -> Outcome<&Store> {
        let open = async || {
            self.store_folder()?;
            if self.is_misnamed() {
                return Err(Trouble::usage(format!("there is no {}", self.file.display())));
            }
            let lease = std::env::var("CONVOKE_LEASE")
                .ok()
                .map(|text| convoke_spec::parse_duration(&text))
                .transpose();
            let lease = lease.map_err(|why| Trouble::usage(format!("CONVOKE_LEASE: {why}")))?;
            let lease = lease.map(|lease| {
                Duration::from(lease).clamp(Duration::from_millis(100), Duration::from_secs(86_400))
            });
            Ok(convoke_runtime::open_store(Address { lease, ..self.address.clone() }, &self.file).await?)
        };
        self.store.get_or_try_init(open).await
    }

    /// Says which unfinished runs in the store this command leaves alone.
    pub(crate) async fn note_other_clusters(&self) -> Outcome<()> {
        for (cluster, runs) in self.store().await?.other_clusters().await? {
            output::note(&format!(
                "The cluster `{cluster}` has {} in this store. Name its file with `-f`, or if that file has become \
                 this one, run: {}",
                output::counted(runs as usize, "unfinished run"),
                self.suggest(&format!("store adopt {}", quoted(&cluster)))
            ));
        }
        Ok(())
    }

    /// A command that a person can paste.
    pub(crate) fn suggest(&self, command: &str) -> String {
        format!("convoke {command}{}", self.flags)
    }

    pub(crate) async fn close(&self) {
        if let Some(store) = self.store.get() {
            store.close().await;
        }
    }
}

/// ` NAME VALUE`, quoted for a shell, or nothing.
pub(crate) fn flag(name: &str, value: Option<impl AsRef<Path>>) -> String {
    let Some(value) = value.map(|value| value.as_ref().display().to_string()) else { return String::new() };
    format!(" {name} {}", quoted(&value))
}

fn quoted(value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_alphanumeric() || "/._-:@".contains(c));
    if is_plain { value.into() } else { format!("'{}'", value.replace('\'', r"'\''")) }
}
