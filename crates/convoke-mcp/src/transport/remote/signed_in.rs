//! Wraps the Streamable HTTP client, to send each request with the client's current token. A session then outlasts a
//! token that expires or is revoked. rmcp does that only with a refresh token, which this grant does not give.

use super::http::{Events, Headers, HttpResult, RepairingClient};
use crate::error::TransportError;
use crate::oauth::ClientToken;
use rmcp::model::ClientJsonRpcMessage;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpPostResponse as Response, StreamableHttpResponseLimits,
};
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct SignedInClient {
    pub(super) inner: RepairingClient,
    pub(super) token: Arc<ClientToken>,
}

impl SignedInClient {
    /// A request whose token was refused has had no effect, so it is sent once more with a new one.
    async fn send<T, F: Future<Output = HttpResult<T>>>(
        &self,
        send: impl Fn(Option<String>) -> F,
    ) -> HttpResult<T> {
        let token = self.token.get(None).await?;
        match send(Some(token.clone())).await {
            Err(error) if matches!(TransportError::classify(&error), TransportError::Unauthorized(_)) => {}
            result => return result,
        }
        send(Some(self.token.get(Some(&token)).await?)).await
    }
}

impl StreamableHttpClient for SignedInClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<Response> {
        self.send(|token| {
            self.inner.post_message(uri.clone(), message.clone(), session.clone(), token, headers.clone())
        })
        .await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> HttpResult<Response> {
        self.send(|token| {
            self.inner.post_message_with_response_limits(
                uri.clone(),
                message.clone(),
                session.clone(),
                token,
                headers.clone(),
                limits,
            )
        })
        .await
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        self.send(|token| self.inner.delete_session(uri.clone(), session.clone(), token, headers.clone()))
            .await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> HttpResult<Events> {
        self.send(|token| {
            self.inner.get_stream(uri.clone(), session.clone(), last_event.clone(), token, headers.clone())
        })
        .await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
        _: usize,
    ) -> HttpResult<Events> {
        // The inner client applies the limit that the transport is configured with.
        self.get_stream(uri, session, last_event, token, headers).await
    }
}
