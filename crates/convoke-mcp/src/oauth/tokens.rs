//! One party's tokens for one server.

use super::vault::{Folder, Vault};
use crate::Context;
use convoke_core::settings::Remote;
use rmcp::transport::auth::{AuthError, CredentialRefreshGuard, CredentialStore, StoredCredentials};
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::Arc;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Kept {
    pub(super) credentials: Option<StoredCredentials>,
    /// From dynamic registration.
    pub(super) client_secret: Option<String>,
    /// The server's latest `WWW-Authenticate`, which says where to log in and for which scopes.
    pub(super) challenge: Option<String>,
    pub(super) was_refused: bool,
}

#[derive(Clone)]
pub(super) struct Tokens {
    vault: Arc<dyn Vault>,
    name: String,
    context: Context,
}

impl Tokens {
    pub(super) fn new(remote: &Remote, caller: &str, context: &Context) -> Tokens {
        let party = serde_json::json!([
            super::is_personal(remote).then_some(caller),
            remote.url,
            remote.oauth.client_id,
            remote.oauth.client_credentials
        ]);
        let surroundings = context.get();
        Tokens {
            vault: surroundings
                .vault
                .clone()
                .unwrap_or_else(|| Arc::new(Folder(surroundings.tokens.clone()))),
            name: convoke_core::value::fingerprint(party)[..32].into(),
            context: context.clone(),
        }
    }

    pub(super) fn read(&self) -> Kept {
        self.try_read().unwrap_or_default()
    }

    /// What cannot be parsed is no login, and the next one replaces it.
    fn try_read(&self) -> io::Result<Kept> {
        let kept = self
            .vault
            .read(&self.name)?
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default();
        self.add_secrets(&kept);
        Ok(kept)
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Kept)) -> io::Result<()> {
        let _turn = self.vault.turn(&format!("{}.write", self.name))?;
        let mut kept = self.try_read()?;
        change(&mut kept);
        self.add_secrets(&kept);
        self.vault.write(&self.name, &serde_json::to_vec(&kept)?)
    }

    fn add_secrets(&self, kept: &Kept) {
        let response =
            serde_json::json!(kept.credentials.as_ref().map(|credentials| &credentials.token_response));
        let tokens = ["access_token", "refresh_token"].into_iter().filter_map(|key| response[key].as_str());
        tokens.chain(kept.client_secret.as_deref()).for_each(|secret| self.context.get().secrets.add(secret));
    }
}

fn unsaved(error: impl ToString) -> AuthError {
    AuthError::InternalError(format!("the token cannot be saved: {}", error.to_string()))
}

#[async_trait::async_trait]
impl CredentialStore for Tokens {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        let tokens = self.clone();
        let kept =
            tokio::task::spawn_blocking(move || tokens.try_read()).await.map_err(io::Error::other).flatten();
        Ok(kept
            .map_err(|error| AuthError::InternalError(format!("the token cannot be read: {error}")))?
            .credentials)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        self.change(|kept| (kept.credentials, kept.was_refused) = (Some(credentials), false)).map_err(unsaved)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        self.change(|kept| (kept.credentials, kept.client_secret) = (None, None)).map_err(unsaved)
    }

    /// Many servers take each refresh token only once, so processes refresh in turn.
    async fn acquire_refresh_guard(&self) -> Result<Option<CredentialRefreshGuard>, AuthError> {
        let tokens = self.clone();
        let turn =
            tokio::task::spawn_blocking(move || tokens.vault.turn(&format!("{}.refresh", tokens.name)))
                .await
                .map_err(unsaved)?;
        Ok(Some(CredentialRefreshGuard::new(turn.map_err(unsaved)?)))
    }
}
