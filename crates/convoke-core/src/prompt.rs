//! A request to a model and its reply, in a form that belongs to no provider. `convoke-models` translates
//! them to and from each provider's API.

use crate::data::file::FileRef;
use crate::data::text;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

/// The estimated cost of an image. Providers charge from a few hundred tokens up to about this.
const IMAGE_TOKENS: u64 = 1_500;

/// Everything that one request sends to a model.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Prompt {
    pub system: String,
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    #[serde(skip)]
    pub facts: Arc<TaskFacts>,
    /// The model must call this tool, where its provider can make it.
    pub required_tool: Option<String>,
    /// The images' bytes by hash, which the runtime fills in.
    #[serde(skip)]
    pub blobs: HashMap<String, Vec<u8>>,
}

/// One message of the conversation with a model.
#[derive(Clone, Debug, Serialize)]
pub enum Message {
    User(String),
    Assistant(Arc<Reply>),
    /// One result for each call of the reply before it, in the same order.
    Results(Arc<[ToolResult]>),
    /// The images that the message before it names. A model that takes none is not sent this.
    Images(Vec<FileRef>),
}

/// A tool as it is described to a model.
#[derive(Clone, Debug, Serialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub parameters: Arc<Value>,
}

/// Facts about the task that its messages and tools do not state in a form that code can read. They are never
/// sent as they are. A model adapter may use them, as `tool_mode: json` does to constrain the reply.
#[derive(Clone, Debug, Default)]
pub struct TaskFacts {
    /// What the agent's `must_use` asks for next.
    pub next_call: Option<NextCall>,
    /// The agents and workflows that a plan may name. It is empty for a router.
    pub delegates: Vec<Delegate>,
    /// The skills that `load_skill` lists. `None` if there are none, or too many to list.
    pub skills: Option<Vec<SkillStatus>>,
    /// The texts that the answer may quote from. `None` unless its schema marks a string with `x-quote`.
    pub quote_sources: Option<Vec<String>>,
}

/// The call that the first unmet entry of `must_use` asks for.
#[derive(Clone, Debug)]
pub enum NextCall {
    Plan,
    Finish,
    LoadSkill {
        name: String,
        takes_input: bool,
    },
    /// A call to an MCP tool that includes these arguments.
    Tool {
        tool: ToolSpec,
        arguments: Map<String, Value>,
    },
}

/// An agent or workflow that a planner can give work to.
#[derive(Clone, Debug)]
pub struct Delegate {
    pub name: String,
    /// Whether it declares an `input` schema.
    pub takes_input: bool,
}

/// How much of one skill the model has in its prompt.
#[derive(Clone, Debug)]
pub struct SkillStatus {
    pub name: String,
    pub is_loaded: bool,
    /// Whether it declares an `input` schema.
    pub takes_input: bool,
    /// The files that the model may not have seen in full.
    pub unread_files: Vec<String>,
    /// Whether some file is longer than one page.
    pub has_paged_files: bool,
}

/// A model's reply: text, tool calls or both. It is stored in events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    /// Why the reply cannot be used as it stands, such as having run out of tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flaw: Option<String>,
    /// Provider data, such as signed thinking, that must be sent back unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opaque: Option<Value>,
}

/// A tool call that a model asked for in its reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// The arguments as the model wrote them, which may not be valid JSON.
    pub arguments: String,
}

/// The result of one tool call, as a model is shown it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ToolResult {
    pub id: String,
    pub name: String,
    pub text: String,
    pub files: Vec<FileRef>,
    pub is_error: bool,
}

impl ToolResult {
    /// The text with an error marked in words, for APIs that have no flag for a failed call.
    pub fn display_text(&self) -> Cow<'_, str> {
        match self.text.as_str() {
            text if self.is_error => format!("Error: {text}").into(),
            "" => "(empty)".into(),
            text => text.into(),
        }
    }
}

impl Prompt {
    /// Estimates the size of the prompt, since the provider's tokenizer is not available.
    pub fn tokens(&self) -> u64 {
        text::tokens(&self.system)
            + self.tool_tokens()
            + self.messages.iter().map(Message::tokens).sum::<u64>()
    }

    pub fn tool_tokens(&self) -> u64 {
        self.tools
            .iter()
            .map(|tool| text::tokens(&tool.description) + text::tokens(&tool.parameters.to_string()) + 8)
            .sum()
    }
}

impl Message {
    pub fn tokens(&self) -> u64 {
        4 + match self {
            Message::Images(images) => images.len() as u64 * IMAGE_TOKENS,
            Message::User(text) => text::tokens(text),
            Message::Assistant(reply) => reply.tokens(),
            Message::Results(results) => results.iter().map(|result| text::tokens(&result.text) + 4).sum(),
        }
    }
}

impl Reply {
    pub fn tokens(&self) -> u64 {
        text::tokens(&self.text)
            + self.calls.iter().map(|call| text::tokens(&call.arguments) + 8).sum::<u64>()
    }
}
