//! The providers' HTTP APIs, each of which is called a wire. The module for a wire writes the body of a request
//! and reads the events of the response.

mod anthropic;
mod chat;
mod embeddings;
mod extra;
mod gemini;
mod history;
mod ollama;
mod request;
mod responses;
mod stream;

pub(crate) use embeddings::embed;

pub(crate) use request::{RequestFormat, WireRequest};

use crate::error::{self, ProviderError};
use crate::reply::{Completion, FinishReason, LiveText, TokenCounts};
use convoke_core::config::provider::Wire;
use convoke_core::config::settings::Model;
use reqwest::header::{CONTENT_TYPE, HeaderName};
use reqwest::{Client, RequestBuilder, Response, Url};
use serde_json::Value;

/// How many times a reply that the provider has paused is continued.
const MAX_CONTINUATIONS: usize = 10;
const ERROR_BYTES: usize = 1 << 16;

/// Builds a completion from the events of one response.
trait ReplyReader: Send {
    fn read(&mut self, event: Value, live_text: &mut LiveText) -> Result<(), ProviderError>;

    /// Whether the wire's last event has come.
    fn is_done(&self) -> bool {
        false
    }

    /// The server has sent `[DONE]`.
    fn mark_done(&mut self) {}

    fn finish(self: Box<Self>) -> Completion;
}

/// Sends a request and reads its response. If the response breaks off, `reported_tokens` gets the usage
/// that the provider had reported by then.
pub(crate) async fn send(
    client: &Client,
    request: &WireRequest<'_>,
    live_text: &mut LiveText<'_>,
    reported_tokens: &mut Option<TokenCounts>,
) -> Result<Completion, ProviderError> {
    let mut completion = send_once(client, request, &[], live_text, reported_tokens).await?;
    for _ in 0..MAX_CONTINUATIONS {
        if completion.finish_reason != FinishReason::Paused || request.format.wire != Wire::Anthropic {
            break;
        }
        let mut tokens: TokenCounts = completion.tokens.unwrap_or_default();
        completion =
            send_once(client, request, history::parts(&completion.saved), live_text, reported_tokens).await?;
        tokens += completion.tokens.unwrap_or_default();
        completion.tokens = Some(tokens);
    }
    Ok(completion)
}

/// `paused` holds the blocks of a reply that is to be continued.
async fn send_once(
    client: &Client,
    request: &WireRequest<'_>,
    paused: &[Value],
    live_text: &mut LiveText<'_>,
    reported_tokens: &mut Option<TokenCounts>,
) -> Result<Completion, ProviderError> {
    let model = request.model;
    let wire = request.format.wire;
    let (url, mut reader): (Url, Box<dyn ReplyReader>) = match wire {
        Wire::Chat | Wire::Local => (url(model, wire, "chat/completions")?, chat::Reader::new(request)),
        Wire::Responses => (url(model, wire, "responses")?, Box::<responses::Reader>::default()),
        Wire::Anthropic => (url(model, wire, "messages")?, anthropic::Reader::new(request, paused)),
        Wire::Gemini => (gemini::stream_url(model)?, Box::<gemini::Reader>::default()),
        Wire::Ollama => (url(model, wire, "api/chat")?, Box::<ollama::Reader>::default()),
    };
    let post = client.post(url).header(CONTENT_TYPE, "application/json").body(request.body(paused));
    let response = send_authenticated(post, model, wire).await?;
    let read = stream::read(response, &request.format.quirks, &mut *reader, live_text).await;
    let completion = reader.finish();
    *reported_tokens = completion.tokens.filter(|tokens| tokens.input > 0);
    read.map(|()| completion)
}

/// Returns the names of the models that the provider offers to this key.
pub(crate) async fn list_models(client: &Client, model: &Model) -> Result<Vec<String>, ProviderError> {
    let wire = if model.wire == Wire::Ollama { Wire::Chat } else { model.wire };
    let mut url = url(model, wire, "models")?;
    if wire == Wire::Anthropic {
        url.query_pairs_mut().append_pair("limit", "1000");
    } else if wire == Wire::Gemini {
        url.query_pairs_mut().append_pair("pageSize", "1000");
    }
    let response = send_authenticated(client.get(url), model, wire).await?;
    let body = stream::text(response, stream::MAX_REPLY_BYTES).await?;
    let body: Value = serde_json::from_str(&body)
        .map_err(|error| ProviderError::temporary(format!("sent a list that is not JSON ({error})")))?;
    let entries = items(&body["data"]).iter().chain(items(&body["models"]));
    let names = entries.filter_map(|entry| entry["id"].as_str().or(entry["name"].as_str()));
    Ok(names.map(|name| name.trim_start_matches("models/").to_owned()).collect())
}

/// Adds the key, sends the request, and turns a status other than success into an error.
async fn send_authenticated(
    mut request: RequestBuilder,
    model: &Model,
    wire: Wire,
) -> Result<Response, ProviderError> {
    // The client adds the model's own `headers`, and only where the request has none of that name.
    let is_not_overridden = |name: &str| model.headers.keys().all(|own| !own.eq_ignore_ascii_case(name));
    if wire == Wire::Anthropic && is_not_overridden("anthropic-version") {
        request = request.header("anthropic-version", "2023-06-01");
    }
    if let Some(key) = &model.api_key {
        request = match wire {
            Wire::Anthropic => request.header(HeaderName::from_static("x-api-key"), key),
            Wire::Gemini => request.header(HeaderName::from_static("x-goog-api-key"), key),
            _ => request.bearer_auth(key),
        };
    }
    let response = request.send().await.map_err(|error| ProviderError::from_network(&error))?;
    if response.status().is_success() {
        return Ok(response);
    }
    let status = response.status().as_u16();
    let headers = response.headers().clone();
    let body = stream::text(response, ERROR_BYTES).await.unwrap_or_default();
    Err(error::from_response(status, &headers, &body, &model.quirks))
}

/// Returns the model's address with `route` added to its path. The query is kept. If the user pasted a
/// whole route into `base_url`, that is removed first.
fn url(model: &Model, wire: Wire, route: &str) -> Result<Url, ProviderError> {
    let mut url = Url::parse(&model.base_url).map_err(|error| ProviderError::Setup(error.to_string()))?;
    let mut base = url.path().trim_end_matches('/');
    for pasted in ["/chat/completions", "/responses", "/messages", "/api/chat", "/embeddings"] {
        base = base.strip_suffix(pasted).unwrap_or(base);
    }
    let has_version = base.split('/').any(|part| part.starts_with("v1"));
    let path = match wire {
        // These two providers' own clients take an address without the version.
        Wire::Anthropic if !base.ends_with("/v1") => format!("{base}/v1/{route}"),
        Wire::Gemini if !has_version => format!("{base}/v1beta/{route}"),
        Wire::Chat if model.wire == Wire::Ollama && !has_version => format!("{base}/v1/{route}"),
        Wire::Ollama => format!("{}/{route}", base.strip_suffix("/v1").unwrap_or(base)),
        _ => format!("{base}/{route}"),
    };
    url.set_path(&path);
    Ok(url)
}

/// Returns the items of an array, or no items for any other value.
fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Returns the text of a string, or an empty text for any other value.
fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Appends `piece` to the string under `key`, which is created if it is missing.
fn append(object: &mut Value, key: &str, piece: &str) {
    let Some(fields) = object.as_object_mut() else { return };
    match fields.entry(key).or_insert(Value::Null) {
        Value::String(text) => *text += piece,
        other => *other = piece.into(),
    }
}
