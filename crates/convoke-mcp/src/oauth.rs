//! OAuth for servers at a URL. rmcp implements the protocol. This module decides whose token is used, and stores it.

mod client_token;
mod login;
mod tokens;

pub(crate) use client_token::ClientToken;
pub use login::Login;

use crate::error::{ConnectError, TransportError};
use crate::settings::SharedSettings;
use convoke_core::config::settings::{Protocol, RemoteServer};
use rmcp::transport::auth::{AuthError, AuthorizationManager, OAuthClientConfig};
use std::sync::atomic::{AtomicBool, Ordering};
use tokens::{StoredLogin, Tokens};

fn has_authorization_header(remote: &RemoteServer) -> bool {
    remote.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
}

/// Whether each caller logs in separately. Otherwise all callers share the deployment's credentials. One kind is never
/// used in place of the other.
pub(crate) fn is_personal(remote: &RemoteServer) -> bool {
    !has_authorization_header(remote) && !remote.oauth.client_credentials && !remote.oauth.shared
}

/// The credentials of one caller, or of the whole deployment, for one server.
pub(crate) struct Account {
    server: String,
    /// Whose login it is, or empty if everyone shares it.
    owner: String,
    remote: RemoteServer,
    tokens: Tokens,
    /// Whether the transport is one that cannot refresh a refused token, so that only a new connection does.
    refreshes_on_connect: AtomicBool,
}

impl Account {
    pub(crate) fn new(server: &str, remote: &RemoteServer, caller: &str, shared: &SharedSettings) -> Account {
        let tokens = Tokens::new(remote, caller, shared);
        Account {
            server: server.into(),
            owner: if is_personal(remote) { caller.into() } else { String::new() },
            remote: remote.clone(),
            tokens,
            refreshes_on_connect: remote.protocol.is_some_and(|protocol| protocol != Protocol::Http).into(),
        }
    }

    /// That caller's account with the same server.
    pub(crate) fn for_caller(&self, caller: &str) -> Account {
        Account::new(&self.server, &self.remote, caller, &self.tokens.shared)
    }

    pub(crate) fn has_login(&self) -> bool {
        self.tokens.read().credentials.is_some()
    }

    /// Whether a new connection would get a new token without a person's help.
    pub(crate) fn can_renew_token_on_connect(&self) -> bool {
        self.refreshes_on_connect.load(Ordering::SeqCst) && self.has_login()
    }

    /// Returns rmcp's manager of the token from a person's login, or `None` if there is none. The server is then tried
    /// without one.
    pub(crate) async fn sign_in(&self) -> Result<Option<AuthorizationManager>, ConnectError> {
        let stored = self.tokens.read();
        if has_authorization_header(&self.remote) || stored.credentials.is_none() {
            return Ok(None);
        }
        Box::pin(self.load_login(stored)).await.map_err(sign_in_error)
    }

    async fn load_login(&self, stored: StoredLogin) -> Result<Option<AuthorizationManager>, AuthError> {
        let oauth = &self.remote.oauth;
        let mut manager = discover(&self.remote, stored.challenge.as_deref(), &self.tokens).await?;
        if !manager.initialize_from_store().await? {
            // The server has moved to another authorization server, which must not see the old tokens.
            return Ok(None);
        }
        if let Some(secret) = oauth.client_secret.clone().or(stored.client_secret)
            && let Some(credentials) = stored.credentials
        {
            let client = OAuthClientConfig::new(credentials.client_id, resource_url(&self.remote));
            manager.configure_client(client.with_client_secret(secret))?;
        }
        Ok(Some(manager))
    }

    /// The token for a transport that uses one token for the whole connection. It is refreshed first if the server has
    /// refused it.
    pub(crate) async fn access_token(
        &self,
        client_token: Option<&ClientToken>,
    ) -> Result<Option<String>, ConnectError> {
        self.refreshes_on_connect.store(true, Ordering::SeqCst);
        if let Some(client_token) = client_token {
            return client_token.get_new().await.map(Some).map_err(sign_in_error);
        }
        let Some(manager) = self.sign_in().await? else { return Ok(None) };
        // If either step fails, the server refuses the connection and the person is asked to log in again. The errors
        // are left out of the log, since they may quote a secret.
        if self.tokens.read().was_refused && manager.refresh_token().await.is_err() {
            tracing::debug!(server = self.server.as_str(), "cannot refresh a refused token");
        }
        Ok(manager.get_access_token().await.ok())
    }

    /// For an authorization error, saves the server's challenge for the next login, and returns advice that continues
    /// the sentence "the server `x`". Returns `None` for any other error.
    pub(crate) fn handle_refusal(&self, error: &TransportError) -> Option<String> {
        let challenge = match error {
            TransportError::Unauthorized(challenge) => challenge.as_ref(),
            TransportError::NeedsScope(challenge) => Some(challenge),
            _ => return None,
        };
        // A refusal with no challenge suggests that one of the configured headers is an API key.
        if has_authorization_header(&self.remote) || (challenge.is_none() && !self.remote.headers.is_empty())
        {
            return Some(format!("{error}. The token in its `headers` may be wrong or have expired"));
        }
        let saved = self.tokens.update(|stored| {
            if let Some(challenge) = challenge {
                stored.challenge = Some(challenge.clone());
            }
            stored.was_refused = true;
        });
        if let Err(error) = saved {
            tracing::warn!(server = self.server.as_str(), %error, "cannot record that a server refused its token");
        }
        let mut command = format!("`convoke mcp login {}`", self.server);
        if let (caller, Some(user)) = convoke_core::account_parts(&self.owner) {
            command += &format!(" with `--caller` {caller} and `--user` {user}");
        }
        Some(match self.tokens.read().credentials {
            _ if self.remote.oauth.client_credentials => {
                format!("{error}. Check the client and the `scopes` under its `oauth`")
            }
            None => format!("needs a login. Run {command}, or put a token in its `headers`"),
            Some(_) if matches!(error, TransportError::NeedsScope(_)) => {
                format!("{error}. To grant them, log in again: {command}")
            }
            Some(_) => format!(
                "refused the token, which has expired or been revoked. Please log in again: {command}"
            ),
        })
    }
}

pub(crate) fn sign_in_error(error: impl std::fmt::Display) -> ConnectError {
    ConnectError::new(format!("cannot be signed in to: {error}. Check its `oauth`"))
}

/// The server's URL as its authorization server knows it, with `ws` and `wss` written as `http` and `https`.
fn resource_url(remote: &RemoteServer) -> String {
    remote.url.strip_prefix("ws").map_or_else(|| remote.url.clone(), |rest| format!("http{rest}"))
}

/// Finds the server's authorization server. A company's is often at a private address, so those are allowed.
async fn discover(
    remote: &RemoteServer,
    challenge: Option<&str>,
    tokens: &Tokens,
) -> Result<AuthorizationManager, AuthError> {
    let mut manager = AuthorizationManager::new_allowing_private_addresses(resource_url(remote)).await?;
    manager.set_credential_store(tokens.clone());
    let metadata = manager.resolve_metadata_from_challenge(challenge).await?.metadata;
    manager.set_metadata(metadata);
    Ok(manager)
}
