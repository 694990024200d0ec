//! The HTTP and WebSocket plumbing that the platforms share.

use crate::{Error, Result};
use convoke_core::MAX_TRANSFER_BYTES;
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Client, Response, StatusCode, Upgraded};
use serde_json::Value;
use std::time::Duration;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

const TIMEOUT: Duration = Duration::from_secs(30);
/// How long a request that carries a file may take.
pub(crate) const FILE_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_REPLY_BYTES: usize = 16 << 20;

pub(crate) type Socket = WebSocketStream<Upgraded>;

/// It follows no redirects, since those could lead a token to another host.
pub(crate) fn client(base_url: &str) -> Result<Client> {
    let url = url::Url::parse(base_url)
        .map_err(|error| Error::Setup(format!("the URL cannot be used: {error}")))?;
    let mut builder =
        Client::builder().http1_only().redirect(reqwest::redirect::Policy::none()).timeout(TIMEOUT);
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        builder = builder.no_proxy();
    }
    Ok(builder.build()?)
}

/// Opens a WebSocket through the HTTP client, so that it uses the same proxy and certificates.
pub(crate) async fn open_socket(client: &Client, url: &str) -> Result<Socket> {
    let request =
        client.get(url.replacen("ws", "http", 1)).header(CONNECTION, "Upgrade").header(UPGRADE, "websocket");
    let response =
        request.header(SEC_WEBSOCKET_VERSION, "13").header(SEC_WEBSOCKET_KEY, generate_key()).send().await?;
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(Error::temporary(format!("the connection was refused with {}", response.status())));
    }
    Ok(WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, None).await)
}

/// Fails if the status says to try again later.
pub(crate) fn unless_busy(response: Response) -> Result<Response> {
    let status = response.status();
    if !status.is_server_error()
        && !matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
    {
        return Ok(response);
    }
    let seconds = |name: &str| response.headers().get(name)?.to_str().ok()?.parse().ok();
    let wait = seconds("retry-after").or_else(|| seconds("x-ogw-ratelimit-reset")).map(Duration::from_secs);
    Err(Error::Temporary { why: format!("it answered {status}"), wait })
}

pub(crate) async fn read_json(response: Response) -> Result<Value> {
    let status = response.status();
    let bytes = read_up_to(unless_busy(response)?, MAX_REPLY_BYTES).await?;
    serde_json::from_slice(&bytes)
        .map_err(|_| Error::Setup(format!("it answered {status}, and not with JSON. Check its URL")))
}

pub(crate) async fn read_file(response: Response) -> Result<Vec<u8>> {
    read_up_to(response, MAX_TRANSFER_BYTES).await
}

async fn read_up_to(mut response: Response, max_bytes: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > max_bytes {
            return Err(Error::Refused(format!("it is larger than {} MiB", max_bytes >> 20)));
        }
    }
    Ok(bytes)
}

/// A string's text, or else nothing.
pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}
