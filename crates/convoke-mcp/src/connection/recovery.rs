//! Decides whether a connection goes on after a failure, or is replaced. Replacing it ends its session.

use super::Connection;
use crate::error::{ConnectError, TransportError};
use crate::oauth::{Account, sign_in_error};
use crate::transport::TransportKind;
use convoke_core::Millis;
use rmcp::ServiceError;
use rmcp::model::{ClientRequest, ErrorCode};
use std::sync::atomic::Ordering;
use std::time::Duration;
use tokio::time::timeout;

impl Connection {
    /// Retires a stdio server that does not answer a ping. If it handles one request at a time and has hung, every
    /// later call would hang too. Any reply, even "no such method", shows that it has not hung.
    pub(crate) async fn retire_if_stuck(&self) {
        let ping = self.peer.send_request(ClientRequest::PingRequest(Default::default()));
        if self.process.is_some() && timeout(Duration::from_secs(2), ping).await.is_err() {
            self.retire();
        }
    }

    /// Has its session on Streamable HTTP [checked](Connection::fails_session_check) before the next call. Returns
    /// `false` if it has none.
    pub(crate) fn doubt_session(&self) -> bool {
        let has_http_session = self.transport == TransportKind::StreamableHttp && self.has_session;
        self.is_session_in_doubt.store(has_http_session, Ordering::SeqCst);
        has_http_session
    }

    /// Whether it has a session that the server may still hold after this error. That session is then in doubt.
    pub(crate) fn keep_session_after(&self, error: &TransportError) -> bool {
        let may_recover = match error {
            TransportError::Unauthorized(_) => self.client_token.is_some(),
            _ => error.is_outage(),
        };
        may_recover && self.doubt_session()
    }

    /// Whether its session is in doubt, and fails a request that has no effect. A rate limit does not count.
    pub(crate) async fn fails_session_check(&self, limit: Duration) -> bool {
        if !self.is_session_in_doubt.load(Ordering::SeqCst) {
            return false;
        }
        match timeout(limit, self.request_first_tools()).await {
            Ok(Ok(())) => {
                self.is_session_in_doubt.store(false, Ordering::SeqCst);
                false
            }
            Ok(Err(error)) => !matches!(TransportError::from_request(&error), TransportError::Status(429)),
            Err(_) => true,
        }
    }

    /// Shows whether the server answers. rmcp's own method may reply from its cache.
    pub(crate) async fn request_first_tools(&self) -> Result<(), ServiceError> {
        match self.peer.send_request(ClientRequest::ListToolsRequest(Default::default())).await {
            Ok(_) => Ok(()),
            // A server may have only resources or prompts.
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Replaces the client's token if it is about to expire. Doing so within a call would count towards the call's
    /// time-out, and a write that was never sent could become uncertain.
    pub(crate) async fn refresh_client_token(&self, limit: Duration) -> Result<(), ConnectError> {
        let Some(token) = &self.client_token else { return Ok(()) };
        match timeout(limit, token.get(None)).await {
            Ok(result) => result.map(drop).map_err(sign_in_error),
            Err(_) => Err(sign_in_error(format!("no token came within {}", Millis::from(limit)))),
        }
    }

    /// Whether a request that was refused could succeed if it were sent again. The connection is retired if that takes a
    /// new one. On Streamable HTTP, a refused token has already been replaced where that is possible.
    pub(crate) fn prepare_retry(&self, error: &TransportError) -> bool {
        let needs_new_connection = match error {
            TransportError::Unreachable(_) | TransportError::Unauthorized(_)
                if self.keep_session_after(error) =>
            {
                return true;
            }
            TransportError::Unreachable(_) => true,
            TransportError::Unauthorized(_) => {
                self.account.as_ref().is_some_and(Account::can_renew_token_on_connect)
            }
            _ => error.may_mean_unknown_session(),
        };
        if needs_new_connection {
            self.retire();
        }
        needs_new_connection
    }
}
