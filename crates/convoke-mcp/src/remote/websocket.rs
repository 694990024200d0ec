//! WebSocket, as the official SDKs speak it: the subprotocol `mcp`, and one message to a text frame.

use crate::MESSAGE_BYTES;
use crate::connection::{Service, greet};
use crate::failure::Failure;
use crate::malformed::corrected;
use futures::{SinkExt, StreamExt};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderValue, SEC_WEBSOCKET_PROTOCOL, WWW_AUTHENTICATE};
use rmcp::RoleClient;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::sink_stream::SinkStreamTransport;
use std::future::ready;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};

pub(super) async fn connect(
    mut url: Url,
    headers: HeaderMap,
    handshake_only: bool,
) -> Result<Service, Failure> {
    if let Some(secure) = url.scheme().strip_prefix("http") {
        let _ = url.set_scheme(&format!("ws{secure}"));
    }
    let mut request = url.as_str().into_client_request().map_err(|error| Failure::of(&error))?;
    request.headers_mut().extend(headers);
    request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("mcp"));
    let config = WebSocketConfig::default().max_message_size(Some(MESSAGE_BYTES));
    let (socket, _) = tokio_tungstenite::connect_async_with_config(request, Some(config), true)
        .await
        .map_err(|error| match error {
            Error::Http(response) => Failure::of_status(
                response.status().as_u16(),
                response.headers().get(WWW_AUTHENTICATE).map(HeaderValue::as_bytes),
            ),
            Error::Io(error) => Failure::Unreachable(error.to_string()),
            other => Failure::of(&other),
        })?;
    let (frames_out, frames_in) = socket.split();
    let sink = frames_out.with(|message: TxJsonRpcMessage<RoleClient>| {
        ready(Ok::<_, Error>(Message::text(serde_json::to_string(&message).unwrap_or_default())))
    });
    let read = |frame: Result<Message, Error>| {
        serde_json::from_str::<RxJsonRpcMessage<RoleClient>>(&corrected(&String::from_utf8_lossy(
            &frame.ok()?.into_data(),
        )))
        .ok()
    };
    let stream =
        frames_in.take_while(|frame| ready(frame.is_ok())).filter_map(move |frame| ready(read(frame)));
    greet(SinkStreamTransport::new(sink, stream), handshake_only).await
}
