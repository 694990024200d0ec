//! The body of a Chat Completions request. The whole history goes out at each turn, so it is borrowed, not copied.

use super::{CALLS, MESSAGE};
use crate::wire::WireRequest;
use crate::wire::gemini::PLACEHOLDER_SIGNATURE;
use crate::wire::history::Turn;
use crate::wire::request::{call_arguments_text, call_name};
use convoke_core::config::provider::{JsonOutput, MaxTokensField, PastReasoning, ToolChoice};
use convoke_core::prompt::Reply;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::borrow::Cow;

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum ChatMessage<'a> {
    System {
        content: &'a str,
    },
    User {
        content: &'a str,
    },
    #[serde(rename = "user")]
    Images {
        content: Vec<Value>,
    },
    Assistant {
        /// `None` where the saved fields have the content as it came.
        #[serde(skip_serializing_if = "Option::is_none")]
        content: Option<&'a str>,
        #[serde(flatten)]
        saved: IndexMap<&'a str, Cow<'a, Value>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<PastToolCall<'a>>,
    },
    Tool {
        tool_call_id: Cow<'a, str>,
        content: Cow<'a, str>,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct PastToolCall<'a> {
    id: Cow<'a, str>,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Cow<'a, Value>>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: Cow<'a, str>,
    arguments: &'a str,
}

pub(in crate::wire) fn body(request: &WireRequest) -> Vec<u8> {
    let mut messages = vec![ChatMessage::System { content: &request.prompt.system }];
    for turn in request.turns() {
        let follows_results = matches!(messages.last(), Some(ChatMessage::Tool { .. }));
        let is_from_user = matches!(turn, Turn::User(_) | Turn::Images(_));
        if follows_results && is_from_user && !request.format.quirks.user_after_results {
            let saved = IndexMap::new();
            messages.push(ChatMessage::Assistant { content: Some("OK."), saved, tool_calls: Vec::new() });
        }
        match turn {
            Turn::User(content) => messages.push(ChatMessage::User { content }),
            Turn::Assistant { reply, saved } => messages.push(assistant(request, reply, saved)),
            Turn::Images(images) => {
                let parts = images.iter().flat_map(|image| {
                    [
                        json!({"type": "text", "text": image.name}),
                        json!({"type": "image_url", "image_url": {"url": image.data_url()}}),
                    ]
                });
                messages.push(ChatMessage::Images { content: parts.collect() });
            }
            Turn::Results(results) => messages.extend(results.iter().map(|result| ChatMessage::Tool {
                tool_call_id: request.call_id(&result.id),
                content: result.display_text(),
            })),
        }
    }
    request.encode(settings(request), "messages", &messages)
}

fn settings(request: &WireRequest) -> Value {
    let quirks = &request.format.quirks;
    let max_tokens_field = match quirks.max_tokens_field {
        MaxTokensField::MaxTokens => "max_tokens",
        MaxTokensField::MaxCompletionTokens => "max_completion_tokens",
    };
    let tool_choice = request.required_tool().map(|name| match quirks.tool_choice {
        ToolChoice::Named => json!({"type": "function", "function": {"name": name}}),
        _ => "required".into(),
    });
    let response_format = request.reply_schema.and_then(|schema| match quirks.json_output {
        JsonOutput::Schema => {
            Some(json!({"type": "json_schema", "json_schema": {"name": "calls", "schema": schema}}))
        }
        JsonOutput::Object => Some(json!({"type": "json_object"})),
        JsonOutput::Unsupported => None,
    });
    let mut settings = json!({
        "model": request.model.model,
        "stream": true,
        "stream_options": quirks.stream_options.then(|| json!({"include_usage": true})),
        "tool_choice": tool_choice,
        "response_format": response_format,
        "temperature": request.temperature(),
        max_tokens_field: request.model.max_tokens,
        "prompt_cache_key": request.cache_key(),
    });
    settings["tools"] = request.function_tools();
    settings
}

/// Returns the message for an earlier reply.
fn assistant<'a>(
    request: &WireRequest,
    reply: &'a Reply,
    saved: Option<&'a Map<String, Value>>,
) -> ChatMessage<'a> {
    let quirks = &request.format.quirks;
    let extra_contents = saved.and_then(|saved| saved.get(CALLS));
    let tool_calls = reply.calls.iter().enumerate().map(|(position, call)| {
        let extra_content = extra_contents.and_then(|all| all.get(position)).filter(|extra| !extra.is_null());
        let placeholder = (quirks.signed_calls && position == 0)
            .then(|| Cow::Owned(json!({"google": {"thought_signature": PLACEHOLDER_SIGNATURE}})));
        PastToolCall {
            id: request.call_id(&call.id),
            function: Function { name: call_name(&call.name), arguments: call_arguments_text(call) },
            extra_content: extra_content.map(Cow::Borrowed).or(placeholder),
        }
    });
    let fields = saved.and_then(|saved| saved.get(MESSAGE)?.as_object()).into_iter().flatten();
    let mut fields: IndexMap<_, _> =
        fields.map(|(key, value)| (key.as_str(), Cow::Borrowed(value))).collect();
    match quirks.past_reasoning {
        PastReasoning::AsReceived => {}
        // Another model may have made this turn. Kimi takes an empty string for a missing one.
        PastReasoning::Required => {
            if fields.get("reasoning_content").is_none_or(|text| **text == "") {
                fields.insert("reasoning_content", Cow::Owned(" ".into()));
            }
        }
        PastReasoning::Refused => fields.retain(|key, _| !key.starts_with("reasoning")),
    }
    let content = (!fields.contains_key("content")).then_some(reply.text.as_str());
    ChatMessage::Assistant { content, saved: fields, tool_calls: tool_calls.collect() }
}
