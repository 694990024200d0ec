//! The HTTP+SSE transport of 2024-11-05: replies come on one event stream, whose first event says where to post.

use crate::error::TransportError;
use crate::transport::malformed::repair;
use crate::transport::{HandshakeMode, MAX_MESSAGE_BYTES, Service, handshake};
use futures::stream::{BoxStream, StreamExt};
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, Url};
use rmcp::RoleClient;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use sse_stream::{Sse as Event, SseStream};
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

struct SseTransport {
    client: Client,
    /// Where messages are posted.
    endpoint: Url,
    events: BoxStream<'static, Event>,
}

pub(super) async fn connect(client: Client, url: Url) -> Result<Service, TransportError> {
    let response = send(client.get(url.clone()).header(ACCEPT, "text/event-stream")).await?;
    // This counts the bytes since the last whole event. The stream ends if one event grows past the limit.
    let event_bytes = Arc::new(AtomicUsize::new(0));
    let counter = event_bytes.clone();
    let bytes = response.bytes_stream().take_while(move |chunk| {
        ready(
            chunk
                .as_ref()
                .is_ok_and(|chunk| counter.fetch_add(chunk.len(), Ordering::Relaxed) < MAX_MESSAGE_BYTES),
        )
    });
    let events = SseStream::from_bytes_stream(bytes)
        .take_while(|event| ready(event.is_ok()))
        .filter_map(|event| ready(event.ok()));
    let mut events = events.inspect(move |_| event_bytes.store(0, Ordering::Relaxed)).boxed();
    let endpoint = events
        .next()
        .await
        .filter(|event| event.event.as_deref() == Some("endpoint"))
        .and_then(|event| url.join(event.data?.trim()).ok());
    match endpoint {
        Some(endpoint) if endpoint.origin() == url.origin() => {
            handshake(SseTransport { client, endpoint, events }, HandshakeMode::InitializeOnly).await
        }
        Some(_) => Err(TransportError::Other("it wants messages sent to another host".into())),
        None => Err(TransportError::Other("it does not speak MCP there. Check its `url` and `type`".into())),
    }
}

async fn send(request: RequestBuilder) -> Result<Response, TransportError> {
    let response = request.send().await.map_err(|error| TransportError::classify(&error))?;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(TransportError::from_status(
            status.as_u16(),
            response.headers().get(WWW_AUTHENTICATE).map(|header| header.as_bytes()),
        )),
    }
}

impl Transport<RoleClient> for SseTransport {
    type Error = TransportError;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), TransportError>> + Send + 'static {
        let request = self.client.post(self.endpoint.clone()).json(&message);
        async { send(request).await.map(drop) }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        loop {
            let data = self.events.next().await?.data.unwrap_or_default();
            if let Ok(message) = serde_json::from_str(&repair(&data)) {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), TransportError> {
        Ok(())
    }
}
