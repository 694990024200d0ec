//! Gemini's `streamGenerateContent`.

mod partial_arguments;

use super::history::{self, PARTS, SavedData, Turn};
use super::request::{call_arguments, call_name};
use super::{ReplyReader, WireRequest, append, items, string};
use crate::error::ProviderError;
use crate::reply::{Completion, FinishReason, LiveText, TokenCounts, token_count};
use convoke_core::config::provider::Wire;
use convoke_core::config::settings::Model;
use convoke_core::prompt::{Reply, ToolCall};
use reqwest::Url;
use serde_json::{Value, json};

/// What Gemini takes in place of the signature on a call that it did not make.
pub(super) const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

pub(super) fn stream_url(model: &Model) -> Result<Url, ProviderError> {
    let name = model.model.trim_start_matches("models/");
    let mut url = super::url(model, Wire::Gemini, &format!("models/{name}:streamGenerateContent"))?;
    url.query_pairs_mut().append_pair("alt", "sse");
    Ok(url)
}

pub(super) fn body(request: &WireRequest) -> Vec<u8> {
    let mut contents = Vec::new();
    // A response has an id only if its call has one. Older models give none, and Vertex refuses any other.
    let mut call_ids: Vec<Value> = Vec::new();
    for turn in request.turns() {
        let (role, parts): (_, Vec<Value>) = match turn {
            Turn::User(text) => ("user", vec![json!({"text": text})]),
            Turn::Assistant { reply, saved } => {
                let parts = assistant(reply, saved);
                call_ids =
                    parts.iter().filter_map(|part| Some(part.get("functionCall")?["id"].clone())).collect();
                ("model", parts)
            }
            Turn::Images(images) => {
                let parts = images.iter().flat_map(|image| {
                    let data = json!({"mimeType": image.media_type, "data": image.base64});
                    [json!({"text": image.name}), json!({"inlineData": data})]
                });
                ("user", parts.collect())
            }
            Turn::Results(results) => {
                let parts = results.iter().zip(&call_ids).map(|(result, id)| {
                    let key = if result.is_error { "error" } else { "output" };
                    let mut response =
                        json!({"name": call_name(&result.name), "response": {key: result.display_text()}});
                    if !id.is_null() {
                        response["id"] = id.clone();
                    }
                    Value::from_iter([("functionResponse", response)])
                });
                ("user", parts.collect())
            }
        };
        contents.push(Value::from_iter([("role", Value::from(role)), ("parts", parts.into())]));
    }
    let functions = request.tool_list(|tool| {
        json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters})
    });
    let system = &request.prompt.system;
    let mut settings = json!({
        "systemInstruction": (!system.is_empty()).then(|| json!({"parts": [{"text": system}]})),
        "tools": functions.is_array().then(|| json!([{"functionDeclarations": functions}])),
        "toolConfig": request.required_tool().map(|name| {
            json!({"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [name]}})
        }),
    });
    if let Some(limit) = request.model.max_tokens {
        settings["generationConfig"]["maxOutputTokens"] = limit.into();
    }
    if let Some(temperature) = request.temperature() {
        settings["generationConfig"]["temperature"] = temperature.into();
    }
    request.encode(settings, "contents", &contents)
}

/// Returns the parts of an earlier reply.
fn assistant(reply: &Reply, saved: Option<&SavedData>) -> Vec<Value> {
    let mut parts = saved.map_or(&[][..], history::parts).to_vec();
    if parts.is_empty() {
        let signature =
            history::format_1_thoughts(saved).iter().find_map(|thought| thought["signature"].as_str());
        if !reply.text.is_empty() {
            parts.push(json!({"text": reply.text}));
        }
        for (position, call) in reply.calls.iter().enumerate() {
            let mut part = json!({"functionCall": {"args": call_arguments(call)}});
            if position == 0 {
                part["thoughtSignature"] = signature.unwrap_or(PLACEHOLDER_SIGNATURE).into();
            }
            parts.push(part);
        }
    }
    for (function, call) in parts.iter_mut().filter_map(|part| part.get_mut("functionCall")).zip(&reply.calls)
    {
        function["name"] = call_name(&call.name).into();
    }
    parts
}

/// Assembles a reply from the chunks of a Gemini stream.
#[derive(Default)]
pub(super) struct Reader {
    parts: Vec<Value>,
    usage: Value,
    finish_reason: FinishReason,
}

impl Reader {
    fn add_part(&mut self, part: &Value, live_text: &mut LiveText) -> Result<(), ProviderError> {
        let Some(fields) = part.as_object() else { return Ok(()) };
        if let Some(function) = part.get("functionCall") {
            if function.get("name").is_none() {
                return self.continue_call(part);
            }
            if function.get("willContinue").is_some() || function.get("partialArgs").is_some() {
                let mut start = part.clone();
                if let Some(function) = start["functionCall"].as_object_mut() {
                    function.retain(|key, _| key != "willContinue" && key != "partialArgs");
                }
                self.parts.push(start);
                return self.continue_call(part);
            }
        }
        if part["thought"] != true {
            live_text.push(string(&part["text"]));
        }
        // A part with a signature is never joined to another.
        let is_bare_text = |part: &Value| {
            part["text"].is_string()
                && part
                    .as_object()
                    .is_some_and(|fields| fields.keys().all(|key| key == "text" || key == "thought"))
        };
        match self.parts.last_mut() {
            _ if fields.is_empty() || is_bare_text(part) && part["text"] == "" => {}
            Some(last) if is_bare_text(part) && is_bare_text(last) && last["thought"] == part["thought"] => {
                append(last, "text", string(&part["text"]));
            }
            _ => self.parts.push(part.clone()),
        }
        Ok(())
    }

    /// Adds streamed arguments to the latest call.
    fn continue_call(&mut self, part: &Value) -> Result<(), ProviderError> {
        let unreadable =
            || ProviderError::temporary("sent a call's arguments in pieces that do not fit together");
        let whole = self
            .parts
            .iter_mut()
            .rfind(|earlier| earlier["functionCall"].is_object())
            .ok_or_else(unreadable)?;
        if let Some(signature) = part.get("thoughtSignature") {
            whole["thoughtSignature"] = signature.clone();
        }
        for piece in items(&part["functionCall"]["partialArgs"]) {
            partial_arguments::add(&mut whole["functionCall"]["args"], piece).ok_or_else(unreadable)?;
        }
        Ok(())
    }
}

impl ReplyReader for Reader {
    fn read(&mut self, mut chunk: Value, live_text: &mut LiveText) -> Result<(), ProviderError> {
        if chunk["usageMetadata"]["promptTokenCount"].is_number() {
            self.usage = chunk["usageMetadata"].take();
        }
        let feedback = &chunk["promptFeedback"];
        if let Some(reason) = feedback["blockReason"].as_str() {
            let why = format!("the prompt was blocked, {reason}");
            self.finish_reason = FinishReason::Refused(why).with_explanation(&feedback["blockReasonMessage"]);
        }
        let is_first = |candidate: &&Value| candidate["index"].as_u64().unwrap_or(0) == 0;
        let Some(candidate) = items(&chunk["candidates"]).iter().find(is_first) else { return Ok(()) };
        for part in items(&candidate["content"]["parts"]) {
            self.add_part(part, live_text)?;
        }
        if let Some(reason) = candidate["finishReason"].as_str() {
            self.finish_reason = FinishReason::parse(reason).with_explanation(&candidate["finishMessage"]);
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Completion {
        let answer_parts = self.parts.iter().filter(|part| part["thought"] != true);
        let calls = self.parts.iter().filter_map(|part| part.get("functionCall")).map(|function| ToolCall {
            id: string(&function["id"]).into(),
            name: string(&function["name"]).into(),
            arguments: function.get("args").map(Value::to_string).unwrap_or_default(),
        });
        let usage = &self.usage;
        let reasoning = token_count(&usage["thoughtsTokenCount"]);
        let mut completion = Completion {
            text: answer_parts.map(|part| string(&part["text"])).collect(),
            calls: calls.collect(),
            has_separate_thinking: reasoning > 0,
            tokens: Some(TokenCounts {
                input: token_count(&usage["promptTokenCount"])
                    + token_count(&usage["toolUsePromptTokenCount"]),
                output: token_count(&usage["candidatesTokenCount"]) + reasoning,
                cache_read: token_count(&usage["cachedContentTokenCount"]),
                cache_write: 0,
                reasoning,
            }),
            finish_reason: self.finish_reason,
            ..Completion::default()
        };
        let is_signed = self.parts.iter().any(|part| part["thoughtSignature"].is_string());
        if completion.finish_reason == FinishReason::Finished && (is_signed || !completion.calls.is_empty()) {
            completion.saved.insert(PARTS.into(), self.parts.into());
        }
        completion
    }
}
