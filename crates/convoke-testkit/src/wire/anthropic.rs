//! Anthropic Messages. It follows the Claude Platform's "Streaming messages" and "Define tools" pages and the
//! types of Anthropic's Python SDK.

use axum::http::request::Parts;
use serde_json::{Value, json};

use super::{Frames, ImportedTurn, check_name, header, remove_unanswered};
use crate::error::{CheckResult, HttpError, InvalidRequestError};
use crate::json::{content_text, join_text_parts, list, string};
use crate::reply::{Ending, TokenCounts};
use crate::request::{ReceivedRequest, Wire};
use crate::schema;
use crate::thinking::{IssuedThinking, sign};

pub(super) fn authorize(head: &Parts, key: &str) -> Result<(), HttpError> {
    let sent = header(head, "x-api-key");
    if sent != key {
        return Err(HttpError::new(401, format!("invalid x-api-key: {sent}")));
    }
    match header(head, "anthropic-version") {
        "2023-06-01" => Ok(()),
        other => Err(HttpError::new(400, format!("anthropic-version: missing or invalid: '{other}'"))),
    }
}

pub(super) fn error_body(error: &HttpError) -> Value {
    let kind = match error.status {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        504 => "timeout_error",
        529 => "overloaded_error",
        status if status >= 500 => "api_error",
        _ => "invalid_request_error",
    };
    json!({"type": "error", "error": {"type": kind, "message": error.message}, "request_id": "req_mock"})
}

pub(super) fn context_too_long() -> HttpError {
    HttpError::new(400, "prompt is too long: 210000 tokens > 200000 maximum")
}

pub(super) fn read_request(
    body: &Value,
    issued: &IssuedThinking,
    request: &mut ReceivedRequest,
) -> CheckResult {
    check_settings(body)?;
    // A tool of any other type is one of Anthropic's own.
    for tool in list(&body["tools"]).iter().filter(|tool| tool["type"].is_null() || tool["type"] == "custom")
    {
        let name = string(&tool["name"]);
        check_name("tool name", name, "_-", 128)?;
        refuse_if!(request.tools.iter().any(|other| other == name), "tools: '{name}' is not unique");
        schema::check_anthropic_tool(&tool["input_schema"])
            .map_err(|error| InvalidRequestError::new(format!("{error} (tool '{name}')")))?;
        if tool["strict"] == true {
            schema::check_anthropic_strict(&tool["input_schema"])?;
        }
        request.tools.push(name.to_owned());
    }
    request.add_system(&content_text(&body["system"]));

    let turns = merge_turns(list(&body["messages"]))?;
    let blocks = || turns.iter().flat_map(|turn| turn.blocks.iter()).chain(list(&body["system"]));
    let has_blank_text =
        blocks().any(|block| block["type"] == "text" && string(&block["text"]).trim().is_empty());
    refuse_if!(has_blank_text, "text content blocks must not be empty or only whitespace");
    let cache_breakpoints = blocks()
        .chain(list(&body["tools"]))
        .chain([body])
        .filter(|block| !block["cache_control"].is_null())
        .count();
    refuse_if!(cache_breakpoints > 4, "At most 4 blocks may have cache_control; found {cache_breakpoints}");

    let mut unanswered: Vec<&str> = Vec::new();
    let mut used_ids: Vec<&str> = Vec::new();
    for Turn { role, blocks } in &turns {
        if *role == "assistant" {
            request.turn += 1;
        }
        for block in blocks {
            let kind = string(&block["type"]);
            let precedes_results = *role == "user" && kind != "tool_result" && !unanswered.is_empty();
            refuse_if!(
                precedes_results,
                "tool_use ids without tool_result blocks immediately after: {unanswered:?}"
            );
            match (*role, kind) {
                ("user", "tool_result") => {
                    let id = string(&block["tool_use_id"]);
                    let result = content_text(&block["content"]);
                    refuse_if!(
                        !remove_unanswered(&mut unanswered, id),
                        "unexpected tool_use_id in a tool_result: '{id}'"
                    );
                    refuse_if!(
                        block["is_error"] == true && result.is_empty(),
                        "an error result needs content"
                    );
                    request.add_result(result);
                }
                ("assistant", "tool_use") => {
                    let id = string(&block["id"]);
                    check_name("tool_use id", id, "_-", 256)?;
                    refuse_if!(used_ids.contains(&id), "tool_use ids must be unique: '{id}'");
                    refuse_if!(!block["input"].is_object(), "tool_use.input: must be an object in '{id}'");
                    let is_missing =
                        issued.is_missing(request, id, |thinking| blocks[0]["thinking"] == thinking);
                    refuse_if!(is_missing, "the turn that made '{id}' must start with its thinking block");
                    used_ids.push(id);
                    unanswered.push(id);
                }
                ("assistant", "thinking") => {
                    let signature = sign(Wire::Anthropic, string(&block["thinking"]));
                    refuse_if!(block["signature"] != signature, "Invalid signature in thinking block");
                }
                (_, "text" | "image" | "document") | ("assistant", "redacted_thinking") => {}
                _ => {
                    return Err(InvalidRequestError::new(format!(
                        "messages: a '{kind}' block is not valid in a {role} message"
                    )));
                }
            }
        }
        if *role == "user" {
            refuse_if!(
                !unanswered.is_empty(),
                "tool_use ids without tool_result blocks immediately after: {unanswered:?}"
            );
        }
    }
    refuse_if!(
        !unanswered.is_empty(),
        "tool_use ids without tool_result blocks immediately after: {unanswered:?}"
    );

    // `task` and `last_message` describe the messages as they were sent, before merging.
    for message in list(&body["messages"]).iter().filter(|message| message["role"] == "user") {
        match list(&message["content"]) {
            [] => request.add_user(content_text(&message["content"])),
            [.., block] if block["type"] == "tool_result" => {
                request.last_message = content_text(&block["content"])
            }
            blocks => request.add_user(join_text_parts(blocks)),
        }
    }
    Ok(())
}

fn check_settings(body: &Value) -> CheckResult {
    let limit =
        body["max_tokens"].as_u64().ok_or_else(|| InvalidRequestError::new("max_tokens: Field required"))?;
    let mode = string(&body["thinking"]["type"]);
    let budget = body["thinking"]["budget_tokens"].as_u64();
    if mode == "enabled" {
        let fits = budget.is_some_and(|budget| (1024..limit).contains(&budget));
        refuse_if!(!fits, "thinking.budget_tokens: must be at least 1024 and below max_tokens");
    } else {
        refuse_if!(budget.is_some(), "thinking.budget_tokens: not permitted with type '{mode}'");
    }
    let is_temperature_lowered = body["temperature"].as_f64().is_some_and(|temperature| temperature < 1.0);
    refuse_if!(
        is_temperature_lowered && matches!(mode, "enabled" | "adaptive"),
        "temperature: must be 1 while thinking"
    );
    schema::check_anthropic_strict(&body["output_config"]["format"]["schema"])
}

/// Consecutive messages of one role, merged as the provider merges them.
struct Turn<'a> {
    role: &'a str,
    blocks: Vec<Value>,
}

fn merge_turns(messages: &[Value]) -> Result<Vec<Turn<'_>>, InvalidRequestError> {
    refuse_if!(messages.is_empty(), "messages: at least one message is required");
    let mut turns: Vec<Turn> = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let role = string(&message["role"]);
        refuse_if!(!matches!(role, "user" | "assistant"), "messages.{index}.role: unexpected role '{role}'");
        let blocks = match message["content"].as_str() {
            Some(text) => vec![json!({"type": "text", "text": text})],
            None => list(&message["content"]).to_vec(),
        };
        refuse_if!(blocks.is_empty(), "messages.{index}: content must not be empty");
        match turns.last_mut() {
            Some(turn) if turn.role == role => turn.blocks.extend(blocks),
            _ => turns.push(Turn { role, blocks }),
        }
    }
    Ok(turns)
}

pub(super) fn write_frames(exchange: &ImportedTurn) -> Vec<Value> {
    let reply = exchange.reply;
    let start = |index: usize, block: Value| {
        json!({"type": "content_block_start", "index": index,
            "content_block": block})
    };
    let delta =
        |index: usize, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let stop = |index: usize| json!({"type": "content_block_stop", "index": index});
    let reason = match reply.ending {
        Ending::OutOfTokens => "max_tokens",
        _ if reply.calls.is_empty() => "end_turn",
        _ => "tool_use",
    };
    let id = format!("msg_{}", exchange.serial);
    let mut first = json!({"type": "message_start", "message": {"id": id, "type": "message",
        "role": "assistant", "model": exchange.request.model, "content": [], "stop_reason": null}});
    let mut last = json!({"type": "message_delta", "delta": {"stop_reason": reason, "stop_sequence": null}});
    if let Some(TokenCounts { input, output }) = exchange.usage() {
        // Here `input_tokens` leaves out cached tokens, and the closing counts are totals, not increments.
        let usage = |output: u64| {
            json!({"input_tokens": input.saturating_sub(reply.cached), "output_tokens": output,
                "cache_read_input_tokens": reply.cached, "cache_creation_input_tokens": 0})
        };
        first["message"]["usage"] = usage(output.min(1));
        last["usage"] = usage(output);
    }

    let mut frames = Frames::default();
    frames.push(first);
    frames.push(json!({"type": "ping"}));
    let mut index = 0;
    if let Some(thinking) = &reply.thinking {
        frames.push(start(index, json!({"type": "thinking", "thinking": "", "signature": ""})));
        frames.push_pieces(thinking, |piece| {
            delta(index, json!({"type": "thinking_delta", "thinking": piece}))
        });
        let signature = sign(Wire::Anthropic, thinking);
        frames.push(delta(index, json!({"type": "signature_delta", "signature": signature})));
        frames.push(stop(index));
        index += 1;
    }
    if !reply.text.is_empty() {
        frames.push(start(index, json!({"type": "text", "text": ""})));
        frames.push_pieces(&reply.text, |piece| delta(index, json!({"type": "text_delta", "text": piece})));
        frames.push(stop(index));
        index += 1;
    }
    for (number, call) in reply.calls.iter().enumerate() {
        let index = index + number;
        let id = exchange.call_id(number);
        let input = |piece: String| delta(index, json!({"type": "input_json_delta", "partial_json": piece}));
        frames.push(start(index, json!({"type": "tool_use", "id": id, "name": call.name, "input": {}})));
        frames.push_piece(input(String::new()));
        // A call without arguments streams only that empty piece.
        if call.args != "{}" {
            frames.push_pieces(&call.args, input);
        }
        frames.push(stop(index));
    }
    frames.push(last);
    frames.push(json!({"type": "message_stop"}));
    frames.finish(reply.ending, error_body(&HttpError::new(529, "Overloaded")))
}
