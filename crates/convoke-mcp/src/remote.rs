//! Servers at a URL: Streamable HTTP, the legacy HTTP+SSE, and WebSocket.

mod http;
mod sse;
mod websocket;

use crate::MESSAGE_BYTES;
use crate::connection::{Service, greet};
use crate::failure::Failure;
use crate::oauth::Account;
use convoke_core::settings::{Protocol, Remote};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url, redirect};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{AuthClient, StreamableHttpClientTransport};
use std::time::Duration;

/// The transport's name, and how the greeting went. An error follows "the server `x`".
pub(crate) async fn connect(
    settings: &Remote,
    account: &Account,
) -> Result<(&'static str, Result<Service, Failure>), String> {
    let url = Url::parse(&settings.url).map_err(|error| format!("has a `url` that is wrong: {error}"))?;
    let mut headers = HeaderMap::new();
    for (name, value) in &settings.headers {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        headers.extend([header
            .ok_or_else(|| format!("has a character in its header `{name}` that HTTP does not allow"))?]);
    }
    let manager = account.sign_in().await?;
    if settings.protocol.is_none_or(|protocol| protocol == Protocol::Http) {
        let mut config = StreamableHttpClientTransportConfig::with_uri(settings.url.as_str());
        (config.max_sse_event_size, config.max_json_response_size) = (MESSAGE_BYTES, MESSAGE_BYTES);
        // A run's `parallel` limit bounds the calls. One that hangs must not hold up the rest.
        config.max_concurrent_requests = 4_096;
        let client = http::Correcting(client(&url, headers.clone())?);
        let signed = manager.map(|manager| AuthClient::new(client.clone(), manager));
        let greeted = greet_either_way(|handshake_only| {
            let (signed, client, config) = (signed.clone(), client.clone(), config.clone());
            async move {
                match signed {
                    Some(client) => {
                        greet(StreamableHttpClientTransport::with_client(client, config), handshake_only)
                            .await
                    }
                    None => {
                        greet(StreamableHttpClientTransport::with_client(client, config), handshake_only)
                            .await
                    }
                }
            }
        })
        .await;
        if !matches!(greeted, Err(Failure::Status(400 | 404 | 405))) {
            return Ok(("Streamable HTTP", greeted));
        }
    }
    // These two take the token that is good now. When it is refused, the connection is opened afresh.
    if let Some(token) = account.token().await? {
        headers.extend(HeaderValue::try_from(format!("Bearer {token}")).map(|value| (AUTHORIZATION, value)));
    }
    if settings.protocol == Some(Protocol::WebSocket) {
        return Ok((
            "WebSocket",
            greet_either_way(|handshake_only| {
                websocket::connect(url.clone(), headers.clone(), handshake_only)
            })
            .await,
        ));
    }
    match (settings.protocol, sse::connect(client(&url, headers)?, url).await) {
        (Some(Protocol::Http), Ok(_)) => {
            Err("speaks the legacy SSE transport, not Streamable HTTP. Set `type: sse`, or remove its `type`"
                .into())
        }
        (Some(Protocol::Sse), Err(failure @ Failure::Status(400..500))) => Err(format!(
            "{failure}, so it does not speak the legacy SSE transport there. Remove its `type`, and check \
             its `url`"
        )),
        (_, Err(failure @ Failure::Status(400..500))) => {
            Err(format!("{failure} to both HTTP transports. Check its `url`: most end in /mcp or /sse"))
        }
        (_, greeted) => Ok(("SSE", greeted)),
    }
}

/// Some older servers answer a method that they do not know with an empty result, or hang up.
async fn greet_either_way<F: Future<Output = Result<Service, Failure>>>(
    greet: impl Fn(bool) -> F,
) -> Result<Service, Failure> {
    match greet(false).await {
        Err(Failure::Other(_) | Failure::Status(500..)) => greet(true).await,
        greeted => greeted,
    }
}

fn client(url: &Url, headers: HeaderMap) -> Result<Client, String> {
    // Servers often redirect /mcp to /mcp/. Anywhere else, the headers must not follow.
    let origin = url.origin();
    let policy = redirect::Policy::custom(move |hop| {
        if hop.url().origin() == origin && hop.previous().len() < 5 { hop.follow() } else { hop.stop() }
    });
    let mut builder =
        Client::builder().default_headers(headers).redirect(policy).connect_timeout(Duration::from_secs(15));
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        builder = builder.no_proxy();
    }
    // A kept connection that the server has just closed would make a write's outcome unknown for nothing.
    builder
        .pool_idle_timeout(Duration::from_secs(2))
        .build()
        .map_err(|error| format!("cannot be called: {error}"))
}
