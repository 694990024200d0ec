//! Connects to a server at a URL, over Streamable HTTP, the legacy HTTP+SSE transport, or WebSocket.

mod http;
mod signed_in;
mod sse;
mod websocket;

use super::{Handshake, HandshakeMode, MAX_MESSAGE_BYTES, Service, TransportKind, handshake};
use crate::error::{ConnectError, TransportError};
use crate::oauth::{Account, ClientToken, sign_in_error};
use convoke_core::config::settings::{Protocol, RemoteServer, Scope};
use http::RepairingClient;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url, redirect};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{AuthClient, StreamableHttpClientTransport};
use signed_in::SignedInClient;
use std::sync::Arc;
use std::time::Duration;

/// Where the token for each request over Streamable HTTP comes from.
#[derive(Clone)]
enum HttpClient {
    WithoutToken(RepairingClient),
    Person(AuthClient<RepairingClient>),
    Client(SignedInClient),
}

impl HttpClient {
    async fn sign_in(
        inner: RepairingClient,
        account: &Account,
        client_token: Option<&Arc<ClientToken>>,
    ) -> Result<HttpClient, ConnectError> {
        if let Some(token) = client_token {
            // Wrong credentials are easier to explain here than as a failed handshake.
            token.get(None).await.map_err(sign_in_error)?;
            return Ok(HttpClient::Client(SignedInClient { inner, token: token.clone() }));
        }
        Ok(match account.sign_in().await? {
            Some(manager) => HttpClient::Person(AuthClient::new(inner, manager)),
            None => HttpClient::WithoutToken(inner),
        })
    }

    async fn handshake(
        self,
        config: StreamableHttpClientTransportConfig,
        mode: HandshakeMode,
    ) -> Result<Service, TransportError> {
        match self {
            HttpClient::WithoutToken(client) => {
                handshake(StreamableHttpClientTransport::with_client(client, config), mode).await
            }
            HttpClient::Person(client) => {
                handshake(StreamableHttpClientTransport::with_client(client, config), mode).await
            }
            HttpClient::Client(client) => {
                handshake(StreamableHttpClientTransport::with_client(client, config), mode).await
            }
        }
    }
}

/// Unless the settings choose SSE or WebSocket, this tries Streamable HTTP and then falls back to SSE.
pub(crate) async fn connect(
    settings: &RemoteServer,
    scope: Scope,
    account: &Account,
    client_token: Option<&Arc<ClientToken>>,
) -> Result<Handshake, ConnectError> {
    let url = Url::parse(&settings.url)
        .map_err(|error| ConnectError::new(format!("has a `url` that is wrong: {error}")))?;
    let mut headers = configured_headers(settings)?;
    if settings.protocol.is_none_or(|protocol| protocol == Protocol::Http) {
        let client = RepairingClient::new(http_client(&url, headers.clone())?);
        let signed_in = HttpClient::sign_in(client.clone(), account, client_token).await?;
        let result = connect_streamable_http(&settings.url, scope, &client, &signed_in).await;
        // A server that speaks only SSE answers a POST with one of these.
        if !matches!(result, Err(TransportError::Status(400 | 404 | 405))) {
            let has_session = client.has_session();
            let is_anonymous = matches!(signed_in, HttpClient::WithoutToken(_)) && !has_session;
            return Ok(Handshake {
                transport: TransportKind::StreamableHttp,
                has_session,
                is_anonymous,
                result,
            });
        }
    }
    // SSE and WebSocket use one token for the whole connection. When it is refused, a new connection is opened.
    if let Some(token) = account.access_token(client_token.map(Arc::as_ref)).await?
        && let Ok(value) = HeaderValue::try_from(format!("Bearer {token}"))
    {
        headers.insert(AUTHORIZATION, value);
    }
    if settings.protocol == Some(Protocol::WebSocket) {
        let result =
            with_handshake_fallback(|mode| websocket::connect(url.clone(), headers.clone(), mode)).await;
        return Ok(Handshake::new(TransportKind::WebSocket, result));
    }
    let client = http_client(&url, headers)?;
    match (settings.protocol, sse::connect(client, url).await) {
        // With `type: http`, SSE was tried only to give better advice.
        (Some(Protocol::Http), Ok(_)) => Err(ConnectError::new(
            "speaks the legacy SSE transport, not Streamable HTTP. Set `type: sse`, or remove its `type`",
        )),
        (Some(Protocol::Sse), Err(error @ TransportError::Status(400..500))) => {
            Err(ConnectError::new(format!(
                "{error}, so it does not speak the legacy SSE transport there. Remove its `type`, and check \
             its `url`"
            )))
        }
        (_, Err(error @ TransportError::Status(400..500))) => Err(ConnectError::new(format!(
            "{error} to both HTTP transports. Check its `url`: most end in /mcp or /sse"
        ))),
        (_, result) => Ok(Handshake::new(TransportKind::Sse, result)),
    }
}

fn configured_headers(settings: &RemoteServer) -> Result<HeaderMap, ConnectError> {
    let mut headers = HeaderMap::new();
    for (name, value) in &settings.headers {
        let (Ok(header_name), Ok(header_value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
        else {
            return Err(ConnectError::new(format!(
                "has a character in its header `{name}` that HTTP does not allow"
            )));
        };
        headers.append(header_name, header_value);
    }
    Ok(headers)
}

async fn connect_streamable_http(
    url: &str,
    scope: Scope,
    client: &RepairingClient,
    signed_in: &HttpClient,
) -> Result<Service, TransportError> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    config.max_sse_event_size = MAX_MESSAGE_BYTES;
    config.max_json_response_size = MAX_MESSAGE_BYTES;
    // A run's `parallel` limit already bounds the calls. This is high so that calls that hang do not block the rest.
    config.max_concurrent_requests = 4_096;
    // A new session has lost its state and may have other tools, so it is opened as a new connection.
    config.reinit_on_expired_session = false;
    let connect = |mode| signed_in.clone().handshake(config.clone(), mode);
    // Such a scope is for a server with state. One that speaks several revisions keeps state only in a session, which
    // the 2026-07-28 revision does not have.
    if scope != Scope::Shared
        && let Ok(service) = connect(HandshakeMode::InitializeOnly).await
        && client.has_session()
    {
        return Ok(service);
    }
    with_handshake_fallback(connect).await
}

/// Connects again with only `initialize` if negotiation fails. Some older servers answer a method that they do not
/// know with an empty result, or hang up.
async fn with_handshake_fallback<F: Future<Output = Result<Service, TransportError>>>(
    connect: impl Fn(HandshakeMode) -> F,
) -> Result<Service, TransportError> {
    match connect(HandshakeMode::Negotiate).await {
        Err(TransportError::Other(_) | TransportError::Status(500..)) => {
            connect(HandshakeMode::InitializeOnly).await
        }
        result => result,
    }
}

fn http_client(url: &Url, headers: HeaderMap) -> Result<Client, ConnectError> {
    // Servers often redirect /mcp to /mcp/. A redirect to another origin would leak the headers, so it is not followed.
    let origin = url.origin();
    let policy = redirect::Policy::custom(move |hop| {
        if hop.url().origin() == origin && hop.previous().len() < 5 { hop.follow() } else { hop.stop() }
    });
    let builder = convoke_toolbox::http_client_builder()
        .map_err(|error| ConnectError::new(format!("cannot be called: {error}")))?;
    let mut builder =
        builder.default_headers(headers).redirect(policy).connect_timeout(Duration::from_secs(15));
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        builder = builder.no_proxy();
    }
    // Idle connections are dropped early. Reusing one that the server has just closed would leave a write uncertain.
    builder
        .pool_idle_timeout(Duration::from_secs(2))
        .build()
        .map_err(|error| ConnectError::new(format!("cannot be called: {error}")))
}
