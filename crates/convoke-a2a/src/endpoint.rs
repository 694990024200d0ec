//! One address of a remote agent: its card, and single requests in the dialect that the card offers.

use crate::card::Card;
use crate::older::Node;
use crate::{Binding, HOPS_HEADER, Kind, Method, Origin, Trouble, Update, Version};
use convoke_core::text::clip;
use convoke_core::value;
use futures::{StreamExt, TryStreamExt};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use url::{Host, Url};

/// The largest reply taken from an agent.
const REPLY_BYTES: usize = 32 << 20;
const BUSY_WAIT: Duration = Duration::from_secs(30);
const CARD_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Endpoint {
    pub(crate) card: Card,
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
    /// The token goes where the card says, so a card may name only the origin that it came from, or a host in
    /// `allow`.
    pub(crate) async fn discover(
        client: &Client,
        address: &Url,
        allow: &[String],
    ) -> Result<Endpoint, String> {
        let mut place = address.clone();
        if !place.path().ends_with(".json") {
            place.set_path(&format!("{}/.well-known/agent-card.json", address.path().trim_end_matches('/')));
        }
        let body = async {
            read_body(send(client.get(place.clone()).header("A2A-Version", "1.0").timeout(CARD_WAIT)).await?)
                .await
        };
        let json = body.await.and_then(|body| parse(&body));
        let card =
            Card::read(json.map_err(|trouble| format!("gave no card at {}: it {trouble}", place.path()))?)
                .map_err(|why| format!("has a card that {why}"))?;
        let mut url =
            address.join(&card.url).map_err(|error| format!("has a card whose URL is wrong: {error}"))?;
        // Many cards name the address that their server is bound to, which means nothing from outside.
        if is_this_machine(&url) {
            url = address.join(url.path()).unwrap_or(url);
        }
        let host = url.host_str().unwrap_or_default();
        let is_listed = allow.iter().any(|entry| entry.trim().eq_ignore_ascii_case(host))
            && (url.scheme() == "https" || address.scheme() == "http");
        if url.origin() != address.origin() && !is_listed {
            return Err(format!(
                "has a card that points to {}. If that is right, use it as the address, or list its host \
                 under `allow`",
                url.origin().ascii_serialization()
            ));
        }
        url.set_query(url.query().or(address.query()).map(str::to_owned).as_deref());
        Ok(Endpoint { card, url, client: client.clone() })
    }

    fn request(&self, method: Method, mut params: Value) -> RequestBuilder {
        let (dialect, mut url) = (self.card.dialect, self.url.clone());
        let (name, verb, path) = method.spelling(dialect.version);
        let request = if dialect.binding == Binding::Rpc {
            self.card.tenant.iter().for_each(|tenant| params["tenant"] = json!(tenant));
            self.client.post(url).json(&json!({"jsonrpc": "2.0", "id": 1, "method": name, "params": params}))
        } else {
            let id = params["id"].as_str().unwrap_or_default();
            if let Ok(mut segments) = url.path_segments_mut() {
                segments
                    .pop_if_empty()
                    .extend(&self.card.tenant)
                    .extend((dialect.version == Version::V03).then_some("v1"));
                segments.extend(path.split('/').map(|segment| segment.replace("{id}", id)));
            }
            if verb == "GET" {
                self.client.get(url)
            } else {
                self.client.post(url).json(&if id.is_empty() { params } else { json!({}) })
            }
        };
        request.header("A2A-Version", dialect.version.as_str())
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        params: Value,
        origin: Option<&Origin>,
        wait: Duration,
    ) -> Result<T, Trouble> {
        let key = params["message"]["messageId"].as_str().map(str::to_owned);
        // With this, a Convoke that is sent the same message again starts no second run.
        let mut request = key.iter().fold(self.request(method, params).timeout(wait), |request, key| {
            request.header("idempotency-key", key)
        });
        if let Some(origin) = origin {
            request =
                origin.traceparent.iter().fold(request.header(HOPS_HEADER, origin.hops), |request, trace| {
                    request.header("traceparent", trace)
                });
        }
        self.read(
            if method == Method::Send { Node::Update } else { Node::Task },
            &read_body(send(request).await?).await?,
        )
    }

    /// Returns when a stream of the task's events shows it settled, or ends.
    pub(crate) async fn watch(&self, task: &str) -> Result<(), Trouble> {
        let response =
            send(self.request(Method::Subscribe, json!({"id": task})).header("accept", "text/event-stream"))
                .await?;
        let mut room = REPLY_BYTES;
        let bytes = response.bytes_stream().try_take_while(|chunk| {
            room = room.saturating_sub(chunk.len());
            std::future::ready(Ok(room > 0))
        });
        let mut events = std::pin::pin!(sse_stream::SseStream::from_bytes_stream(bytes));
        while let Some(Ok(event)) = events.next().await {
            let Some(data) = event.data else { continue };
            match self.read(Node::Update, data.as_bytes())? {
                Update::StatusUpdate { status, .. } | Update::Task(crate::Task { status, .. })
                    if status.state.is_settled() =>
                {
                    break;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// `None` for a URL that is not the agent's own, and so must not be sent its token.
    pub(crate) async fn download(&self, url: &Url) -> Option<Result<Vec<u8>, Trouble>> {
        let request = (url.origin() == self.url.origin())
            .then(|| self.client.get(url.clone()).timeout(Duration::from_secs(120)))?;
        Some(async { read_body(send(request).await?).await }.await)
    }

    fn read<T: DeserializeOwned>(&self, node: Node, body: &[u8]) -> Result<T, Trouble> {
        let (dialect, mut json) = (self.card.dialect, parse(body)?);
        if dialect.binding == Binding::Rpc {
            if let Some(error) = json.get("error").filter(|error| !error.is_null()) {
                let said =
                    format!("said: {}", clip(&value::to_text(error.get("message").unwrap_or(error)), 1_000));
                return Err(if error["code"] == Kind::Internal.code() {
                    Trouble::Lost(said)
                } else {
                    Trouble::Refused(said)
                });
            }
            json = json.get_mut("result").map(Value::take).unwrap_or_default();
        }
        serde_json::from_value(dialect.raised(node, json)).map_err(|error| {
            Trouble::Invalid(format!("sent a reply that is not {dialect}: {}", clip(&error.to_string(), 300)))
        })
    }
}

fn parse(body: &[u8]) -> Result<Value, Trouble> {
    value::parse(&String::from_utf8_lossy(body))
        .map_err(|why| Trouble::Invalid(format!("sent a reply that is not JSON: {why}")))
}

fn broken(error: reqwest::Error) -> Trouble {
    let cause = convoke_core::text::root_cause(&error);
    if error.is_connect() {
        Trouble::Unreachable(format!("cannot be reached: {cause}"))
    } else {
        Trouble::Lost(format!("gave no reply: {cause}"))
    }
}

/// A 429 says that nothing was taken, so the request goes again when the agent says it may.
async fn send(mut request: RequestBuilder) -> Result<Response, Trouble> {
    let began = Instant::now();
    let response = loop {
        let (again, response) = (request.try_clone(), request.send().await.map_err(broken)?);
        let seconds =
            response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
        let pause = Duration::from_secs(seconds.unwrap_or(1).max(1).into());
        match again.filter(|_| {
            response.status() == StatusCode::TOO_MANY_REQUESTS && began.elapsed() + pause <= BUSY_WAIT
        }) {
            Some(again) => request = again,
            None => break response,
        }
        tokio::time::sleep(pause).await;
    };
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = read_body(response).await.and_then(|body| parse(&body)).unwrap_or_default();
    let detail = body["error"]["message"]
        .as_str()
        .or(body["message"].as_str())
        .map(|text| format!(": {}", clip(text, 1_000)))
        .unwrap_or_default();
    let said = format!("answered {status}{detail}");
    Err(match status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Trouble::Unreachable(said),
        StatusCode::UNAUTHORIZED => Trouble::Refused(format!("{said}. Check its `token`")),
        status if status.is_server_error() => Trouble::Lost(said),
        _ => Trouble::Refused(said),
    })
}

async fn read_body(mut response: Response) -> Result<Vec<u8>, Trouble> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        body.extend(chunk);
        if body.len() > REPLY_BYTES {
            return Err(Trouble::Invalid("sent a reply that is larger than 32 MiB".into()));
        }
    }
    Ok(body)
}
