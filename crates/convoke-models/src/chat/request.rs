//! The body of a Chat Completions request. The whole history goes out at each turn, so it is borrowed, not copied.

use crate::schemas::portable;
use crate::{Call, own_opaque, sendable};
use convoke_core::prompt::{Message, Reply};
use convoke_core::settings::Model;
use convoke_core::{digest, value};
use serde::Serialize;
use serde_json::{Value, json};
use std::borrow::Cow;

#[derive(Serialize)]
pub(super) struct Body<'a> {
    #[serde(flatten)]
    settings: Value,
    /// `None` if the model's `extra` has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<Vec<Turn<'a>>>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Turn<'a> {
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
        content: &'a str,
        #[serde(flatten)]
        reasoning: Option<&'a serde_json::Map<String, Value>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<PastCall<'a>>,
    },
    Tool {
        tool_call_id: &'a str,
        content: Cow<'a, str>,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct PastCall<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a Value>,
}

#[derive(Serialize)]
struct Function<'a> {
    name: Cow<'a, str>,
    arguments: &'a str,
}

pub(super) fn body<'a>(model: &Model, call: &Call<'a>, is_openai: bool) -> Body<'a> {
    let prompt = call.prompt;
    let mut messages = Vec::with_capacity(1 + prompt.messages.len());
    messages.push(Turn::System { content: &prompt.system });
    for message in &prompt.messages {
        match message {
            Message::User(content) => messages.push(Turn::User { content }),
            Message::Assistant(reply) => messages.push(assistant(reply, model)),
            Message::Images(files) => {
                let parts = crate::images(files, prompt, model).flat_map(|(name, kind, data)| {
                    let url = format!("data:{kind};base64,{data}");
                    [
                        json!({"type": "text", "text": name}),
                        json!({"type": "image_url", "image_url": {"url": url}}),
                    ]
                });
                let content: Vec<_> = parts.collect();
                messages.extend((!content.is_empty()).then_some(Turn::Images { content }));
            }
            Message::Results(results) => messages.extend(
                results.iter().map(|result| Turn::Tool { tool_call_id: &result.id, content: result.shown() }),
            ),
        }
    }
    Body {
        settings: settings(model, call, is_openai),
        messages: (!model.extra.contains_key("messages")).then_some(messages),
    }
}

fn settings(model: &Model, call: &Call, is_openai: bool) -> Value {
    let prompt = call.prompt;
    let mut body = json!({"model": model.model, "stream": true, "stream_options": {"include_usage": true}});
    if !prompt.tools.is_empty() {
        let tools = prompt.tools.iter().map(|tool| {
            json!({
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": portable(&tool.parameters),
                },
            })
        });
        body["tools"] = tools.collect();
    }
    if let Some(schema) = call.format {
        body["response_format"] =
            json!({"type": "json_schema", "json_schema": {"name": "calls", "schema": schema}});
    }
    if let Some(temperature) = model.temperature {
        body["temperature"] = temperature.into();
    }
    // OpenAI's reasoning models refuse the old name, and most other servers do not know the new one.
    if let Some(limit) = model.max_tokens {
        body[if is_openai { "max_completion_tokens" } else { "max_tokens" }] = limit.into();
    }
    if is_openai {
        body["prompt_cache_key"] = digest(prompt.system.as_bytes())[..32].into();
    }
    for (key, value) in &model.extra {
        body[key] = value.clone();
    }
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    body
}

fn assistant<'a>(reply: &'a Reply, model: &Model) -> Turn<'a> {
    let opaque = own_opaque(reply, model).unwrap_or(&Value::Null);
    let calls = reply.calls.iter().enumerate().map(|(position, call)| PastCall {
        id: &call.id,
        function: Function {
            name: sendable(&call.name),
            // Servers parse past arguments for their chat template, and refuse the request if they cannot.
            arguments: if value::parse(&call.arguments).is_ok_and(|args| args.is_object()) {
                &call.arguments
            } else {
                "{}"
            },
        },
        extra_content: opaque["calls"].get(position).filter(|extra| !extra.is_null()),
    });
    Turn::Assistant {
        content: &reply.text,
        reasoning: opaque["message"].as_object(),
        tool_calls: calls.collect(),
    }
}
