//! Sends a reply in OpenAI's format, whole or as a stream of chunks, and keeps the connection alive meanwhile.

use super::delivery::REPEAT_WINDOW;
use super::errors::OpenAiError;
use super::turn::{Piece, Turn};
use crate::error::Result;
use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use convoke_core::{Millis, Time, Usage};
use convoke_store::{now, submission_time};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use std::convert::Infallible;
use std::io;
use std::time::Duration;
use tokio::time::timeout;

const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);
/// How long a whole reply holds back its status. Proxies often close a connection after 60 silent seconds.
const MAX_SILENCE: Duration = Duration::from_secs(45);
/// Longer than an SDK waits before it retries.
const RETRY_MARGIN: Millis = Millis(120_000);
/// Tells nginx to pass on each part of the body at once.
const NO_BUFFERING: (&str, &str) = ("x-accel-buffering", "no");

/// A reply in the format of OpenAI's Chat Completions.
#[derive(Serialize, JsonSchema)]
pub(super) struct ChatCompletion {
    /// `chatcmpl-`, the id of the run that the message went to, a hyphen and a random suffix.
    id: String,
    /// Always `chat.completion`.
    object: &'static str,
    created: i64,
    model: String,
    /// Always one.
    choices: Vec<ChatChoice>,
    usage: ChatUsage,
}

#[derive(Serialize, JsonSchema)]
struct ChatChoice {
    index: u32,
    message: AssistantMessage,
    /// Always `stop`.
    finish_reason: &'static str,
}

#[derive(Serialize, JsonSchema)]
struct AssistantMessage {
    /// Always `assistant`.
    role: &'static str,
    content: String,
}

/// The tokens of every model call that was made for the request.
#[derive(Serialize, JsonSchema)]
struct ChatUsage {
    prompt_tokens: u64,
    completion_tokens: u64,
    total_tokens: u64,
    prompt_tokens_details: PromptTokensDetails,
    completion_tokens_details: CompletionTokensDetails,
}

#[derive(Serialize, JsonSchema)]
struct PromptTokensDetails {
    cached_tokens: u64,
}

#[derive(Serialize, JsonSchema)]
struct CompletionTokensDetails {
    reasoning_tokens: u64,
}

impl From<Usage> for ChatUsage {
    fn from(usage: Usage) -> ChatUsage {
        ChatUsage {
            prompt_tokens: usage.input_tokens,
            completion_tokens: usage.output_tokens,
            total_tokens: usage.tokens(),
            prompt_tokens_details: PromptTokensDetails { cached_tokens: usage.cached_tokens },
            completion_tokens_details: CompletionTokensDetails { reasoning_tokens: usage.reasoning_tokens },
        }
    }
}

/// The fields that every chunk of a response repeats.
struct Envelope {
    id: String,
    created: i64,
    model: String,
}

impl Envelope {
    fn new(turn: &Turn, model: String) -> Envelope {
        // One run may give several replies, and some apps use the id as a message's key.
        let id = format!("chatcmpl-{}-{:08x}", turn.run(), fastrand::u32(..));
        Envelope { id, created: now().0 / 1_000, model }
    }

    fn completion(self, content: String, usage: Usage) -> ChatCompletion {
        let message = AssistantMessage { role: "assistant", content };
        ChatCompletion {
            id: self.id,
            object: "chat.completion",
            created: self.created,
            model: self.model,
            choices: vec![ChatChoice { index: 0, message, finish_reason: "stop" }],
            usage: usage.into(),
        }
    }

    fn chunk(&self, choices: Value, usage: Option<ChatUsage>) -> Event {
        let chunk = json!({
            "id": self.id,
            "object": "chat.completion.chunk",
            "created": self.created,
            "model": self.model,
            "choices": choices,
            "usage": usage,
        });
        Event::default().data(chunk.to_string())
    }

    fn delta(&self, delta: Value, finish_reason: Option<&str>) -> Event {
        self.chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]), None)
    }

    /// The events that send a piece, and that end the stream if it is the last.
    fn events(&self, piece: Result<Piece>, wants_usage: bool) -> Vec<Event> {
        match piece {
            Ok(Piece::Text(text)) => vec![self.delta(json!({"content": text}), None)],
            Ok(Piece::Last { text, usage }) => {
                let mut events =
                    vec![self.delta(json!({"content": text}), None), self.delta(json!({}), Some("stop"))];
                if wants_usage {
                    events.push(self.chunk(json!([]), Some(usage.into())));
                }
                events.push(Event::default().data("[DONE]"));
                events
            }
            // The SDKs raise this as an error, and do not retry.
            Err(error) => vec![Event::default().data(OpenAiError::from(&error).to_json())],
        }
    }
}

pub(super) fn stream_chunks(turn: Turn, model: String, wants_usage: bool) -> Response {
    let envelope = Envelope::new(&turn, model);
    let first = envelope.delta(json!({"role": "assistant", "content": ""}), None);
    let rest = stream::unfold(Some((turn, envelope)), move |state| async move {
        let (mut turn, envelope) = state?;
        let piece = turn.next_piece().await;
        let has_more = matches!(piece, Ok(Piece::Text(_)));
        let events = envelope.events(piece, wants_usage);
        Some((events, has_more.then_some((turn, envelope))))
    });
    let events = stream::iter([first]).chain(rest.flat_map(stream::iter)).map(Ok::<_, Infallible>);
    let keep_alive = KeepAlive::new().interval(KEEP_ALIVE_INTERVAL).text("keep-alive");
    ([NO_BUFFERING], Sse::new(events).keep_alive(keep_alive)).into_response()
}

pub(super) async fn send_whole(turn: Turn, model: String) -> Result<Response> {
    let retry_deadline = submission_time(turn.run()) + REPEAT_WINDOW - RETRY_MARGIN;
    let envelope = Envelope::new(&turn, model);
    let mut completion: BoxFuture<'static, _> = Box::pin(collect(turn, envelope));
    if let Ok(finished) = timeout(MAX_SILENCE, &mut completion).await {
        return Ok(Json(finished?).into_response());
    }
    // JSON may begin with white space, so that serves as the keep-alive.
    let rest = stream::unfold(Some(completion), move |state| async move {
        let mut completion = state?;
        let waited = timeout(KEEP_ALIVE_INTERVAL, &mut completion).await;
        Some(match waited {
            Ok(finished) => (late_body(finished, retry_deadline), None),
            Err(_) => (Ok(String::from("\n")), Some(completion)),
        })
    });
    let body = Body::from_stream(stream::iter([Ok(String::from("\n"))]).chain(rest));
    Ok(([(header::CONTENT_TYPE, "application/json")], [NO_BUFFERING], body).into_response())
}

async fn collect(mut turn: Turn, envelope: Envelope) -> Result<ChatCompletion> {
    let mut content = String::new();
    loop {
        match turn.next_piece().await? {
            Piece::Text(text) => content.push_str(&text),
            Piece::Last { text, usage } => {
                content.push_str(&text);
                return Ok(envelope.completion(content, usage));
            }
        }
    }
}

/// The end of a body whose status 200 has been sent.
///
/// An error breaks the connection, so that no client takes it for an answer. An SDK's retry then joins the run
/// and gets the error with its status. After `retry_deadline` a retry would start a second run, so the error is
/// sent as the body.
fn late_body(finished: Result<ChatCompletion>, retry_deadline: Time) -> io::Result<String> {
    match finished {
        Ok(completion) => Ok(serde_json::to_string(&completion)?),
        Err(error) if now() < retry_deadline => Err(io::Error::other(error.message)),
        Err(error) => Ok(OpenAiError::from(&error).to_json()),
    }
}
