//! OpenAI Responses. It follows the `responses` types of OpenAI's Python SDK. Nothing is stored, so a request
//! must carry its whole history. Keys, error bodies and schemas are as on Chat Completions.

use serde_json::{Value, json};

use super::{Frames, ImportedTurn, chat, remove_unanswered};
use crate::error::{CheckResult, InvalidRequestError};
use crate::json::{content_text, list, string};
use crate::reply::{Ending, TokenCounts};
use crate::request::{ReceivedRequest, Wire};
use crate::thinking::{IssuedThinking, is_foreign, sign};

pub(super) fn read_request(
    body: &Value,
    issued: &IssuedThinking,
    request: &mut ReceivedRequest,
) -> CheckResult {
    for name in ["messages", "max_tokens", "response_format", "seed", "stop"] {
        refuse_if!(body.get(name).is_some(), "Unknown parameter: '{name}'");
    }
    refuse_if!(!body["previous_response_id"].is_null(), "Previous response not found");
    let limit = body["max_output_tokens"].as_u64();
    refuse_if!(limit.is_some_and(|limit| limit < 16), "Invalid 'max_output_tokens': the minimum is 16");
    for tool in list(&body["tools"]).iter().filter(|tool| tool["type"] == "function") {
        chat::read_function(tool, request)?;
    }
    if body["text"]["format"]["type"] == "json_schema" {
        chat::check_format(&body["text"]["format"])?;
    }
    request.add_system(string(&body["instructions"]));
    if let Some(input) = body["input"].as_str() {
        request.add_user(input.to_owned());
        return Ok(());
    }

    let items = list(&body["input"]);
    refuse_if!(items.is_empty(), "Missing required parameter: 'input'");
    let mut unanswered: Vec<&str> = Vec::new();
    let mut reasoning: Vec<&str> = Vec::new();
    // An assistant turn is a run of items that the model wrote.
    let mut in_turn = false;
    for (index, item) in items.iter().enumerate() {
        let kind = item["type"].as_str().unwrap_or("message");
        let role = string(&item["role"]);
        let by_model = role == "assistant" || matches!(kind, "reasoning" | "function_call");
        if by_model && !in_turn {
            request.turn += 1;
            reasoning.clear();
        }
        in_turn = by_model;
        let id = string(&item["call_id"]);
        let content = &item["content"];
        if kind == "message" {
            refuse_if!(content.is_null(), "Missing required parameter: 'input[{index}].content'");
            let wrong = if by_model { "input_text" } else { "output_text" };
            let mistyped = list(content).iter().any(|part| part["type"] == wrong || part["type"] == "text");
            refuse_if!(mistyped, "input[{index}].content: invalid part type for role '{role}'");
        }
        match (kind, role) {
            ("message", "system" | "developer") => request.add_system(&content_text(content)),
            ("message", "user") => request.add_user(content_text(content)),
            ("message", "assistant") => {}
            ("reasoning", _) => {
                refuse_if!(
                    !item["summary"].is_array(),
                    "Missing required parameter: 'input[{index}].summary'"
                );
                let encrypted = string(&item["encrypted_content"]);
                refuse_if!(is_foreign(Wire::Responses, encrypted), "input[{index}]: bad encrypted content");
                reasoning.push(encrypted);
            }
            ("function_call", _) => {
                refuse_if!(id.is_empty(), "Missing required parameter: 'input[{index}].call_id'");
                chat::check_call(item)?;
                let is_missing = issued.is_missing(request, id, |thinking| {
                    let encrypted = sign(Wire::Responses, thinking);
                    reasoning.iter().any(|sent| *sent == encrypted)
                });
                refuse_if!(
                    is_missing,
                    "Function call '{id}' was provided without its required 'reasoning' item"
                );
                unanswered.push(id);
            }
            ("function_call_output", _) => {
                refuse_if!(
                    !remove_unanswered(&mut unanswered, id),
                    "No tool call found for function call output '{id}'"
                );
                let output = &item["output"];
                refuse_if!(!output.is_string() && !output.is_array(), "input[{index}].output: invalid type");
                request.add_result(content_text(output));
            }
            _ => {
                return Err(InvalidRequestError::new(format!(
                    "input[{index}]: invalid type '{kind}' or role '{role}'"
                )));
            }
        }
    }
    refuse_if!(!unanswered.is_empty(), "No tool output found for function call {}", unanswered.join(", "));
    Ok(())
}

/// An event that carries the whole response.
fn response_event(exchange: &ImportedTurn, event: &str, status: &str) -> Value {
    let id = format!("resp_{}", exchange.serial);
    json!({"type": event, "response": {"id": id, "object": "response", "created_at": 1, "status": status,
        "model": exchange.request.model, "output": [], "error": null, "incomplete_details": null, "usage": null}})
}

fn failed_event(exchange: &ImportedTurn, code: &str, message: &str) -> Value {
    let mut frame = response_event(exchange, "response.failed", "failed");
    frame["response"]["error"] = json!({"code": code, "message": message});
    frame
}

fn add_sequence_numbers(mut frames: Vec<Value>) -> Vec<Value> {
    for (number, frame) in frames.iter_mut().enumerate() {
        frame["sequence_number"] = json!(number);
    }
    frames
}

/// `base` with the fields of `more` set on it.
fn with_fields(base: &Value, more: Value) -> Value {
    let mut merged = base.clone();
    for (name, value) in more.as_object().into_iter().flatten() {
        merged[name.as_str()] = value.clone();
    }
    merged
}

pub(super) fn context_too_long(exchange: &ImportedTurn) -> Vec<Value> {
    let code = "context_length_exceeded";
    let message = "Your input exceeds the context window of this model.";
    add_sequence_numbers(vec![
        response_event(exchange, "response.created", "in_progress"),
        json!({"type": "error", "code": code, "message": message, "param": "input"}),
        failed_event(exchange, code, message),
    ])
}

pub(super) fn write_frames(exchange: &ImportedTurn) -> Vec<Value> {
    let reply = exchange.reply;
    let serial = exchange.serial;
    let mut frames = Frames::default();
    let mut output: Vec<Value> = Vec::new();
    let item_event = |stage: &str, index: usize, item: &Value| {
        let kind = format!("response.output_item.{stage}");
        json!({"type": kind, "output_index": index, "item": item})
    };
    let event = |position: &Value, name: &str, fields: Value| {
        let mut frame = with_fields(position, fields);
        frame["type"] = json!(format!("response.{name}"));
        frame
    };
    frames.push(response_event(exchange, "response.created", "in_progress"));
    frames.push(response_event(exchange, "response.in_progress", "in_progress"));

    if let Some(thinking) = &reply.thinking {
        let id = format!("rs_{serial}");
        let mut item = json!({"id": id, "type": "reasoning", "summary": []});
        frames.push(item_event("added", 0, &item));
        if exchange.request.body["reasoning"]["summary"].is_string() {
            let position = json!({"item_id": id, "output_index": 0, "summary_index": 0});
            let part = |text: &str| json!({"type": "summary_text", "text": text});
            let whole = part(thinking.as_str());
            frames.push(event(&position, "reasoning_summary_part.added", json!({"part": part("")})));
            frames.push_pieces(thinking, |piece| {
                event(&position, "reasoning_summary_text.delta", json!({"delta": piece}))
            });
            frames.push(event(&position, "reasoning_summary_text.done", json!({"text": thinking})));
            frames.push(event(&position, "reasoning_summary_part.done", json!({"part": whole})));
            item["summary"] = json!([whole]);
        }
        item["encrypted_content"] = json!(sign(Wire::Responses, thinking));
        frames.push(item_event("done", 0, &item));
        output.push(item);
    }
    if !reply.text.is_empty() {
        let id = format!("msg_{serial}");
        let index = output.len();
        let item =
            json!({"id": id, "type": "message", "role": "assistant", "status": "in_progress", "content": []});
        let position = json!({"item_id": id, "output_index": index, "content_index": 0});
        let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
        let whole = part(reply.text.as_str());
        frames.push(item_event("added", index, &item));
        frames.push(event(&position, "content_part.added", json!({"part": part("")})));
        frames.push_pieces(&reply.text, |piece| {
            event(&position, "output_text.delta", json!({"delta": piece, "logprobs": []}))
        });
        frames.push(event(&position, "output_text.done", json!({"text": reply.text, "logprobs": []})));
        frames.push(event(&position, "content_part.done", json!({"part": whole})));
        let item = with_fields(&item, json!({"status": "completed", "content": [whole]}));
        frames.push(item_event("done", index, &item));
        output.push(item);
    }
    for (number, call) in reply.calls.iter().enumerate() {
        let id = format!("fc_{serial}_{number}");
        let index = output.len();
        let item = json!({"id": id, "type": "function_call", "status": "in_progress",
            "call_id": exchange.call_id(number), "name": call.name, "arguments": ""});
        let position = json!({"item_id": id, "output_index": index});
        frames.push(item_event("added", index, &item));
        frames.push_pieces(&call.args, |piece| {
            event(&position, "function_call_arguments.delta", json!({"delta": piece}))
        });
        let whole = json!({"name": call.name, "arguments": call.args});
        frames.push(event(&position, "function_call_arguments.done", whole));
        let item = with_fields(&item, json!({"status": "completed", "arguments": call.args}));
        frames.push(item_event("done", index, &item));
        output.push(item);
    }

    let mut last = response_event(exchange, "response.completed", "completed");
    if reply.ending == Ending::OutOfTokens {
        last = response_event(exchange, "response.incomplete", "incomplete");
        last["response"]["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    last["response"]["output"] = Value::Array(output);
    if let Some(TokenCounts { input, output }) = exchange.usage() {
        last["response"]["usage"] = json!({"input_tokens": input, "output_tokens": output,
            "input_tokens_details": {"cached_tokens": reply.cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0}, "total_tokens": input + output});
    }
    frames.push(last);
    add_sequence_numbers(
        frames.finish(reply.ending, failed_event(exchange, "server_error", "The server is overloaded.")),
    )
}
