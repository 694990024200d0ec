//! The answer that a test's script gives to a request, in terms that are common to all wires.

use std::time::Duration;

use serde_json::Value;

use crate::wait::Gate;

/// One scripted answer: pick a constructor, then chain modifiers.
#[derive(Clone, Debug)]
pub struct Reply {
    pub(crate) kind: ReplyKind,
    pub(crate) ending: Ending,
    pub(crate) text: String,
    pub(crate) calls: Vec<ScriptedToolCall>,
    pub(crate) thinking: Option<String>,
    pub(crate) usage: Option<TokenCounts>,
    pub(crate) cached: u64,
    pub(crate) no_usage: bool,
    pub(crate) retry_after: Option<u64>,
    pub(crate) delay: Option<Duration>,
    pub(crate) gate: Option<Gate>,
    pub(crate) damage_seed: Option<u64>,
}

/// What the mock sends.
#[derive(Clone, Debug)]
pub(crate) enum ReplyKind {
    Message,
    /// This HTTP status, with an error in the provider's usual shape.
    Error(u16),
    /// This HTTP status, with exactly this body.
    ErrorBody(u16, Value),
    ContextTooLong,
    /// Exactly these events, as the stream.
    Frames(Vec<Value>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TokenCounts {
    pub(crate) input: u64,
    pub(crate) output: u64,
}

/// How a streamed reply ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Complete,
    OutOfTokens,
    Cut,
    Overloaded,
}

#[derive(Clone, Debug)]
pub(crate) struct ScriptedToolCall {
    pub(crate) name: String,
    pub(crate) args: String,
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            kind: ReplyKind::Message,
            ending: Ending::Complete,
            text: text.into(),
            calls: Vec::new(),
            thinking: None,
            usage: None,
            cached: 0,
            no_usage: false,
            retry_after: None,
            delay: None,
            gate: None,
            damage_seed: None,
        }
    }

    /// A reply that calls one tool.
    pub fn call(name: &str, args: Value) -> Self {
        Self::text("").and_call(name, args)
    }

    /// A call whose arguments may be malformed. Gemini's wire cannot carry those, so there the reply ends
    /// with `MALFORMED_FUNCTION_CALL` instead.
    pub fn raw_call(name: &str, args: &str) -> Self {
        Self {
            calls: vec![ScriptedToolCall { name: name.to_owned(), args: args.to_owned() }],
            ..Self::text("")
        }
    }

    /// An HTTP error, in the provider's error body.
    pub fn error(status: u16, message: &str) -> Self {
        Self { kind: ReplyKind::Error(status), ..Self::text(message) }
    }

    /// An HTTP error with exactly this body.
    pub fn error_body(status: u16, body: Value) -> Self {
        Self { kind: ReplyKind::ErrorBody(status, body), ..Self::text("") }
    }

    /// The provider's error for a prompt that is too long. It is a 400, except that Responses reports it inside the
    /// stream after a 200.
    pub fn context_too_long() -> Self {
        Self { kind: ReplyKind::ContextTooLong, ..Self::text("") }
    }

    /// These SSE data frames, then `[DONE]` on Chat Completions; the other wires have no such sentinel.
    /// Where the wire names its events, a frame's `type` is its name.
    pub fn frames(frames: Vec<Value>) -> Self {
        Self { kind: ReplyKind::Frames(frames), ..Self::text("") }
    }

    /// Adds a tool call to the reply.
    pub fn and_call(mut self, name: &str, args: Value) -> Self {
        self.calls.push(ScriptedToolCall { name: name.to_owned(), args: args.to_string() });
        self
    }

    /// Sends this reasoning first. If the reply calls a tool, later requests must send it back unchanged.
    pub fn thinking(self, thinking: &str) -> Self {
        Self { thinking: Some(thinking.to_owned()), ..self }
    }

    /// Reports these token counts. `input` includes cached tokens. The default is one token for every four bytes.
    pub fn usage(self, input: u64, output: u64) -> Self {
        Self { usage: Some(TokenCounts { input, output }), ..self }
    }

    /// Reports this many of the input tokens as cached.
    pub fn cached(self, tokens: u64) -> Self {
        Self { cached: tokens, ..self }
    }

    /// Reports no token counts at all.
    pub fn no_usage(self) -> Self {
        Self { no_usage: true, ..self }
    }

    /// Gives an HTTP error a `Retry-After` header, and on Gemini a `RetryInfo` detail too.
    pub fn retry_after(self, seconds: u64) -> Self {
        Self { retry_after: Some(seconds), ..self }
    }

    /// Ends the body cleanly inside the last call's arguments, or the text, with no end event. Gemini
    /// sends each call whole, so there the last call is left out.
    pub fn cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    /// Finishes with the wire's reason for reaching the output limit.
    pub fn out_of_tokens(self) -> Self {
        Self { ending: Ending::OutOfTokens, ..self }
    }

    /// Streams as far as [`Reply::cut`] would, then sends the wire's error event.
    pub fn overloaded(self) -> Self {
        Self { ending: Ending::Overloaded, ..self }
    }

    /// Damages the stream's events in a few places, which the seed decides.
    pub fn damaged(self, seed: u64) -> Self {
        Self { damage_seed: Some(seed), ..self }
    }

    /// Waits this long before sending the headers.
    pub fn delayed(self, delay: Duration) -> Self {
        Self { delay: Some(delay), ..self }
    }

    /// Sends the headers and the first frame, then waits for the gate. An HTTP error sends nothing until then.
    pub fn held_until(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }
}
