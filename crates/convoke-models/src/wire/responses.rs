//! OpenAI's Responses API. The provider is asked to store nothing, so each request carries the whole history.

use super::history::{self, PARTS, SavedData, Turn};
use super::request::{call_arguments_text, call_name};
use super::{ReplyReader, WireRequest, append, items, string};
use crate::error::ProviderError;
use crate::reply::{Completion, FinishReason, LiveText, TokenCounts, token_count};
use convoke_core::config::provider::JsonOutput;
use convoke_core::prompt::{Reply, ToolCall};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The API refuses a lower limit.
const MIN_OUTPUT_TOKENS: u32 = 16;

pub(super) fn body(request: &WireRequest) -> Vec<u8> {
    let mut input = vec![json!({"role": "system", "content": request.prompt.system})];
    for turn in request.turns() {
        match turn {
            Turn::User(text) => input.push(json!({"role": "user", "content": text})),
            Turn::Assistant { reply, saved } => {
                input.extend(assistant(request, reply, saved));
            }
            Turn::Images(images) => {
                let parts = images.iter().flat_map(|image| {
                    [
                        json!({"type": "input_text", "text": image.name}),
                        json!({"type": "input_image", "image_url": image.data_url(), "detail": "auto"}),
                    ]
                });
                input.push(json!({"role": "user", "content": parts.collect::<Value>()}));
            }
            Turn::Results(results) => input.extend(results.iter().map(|result| {
                let id = request.call_id(&result.id);
                json!({"type": "function_call_output", "call_id": id, "output": result.display_text()})
            })),
        }
    }
    let text_format = request.reply_schema.and_then(|schema| match request.format.quirks.json_output {
        JsonOutput::Schema => {
            Some(json!({"type": "json_schema", "name": "calls", "schema": schema, "strict": false}))
        }
        JsonOutput::Object => Some(json!({"type": "json_object"})),
        JsonOutput::Unsupported => None,
    });
    let settings = json!({
        "model": request.model.model,
        "stream": true,
        "store": false,
        "include": request.format.quirks.encrypted_reasoning.then_some(["reasoning.encrypted_content"]),
        "max_output_tokens": request.model.max_tokens.map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
        "temperature": request.temperature(),
        "prompt_cache_key": request.cache_key(),
        // By default the API makes a schema strict, and then the model must fill in every optional field.
        "tools": request.tool_list(|tool| json!({
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.parameters,
            "strict": false,
        })),
        "tool_choice": request.required_tool().map(|name| json!({"type": "function", "name": name})),
        "text": text_format.map(|format| json!({"format": format})),
    });
    request.encode(settings, "input", &input)
}

/// Returns the input items for an earlier reply.
fn assistant(request: &WireRequest, reply: &Reply, saved: Option<&SavedData>) -> Vec<Value> {
    let mut items = saved.map_or(&[][..], history::parts).to_vec();
    if items.is_empty() {
        for thought in history::format_1_thoughts(saved) {
            if let Some(signature) = thought.get("signature") {
                items.push(json!({"type": "reasoning", "encrypted_content": signature, "summary": []}));
            }
        }
        if !reply.text.is_empty() {
            items.push(json!({"role": "assistant", "content": reply.text}));
        }
        items.extend(reply.calls.iter().map(|_| json!({"type": "function_call"})));
    }
    for (item, call) in items.iter_mut().filter(|item| item["type"] == "function_call").zip(&reply.calls) {
        item["call_id"] = request.call_id(&call.id).into();
        item["name"] = call_name(&call.name).into();
        if item["arguments"].is_null() {
            item["arguments"] = call_arguments_text(call).into();
        }
    }
    items
}

/// Assembles a reply from the events of a Responses stream.
#[derive(Default)]
pub(super) struct Reader {
    items: BTreeMap<u64, Value>,
    /// How many items the stream has also sent in their finished form.
    whole_items: usize,
    /// For a server that sends text without the items that hold it.
    streamed_text: String,
    streamed_refusal: String,
    /// The whole response, as the last event gives it.
    response: Option<Value>,
}

impl ReplyReader for Reader {
    fn read(&mut self, mut event: Value, live_text: &mut LiveText) -> Result<(), ProviderError> {
        let index = event["output_index"].as_u64().unwrap_or(0);
        match string(&event["type"]) {
            "response.output_item.added" | "response.output_item.done" if event["item"].is_object() => {
                self.whole_items += usize::from(event["type"] == "response.output_item.done");
                self.items.insert(index, event["item"].take());
            }
            "response.output_text.delta" => {
                self.streamed_text += string(&event["delta"]);
                live_text.push(string(&event["delta"]));
            }
            "response.refusal.delta" => self.streamed_refusal += string(&event["delta"]),
            "response.function_call_arguments.delta" => {
                if let Some(item) = self.items.get_mut(&index) {
                    append(item, "arguments", string(&event["delta"]));
                }
            }
            "response.function_call_arguments.done" if event["arguments"].is_string() => {
                if let Some(item) = self.items.get_mut(&index) {
                    item["arguments"] = event["arguments"].take();
                }
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.response = Some(event["response"].take());
            }
            _ if event["object"] == "response" => self.response = Some(event),
            _ => {}
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.response.is_some()
    }

    fn finish(self: Box<Self>) -> Completion {
        let response = self.response.unwrap_or_default();
        let mut output: Vec<_> = self.items.into_values().collect();
        let listed = items(&response["output"]).len();
        if listed >= output.len() && listed > self.whole_items {
            output = items(&response["output"]).iter().filter(|item| item.is_object()).cloned().collect();
        }
        let refusal = content(output.iter(), "refusal", "refusal");
        let refusal = if refusal.is_empty() { self.streamed_refusal } else { refusal };
        let reason = response["incomplete_details"]["reason"].as_str().or(response["status"].as_str());
        // The API marks a model's commentary on its own work separately from its answer.
        let has_answer = output.iter().any(|item| item["phase"] == "final_answer");
        let is_commentary = |item: &Value| item["phase"] == "commentary";
        let only_commentary = output.iter().any(is_commentary)
            && output.iter().all(|item| is_commentary(item) || item["type"] == "reasoning");
        let finish_reason = match reason.map(FinishReason::parse) {
            _ if !refusal.is_empty() => FinishReason::Refused(refusal),
            Some(FinishReason::Finished) if only_commentary => FinishReason::CommentaryOnly,
            finish_reason => finish_reason.unwrap_or_default(),
        };
        let answer_parts = output.iter().filter(|item| !has_answer || !is_commentary(item));
        let text = content(answer_parts, "output_text", "text");
        let calls = output.iter().filter(|item| item["type"] == "function_call").map(|item| ToolCall {
            id: string(&item["call_id"]).into(),
            name: string(&item["name"]).into(),
            arguments: string(&item["arguments"]).into(),
        });
        let mut completion = Completion {
            text: if text.is_empty() { self.streamed_text } else { text },
            calls: calls.collect(),
            has_separate_thinking: output.iter().any(|item| item["type"] == "reasoning"),
            tokens: response["usage"].is_object().then(|| tokens(&response["usage"])),
            finish_reason,
            ..Completion::default()
        };
        let is_plain = |item: &Value| {
            matches!(string(&item["type"]), "message" | "function_call") && item["phase"].is_null()
        };
        if matches!(completion.finish_reason, FinishReason::Finished | FinishReason::CommentaryOnly)
            && !output.iter().all(is_plain)
        {
            completion.saved.insert(PARTS.into(), as_input(output).into());
        }
        completion
    }
}

/// The text of the messages' parts of one type, with an empty line between messages.
fn content<'a>(output: impl Iterator<Item = &'a Value>, kind: &str, key: &str) -> String {
    let texts = output.filter(|item| item["type"] == "message").map(|message| {
        let parts = items(&message["content"]).iter().filter(|part| part["type"] == kind);
        parts.map(|part| string(&part[key])).collect::<String>()
    });
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// The output as it may be sent back. A reasoning item that is only an id names something that was not stored,
/// and without that item the API refuses the ids of those after it.
fn as_input(mut output: Vec<Value>) -> Vec<Value> {
    let original_len = output.len();
    output.retain(|item| {
        item["type"] != "reasoning"
            || item["encrypted_content"].is_string()
            || !items(&item["content"]).is_empty()
    });
    let keeps_ids = output.len() == original_len;
    for item in &mut output {
        let is_reasoning = item["type"] == "reasoning";
        let loses_id = !keeps_ids && matches!(string(&item["type"]), "message" | "function_call");
        let Some(fields) = item.as_object_mut() else { continue };
        fields.retain(|key, value| match key.as_str() {
            "id" => !loses_id,
            "status" => !is_reasoning && !value.is_null(),
            _ => !value.is_null(),
        });
    }
    output
}

fn tokens(usage: &Value) -> TokenCounts {
    let input = token_count(&usage["input_tokens"]);
    TokenCounts {
        input,
        // xAI has left reasoning out of `output_tokens`, and counted it in the total.
        output: token_count(&usage["output_tokens"])
            .max(token_count(&usage["total_tokens"]).saturating_sub(input)),
        cache_read: token_count(&usage["input_tokens_details"]["cached_tokens"]),
        cache_write: token_count(&usage["input_tokens_details"]["cache_write_tokens"]),
        reasoning: token_count(&usage["output_tokens_details"]["reasoning_tokens"]),
    }
}
