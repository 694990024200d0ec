//! Assembles a Chat Completions reply from its chunks.

use super::calls::ToolCallAssembler;
use super::{CALLS, MESSAGE};
use crate::error::ProviderError;
use crate::reply::{Completion, FinishReason, LiveText, TokenCounts, token_count, without_thinking};
use crate::wire::{ReplyReader, WireRequest, append, items, string};
use serde_json::{Map, Value, json};

/// The fields that hold reasoning as text, or in a form that only the provider can read.
const SAVED_TEXTS: [&str; 3] = ["reasoning_content", "reasoning", "encrypted_content"];

/// The state of a Chat Completions reply while it is streamed.
#[derive(Default)]
pub(in crate::wire) struct Reader {
    /// Whether to fail if the server turns out to be Ollama. This is true until Ollama's own API has been
    /// tried.
    looks_for_ollama: bool,
    text: String,
    refusal: String,
    /// The content as typed parts, if any of them is not text.
    content_parts: Vec<Value>,
    reasoning_details: Vec<Value>,
    /// What goes back on the message, under the name that the server gave it.
    fields: Value,
    calls: ToolCallAssembler,
    finish_reason: FinishReason,
    tokens: Option<TokenCounts>,
    /// The latest chunk had the usage and no text, as only a stream's last one does.
    ends_with_usage: bool,
    /// Some chunk had the field `finish_reason`, even if it was null.
    knows_finish_reason: bool,
}

impl Reader {
    pub(in crate::wire) fn new(request: &WireRequest) -> Box<Reader> {
        let looks_for_ollama = !request.format.quirks.cuts_prompts;
        Box::new(Reader { looks_for_ollama, fields: json!({}), ..Reader::default() })
    }

    fn add_text(&mut self, piece: &str, live_text: &mut LiveText) {
        if piece.is_empty() {
            return;
        }
        self.text += piece;
        live_text.push(piece);
        match self.content_parts.last_mut() {
            Some(last) if last["type"] == "text" => append(last, "text", piece),
            Some(_) => self.content_parts.push(json!({"type": "text", "text": piece})),
            None => {}
        }
    }

    fn add_content_part(&mut self, part: &Value, live_text: &mut LiveText) {
        match string(&part["type"]) {
            "text" | "output_text" => self.add_text(string(&part["text"]), live_text),
            "refusal" => self.refusal += string(&part["refusal"]),
            "thinking" => self.add_thinking_part(part),
            _ => {}
        }
    }

    /// Mistral streams one thinking part as many, each with a list of texts inside.
    fn add_thinking_part(&mut self, part: &Value) {
        if self.content_parts.is_empty() && !self.text.is_empty() {
            self.content_parts.push(json!({"type": "text", "text": self.text}));
        }
        if self.content_parts.last().is_none_or(|last| last["type"] != "thinking") {
            self.content_parts.push(json!({"type": "thinking", "thinking": [{"type": "text", "text": ""}]}));
        }
        let Some(whole) = self.content_parts.last_mut() else { return };
        let inner_texts = items(&part["thinking"]).iter().map(|inner| string(&inner["text"]));
        for piece in inner_texts.chain(part["thinking"].as_str()) {
            append(&mut whole["thinking"][0], "text", piece);
        }
        if let Some(signature) = part["signature"].as_str() {
            whole["signature"] = signature.into();
        }
    }

    /// OpenRouter streams one detail as many, with its signature on the last. It must go back as one.
    fn add_reasoning_detail(&mut self, piece: &Value) {
        let Some(fields) = piece.as_object() else { return };
        let continues = |last: &&mut Value| {
            matches!(string(&piece["type"]), "reasoning.text" | "reasoning.summary")
                && last["type"] == piece["type"]
                && last["index"] == piece["index"]
                && string(&last["signature"]).is_empty()
        };
        let Some(whole) = self.reasoning_details.last_mut().filter(continues) else {
            return self.reasoning_details.push(piece.clone());
        };
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            match key.as_str() {
                "text" | "summary" => append(whole, key, string(value)),
                _ => whole[key] = value.clone(),
            }
        }
    }
}

impl ReplyReader for Reader {
    fn read(&mut self, chunk: Value, live_text: &mut LiveText) -> Result<(), ProviderError> {
        if self.looks_for_ollama && chunk["system_fingerprint"] == "fp_ollama" {
            return Err(ProviderError::IsOllama);
        }
        let choice = &chunk["choices"][0];
        let usages = [&chunk["usage"], &choice["usage"], &chunk["x_groq"]["usage"]];
        let usage = usages.into_iter().find(|usage| usage.is_object());
        self.tokens = usage.map(tokens).or(self.tokens);
        self.ends_with_usage = usage.is_some() && string(&choice["delta"]["content"]).is_empty();
        self.knows_finish_reason |= choice.get("finish_reason").is_some();
        // A gateway may add a chunk that says "stop" after the one that gave the real reason.
        if let Some(reason) =
            choice["finish_reason"].as_str().filter(|reason| !matches!(*reason, "" | "null"))
            && matches!(self.finish_reason, FinishReason::Missing | FinishReason::Finished)
        {
            self.finish_reason = FinishReason::parse(reason);
        }
        // With `n` in `extra` there are more choices, and only the first is the reply.
        if choice["index"].as_u64().is_some_and(|index| index > 0) {
            return Ok(());
        }
        let delta = choice.get("delta").filter(|delta| !delta.is_null()).unwrap_or(&choice["message"]);
        self.add_text(string(&delta["content"]), live_text);
        items(&delta["content"]).iter().for_each(|part| self.add_content_part(part, live_text));
        self.refusal += string(&delta["refusal"]);
        for key in SAVED_TEXTS {
            if let Some(piece) = delta[key].as_str() {
                append(&mut self.fields, key, piece);
            }
        }
        if let Some(extra) =
            delta.get("extra_content").filter(|extra| extra["google"]["thought_signature"].is_string())
        {
            self.fields["extra_content"] = extra.clone();
        }
        items(&delta["reasoning_details"]).iter().for_each(|detail| self.add_reasoning_detail(detail));
        items(&delta["tool_calls"]).iter().for_each(|piece| self.calls.add(piece));
        Ok(())
    }

    /// A few servers, such as Snowflake's, do not have the field `finish_reason` at all. From any other, a reply
    /// without one is not whole: a gateway also sends the usage and `[DONE]` after it has lost its provider.
    fn mark_done(&mut self) {
        if self.finish_reason == FinishReason::Missing {
            self.finish_reason =
                if !self.knows_finish_reason && (self.ends_with_usage || self.calls.are_whole()) {
                    FinishReason::Finished
                } else {
                    FinishReason::Unfinished("its server sent no `finish_reason`".into())
                };
        }
    }

    fn finish(mut self: Box<Self>) -> Completion {
        let finish_reason = match self.finish_reason {
            _ if !self.refusal.is_empty() => FinishReason::Refused(self.refusal),
            finish_reason => finish_reason,
        };
        let has_separate_thinking = !self.content_parts.is_empty()
            || SAVED_TEXTS.iter().any(|key| !string(&self.fields[key]).trim().is_empty());
        if !self.content_parts.is_empty() {
            self.fields["content"] = self.content_parts.into();
        } else if without_thinking(&self.text, has_separate_thinking) != self.text {
            self.fields["content"] = self.text.as_str().into();
        }
        let is_bound_to_prompt =
            self.reasoning_details.iter().any(|detail| string(&detail["format"]).starts_with("anthropic"));
        if !self.reasoning_details.is_empty() {
            self.fields["reasoning_details"] = self.reasoning_details.into();
        }
        let (calls, extra_contents) = self.calls.finish();
        let mut saved = Map::new();
        if self.fields != json!({}) {
            saved.insert(MESSAGE.into(), self.fields);
        }
        if extra_contents.iter().any(|extra| !extra.is_null()) {
            saved.insert(CALLS.into(), extra_contents.into());
        }
        let tokens = self.tokens;
        Completion {
            text: self.text,
            calls,
            saved,
            is_bound_to_prompt,
            has_separate_thinking,
            tokens,
            finish_reason,
        }
    }
}

fn tokens(usage: &Value) -> TokenCounts {
    let largest = |counts: &[&Value]| counts.iter().map(|value| token_count(value)).max().unwrap_or(0);
    let details = &usage["prompt_tokens_details"];
    let input = token_count(&usage["prompt_tokens"]);
    let completion = token_count(&usage["completion_tokens"]);
    // xAI and Gemini leave reasoning out of `completion_tokens`, and count it in the total.
    let beyond_input = if input > 0 { token_count(&usage["total_tokens"]).saturating_sub(input) } else { 0 };
    let output = completion.max(beyond_input);
    TokenCounts {
        input,
        output,
        cache_read: largest(&[
            &details["cached_tokens"],
            &usage["prompt_cache_hit_tokens"],
            &usage["cached_tokens"],
            &usage["num_cached_tokens"],
            &usage["cache_read_input_tokens"],
        ]),
        cache_write: largest(&[
            &details["cache_write_tokens"],
            &details["cache_creation_input_tokens"],
            &usage["cache_creation_input_tokens"],
        ]),
        reasoning: largest(&[
            &usage["completion_tokens_details"]["reasoning_tokens"],
            &usage["reasoning_tokens"],
        ])
        .max(output - completion),
    }
}
