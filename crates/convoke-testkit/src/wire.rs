//! Picks the wire for a request, and holds what the wires share.

mod anthropic;
mod chat;
mod gemini;
mod ollama;
mod responses;

use axum::http::request::Parts;
use serde_json::Value;

use crate::reply::{Ending, Kind};
use crate::thinking::Thoughts;
use crate::{Reply, Seen};

/// A provider's streaming protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    Chat,
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

/// The error is the reason for a 400.
pub(crate) type Checked = Result<(), String>;

/// An HTTP error, before a wire gives it a body.
pub(crate) struct Failure {
    pub(crate) status: u16,
    pub(crate) message: String,
    code: Option<&'static str>,
    pub(crate) retry_after: Option<u64>,
    /// In place of the wire's own.
    body: Option<Box<Value>>,
}

impl Failure {
    pub(crate) fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), code: None, retry_after: None, body: None }
    }

    fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }
}

impl Wire {
    pub(crate) fn at(path: &str) -> Option<Self> {
        match path {
            "/v1/chat/completions" => Some(Self::Chat),
            "/v1/responses" => Some(Self::Responses),
            "/v1/messages" => Some(Self::Anthropic),
            "/api/chat" => Some(Self::Ollama),
            _ => gemini::model(path).map(|_| Self::Gemini),
        }
    }

    pub(crate) fn authorize(self, head: &Parts, key: &str) -> Result<(), Failure> {
        match self {
            Self::Chat | Self::Responses | Self::Ollama => chat::authorize(head, key),
            Self::Anthropic => anthropic::authorize(head, key),
            Self::Gemini => gemini::authorize(head, key),
        }
    }

    /// The model asked for. Refuses a request that is not for a stream, which no provider would.
    pub(crate) fn model(self, head: &Parts, body: &Value) -> Result<String, String> {
        let (model, streams) = match gemini::model(head.uri.path()) {
            Some(model) => (model, gemini::streams(head)),
            None => (string(&body["model"]), body["stream"] == true),
        };
        refuse_if!(model.is_empty(), "model: a model is required");
        refuse_if!(!streams, "this server answers {self:?} requests only as an SSE stream");
        Ok(model.to_owned())
    }

    /// Checks the body and fills in `seen` from it.
    pub(crate) fn read(self, body: &Value, thoughts: &Thoughts, seen: &mut Seen) -> Checked {
        match self {
            Self::Chat => chat::read(body, thoughts, seen),
            Self::Responses => responses::read(body, thoughts, seen),
            Self::Anthropic => anthropic::read(body, thoughts, seen),
            Self::Gemini => gemini::read(body, thoughts, seen),
            Self::Ollama => ollama::read(body, thoughts, seen),
        }
    }

    pub(crate) fn error(self, failure: &Failure) -> Value {
        if let Some(body) = &failure.body {
            return Value::clone(body);
        }
        match self {
            Self::Chat | Self::Responses => chat::error(failure),
            Self::Anthropic => anthropic::error(failure),
            Self::Gemini => gemini::error(failure),
            Self::Ollama => serde_json::json!({"error": failure.message}),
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

/// A reply on its way to one request.
pub(crate) struct Answer<'a> {
    pub(crate) seen: &'a Seen,
    pub(crate) reply: &'a Reply,
    /// The request's place among those accepted.
    pub(crate) serial: usize,
}

impl Answer<'_> {
    /// The SSE events to send, or the HTTP error.
    pub(crate) fn events(&self) -> Result<Vec<String>, Failure> {
        let (wire, reply) = (self.seen.wire, self.reply);
        let frames = match (&reply.kind, wire) {
            (Kind::Error(status), _) => return Err(Failure::new(*status, reply.text.as_str())),
            (Kind::ContextTooLong, Wire::Chat) => return Err(chat::too_long()),
            (Kind::ContextTooLong, Wire::Responses) => responses::too_long(self),
            (Kind::ContextTooLong, Wire::Anthropic) => return Err(anthropic::too_long()),
            (Kind::ContextTooLong, Wire::Gemini) => return Err(gemini::too_long()),
            (Kind::ContextTooLong, Wire::Ollama) => return Err(Failure::new(400, ollama::TOO_LONG)),
            (Kind::ErrorBody(status, body), _) => {
                return Err(Failure { body: Some(Box::new(body.clone())), ..Failure::new(*status, "") });
            }
            (Kind::Frames(frames), _) => frames.clone(),
            (Kind::Message, Wire::Chat) => chat::write(self),
            (Kind::Message, Wire::Responses) => responses::write(self),
            (Kind::Message, Wire::Anthropic) => anthropic::write(self),
            (Kind::Message, Wire::Gemini) => gemini::write(self),
            (Kind::Message, Wire::Ollama) => ollama::write(self),
        };
        let mut events: Vec<String> = frames.iter().map(|frame| wire.encode(frame)).collect();
        if wire == Wire::Chat && matches!(reply.ending, Ending::Complete | Ending::OutOfTokens) {
            events.push("data: [DONE]\n\n".to_owned());
        }
        Ok(events)
    }

    /// How a later request will name this reply's first call.
    pub(crate) fn first_call(&self) -> Option<String> {
        let call = self.reply.calls.first()?;
        match self.seen.wire {
            Wire::Gemini => gemini::function_call(self, 0, call).as_ref().map(gemini::call_key),
            _ => Some(self.call_id(0)),
        }
    }

    /// Has the turn in it so that ids stay distinct in a conversation that moves between two mocks.
    fn call_id(&self, index: usize) -> String {
        let prefix = if self.seen.wire == Wire::Anthropic { "toolu" } else { "call" };
        format!("{prefix}_{}_{}_{index}", self.seen.turn, self.serial)
    }

    /// Input and output tokens, unless the reply hides them.
    fn usage(&self) -> Option<(u64, u64)> {
        let reply = self.reply;
        let calls: usize = reply.calls.iter().map(|call| call.name.len() + call.args.len()).sum();
        let written = reply.text.len() + calls + reply.thinking.as_ref().map_or(0, String::len);
        let estimate = (self.seen.bytes.div_ceil(4) as u64, written.div_ceil(4) as u64);
        (!reply.no_usage).then_some(reply.usage.unwrap_or(estimate))
    }
}

/// A whole stream, and the place where a broken one stops.
#[derive(Default)]
struct Frames {
    all: Vec<Value>,
    last_piece: Option<usize>,
}

impl Frames {
    fn push(&mut self, frame: Value) {
        self.all.push(frame);
    }

    fn piece(&mut self, frame: Value) {
        self.last_piece = Some(self.all.len());
        self.all.push(frame);
    }

    /// Streams `text` in up to three pieces.
    fn pieces(&mut self, text: &str, frame: impl Fn(String) -> Value) {
        let chars: Vec<char> = text.chars().collect();
        for piece in chars.chunks(chars.len().div_ceil(3).max(1)) {
            self.piece(frame(piece.iter().collect()));
        }
    }

    fn end(mut self, ending: Ending, overloaded: Value) -> Vec<Value> {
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

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The text of content that is either a string or a list of parts.
fn text(content: &Value) -> String {
    content.as_str().map_or_else(|| joined(list(content)), str::to_owned)
}

fn joined(parts: &[Value]) -> String {
    parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
}

fn header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Allows ASCII letters, digits and `marks`.
fn check_name(what: &str, name: &str, marks: &str, longest: usize) -> Checked {
    let allowed = name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    let fits = allowed && (1..=longest).contains(&name.len());
    refuse_if!(!fits, "Invalid {what} '{name}': expected 1 to {longest} letters, digits or any of '{marks}'");
    Ok(())
}

/// Takes `id` off the calls that await a result, and says whether it was there.
fn settle(open: &mut Vec<&str>, id: &str) -> bool {
    let place = open.iter().position(|call| *call == id);
    if let Some(place) = place {
        open.remove(place);
    }
    place.is_some()
}
