//! The token of a client that signs in as itself, with `grant: client_credentials`.

use super::tokens::Tokens;
use super::{discover, has_authorization_header, resource_url};
use crate::settings::SharedSettings;
use convoke_core::config::settings::RemoteServer;
use rmcp::transport::auth::{AuthError, AuthorizationManager, ClientCredentialsConfig};
use tokio::sync::Mutex;

/// All of a server's connections share one, since an authorization server may limit or bill the tokens that it issues.
pub(crate) struct ClientToken {
    remote: RemoteServer,
    tokens: Tokens,
    /// `None` until this process has got a token. It stays locked while one is requested, so that concurrent calls ask
    /// only once.
    manager: Mutex<Option<AuthorizationManager>>,
}

impl ClientToken {
    /// Returns `None` if the server is signed in to in another way.
    pub(crate) fn new(remote: &RemoteServer, shared: &SharedSettings) -> Option<ClientToken> {
        if !remote.oauth.client_credentials || has_authorization_header(remote) {
            return None;
        }
        let tokens = Tokens::new(remote, "", shared);
        Some(ClientToken { remote: remote.clone(), tokens, manager: Mutex::default() })
    }

    /// Returns the current token. A new one is requested if that is about to expire, or is the `refused` one.
    pub(crate) async fn get(&self, refused: Option<&str>) -> Result<String, AuthError> {
        let mut manager = self.manager.lock().await;
        if let Some(manager) = &*manager
            && let Ok(token) = manager.get_access_token().await
            && refused != Some(&token)
        {
            return Ok(token);
        }
        manager.insert(Box::pin(self.request()).await?).get_access_token().await
    }

    /// A new token, for a connection that cannot change it later.
    pub(crate) async fn get_new(&self) -> Result<String, AuthError> {
        Box::pin(self.request()).await?.get_access_token().await
    }

    /// Requests a token, which rmcp saves in the token store.
    async fn request(&self) -> Result<AuthorizationManager, AuthError> {
        let oauth = &self.remote.oauth;
        let challenge = self.tokens.read().challenge;
        let mut manager = discover(&self.remote, challenge.as_deref(), &self.tokens).await?;
        let config = ClientCredentialsConfig::ClientSecret {
            client_id: oauth.client_id.clone().unwrap_or_default(),
            client_secret: oauth.client_secret.clone().unwrap_or_default(),
            scopes: oauth.scopes.clone(),
            resource: Some(resource_url(&self.remote)),
        };
        manager.configure_client_credentials(&config)?;
        manager.exchange_client_credentials(&config).await?;
        Ok(manager)
    }
}
