//! OAuth for servers at a URL. rmcp speaks the protocol. This decides whose token is used, and keeps it.

mod login;
mod tokens;
mod vault;

pub use login::Login;
pub use vault::Vault;

use crate::Context;
use crate::failure::Failure;
use convoke_core::settings::{Protocol, Remote};
use rmcp::transport::auth::{AuthError, AuthorizationManager, ClientCredentialsConfig, OAuthClientConfig};
use std::sync::atomic::{AtomicBool, Ordering};
use tokens::Tokens;

fn has_own_header(remote: &Remote) -> bool {
    remote.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
}

/// Whether each caller signs in for itself. Otherwise the credentials are the deployment's, and neither kind
/// ever stands in for the other.
pub(crate) fn is_personal(remote: &Remote) -> bool {
    !has_own_header(remote) && !remote.oauth.client_credentials && !remote.oauth.shared
}

/// One party's standing with one server.
pub(crate) struct Account {
    server: String,
    remote: Remote,
    tokens: Tokens,
    /// The transport in use cannot refresh a refused token by itself.
    refreshes_on_connect: AtomicBool,
}

impl Account {
    pub(crate) fn new(server: &str, remote: &Remote, caller: &str, context: &Context) -> Account {
        let tokens = Tokens::new(remote, caller, context);
        Account {
            server: server.into(),
            remote: remote.clone(),
            tokens,
            refreshes_on_connect: remote.protocol.is_some_and(|protocol| protocol != Protocol::Http).into(),
        }
    }

    /// Whether a new connection would bring a new token without a person.
    pub(crate) fn signs_in_alone(&self) -> bool {
        self.remote.oauth.client_credentials
            || self.refreshes_on_connect.load(Ordering::SeqCst) && self.tokens.read().credentials.is_some()
    }

    /// `None` if there is no token to be had. The server is then tried without one.
    pub(crate) async fn sign_in(&self) -> Result<Option<AuthorizationManager>, String> {
        let (oauth, kept) = (&self.remote.oauth, self.tokens.read());
        if has_own_header(&self.remote) || !oauth.client_credentials && kept.credentials.is_none() {
            return Ok(None);
        }
        let sign_in = async {
            let mut manager = discover(&self.remote, kept.challenge.as_deref(), &self.tokens).await?;
            if oauth.client_credentials {
                let (client_id, client_secret) = (
                    oauth.client_id.clone().unwrap_or_default(),
                    oauth.client_secret.clone().unwrap_or_default(),
                );
                let config = ClientCredentialsConfig::ClientSecret {
                    client_id,
                    client_secret,
                    scopes: oauth.scopes.clone(),
                    resource: Some(resource(&self.remote)),
                };
                manager.configure_client_credentials(&config)?;
                manager.exchange_client_credentials(&config).await?;
            } else if !manager.initialize_from_store().await? {
                // The server has moved to another authorization server, which must not see the old tokens.
                return Ok(None);
            } else if let (Some(secret), Some(credentials)) =
                (oauth.client_secret.clone().or(kept.client_secret), kept.credentials)
            {
                manager.configure_client(
                    OAuthClientConfig::new(credentials.client_id, resource(&self.remote))
                        .with_client_secret(secret),
                )?;
            }
            Ok::<_, AuthError>(Some(manager))
        };
        Box::pin(sign_in).await.map_err(|error| format!("cannot be signed in to: {error}. Check its `oauth`"))
    }

    /// For a transport that takes one token for its whole life.
    pub(crate) async fn token(&self) -> Result<Option<String>, String> {
        self.refreshes_on_connect.store(true, Ordering::SeqCst);
        let Some(manager) = self.sign_in().await? else { return Ok(None) };
        if self.tokens.read().was_refused {
            drop(manager.refresh_token().await);
        }
        Ok(manager.get_access_token().await.ok())
    }

    /// What to tell a person about a refusal. Its challenge is kept for their next login.
    pub(crate) fn explain(&self, failure: &Failure) -> Option<String> {
        let challenge = match failure {
            Failure::Unauthorized(challenge) => challenge.as_ref(),
            Failure::NeedsScope(challenge) => Some(challenge),
            _ => return None,
        };
        if has_own_header(&self.remote) || challenge.is_none() && !self.remote.headers.is_empty() {
            return Some(format!("{failure}. The token in its `headers` may be wrong or have expired"));
        }
        drop(self.tokens.change(|kept| {
            (kept.challenge, kept.was_refused) = (challenge.cloned().or(kept.challenge.take()), true)
        }));
        let command = format!("`convoke mcp login {}`", self.server);
        Some(match self.tokens.read().credentials {
            _ if self.remote.oauth.client_credentials => {
                format!("{failure}. Check the client and the `scopes` under its `oauth`")
            }
            None => format!("needs a login. Run {command}, or put a token in its `headers`"),
            Some(_) if matches!(failure, Failure::NeedsScope(_)) => {
                format!("{failure}. To grant them, log in again: {command}")
            }
            Some(_) => format!(
                "refused the token, which has expired or been revoked. Please log in again: {command}"
            ),
        })
    }
}

/// The server's address as its authorization server knows it.
fn resource(remote: &Remote) -> String {
    remote.url.strip_prefix("ws").map_or_else(|| remote.url.clone(), |rest| format!("http{rest}"))
}

/// A company's authorization server is often at a private address, so those are allowed.
async fn discover(
    remote: &Remote,
    challenge: Option<&str>,
    tokens: &Tokens,
) -> Result<AuthorizationManager, AuthError> {
    let mut manager = AuthorizationManager::new_allowing_private_addresses(resource(remote)).await?;
    manager.set_credential_store(tokens.clone());
    let metadata = manager.resolve_metadata_from_challenge(challenge).await?.metadata;
    manager.set_metadata(metadata);
    Ok(manager)
}
