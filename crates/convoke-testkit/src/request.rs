//! A request as a test's script sees it, in terms that are common to all wires.

use std::time::Instant;

use serde_json::Value;

/// A provider's streaming HTTP API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Wire {
    /// OpenAI's Chat Completions.
    Chat,
    /// OpenAI's Responses.
    Responses,
    Anthropic,
    Gemini,
    Ollama,
}

/// A request that the mock accepted.
#[derive(Clone, Debug)]
pub struct ReceivedRequest {
    pub wire: Wire,
    /// The path and the query.
    pub target: String,
    pub body: Value,
    /// The size of the HTTP body.
    pub bytes: usize,
    pub received_at: Instant,
    pub model: String,
    /// All system text, joined by newlines, without the line that gives the date.
    pub system: String,
    /// What follows "Today is " in that line.
    pub today: String,
    /// The first user message.
    pub task: String,
    /// The text of the last user message or tool result.
    pub last_message: String,
    /// All tool results, in order.
    pub results: Vec<String>,
    /// The names of the function tools offered.
    pub tools: Vec<String>,
    /// How many assistant turns the conversation already has.
    pub turn: usize,
}

impl ReceivedRequest {
    pub(crate) fn new(wire: Wire, model: String, bytes: usize, arrival: Instant) -> Self {
        Self {
            wire,
            target: String::new(),
            body: Value::Null,
            bytes,
            received_at: arrival,
            model,
            system: String::new(),
            today: String::new(),
            task: String::new(),
            last_message: String::new(),
            results: Vec::new(),
            tools: Vec::new(),
            turn: 0,
        }
    }

    pub(crate) fn add_system(&mut self, text: &str) {
        if !self.system.is_empty() {
            self.system.push('\n');
        }
        let Some((before, rest)) = text.split_once("\n\nToday is ") else {
            return self.system.push_str(text);
        };
        let (today, after) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
        self.system.extend([before, after]);
        self.today = today.into();
    }

    pub(crate) fn add_user(&mut self, text: String) {
        if self.task.is_empty() {
            self.task.clone_from(&text);
        }
        self.last_message = text;
    }

    pub(crate) fn add_result(&mut self, text: String) {
        self.last_message.clone_from(&text);
        self.results.push(text);
    }
}
