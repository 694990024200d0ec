//! Dispatches a request to its wire's module, and holds what those modules share.
//!
//! Each module has `read_request`, which validates a request as the provider would, and `write_frames`, which turns a
//! reply into the provider's stream.

mod anthropic;
mod chat;
mod gemini;
mod ollama;
mod responses;

use axum::http::request::Parts;
use serde_json::Value;

use crate::error::{CheckResult, HttpError, InvalidRequestError};
use crate::json::string;
use crate::reply::{Ending, Reply, ReplyKind, TokenCounts};
use crate::request::{ReceivedRequest, Wire};
use crate::thinking::IssuedThinking;

impl Wire {
    pub(crate) fn for_path(path: &str) -> Option<Self> {
        match path {
            "/v1/chat/completions" => Some(Self::Chat),
            "/v1/responses" => Some(Self::Responses),
            "/v1/messages" => Some(Self::Anthropic),
            "/api/chat" => Some(Self::Ollama),
            _ => gemini::model_in_path(path).map(|_| Self::Gemini),
        }
    }

    pub(crate) fn authorize(self, head: &Parts, key: &str) -> Result<(), HttpError> {
        match self {
            Self::Chat | Self::Responses | Self::Ollama => chat::authorize(head, key),
            Self::Anthropic => anthropic::authorize(head, key),
            Self::Gemini => gemini::authorize(head, key),
        }
    }

    /// Returns the name of the model. Unlike a real provider, it refuses a request that does not ask for a stream.
    pub(crate) fn requested_model(self, head: &Parts, body: &Value) -> Result<String, InvalidRequestError> {
        let (model, is_streaming) = match gemini::model_in_path(head.uri.path()) {
            Some(model) => (model, gemini::is_streaming(head)),
            None => (string(&body["model"]), body["stream"] == true),
        };
        refuse_if!(model.is_empty(), "model: a model is required");
        refuse_if!(!is_streaming, "this server answers {self:?} requests only as an SSE stream");
        Ok(model.to_owned())
    }

    /// Checks the body and fills in `request` from it.
    pub(crate) fn read_request(
        self,
        body: &Value,
        issued: &IssuedThinking,
        request: &mut ReceivedRequest,
    ) -> CheckResult {
        match self {
            Self::Chat => chat::read_request(body, issued, request),
            Self::Responses => responses::read_request(body, issued, request),
            Self::Anthropic => anthropic::read_request(body, issued, request),
            Self::Gemini => gemini::read_request(body, issued, request),
            Self::Ollama => ollama::read_request(body, issued, request),
        }
    }

    pub(crate) fn error_body(self, error: &HttpError) -> Value {
        if let Some(body) = &error.body {
            return Value::clone(body);
        }
        match self {
            Self::Chat | Self::Responses => chat::error_body(error),
            Self::Anthropic => anthropic::error_body(error),
            Self::Gemini => gemini::error_body(error),
            Self::Ollama => serde_json::json!({"error": error.message}),
        }
    }

    fn encode(self, frame: &Value) -> String {
        match (self, frame["type"].as_str()) {
            (Self::Responses | Self::Anthropic, Some(name)) => format!("event: {name}\ndata: {frame}\n\n"),
            (Self::Gemini, _) => format!("data: {frame}\r\n\r\n"),
            (Self::Ollama, _) => format!("{frame}\n"),
            _ => format!("data: {frame}\n\n"),
        }
    }
}

fn damaged(frames: Vec<Value>, seed: u64) -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut stream = Value::Array(frames);
    for _ in 0..random.u8(1..5) {
        crate::fuzz::damage_json(&mut stream, &mut random);
    }
    match stream {
        Value::Array(frames) => frames,
        other => vec![other],
    }
}

/// A request together with the script's reply to it.
pub(crate) struct ImportedTurn<'a> {
    pub(crate) request: &'a ReceivedRequest,
    pub(crate) reply: &'a Reply,
    /// The request's position among those accepted, counting from 1.
    pub(crate) serial: usize,
}

impl ImportedTurn<'_> {
    /// The SSE events to send, or the HTTP error.
    pub(crate) fn events(&self) -> Result<Vec<String>, HttpError> {
        let wire = self.request.wire;
        let reply = self.reply;
        let mut frames = match (&reply.kind, wire) {
            (ReplyKind::Error(status), _) => return Err(HttpError::new(*status, reply.text.as_str())),
            (ReplyKind::ContextTooLong, Wire::Chat) => return Err(chat::context_too_long()),
            (ReplyKind::ContextTooLong, Wire::Responses) => responses::context_too_long(self),
            (ReplyKind::ContextTooLong, Wire::Anthropic) => return Err(anthropic::context_too_long()),
            (ReplyKind::ContextTooLong, Wire::Gemini) => return Err(gemini::context_too_long()),
            (ReplyKind::ContextTooLong, Wire::Ollama) => {
                return Err(HttpError::new(400, ollama::CONTEXT_TOO_LONG));
            }
            (ReplyKind::ErrorBody(status, body), _) => {
                return Err(HttpError { body: Some(Box::new(body.clone())), ..HttpError::new(*status, "") });
            }
            (ReplyKind::Frames(frames), _) => frames.clone(),
            (ReplyKind::Message, Wire::Chat) => chat::write_frames(self),
            (ReplyKind::Message, Wire::Responses) => responses::write_frames(self),
            (ReplyKind::Message, Wire::Anthropic) => anthropic::write_frames(self),
            (ReplyKind::Message, Wire::Gemini) => gemini::write_frames(self),
            (ReplyKind::Message, Wire::Ollama) => ollama::write_frames(self),
        };
        if let Some(seed) = reply.damage_seed {
            frames = damaged(frames, seed);
        }
        let mut events: Vec<String> = frames.iter().map(|frame| wire.encode(frame)).collect();
        if wire == Wire::Chat && matches!(reply.ending, Ending::Complete | Ending::OutOfTokens) {
            events.push("data: [DONE]\n\n".to_owned());
        }
        Ok(events)
    }

    /// The key by which a later request will identify this reply's first tool call.
    pub(crate) fn first_call_key(&self) -> Option<String> {
        let call = self.reply.calls.first()?;
        match self.request.wire {
            Wire::Gemini => gemini::function_call(self, 0, call).as_ref().map(gemini::call_key),
            _ => Some(self.call_id(0)),
        }
    }

    /// The id includes the turn, so that ids stay distinct in a conversation that moves between two mocks.
    fn call_id(&self, index: usize) -> String {
        let prefix = if self.request.wire == Wire::Anthropic { "toolu" } else { "call" };
        format!("{prefix}_{}_{}_{index}", self.request.turn, self.serial)
    }

    /// The token counts to report, which are estimated unless the reply gives them.
    fn usage(&self) -> Option<TokenCounts> {
        let reply = self.reply;
        if reply.no_usage {
            return None;
        }
        let calls: usize = reply.calls.iter().map(|call| call.name.len() + call.args.len()).sum();
        let written = reply.text.len() + calls + reply.thinking.as_ref().map_or(0, String::len);
        let estimate =
            TokenCounts { input: self.request.bytes.div_ceil(4) as u64, output: written.div_ceil(4) as u64 };
        Some(reply.usage.unwrap_or(estimate))
    }
}

/// Builds the frames of a stream.
#[derive(Default)]
struct Frames {
    all: Vec<Value>,
    /// The index of the last frame with content. A stream that is cut stops just before it.
    last_piece: Option<usize>,
}

impl Frames {
    fn push(&mut self, frame: Value) {
        self.all.push(frame);
    }

    fn push_piece(&mut self, frame: Value) {
        self.last_piece = Some(self.all.len());
        self.all.push(frame);
    }

    /// Streams `text` in up to three pieces.
    fn push_pieces(&mut self, text: &str, frame: impl Fn(String) -> Value) {
        let chars: Vec<char> = text.chars().collect();
        for piece in chars.chunks(chars.len().div_ceil(3).max(1)) {
            self.push_piece(frame(piece.iter().collect()));
        }
    }

    /// Cuts the stream short if `ending` says so. `overloaded` is the wire's error frame.
    fn finish(mut self, ending: Ending, overloaded: Value) -> Vec<Value> {
        if matches!(ending, Ending::Cut | Ending::Overloaded) {
            let opening = usize::from(self.all.len() > 1);
            self.all.truncate(self.last_piece.unwrap_or(opening));
        }
        if ending == Ending::Overloaded {
            self.all.push(overloaded);
        }
        self.all
    }
}

fn header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Checks that a name has only ASCII letters, digits and the characters in `marks`.
fn check_name(what: &str, name: &str, marks: &str, longest: usize) -> CheckResult {
    let allowed = name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    let fits = allowed && (1..=longest).contains(&name.len());
    refuse_if!(!fits, "Invalid {what} '{name}': expected 1 to {longest} letters, digits or any of '{marks}'");
    Ok(())
}

/// Removes `id` from the calls that await a result, and returns whether it was there.
fn remove_unanswered(unanswered: &mut Vec<&str>, id: &str) -> bool {
    let position = unanswered.iter().position(|call| *call == id);
    if let Some(position) = position {
        unanswered.remove(position);
    }
    position.is_some()
}
