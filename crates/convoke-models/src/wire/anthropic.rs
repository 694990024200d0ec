//! Anthropic's Messages API.

use super::history::{self, PARTS, SavedData, Turn};
use super::request::{call_arguments, call_name};
use super::{ReplyReader, WireRequest, append, items, string};
use crate::error::ProviderError;
use crate::reply::{Completion, FinishReason, LiveText, TokenCounts, token_count};
use convoke_core::data::value;
use convoke_core::prompt::{Reply, ToolCall};
use indexmap::IndexMap;
use serde_json::{Map, Value, json};

pub(super) fn body(request: &WireRequest, paused: &[Value]) -> Vec<u8> {
    let text = |text: &str| json!({"type": "text", "text": text});
    let mut messages = Vec::new();
    for turn in request.turns() {
        let (role, blocks): (_, Vec<Value>) = match turn {
            Turn::User(content) => ("user", vec![text(content)]),
            Turn::Assistant { reply, saved } => ("assistant", assistant(request, reply, saved)),
            Turn::Images(images) => {
                let blocks = images.iter().flat_map(|image| {
                    let source =
                        json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
                    [text(image.name), json!({"type": "image", "source": source})]
                });
                ("user", blocks.collect())
            }
            Turn::Results(results) => {
                let blocks = results.iter().map(|result| {
                    let id = request.call_id(&result.id);
                    let mut block =
                        json!({"type": "tool_result", "tool_use_id": id, "content": result.display_text()});
                    if result.is_error {
                        block["is_error"] = true.into();
                    }
                    block
                });
                ("user", blocks.collect())
            }
        };
        messages.push((role, blocks));
    }
    let mut system = (!request.prompt.system.trim().is_empty()).then(|| text(&request.prompt.system));
    // Anthropic caches only up to a mark: one after what the agent's tasks share, and one after this task's turns.
    if request.format.quirks.cache_hints {
        let last = messages.last_mut().and_then(|(_, blocks)| blocks.last_mut());
        for block in system.iter_mut().chain(last) {
            block["cache_control"] = json!({"type": "ephemeral"});
        }
    }
    if !paused.is_empty() {
        messages.push(("assistant", paused.to_vec()));
    }
    let messages: Vec<_> = messages
        .into_iter()
        .map(|(role, blocks)| Value::from_iter([("role", Value::from(role)), ("content", blocks.into())]))
        .collect();
    let settings = json!({
        "model": request.model.model,
        "stream": true,
        "max_tokens": max_tokens(request),
        "temperature": request.temperature(),
        "system": system.map(|block| [block]),
        "tools": request.tool_list(|tool| {
            json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters})
        }),
        "tool_choice": request.required_tool().map(|name| json!({"type": "tool", "name": name})),
    });
    request.encode(settings, "messages", &messages)
}

/// The API requires a limit, and some models count it against the context. Prompts leave a quarter of that free.
fn max_tokens(request: &WireRequest) -> u64 {
    let default = u64::from(request.format.quirks.default_max_tokens);
    let free = request.model.context.map_or(default, |context| context.div_ceil(4));
    let thinking_budget =
        request.model.extra.get("thinking").map_or(0, |thinking| token_count(&thinking["budget_tokens"]));
    request.model.max_tokens.map_or(default.min(free + thinking_budget), u64::from)
}

/// Returns the content blocks of an earlier reply.
fn assistant(request: &WireRequest, reply: &Reply, saved: Option<&SavedData>) -> Vec<Value> {
    let mut blocks = saved.map_or(&[][..], history::parts).to_vec();
    if blocks.is_empty() {
        let thoughts = history::format_1_thoughts(saved);
        let mut texts = thoughts.iter().filter_map(|thought| thought["reasoning"].as_str());
        blocks.extend(thoughts.iter().filter_map(|thought| match thought.get("signature") {
            Some(signature) => {
                Some(json!({"type": "thinking", "thinking": texts.next().unwrap_or_default(), "signature": signature}))
            }
            None => thought.get("block").cloned(),
        }));
        if !reply.text.trim().is_empty() {
            blocks.push(json!({"type": "text", "text": reply.text}));
        }
        blocks.extend(
            reply.calls.iter().map(|call| json!({"type": "tool_use", "input": call_arguments(call)})),
        );
    }
    for (block, call) in blocks.iter_mut().filter(|block| block["type"] == "tool_use").zip(&reply.calls) {
        block["id"] = request.call_id(&call.id).into();
        block["name"] = call_name(&call.name).into();
    }
    blocks
}

/// A content block that is still being streamed.
struct PartialBlock {
    block: Value,
    /// The JSON text of its `input` so far.
    input: String,
}

impl PartialBlock {
    fn new(block: Value) -> PartialBlock {
        PartialBlock { block, input: String::new() }
    }
}

/// Assembles a reply from the events of a Messages stream.
pub(super) struct Reader {
    /// The blocks of the paused reply that this one continues.
    earlier: Vec<Value>,
    /// The blocks of this reply, by their index in the stream.
    blocks: IndexMap<u64, PartialBlock>,
    /// Whether any tool's properties were renamed. The calls must then be saved, so that they go back under
    /// the names that the model used.
    has_aliases: bool,
    usage: Map<String, Value>,
    finish_reason: FinishReason,
    is_done: bool,
}

impl Reader {
    pub(super) fn new(request: &WireRequest, paused: &[Value]) -> Box<Reader> {
        Box::new(Reader {
            earlier: paused.to_vec(),
            blocks: IndexMap::new(),
            has_aliases: request.has_aliases(),
            usage: Map::new(),
            finish_reason: FinishReason::Missing,
            is_done: false,
        })
    }

    fn start_block(&mut self, index: u64, block: &Value, live_text: &mut LiveText) {
        if block["type"] == "text" {
            live_text.push(string(&block["text"]));
        }
        if block.is_object() {
            self.blocks.insert(index, PartialBlock::new(block.clone()));
        }
    }

    fn add_delta(&mut self, index: u64, delta: &Value, live_text: &mut LiveText) {
        let PartialBlock { block, input } =
            self.blocks.entry(index).or_insert_with(|| PartialBlock::new(json!({"type": "text"})));
        match string(&delta["type"]) {
            "text_delta" => {
                append(block, "text", string(&delta["text"]));
                live_text.push(string(&delta["text"]));
            }
            "thinking_delta" => append(block, "thinking", string(&delta["thinking"])),
            "signature_delta" => append(block, "signature", string(&delta["signature"])),
            "input_json_delta" => *input += string(&delta["partial_json"]),
            "citations_delta" => match &mut block["citations"] {
                Value::Array(citations) => citations.push(delta["citation"].clone()),
                other => *other = json!([delta["citation"]]),
            },
            // Any other delta, such as a compaction's, holds the next piece of each of its block's fields.
            _ => {
                for (key, piece) in delta.as_object().into_iter().flatten().filter(|(key, _)| *key != "type")
                {
                    if let Some(piece) = piece.as_str() {
                        append(block, key, piece);
                    }
                }
            }
        }
    }

    /// Later counts are totals that replace the earlier ones.
    fn add_usage(&mut self, usage: &Value) {
        let reported =
            usage.as_object().into_iter().flatten().filter(|(_, count)| !count.is_null() && **count != 0);
        self.usage.extend(reported.map(|(key, value)| (key.clone(), value.clone())));
    }

    fn set_finish_reason(&mut self, holder: &Value) {
        if let Some(reason) = holder["stop_reason"].as_str() {
            self.finish_reason =
                FinishReason::parse(reason).with_explanation(&holder["stop_details"]["explanation"]);
        }
    }

    /// Reads a whole message, or the start of one, which may already have blocks.
    fn add_message(&mut self, message: &Value, live_text: &mut LiveText) {
        for (index, block) in (0..).zip(items(&message["content"])) {
            self.start_block(index, block, live_text);
        }
        self.add_usage(&message["usage"]);
        self.set_finish_reason(message);
    }
}

impl ReplyReader for Reader {
    fn read(&mut self, event: Value, live_text: &mut LiveText) -> Result<(), ProviderError> {
        let index = event["index"].as_u64().unwrap_or(0);
        match string(&event["type"]) {
            "message" => self.add_message(&event, live_text),
            "message_start" => self.add_message(&event["message"], live_text),
            "content_block_start" => self.start_block(index, &event["content_block"], live_text),
            "content_block_delta" => self.add_delta(index, &event["delta"], live_text),
            "message_delta" => {
                self.add_usage(&event["usage"]);
                self.set_finish_reason(&event["delta"]);
            }
            "message_stop" => self.is_done = true,
            _ => {}
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.is_done
    }

    fn finish(self: Box<Self>) -> Completion {
        let mut completion = Completion { tokens: Some(tokens(&self.usage.into())), ..Completion::default() };
        let earlier = self.earlier.into_iter().map(PartialBlock::new);
        let mut blocks = Vec::new();
        for PartialBlock { mut block, input } in earlier.chain(self.blocks.into_values()) {
            if block["type"] == "tool_use" {
                let arguments = if input.is_empty() { block["input"].to_string() } else { input.clone() };
                let id = string(&block["id"]).into();
                completion.calls.push(ToolCall { id, name: string(&block["name"]).into(), arguments });
            }
            if !input.is_empty() {
                block["input"] = value::parse(&input).ok().filter(Value::is_object).unwrap_or(json!({}));
            }
            if block["type"] == "text" {
                // One passage comes as several blocks where it has citations.
                let follows_text = blocks.last().is_none_or(|last: &Value| last["type"] == "text");
                if !follows_text && !completion.text.is_empty() {
                    completion.text += "\n\n";
                }
                completion.text += string(&block["text"]);
                // The API sends blank text, and refuses to be sent it.
                if string(&block["text"]).trim().is_empty() {
                    continue;
                }
            }
            blocks.push(block);
        }
        let is_thinking = |block: &Value| matches!(string(&block["type"]), "thinking" | "redacted_thinking");
        completion.has_separate_thinking = blocks.iter().any(is_thinking);
        completion.is_bound_to_prompt = completion.has_separate_thinking;
        let is_plain = |block: &Value| matches!(string(&block["type"]), "text" | "tool_use");
        let must_be_saved = match self.finish_reason {
            FinishReason::Finished => self.has_aliases || !blocks.iter().all(is_plain),
            FinishReason::Paused => true,
            // The last block of a reply that was cut off would be refused.
            _ => false,
        };
        if must_be_saved {
            completion.saved.insert(PARTS.into(), blocks.into());
        }
        Completion { finish_reason: self.finish_reason, ..completion }
    }
}

fn tokens(usage: &Value) -> TokenCounts {
    let of_one = |usage: &Value| {
        let cache_read = token_count(&usage["cache_read_input_tokens"]);
        let cache_write = token_count(&usage["cache_creation_input_tokens"]);
        TokenCounts {
            input: token_count(&usage["input_tokens"]) + cache_read + cache_write,
            output: token_count(&usage["output_tokens"]),
            cache_read,
            cache_write,
            reasoning: token_count(&usage["output_tokens_details"]["thinking_tokens"]),
        }
    };
    let mut tokens = of_one(usage);
    // The totals leave out a compaction, which is charged for too.
    for iteration in items(&usage["iterations"]).iter().filter(|iteration| iteration["type"] == "compaction")
    {
        tokens += of_one(iteration);
    }
    tokens
}
