//! The body of a request for a chat completion. Fields that are not listed here, such as `temperature`, are
//! ignored, since the cluster file sets each agent's model and sampling.

use crate::error::{ApiError, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A request in the format of OpenAI's Chat Completions. Other fields are ignored.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ChatRequest {
    /// An exposed agent or workflow.
    pub(super) model: String,
    /// The whole conversation, with each of our replies as it was sent.
    pub(super) messages: Vec<ChatMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    pub(super) response_format: Option<ResponseFormat>,
    /// The person whom the request is for.
    user: Option<String>,
    /// Used as `user` if that is missing.
    safety_identifier: Option<String>,
    /// Must be 1.
    n: Option<u64>,
    /// Must be empty.
    tools: Option<Vec<Value>>,
    /// Must be empty.
    functions: Option<Vec<Value>>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct ChatMessage {
    pub(super) role: ChatRole,
    /// Text, or a list of parts of the types `text`, `image_url` and `file`.
    #[serde(default)]
    pub(super) content: Value,
    /// Must be empty.
    tool_calls: Option<Vec<Value>>,
    /// Must be null.
    function_call: Option<Value>,
}

/// Messages with the roles `tool` and `function` are refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum ChatRole {
    System,
    Developer,
    User,
    Assistant,
    Tool,
    Function,
}

#[derive(Deserialize, JsonSchema)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: Value },
}

impl ChatRequest {
    /// Refuses what cannot be ignored without misleading the client.
    pub(super) fn check_supported(&self) -> Result<()> {
        let unsupported = |message: &str| Err(ApiError::new(400, "unsupported", message));
        if has_items(self.tools.as_deref()) || has_items(self.functions.as_deref()) {
            return unsupported(
                "`tools` and `functions` are not supported, because an agent calls the tools in its cluster \
                 file and never the client's. Turn off tool calling for this model",
            );
        }
        if self.messages.iter().any(ChatMessage::is_about_tools) {
            return unsupported(
                "`messages` holds a tool call or its result, and the client's tools are not supported. Start a \
                 new conversation",
            );
        }
        if self.n.is_some_and(|count| count != 1) {
            return unsupported("`n` must be 1, because each answer is a run that may call tools");
        }
        Ok(())
    }

    pub(super) fn user(&self) -> Option<String> {
        self.user.iter().chain(&self.safety_identifier).find(|name| !name.is_empty()).cloned()
    }

    pub(super) fn is_streamed(&self) -> bool {
        self.stream == Some(true)
    }

    pub(super) fn wants_usage_chunk(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    pub(super) fn wants_json(&self) -> bool {
        matches!(self.response_format, Some(ResponseFormat::JsonObject | ResponseFormat::JsonSchema { .. }))
    }
}

impl ChatMessage {
    fn is_about_tools(&self) -> bool {
        matches!(self.role, ChatRole::Tool | ChatRole::Function)
            || has_items(self.tool_calls.as_deref())
            || self.function_call.is_some()
    }
}

fn has_items(list: Option<&[Value]>) -> bool {
    list.is_some_and(|items| !items.is_empty())
}
