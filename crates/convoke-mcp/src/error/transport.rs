//! Classifies the errors of rmcp and its transports. What matters most is whether the tool may have run.

use rmcp::ServiceError;
use rmcp::service::ClientInitializeError;
use rmcp::transport::auth::AuthError;
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, InsufficientScopeError, StreamableHttpError,
};
use std::error::Error;

/// Why a request got no reply from the server. The message continues a sentence that begins "the server `x`".
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum TransportError {
    #[error("cannot be reached: {0}. Check that it is running, and its `url`")]
    Unreachable(String),
    /// Holds the `WWW-Authenticate` challenge, if there is one.
    #[error("refused the credentials")]
    Unauthorized(Option<String>),
    /// Holds the `WWW-Authenticate` challenge, which names the scopes.
    #[error("wants more permissions than the token has")]
    NeedsScope(String),
    #[error("answered with HTTP status {0}")]
    Status(u16),
    #[error("gave no usable reply: {0}")]
    Other(String),
}

impl TransportError {
    pub(crate) fn from_status(status: u16, challenge: Option<&[u8]>) -> TransportError {
        let challenge = challenge.map(|challenge| String::from_utf8_lossy(challenge).into_owned());
        match (status, challenge) {
            (403, Some(challenge)) if challenge.contains("insufficient_scope") => {
                TransportError::NeedsScope(challenge)
            }
            (401 | 403, challenge) => TransportError::Unauthorized(challenge),
            (status, _) => TransportError::Status(status),
        }
    }

    /// Classifies an error by the first of its causes that is recognized.
    pub(crate) fn classify(error: &(dyn Error + 'static)) -> TransportError {
        let causes = || std::iter::successors(Some(error), |error| (*error).source());
        // Only the root cause is quoted. The outer errors repeat the URL, which may hold a secret.
        let root_cause = || causes().last().map(ToString::to_string).unwrap_or_default();
        for cause in causes() {
            if let Some(http) = cause.downcast_ref::<StreamableHttpError<reqwest::Error>>()
                && let Some(classified) = TransportError::from_streamable_http(http)
            {
                return classified;
            }
            if let Some(classified) = cause.downcast_ref::<TransportError>() {
                return classified.clone();
            }
            if let Some(refusal) = cause.downcast_ref::<AuthRequiredError>() {
                return TransportError::Unauthorized(Some(refusal.www_authenticate_header.clone()));
            }
            if let Some(refusal) = cause.downcast_ref::<InsufficientScopeError>() {
                return TransportError::NeedsScope(refusal.www_authenticate_header.clone());
            }
            if cause.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_connect) {
                return TransportError::Unreachable(root_cause());
            }
        }
        TransportError::Other(convoke_core::data::text::clip(&root_cause(), 300).into())
    }

    fn from_streamable_http(error: &StreamableHttpError<reqwest::Error>) -> Option<TransportError> {
        match error {
            StreamableHttpError::Client(error) => Some(TransportError::classify(error)),
            StreamableHttpError::HttpStatus(error) => Some(TransportError::from_status(error.status, None)),
            // When the body is not JSON-RPC, rmcp reports the status only inside this text.
            StreamableHttpError::UnexpectedServerResponse(text) => {
                let status = text.strip_prefix("HTTP ")?.get(..3)?.parse().ok()?;
                Some(TransportError::from_status(status, None))
            }
            StreamableHttpError::SessionExpired => Some(TransportError::Status(404)),
            StreamableHttpError::Auth(AuthError::AuthorizationRequired) => {
                Some(TransportError::Unauthorized(None))
            }
            StreamableHttpError::Auth(error) => {
                Some(TransportError::Unreachable(format!("its token cannot be refreshed: {error}")))
            }
            _ => None,
        }
    }

    pub(crate) fn from_request(error: &ServiceError) -> TransportError {
        match error {
            ServiceError::TransportSend(error) => TransportError::classify(&*error.error),
            ServiceError::McpError(error) => TransportError::Other(error.message.to_string()),
            ServiceError::ResponseTooLarge { .. } => TransportError::Other("it is larger than 16 MiB".into()),
            other => TransportError::Other(other.to_string()),
        }
    }

    pub(crate) fn from_handshake(error: &ClientInitializeError) -> TransportError {
        match error {
            ClientInitializeError::TransportError { error, .. } => TransportError::classify(&*error.error),
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => {
                TransportError::from_handshake(fallback)
            }
            other => TransportError::Other(other.to_string()),
        }
    }

    /// The specification asks for 404, and some servers send 400 or 410.
    pub(crate) fn may_mean_unknown_session(&self) -> bool {
        matches!(self, TransportError::Status(400 | 404 | 410))
    }

    /// Whether the server could not be reached or was too busy, which says nothing of its sessions.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, TransportError::Unreachable(_) | TransportError::Status(408 | 429 | 502..=504))
    }

    /// Whether the request certainly failed before any tool could run.
    pub(crate) fn is_refusal(&self) -> bool {
        !matches!(self, TransportError::Other(_) | TransportError::Status(408 | 500..))
    }
}
