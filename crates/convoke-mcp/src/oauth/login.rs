//! A person's login: OAuth's authorization code flow with PKCE, which redirects the browser to a port on loopback.

use super::tokens::{StoredLogin, Tokens};
use crate::error::ServerError;
use crate::settings::SharedSettings;
use axum::http::Uri;
use convoke_core::config::settings::RemoteServer;
use rmcp::transport::auth::{
    AuthorizationManager, AuthorizationRequest, AuthorizationSession, WWWAuthenticateParams,
};
use std::collections::BTreeSet;
use std::fmt::Display;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

/// Why a login could not begin. The message may still hold secrets.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct LoginError(String);

impl LoginError {
    fn new(message: impl Display) -> LoginError {
        LoginError(message.to_string())
    }
}

/// A login that has begun. Send the person to [`Login::url`], then call [`Login::finish`].
pub struct Login {
    session: AuthorizationSession,
    listener: TcpListener,
    tokens: Tokens,
    /// The secret that dynamic client registration gave, which is saved with the tokens.
    client_secret: Option<String>,
    shared: SharedSettings,
}

impl Login {
    pub(crate) async fn begin(
        remote: &RemoteServer,
        caller: &str,
        shared: &SharedSettings,
    ) -> Result<Login, LoginError> {
        let oauth = &remote.oauth;
        let tokens = Tokens::new(remote, caller, shared);
        if oauth.client_credentials || super::has_authorization_header(remote) {
            return Err(LoginError::new(
                "it takes its credentials from the cluster file, so it needs no login",
            ));
        }
        let listener = TcpListener::bind(("127.0.0.1", oauth.port))
            .await
            .map_err(|error| LoginError::new(format!("port {}: {error}", oauth.port)))?;
        let redirect = format!("http://{}/callback", listener.local_addr().map_err(LoginError::new)?);
        let stored = tokens.read();
        let mut manager = AuthorizationManager::new_allowing_private_addresses(super::resource_url(remote))
            .await
            .map_err(LoginError::new)?;
        manager.set_credential_store(tokens.clone());
        let metadata = manager
            .resolve_metadata_from_challenge(stored.challenge.as_deref())
            .await
            .map_err(LoginError::new)?
            .metadata;
        let supports_metadata_document =
            metadata.additional_fields.get("client_id_metadata_document_supported") == Some(&true.into());
        manager.set_metadata(metadata);

        let mut scopes = required_scopes(remote, stored)?;
        if scopes.is_empty() {
            scopes = manager.select_scopes(None, &[]);
        }

        let mut request = AuthorizationRequest::new(&redirect).with_scopes(scopes.clone());
        let mut client_secret = None;
        if oauth.client_id.is_some() {
            request.client_id.clone_from(&oauth.client_id);
            request.client_secret.clone_from(&oauth.client_secret);
        } else if supports_metadata_document && oauth.client_metadata_url.is_some() {
            request.client_metadata_url.clone_from(&oauth.client_metadata_url);
        } else {
            // The session could register the client itself, but would not reveal the secret that a refresh needs.
            let scope_names: Vec<&str> = scopes.iter().map(String::as_str).collect();
            let client =
                manager.register_client("Convoke", &redirect, &scope_names).await.map_err(|error| {
                    LoginError::new(format!(
                        "{error}. If it takes no new clients, give its `oauth` a `client_id`"
                    ))
                })?;
            client_secret.clone_from(&client.client_secret);
            request.client_id = Some(client.client_id);
            request.client_secret = client.client_secret;
        }
        let session =
            AuthorizationSession::new(manager, request).await.map_err(|(_, error)| LoginError::new(error))?;
        if !session.auth_url.starts_with("http://") && !session.auth_url.starts_with("https://") {
            return Err(LoginError::new("its login page is not an http or https address"));
        }
        Ok(Login { session, listener, tokens, client_secret, shared: shared.clone() })
    }

    /// The page that the person must open.
    pub fn url(&self) -> &str {
        &self.session.auth_url
    }

    /// Waits for the browser's redirect, exchanges its code for tokens, and saves them. If the browser is on another
    /// machine, `pasted` gives the URL that it was redirected to.
    pub async fn finish(self, pasted: impl Future<Output = String>) -> Result<(), ServerError> {
        let expected_state = state_parameter(self.url());
        let (sender, mut visits) = mpsc::channel(1);
        let page = async move |uri: Uri| {
            let url = format!("http://127.0.0.1{uri}");
            // Any web page can send a request here, and must not be able to spoil the login.
            if state_parameter(&url) != expected_state {
                return "This is not the login that Convoke is waiting for.";
            }
            // Only the first redirect counts, so a full or closed channel is fine.
            sender.try_send(url).ok();
            "You can close this page and go back to Convoke."
        };
        let router = axum::Router::new().route("/callback", axum::routing::get(page));
        let server = tokio::spawn(axum::serve(self.listener, router).into_future());
        let url = tokio::select! {
            Some(url) = visits.recv() => url,
            url = pasted => url,
        };
        let exchanged = self.session.handle_callback_url(url.trim()).await;
        server.abort();
        exchanged
            .map_err(|error| ServerError::new(self.shared.mask(format!("the login failed: {error}"))))?;
        self.tokens
            .update(|stored| stored.client_secret = self.client_secret)
            .map_err(|error| ServerError::new(format!("the token cannot be saved: {error}")))
    }
}

/// The scopes in the settings. If there are none, or the server has asked for more, this adds those in its challenge.
fn required_scopes(remote: &RemoteServer, stored: StoredLogin) -> Result<Vec<String>, LoginError> {
    let url = url::Url::parse(&remote.url).map_err(LoginError::new)?;
    let challenge =
        stored.challenge.as_deref().map(|challenge| WWWAuthenticateParams::parse(challenge, &url));
    let mut scopes: BTreeSet<String> = remote.oauth.scopes.iter().cloned().collect();
    if let Some(challenge) = challenge
        && (scopes.is_empty() || challenge.is_insufficient_scope())
        && let Some(challenged_scopes) = &challenge.scope
    {
        // The new token replaces the old one, so what was already granted must be requested again.
        if let Some(credentials) = stored.credentials {
            scopes.extend(credentials.granted_scopes);
        }
        scopes.extend(challenged_scopes.split_whitespace().map(String::from));
    }
    Ok(scopes.into_iter().collect())
}

/// OAuth's `state` parameter, which ties a redirect to the login that caused it.
fn state_parameter(url: &str) -> Option<String> {
    let url = url::Url::parse(url).ok()?;
    let (_, state) = url.query_pairs().find(|(name, _)| name == "state")?;
    Some(state.into_owned())
}
