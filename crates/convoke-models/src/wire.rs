//! The providers' HTTP APIs. Each module writes a request's body and reads the events of its reply.

mod anthropic;
mod chat;
mod extra;
mod gemini;
mod history;
mod ollama;
mod request;
mod responses;
mod stream;

pub(crate) use request::{Format, WireRequest};

use crate::error::{self, ProviderError};
use crate::reply::{Completion, Ending, LiveText};
use crate::usage::Tokens;
use convoke_core::provider::Wire;
use convoke_core::settings::Model;
use reqwest::header::{CONTENT_TYPE, HeaderName};
use reqwest::{Client, RequestBuilder, Response, Url};
use serde_json::Value;

/// How often a reply that the provider has paused is asked to continue.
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

/// If the reply breaks off, `reported` gets the usage that the provider had given by then.
pub(crate) async fn send(
    client: &Client,
    request: &WireRequest<'_>,
    live_text: &mut LiveText<'_>,
    reported: &mut Option<Tokens>,
) -> Result<Completion, ProviderError> {
    let mut completion = send_once(client, request, &[], live_text, reported).await?;
    for _ in 0..MAX_CONTINUATIONS {
        if completion.ending != Ending::Paused || request.format.wire != Wire::Anthropic {
            break;
        }
        let mut tokens: Tokens = completion.tokens.unwrap_or_default();
        completion =
            send_once(client, request, history::parts(&completion.saved), live_text, reported).await?;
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
    reported: &mut Option<Tokens>,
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
    let response = respond(post, model, wire).await?;
    let read = stream::read(response, &request.format.quirks, &mut *reader, live_text).await;
    let completion = reader.finish();
    *reported = completion.tokens.filter(|tokens| tokens.input > 0);
    read.map(|()| completion)
}

/// The names of the models that the provider offers to this key.
pub(crate) async fn list_models(client: &Client, model: &Model) -> Result<Vec<String>, ProviderError> {
    let wire = if model.wire == Wire::Ollama { Wire::Chat } else { model.wire };
    let mut url = url(model, wire, "models")?;
    match wire {
        Wire::Anthropic => _ = url.query_pairs_mut().append_pair("limit", "1000"),
        Wire::Gemini => _ = url.query_pairs_mut().append_pair("pageSize", "1000"),
        _ => {}
    }
    let response = respond(client.get(url), model, wire).await?;
    let body = stream::text(response, stream::MAX_REPLY_BYTES).await?;
    let body: Value = serde_json::from_str(&body)
        .map_err(|error| ProviderError::temporary(format!("sent a list that is not JSON ({error})")))?;
    let entries = items(&body["data"]).iter().chain(items(&body["models"]));
    let names = entries.filter_map(|entry| entry["id"].as_str().or(entry["name"].as_str()));
    Ok(names.map(|name| name.trim_start_matches("models/").to_owned()).collect())
}

/// Adds the key, sends the request, and turns a status other than success into an error.
async fn respond(mut request: RequestBuilder, model: &Model, wire: Wire) -> Result<Response, ProviderError> {
    // The client adds the model's own `headers`, and only where the request has none of that name.
    let is_free = |name: &str| model.headers.keys().all(|own| !own.eq_ignore_ascii_case(name));
    if wire == Wire::Anthropic && is_free("anthropic-version") {
        request = request.header("anthropic-version", "2023-06-01");
    }
    if let Some(key) = &model.api_key {
        request = match wire {
            Wire::Anthropic => request.header(HeaderName::from_static("x-api-key"), key),
            Wire::Gemini => request.header(HeaderName::from_static("x-goog-api-key"), key),
            _ => request.bearer_auth(key),
        };
    }
    let response = request.send().await.map_err(|error| ProviderError::of_network(&error))?;
    if response.status().is_success() {
        return Ok(response);
    }
    let status = response.status().as_u16();
    let headers = response.headers().clone();
    let body = stream::text(response, ERROR_BYTES).await.unwrap_or_default();
    Err(error::from_response(status, &headers, &body, &model.quirks))
}

/// The model's address with `route` added to its path. The query stays, and a route that was pasted in goes.
fn url(model: &Model, wire: Wire, route: &str) -> Result<Url, ProviderError> {
    let mut url = Url::parse(&model.base_url).map_err(|error| ProviderError::Setup(error.to_string()))?;
    let mut base = url.path().trim_end_matches('/');
    for pasted in ["/chat/completions", "/responses", "/messages", "/api/chat"] {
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

/// A list's items, and none for any other value.
fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// A string's text, and empty for any other value.
fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Adds `piece` to the string under `key`, which is made if it is not there.
fn append(object: &mut Value, key: &str, piece: &str) {
    let Some(fields) = object.as_object_mut() else { return };
    match fields.entry(key).or_insert(Value::Null) {
        Value::String(text) => *text += piece,
        other => *other = piece.into(),
    }
}
