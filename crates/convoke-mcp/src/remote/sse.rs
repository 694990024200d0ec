//! The HTTP+SSE transport of 2024-11-05: replies come on one event stream, whose first event says where to post.

use crate::MESSAGE_BYTES;
use crate::connection::{Service, greet};
use crate::failure::Failure;
use crate::malformed::corrected;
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

struct Sse {
    client: Client,
    endpoint: Url,
    events: BoxStream<'static, Event>,
}

pub(super) async fn connect(client: Client, url: Url) -> Result<Service, Failure> {
    let response = send(client.get(url.clone()).header(ACCEPT, "text/event-stream")).await?;
    // The stream ends if one event grows past the limit.
    let pending = Arc::new(AtomicUsize::new(0));
    let counted = pending.clone();
    let bytes = response.bytes_stream().take_while(move |chunk| {
        ready(
            chunk
                .as_ref()
                .is_ok_and(|chunk| counted.fetch_add(chunk.len(), Ordering::Relaxed) < MESSAGE_BYTES),
        )
    });
    let events = SseStream::from_bytes_stream(bytes)
        .take_while(|event| ready(event.is_ok()))
        .filter_map(|event| ready(event.ok()));
    let mut events = events.inspect(move |_| pending.store(0, Ordering::Relaxed)).boxed();
    let endpoint = events
        .next()
        .await
        .filter(|event| event.event.as_deref() == Some("endpoint"))
        .and_then(|event| url.join(event.data?.trim()).ok());
    match endpoint {
        Some(endpoint) if endpoint.origin() == url.origin() => {
            greet(Sse { client, endpoint, events }, true).await
        }
        Some(_) => Err(Failure::Other("it wants messages sent to another host".into())),
        None => Err(Failure::Other("it does not speak MCP there. Check its `url` and `type`".into())),
    }
}

async fn send(request: RequestBuilder) -> Result<Response, Failure> {
    let response = request.send().await.map_err(|error| Failure::of(&error))?;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(Failure::of_status(
            status.as_u16(),
            response.headers().get(WWW_AUTHENTICATE).map(|header| header.as_bytes()),
        )),
    }
}

impl Transport<RoleClient> for Sse {
    type Error = Failure;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), Failure>> + Send + 'static {
        let request = self.client.post(self.endpoint.clone()).json(&message);
        async { send(request).await.map(drop) }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        loop {
            if let Ok(message) =
                serde_json::from_str(&corrected(&self.events.next().await?.data.unwrap_or_default()))
            {
                return Some(message);
            }
        }
    }

    async fn close(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}
