//! One address of a remote agent: fetching its card, and making single requests in the dialect that the card offers.

use crate::HOPS_HEADER;
use crate::card::AgentCard;
use crate::client_error::{ClientError, ConnectError};
use crate::dialect::{Binding, Method, Version};
use crate::protocol_error::ProtocolErrorKind;
use crate::v03::ObjectKind;
use crate::wire::{Task, Update};
use convoke_core::data::text::clip;
use convoke_core::data::value;
use futures::{StreamExt, TryStreamExt};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use url::{Host, Url};

const MAX_REPLY_BYTES: usize = 32 << 20;
/// How long a request is retried while the agent answers 429.
const RATE_LIMIT_TIMEOUT: Duration = Duration::from_secs(30);
const CARD_TIMEOUT: Duration = Duration::from_secs(10);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(120);

/// Where a message comes from. It is sent in headers beside the message.
#[derive(Default)]
pub struct Origin {
    /// How many agents the request has passed through.
    pub hops: u64,
    /// The W3C trace context of the sender.
    pub traceparent: Option<String>,
}

/// An address whose card has been read, so that its URL and dialect are known.
pub(crate) struct Endpoint {
    pub(crate) card: AgentCard,
    url: Url,
    client: Client,
}

pub(crate) fn is_this_machine(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback() || address.is_unspecified(),
        host => host == Some(Host::Domain("localhost")),
    }
}

impl Endpoint {
    /// Fetches the card at `address`. Our token is sent to the URL in the card, so that URL must have the same
    /// origin as `address`, or a host that is listed in `allow`.
    pub(crate) async fn discover(
        client: &Client,
        address: &Url,
        allow: &[String],
    ) -> Result<Endpoint, ConnectError> {
        let card = fetch_card(client, address).await?;
        let mut url = address
            .join(&card.url)
            .map_err(|error| ConnectError(format!("has a card whose URL is wrong: {error}")))?;
        // Many cards name the address that their server is bound to, which means nothing from outside.
        if is_this_machine(&url) {
            url = address.join(url.path()).unwrap_or(url);
        }
        let host = url.host_str().unwrap_or_default();
        let is_allowed = allow.iter().any(|entry| entry.trim().eq_ignore_ascii_case(host))
            && (url.scheme() == "https" || address.scheme() == "http");
        if url.origin() != address.origin() && !is_allowed {
            return Err(ConnectError(format!(
                "has a card that points to {}. If that is right, use it as the address, or list its host \
                 under `allow`",
                url.origin().ascii_serialization()
            )));
        }
        if url.query().is_none() {
            url.set_query(address.query());
        }
        Ok(Endpoint { card, url, client: client.clone() })
    }

    fn request(&self, method: Method, params: Value) -> RequestBuilder {
        let request = match self.card.dialect.binding {
            Binding::Rpc => self.rpc_request(method, params),
            Binding::Rest => self.rest_request(method, params),
        };
        request.header("A2A-Version", self.card.dialect.version.as_str())
    }

    fn rpc_request(&self, method: Method, mut params: Value) -> RequestBuilder {
        if let Some(tenant) = &self.card.tenant {
            params["tenant"] = json!(tenant);
        }
        let name = method.route().rpc_name(self.card.dialect.version);
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": name, "params": params});
        self.client.post(self.url.clone()).json(&body)
    }

    fn rest_request(&self, method: Method, params: Value) -> RequestBuilder {
        let route = method.route();
        let id = params["id"].as_str().unwrap_or_default();
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(&self.card.tenant);
            if self.card.dialect.version == Version::V03 {
                segments.push("v1");
            }
            segments.extend(route.path.split('/').map(|segment| segment.replace("{id}", id)));
        }
        if route.verb == "GET" {
            return self.client.get(url);
        }
        // A request about one task has its only parameter in the path.
        let body = if id.is_empty() { params } else { json!({}) };
        self.client.post(url).json(&body)
    }

    /// Makes one request and decodes its result.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        params: Value,
        origin: Option<&Origin>,
        timeout: Duration,
    ) -> Result<T, ClientError> {
        let message_id = params["message"]["messageId"].as_str().map(str::to_owned);
        let mut request = self.request(method, params).timeout(timeout);
        if let Some(message_id) = message_id {
            // With this, a Convoke server that receives the same message again starts no second run.
            request = request.header("idempotency-key", message_id);
        }
        if let Some(origin) = origin {
            request = request.header(HOPS_HEADER, origin.hops);
            if let Some(traceparent) = &origin.traceparent {
                request = request.header("traceparent", traceparent);
            }
        }
        let body = fetch(request).await?;
        let kind = if method == Method::Send { ObjectKind::Update } else { ObjectKind::Task };
        self.decode_result(kind, &body)
    }

    /// Subscribes to a task's events. Returns when the task ends or asks a question, or when the stream ends.
    pub(crate) async fn watch(&self, task: &str) -> Result<(), ClientError> {
        let request =
            self.request(Method::Subscribe, json!({"id": task})).header("accept", "text/event-stream");
        let response = send(request).await?;
        let mut bytes_left = MAX_REPLY_BYTES;
        let bytes = response.bytes_stream().try_take_while(|chunk| {
            bytes_left = bytes_left.saturating_sub(chunk.len());
            std::future::ready(Ok(bytes_left > 0))
        });
        let mut events = std::pin::pin!(sse_stream::SseStream::from_bytes_stream(bytes));
        while let Some(Ok(event)) = events.next().await {
            let Some(data) = event.data else { continue };
            let update: Update = self.decode_result(ObjectKind::Update, data.as_bytes())?;
            if let Update::StatusUpdate { status, .. } | Update::Task(Task { status, .. }) = update
                && status.state.is_settled()
            {
                break;
            }
        }
        Ok(())
    }

    /// Downloads a file. Returns `None` for a URL of another origin, which must not be sent the agent's token.
    pub(crate) async fn download(&self, url: &Url) -> Option<Result<Vec<u8>, ClientError>> {
        if url.origin() != self.url.origin() {
            return None;
        }
        Some(fetch(self.client.get(url.clone()).timeout(DOWNLOAD_TIMEOUT)).await)
    }

    fn decode_result<T: DeserializeOwned>(&self, kind: ObjectKind, body: &[u8]) -> Result<T, ClientError> {
        let dialect = self.card.dialect;
        let mut json = parse_json(body)?;
        if dialect.binding == Binding::Rpc {
            if let Some(error) = json.get("error").filter(|error| !error.is_null()) {
                return Err(rpc_error(error));
            }
            json = json.get_mut("result").map(Value::take).unwrap_or_default();
        }
        serde_json::from_value(dialect.upgrade(kind, json)).map_err(|error| {
            ClientError::Invalid(format!(
                "sent a reply that is not {dialect}: {}",
                clip(&error.to_string(), 300)
            ))
        })
    }
}

/// An address that ends in `.json` is the card itself. Any other has its card at the well-known path.
async fn fetch_card(client: &Client, address: &Url) -> Result<AgentCard, ConnectError> {
    let mut url = address.clone();
    if !url.path().ends_with(".json") {
        url.set_path(&format!("{}/.well-known/agent-card.json", address.path().trim_end_matches('/')));
    }
    let request = client.get(url.clone()).header("A2A-Version", "1.0").timeout(CARD_TIMEOUT);
    let json = fetch(request)
        .await
        .and_then(|body| parse_json(&body))
        .map_err(|error| ConnectError(format!("gave no card at {}: it {error}", url.path())))?;
    AgentCard::parse(json).map_err(|error| ConnectError(format!("has a card that {error}")))
}

fn parse_json(body: &[u8]) -> Result<Value, ClientError> {
    value::parse(&String::from_utf8_lossy(body))
        .map_err(|why| ClientError::Invalid(format!("sent a reply that is not JSON: {why}")))
}

/// After an internal error, the agent may have done part of the work. Any other JSON-RPC error is a rejection.
fn rpc_error(error: &Value) -> ClientError {
    let message = format!("said: {}", clip(&value::to_text(error.get("message").unwrap_or(error)), 1_000));
    if error["code"] == ProtocolErrorKind::Internal.rpc_code() {
        ClientError::Lost(message)
    } else {
        ClientError::refused(message)
    }
}

/// Only a failure to connect proves that the agent did not receive the request.
fn transport_error(error: reqwest::Error) -> ClientError {
    let cause = convoke_core::data::text::root_cause(&error);
    if error.is_connect() {
        ClientError::Unreachable(format!("cannot be reached: {cause}"))
    } else {
        ClientError::Lost(format!("gave no reply: {cause}"))
    }
}

async fn http_error(response: Response) -> ClientError {
    let status = response.status();
    // The status is enough to report, so a body that cannot be read only costs the detail.
    let body = read_body(response).await.and_then(|body| parse_json(&body)).unwrap_or_default();
    let message = match body["error"]["message"].as_str().or(body["message"].as_str()) {
        Some(detail) => format!("answered {status}: {}", clip(detail, 1_000)),
        None => format!("answered {status}"),
    };
    match status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => ClientError::Unreachable(message),
        StatusCode::UNAUTHORIZED => {
            ClientError::Refused { message: format!("{message}. Check its `token`"), status: Some(status) }
        }
        _ if status.is_server_error() => ClientError::Lost(message),
        _ => ClientError::Refused { message, status: Some(status) },
    }
}

/// Sends a request and returns the body of a successful response.
async fn fetch(request: RequestBuilder) -> Result<Vec<u8>, ClientError> {
    read_body(send(request).await?).await
}

/// Sends a request. A 429 means that the agent did nothing, so the request is retried after its `Retry-After`.
async fn send(mut request: RequestBuilder) -> Result<Response, ClientError> {
    let started = Instant::now();
    loop {
        let retry = request.try_clone();
        let response = request.send().await.map_err(transport_error)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let delay = retry_after(&response);
        let may_retry = response.status() == StatusCode::TOO_MANY_REQUESTS
            && started.elapsed() + delay <= RATE_LIMIT_TIMEOUT;
        match retry {
            Some(retry) if may_retry => request = retry,
            _ => return Err(http_error(response).await),
        }
        tokio::time::sleep(delay).await;
    }
}

/// The delay that the response asks for, and at least a second.
fn retry_after(response: &Response) -> Duration {
    let header = response.headers().get("retry-after");
    let seconds = header.and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    Duration::from_secs(seconds.unwrap_or(1).max(1).into())
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, ClientError> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(transport_error)? {
        body.extend(chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(ClientError::Invalid("sent a reply that is larger than 32 MiB".into()));
        }
    }
    Ok(body)
}
