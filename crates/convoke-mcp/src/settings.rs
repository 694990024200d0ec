//! The client's settings that are common to all servers.

mod login_secrets;
mod token_store;

pub use token_store::TokenStore;

use convoke_core::Secrets;
use convoke_toolbox::{ProtectedPaths, RunEnvironment, ServerSetup};
use login_secrets::LoginSecrets;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use token_store::FolderTokenStore;

/// What the client must know of the deployment: its secrets, where its OAuth tokens are, and which files to protect.
#[derive(Clone, Default)]
pub struct ClientSettings {
    /// The values to mask in everything that a server sends.
    pub secrets: Secrets,
    /// Where built-in servers keep their indexes.
    pub data_folder: PathBuf,
    /// The folder for OAuth tokens, used when there is no `token_store`.
    pub token_folder: PathBuf,
    /// A store for OAuth tokens that several machines can share.
    pub token_store: Option<Arc<dyn TokenStore>>,
    /// The paths that built-in servers may neither read nor write, such as the store.
    pub private: Vec<PathBuf>,
    /// The files that built-in servers may read but not write, such as the cluster file.
    pub read_only: Vec<PathBuf>,
}

impl ClientSettings {
    pub fn builtin_setup(
        &self,
        name: &str,
        timeout: Duration,
        environment: Arc<RunEnvironment>,
    ) -> ServerSetup {
        ServerSetup {
            name: name.into(),
            timeout,
            protected: ProtectedPaths { private: self.private.clone(), read_only: self.read_only.clone() },
            environment,
            data_folder: self.data_folder.clone(),
            secrets: self.secrets.clone(),
        }
    }
}

/// The settings, shared by all connections. They are mutable because each OAuth token that is read or refreshed is
/// added to the secrets.
#[derive(Clone)]
pub(crate) struct SharedSettings {
    settings: Arc<Mutex<ClientSettings>>,
    logins: Arc<Mutex<LoginSecrets>>,
}

impl SharedSettings {
    pub(crate) fn new(settings: ClientSettings) -> SharedSettings {
        let logins = Arc::new(Mutex::new(LoginSecrets::new(settings.secrets.clone())));
        SharedSettings { settings: Arc::new(Mutex::new(settings)), logins }
    }

    /// Makes sure that a login's secrets are masked for at least the `lifetime` of its access token.
    pub(crate) fn mask_login(&self, secrets: &[&str], lifetime: Option<Duration>) {
        // This lock is held to the end, so that an older set cannot replace a newer one.
        let mut logins = crate::lock(&self.logins);
        if let Some(all) = logins.record(secrets, lifetime, Instant::now()) {
            self.lock().secrets = all;
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, ClientSettings> {
        crate::lock(&self.settings)
    }

    pub(crate) fn mask(&self, text: String) -> String {
        self.lock().secrets.mask(text)
    }

    pub(crate) fn token_store(&self) -> Arc<dyn TokenStore> {
        let settings = self.lock();
        match &settings.token_store {
            Some(store) => store.clone(),
            None => Arc::new(FolderTokenStore { folder: settings.token_folder.clone() }),
        }
    }
}
