//! The ways in which a call to a remote agent fails.
//!
//! Every message lacks its subject, as in "cannot be reached". The caller puts the agent's name before it.

use reqwest::StatusCode;

/// Why a request to a remote agent failed. The variant says whether the agent may have acted on it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    /// The agent did not accept the request, so it is safe to retry later or at another address.
    #[error("{0}")]
    Unreachable(String),
    /// The agent rejected the request, and a retry would not help.
    #[error("{message}")]
    Refused {
        message: String,
        /// The HTTP status, if the rejection came as one.
        status: Option<StatusCode>,
    },
    /// The outcome is unknown: the agent may have carried the request out.
    #[error("{0}")]
    Lost(String),
    /// The reply breaks the protocol.
    #[error("{0}")]
    Invalid(String),
}

impl ClientError {
    /// A rejection that has no HTTP status.
    pub fn refused(message: impl Into<String>) -> ClientError {
        ClientError::Refused { message: message.into(), status: None }
    }

    /// Whether the agent rejected our credentials.
    pub(crate) fn is_auth_failure(&self) -> bool {
        matches!(
            self,
            ClientError::Refused { status: Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), .. }
        )
    }
}

/// Why an address cannot be used: the agent's settings are wrong, or the address gave no usable card.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct ConnectError(pub(crate) String);

impl From<ConnectError> for ClientError {
    fn from(ConnectError(message): ConnectError) -> ClientError {
        ClientError::Unreachable(message)
    }
}
