//! A scripted model: what a test's script sees of a prompt, and what it can reply.

use convoke_core::prompt::{Message, Prompt, Reply, ToolCall};
use convoke_core::{Event, Millis, Usage};
use serde_json::{Value, json};
use std::sync::Arc;

/// The parts of a prompt that scripts and assertions read.
#[derive(Default)]
pub(crate) struct SeenPrompt {
    pub(crate) system: String,
    /// The first user message.
    pub(crate) task: String,
    /// The last user message or tool result.
    pub(crate) last: String,
    /// All tool results, in order.
    pub(crate) results: Vec<String>,
    /// The names of the offered tools.
    pub(crate) tools: Vec<String>,
    /// How many replies the model has given so far in this task.
    pub(crate) turn: usize,
    /// The whole prompt, as JSON.
    pub(crate) whole: String,
}

impl SeenPrompt {
    pub(crate) fn of(prompt: &Prompt) -> SeenPrompt {
        let mut seen = SeenPrompt {
            system: prompt.system.clone(),
            tools: prompt.tools.iter().map(|tool| tool.name.clone()).collect(),
            whole: json!(prompt).to_string(),
            ..SeenPrompt::default()
        };
        for message in &prompt.messages {
            match message {
                Message::User(text) => {
                    if seen.task.is_empty() {
                        seen.task.clone_from(text);
                    }
                    seen.last.clone_from(text);
                }
                Message::Results(results) => {
                    for result in results.iter() {
                        seen.last = result.display_text().into_owned();
                        seen.results.push(seen.last.clone());
                    }
                }
                Message::Assistant(_) => seen.turn += 1,
                Message::Images(_) => {}
            }
        }
        seen
    }

    /// The first word of the agent's instructions, by which scripts tell agents apart.
    pub(crate) fn role(&self) -> &str {
        self.system.split(['.', ' ', '\n']).next().unwrap_or_default()
    }
}

/// What a script answers to one prompt.
#[derive(Default)]
pub(crate) struct ScriptedReply {
    reply: Reply,
    usage: Usage,
    /// Whether the call stays in flight until the test releases it.
    pub(crate) is_held: bool,
}

/// A reply that is only text.
pub(crate) fn say(text: impl Into<String>) -> ScriptedReply {
    ScriptedReply { reply: Reply { text: text.into(), ..Reply::default() }, ..ScriptedReply::default() }
}

/// A reply with one tool call.
pub(crate) fn call(tool: &str, args: Value) -> ScriptedReply {
    ScriptedReply::default().and_call(tool, args)
}

impl ScriptedReply {
    pub(crate) fn and_call(self, tool: &str, args: Value) -> ScriptedReply {
        self.and_raw_call(tool, &args.to_string())
    }

    /// Adds a call whose arguments need not be valid JSON.
    pub(crate) fn and_raw_call(mut self, tool: &str, arguments: &str) -> ScriptedReply {
        let id = format!("call_{}", self.reply.calls.len());
        self.reply.calls.push(ToolCall { id, name: tool.into(), arguments: arguments.into() });
        self
    }

    pub(crate) fn with_usage(self, input_tokens: u64, output_tokens: u64) -> ScriptedReply {
        ScriptedReply { usage: Usage { input_tokens, output_tokens, ..Usage::default() }, ..self }
    }

    pub(crate) fn held(self) -> ScriptedReply {
        ScriptedReply { is_held: true, ..self }
    }

    pub(crate) fn into_event(self, model: String) -> Event {
        Event::ModelReplied { model, reply: Arc::new(self.reply), usage: self.usage, ms: Millis(0) }
    }
}
