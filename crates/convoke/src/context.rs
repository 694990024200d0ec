//! What every command works with: the cluster file, the store, the user's name and the output format.

use crate::arguments::GlobalOptions;
use crate::exit::{CommandError, CommandResult};
use crate::{output, unused_settings};
use convoke_runtime::StoreLocation;
use convoke_spec::{Cluster, LoadOptions};
use convoke_store::{Address, Store};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::sync::OnceCell;

/// The caller that owns the runs, memories and logins made from the command line.
pub(crate) const CALLER: &str = convoke_spec::LOCAL_CALLER;
const SHORTEST_LEASE: Duration = Duration::from_millis(100);
const LONGEST_LEASE: Duration = Duration::from_secs(86_400);

/// The global options of one invocation, resolved to paths and addresses. The store is opened on first use.
pub(crate) struct CommandContext {
    /// The path of the cluster file, which may not exist.
    pub(crate) file: PathBuf,
    /// Whether `--file` was given.
    pub(crate) file_was_given: bool,
    pub(crate) json: bool,
    /// The name to record with the user's decisions.
    pub(crate) user_name: String,
    /// The person given with `--user`.
    pub(crate) user: Option<String>,
    /// The URL given with `--server`.
    pub(crate) server: Option<String>,
    /// The flags that a suggested command needs in order to use the same cluster, store and server.
    location_flags: String,
    pub(crate) store_address: Address,
    store: OnceCell<Store>,
}

impl CommandContext {
    pub(crate) fn new(
        GlobalOptions { file, store, json, by, user, server }: GlobalOptions,
    ) -> CommandContext {
        let store = store.filter(|store| !store.is_empty()).map(PathBuf::from);
        let file_flag = shell_flag("-f", file.as_deref());
        let file_was_given = file.is_some();
        let file = convoke_spec::locate_cluster_file(file.as_deref().unwrap_or(Path::new(".")));
        let file = file.strip_prefix(".").unwrap_or(&file).to_owned();
        // With `--store` or `--server`, the user has said where the runs are.
        if server.is_none() && (store.is_none() || std::env::var_os("CONVOKE_STORE").is_some()) {
            unused_settings::warn_of_dotenv(&file);
        }
        let address = Address::new(store.as_deref(), &file);
        let store_flag = match &address.url {
            Some(url) if std::env::var("CONVOKE_STORE").is_ok_and(|set| set.trim() == url) => String::new(),
            // The URL is shown without its password and its options.
            Some(_) => shell_flag("--store", address.redacted().ok()),
            None => shell_flag("--store", store.as_deref()),
        };
        let location_flags = [
            file_flag,
            store_flag,
            shell_flag("--server", server.as_ref()),
            shell_flag("--user", user.as_ref()),
        ]
        .concat();
        let login = || ["USER", "LOGNAME", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        CommandContext {
            store_address: address,
            user_name: by
                .or_else(login)
                .filter(|name| !name.trim().is_empty())
                .unwrap_or_else(|| CALLER.into()),
            store: OnceCell::new(),
            file,
            file_was_given,
            json,
            location_flags,
            user,
            server,
        }
    }

    /// The name under which this person's memory and logins are kept.
    pub(crate) fn account(&self) -> String {
        convoke_core::account(CALLER, self.user.as_deref())
    }

    /// Every caller's runs, or only those of `--user`.
    pub(crate) fn access(&self) -> convoke_store::Access {
        convoke_store::Access { user: self.user.clone(), ..Default::default() }
    }

    /// Loads and validates the cluster file. `model` replaces its `default` model.
    pub(crate) fn load_cluster(&self, model: Option<String>) -> CommandResult<Cluster> {
        let options = LoadOptions { model, ..LoadOptions::default() };
        let cluster = self.load_cluster_with(&options)?;
        unused_settings::warn_of_model(&cluster, options.model.as_deref());
        Ok(cluster)
    }

    /// A file given with `--file` must exist, even if `options` would allow the command to do without one.
    pub(crate) fn load_cluster_with(&self, options: &LoadOptions) -> CommandResult<Cluster> {
        if self.given_file_is_missing() {
            return Cluster::load(&self.file, &LoadOptions::default()).map_err(CommandError::InvalidFile);
        }
        Cluster::load(&self.file, options).map_err(CommandError::InvalidFile)
    }

    /// Whether `--file` names a file that does not exist. Naming a folder that has no cluster file is
    /// allowed.
    fn given_file_is_missing(&self) -> bool {
        let is_folder =
            self.file.parent().is_some_and(|folder| self.file.ends_with("cluster.yaml") && folder.is_dir());
        self.file_was_given && !self.file.exists() && !is_folder
    }

    /// Opens the store for a command that would otherwise change data of every cluster in it.
    pub(crate) async fn store_for_one_cluster(&self) -> CommandResult<Store> {
        Ok(self.store().await?.for_one_cluster().await?)
    }

    /// Returns the store's folder. It is created only if there is a cluster file for it to belong to.
    pub(crate) fn store_folder(&self) -> CommandResult<&Path> {
        let folder = &self.store_address.folder;
        if self.store_address.url.is_some() {
            return self.store_address.redacted().map(|_| folder.as_path()).map_err(CommandError::usage);
        }
        if !Store::exists(folder) && !self.file.exists() {
            let folder = folder.display();
            let file = self.file.display();
            return Err(CommandError::usage(format!(
                "there is no store in {folder}, and no {file}. Name the cluster with `-f`, or the store \
                 with `--store`"
            )));
        }
        // A cluster on a read-only disk can still be checked. A command that needs to write there fails later.
        if let Err(error) = Store::make_folder(folder) {
            tracing::debug!(%error, "cannot create the store's folder");
        }
        Ok(folder)
    }

    pub(crate) fn existing_store_folder(&self) -> Option<PathBuf> {
        Some(self.store_address.folder.clone()).filter(|folder| folder.exists())
    }

    /// Returns what MCP servers need in order to start. Only a PostgreSQL store is opened for this, because
    /// it holds their logins.
    pub(crate) async fn site(&self) -> CommandResult<StoreLocation> {
        Ok(if self.store_address.url.is_some() {
            StoreLocation::of(self.store().await?)
        } else {
            StoreLocation::at(self.store_folder()?)
        })
    }

    pub(crate) async fn store(&self) -> CommandResult<&Store> {
        let open = async || {
            self.store_folder()?;
            if self.given_file_is_missing() {
                return Err(CommandError::usage(format!("there is no {}", self.file.display())));
            }
            let address = Address { lease: lease_from_environment()?, ..self.store_address.clone() };
            Ok(convoke_runtime::open_store(address, &self.file).await?)
        };
        self.store.get_or_try_init(open).await
    }

    /// Tells the user about other clusters' unfinished runs in the store, which this command ignores.
    pub(crate) async fn note_other_clusters(&self) -> CommandResult<()> {
        for (cluster, runs) in self.store().await?.other_clusters().await? {
            output::note(&format!(
                "The cluster `{cluster}` has {} in this store. Name its file with `-f`, or if that file has become \
                 this one, run: {}",
                output::counted(runs as usize, "unfinished run"),
                self.suggest_command(&format!("store adopt {}", quoted(&cluster)))
            ));
        }
        Ok(())
    }

    /// Formats a command that the user can paste, with the flags that select this cluster and store.
    pub(crate) fn suggest_command(&self, command: &str) -> String {
        format!("convoke {command}{}", self.location_flags)
    }

    pub(crate) async fn close(&self) {
        if let Some(store) = self.store.get() {
            store.close().await;
        }
    }
}

fn lease_from_environment() -> CommandResult<Option<Duration>> {
    let Ok(text) = std::env::var("CONVOKE_LEASE") else { return Ok(None) };
    let lease = convoke_spec::parse_duration(&text)
        .map_err(|why| CommandError::usage(format!("CONVOKE_LEASE: {why}")))?;
    Ok(Some(Duration::from(lease).clamp(SHORTEST_LEASE, LONGEST_LEASE)))
}

/// Formats ` NAME VALUE` for a suggested command, or returns an empty string if there is no value.
pub(crate) fn shell_flag(name: &str, value: Option<impl AsRef<Path>>) -> String {
    let Some(value) = value.map(|value| value.as_ref().display().to_string()) else { return String::new() };
    format!(" {name} {}", quoted(&value))
}

/// Quotes a value for a shell, if it needs that.
pub(crate) fn quoted(value: &str) -> String {
    let is_plain = value.chars().all(|c| c.is_alphanumeric() || "/._-:@".contains(c));
    if is_plain { value.into() } else { format!("'{}'", value.replace('\'', r"'\''")) }
}
