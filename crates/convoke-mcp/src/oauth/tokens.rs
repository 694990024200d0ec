//! Reads and writes one account's entry in the token store, and adds its tokens to the secrets that are masked.

use crate::settings::{SharedSettings, TokenStore};
use convoke_core::config::settings::RemoteServer;
use rmcp::transport::auth::{AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials};
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::Arc;
use std::time::Duration;

/// An account's entry in the token store. The field names are stored, so they must not change.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct StoredLogin {
    pub(super) credentials: Option<StoredCredentials>,
    /// The secret that dynamic client registration gave.
    pub(super) client_secret: Option<String>,
    /// The server's latest `WWW-Authenticate`, which says where to log in and for which scopes.
    pub(super) challenge: Option<String>,
    /// Whether the server has refused the current token.
    pub(super) was_refused: bool,
}

/// A handle on one account's entry. rmcp uses it as its credential store.
#[derive(Clone)]
pub(super) struct Tokens {
    store: Arc<dyn TokenStore>,
    /// The entry's name, a hash of whatever identifies the account.
    name: String,
    pub(super) shared: SharedSettings,
}

impl Tokens {
    pub(super) fn new(remote: &RemoteServer, caller: &str, shared: &SharedSettings) -> Tokens {
        let personal_caller = if super::is_personal(remote) { Some(caller) } else { None };
        let oauth = &remote.oauth;
        // A client gets a separate token for each set of scopes that it asks for.
        let grant = if oauth.client_credentials { serde_json::json!(oauth.scopes) } else { false.into() };
        let identity = serde_json::json!([personal_caller, remote.url, oauth.client_id, grant]);
        Tokens {
            store: shared.token_store(),
            name: convoke_core::data::value::fingerprint(identity)[..32].into(),
            shared: shared.clone(),
        }
    }

    /// Treats a store that cannot be read as having no login.
    pub(super) fn read(&self) -> StoredLogin {
        self.try_read().unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot read the stored OAuth tokens");
            StoredLogin::default()
        })
    }

    /// An entry that cannot be parsed counts as no login, and the next login replaces it.
    fn try_read(&self) -> io::Result<StoredLogin> {
        let bytes = self.store.read(&self.name)?;
        let stored: StoredLogin =
            bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        self.add_secrets(&stored);
        Ok(stored)
    }

    /// Reads, changes and writes the entry, under a lock that other processes respect.
    pub(super) fn update(&self, change: impl FnOnce(&mut StoredLogin)) -> io::Result<()> {
        let _lock = self.store.lock(&format!("{}.write", self.name))?;
        let mut stored = self.try_read()?;
        change(&mut stored);
        self.add_secrets(&stored);
        self.store.write(&self.name, &serde_json::to_vec(&stored)?)
    }

    fn add_secrets(&self, stored: &StoredLogin) {
        let response =
            serde_json::json!(stored.credentials.as_ref().map(|credentials| &credentials.token_response));
        let tokens = ["access_token", "refresh_token"].into_iter().filter_map(|key| response[key].as_str());
        let secrets: Vec<_> = tokens.chain(stored.client_secret.as_deref()).collect();
        self.shared.mask_login(&secrets, response["expires_in"].as_u64().map(Duration::from_secs));
    }
}

fn save_error(error: impl ToString) -> AuthError {
    AuthError::InternalError(format!("the token cannot be saved: {}", error.to_string()))
}

#[async_trait::async_trait]
impl CredentialStore for Tokens {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        let tokens = self.clone();
        let stored = tokio::task::spawn_blocking(move || tokens.try_read())
            .await
            .map_err(io::Error::other)
            .flatten()
            .map_err(|error| AuthError::InternalError(format!("the token cannot be read: {error}")))?;
        Ok(stored.credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.update(|stored| {
            stored.credentials = Some(credentials);
            stored.was_refused = false;
        })
        .map_err(save_error)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.update(|stored| {
            stored.credentials = None;
            stored.client_secret = None;
        })
        .map_err(save_error)
    }

    /// Many servers accept each refresh token only once, so only one process may refresh at a time.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let tokens = self.clone();
        let lock =
            tokio::task::spawn_blocking(move || tokens.store.lock(&format!("{}.refresh", tokens.name)))
                .await
                .map_err(save_error)?;
        Ok(Some(CredentialRefreshGuard::new(lock.map_err(save_error)?)))
    }
}
