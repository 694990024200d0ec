//! The WebSocket transport, as the official SDKs speak it: the subprotocol `mcp`, and one message in each text frame.

use crate::error::TransportError;
use crate::transport::malformed::repair;
use crate::transport::{HandshakeMode, MAX_MESSAGE_BYTES, Service, handshake};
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
    mode: HandshakeMode,
) -> Result<Service, TransportError> {
    if let Some(suffix) = url.scheme().strip_prefix("http") {
        // This cannot fail for http and https. Any other scheme is refused just below.
        url.set_scheme(&format!("ws{suffix}")).ok();
    }
    let mut request = url.as_str().into_client_request().map_err(|error| TransportError::classify(&error))?;
    request.headers_mut().extend(headers);
    request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static("mcp"));
    let config = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
    let (socket, _) = tokio_tungstenite::connect_async_with_config(request, Some(config), true)
        .await
        .map_err(|error| match error {
            Error::Http(response) => TransportError::from_status(
                response.status().as_u16(),
                response.headers().get(WWW_AUTHENTICATE).map(HeaderValue::as_bytes),
            ),
            Error::Io(error) => TransportError::Unreachable(error.to_string()),
            other => TransportError::classify(&other),
        })?;
    let (frames_out, frames_in) = socket.split();
    let sink = frames_out.with(|message: TxJsonRpcMessage<RoleClient>| {
        ready(Ok::<_, Error>(Message::text(serde_json::to_string(&message).unwrap_or_default())))
    });
    let parse_frame = |frame: Result<Message, Error>| {
        let data = frame.ok()?.into_data();
        let text = String::from_utf8_lossy(&data);
        serde_json::from_str::<RxJsonRpcMessage<RoleClient>>(&repair(&text)).ok()
    };
    let stream =
        frames_in.take_while(|frame| ready(frame.is_ok())).filter_map(move |frame| ready(parse_frame(frame)));
    handshake(SinkStreamTransport::new(sink, stream), mode).await
}
