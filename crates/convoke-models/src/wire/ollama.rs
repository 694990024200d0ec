//! Ollama's own chat API. Its OpenAI-compatible one drops whatever does not fit the context and says nothing,
//! and replaces the model's own temperature. Only this one can be told to refuse such a prompt.

use super::history::Turn;
use super::request::call_arguments;
use super::{ReplyReader, WireRequest, items, string};
use crate::error::ProviderError;
use crate::reply::{Completion, FinishReason, LiveText, TokenCounts, token_count};
use convoke_core::prompt::ToolCall;
use serde_json::{Value, json};

const THINKING: &str = "thinking";

pub(super) fn body(request: &WireRequest) -> Vec<u8> {
    let mut messages = vec![json!({"role": "system", "content": request.prompt.system})];
    for turn in request.turns() {
        match turn {
            Turn::User(text) => messages.push(json!({"role": "user", "content": text})),
            Turn::Assistant { reply, saved } => {
                let calls = reply.calls.iter().map(|call| {
                    json!({"id": call.id, "function": {"name": call.name, "arguments": call_arguments(call)}})
                });
                messages.push(json!({
                    "role": "assistant",
                    "content": reply.text,
                    THINKING: saved.and_then(|saved| saved.get(THINKING)).map_or("", string),
                    "tool_calls": calls.collect::<Value>(),
                }));
            }
            Turn::Images(images) => messages.extend(
                images.iter().map(|image| json!({"role": "user", "content": image.name, "images": [image.base64]})),
            ),
            Turn::Results(results) => messages.extend(results.iter().map(|result| {
                json!({"role": "tool", "content": result.display_text(), "tool_name": result.name, "tool_call_id": result.id})
            })),
        }
    }
    let model = request.model;
    let options = [
        ("num_ctx", model.context.map(Value::from)),
        ("num_predict", model.max_tokens.map(Value::from)),
        ("temperature", request.temperature().map(Value::from)),
    ];
    let settings = json!({
        "model": model.model,
        "stream": true,
        "truncate": false,
        "shift": false,
        "tools": request.function_tools(),
        "format": request.reply_schema,
        "options": options.into_iter().filter_map(|(key, value)| Some((key, value?))).collect::<Value>(),
    });
    request.encode(settings, "messages", &messages)
}

/// Assembles a reply from the chunks of an Ollama stream.
#[derive(Default)]
pub(super) struct Reader {
    completion: Completion,
    thinking: String,
}

impl ReplyReader for Reader {
    fn read(&mut self, chunk: Value, live_text: &mut LiveText) -> Result<(), ProviderError> {
        let completion = &mut self.completion;
        let message = &chunk["message"];
        completion.text += string(&message["content"]);
        live_text.push(string(&message["content"]));
        self.thinking += string(&message[THINKING]);
        completion.calls.extend(items(&message["tool_calls"]).iter().map(|call| ToolCall {
            id: string(&call["id"]).into(),
            name: string(&call["function"]["name"]).into(),
            arguments: call["function"]["arguments"].to_string(),
        }));
        if chunk["done"] == true {
            completion.finish_reason = FinishReason::parse(string(&chunk["done_reason"]));
            let input = token_count(&chunk["prompt_eval_count"]);
            completion.tokens = Some(TokenCounts {
                input,
                output: token_count(&chunk["eval_count"]),
                cache_read: token_count(&chunk["prompt_eval_cached_count"]),
                ..TokenCounts::default()
            });
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.completion.finish_reason != FinishReason::Missing
    }

    fn finish(mut self: Box<Self>) -> Completion {
        if !self.thinking.is_empty() {
            self.completion.has_separate_thinking = true;
            self.completion.saved.insert(THINKING.into(), self.thinking.into());
        }
        self.completion
    }
}
