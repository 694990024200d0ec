//! OpenAI Chat Completions. It follows the `ChatCompletionChunk` and `FunctionDefinition` types of OpenAI's
//! Python SDK. `reasoning_content` follows DeepSeek's "Thinking Mode" guide.

use axum::http::request::Parts;
use serde_json::{Value, json};

use super::{Frames, ImportedTurn, check_name, header, remove_unanswered};
use crate::error::{CheckResult, HttpError, InvalidRequestError};
use crate::json::{content_text, list, string};
use crate::reply::{Ending, TokenCounts};
use crate::request::ReceivedRequest;
use crate::schema;
use crate::thinking::IssuedThinking;

pub(super) fn authorize(head: &Parts, key: &str) -> Result<(), HttpError> {
    match header(head, "authorization").strip_prefix("Bearer ") {
        Some(sent) if sent == key => Ok(()),
        Some(sent) => {
            Err(HttpError::new(401, format!("Incorrect API key provided: {sent}"))
                .with_code("invalid_api_key"))
        }
        None => Err(HttpError::new(401, "Missing bearer authentication in header")),
    }
}

pub(super) fn error_body(error: &HttpError) -> Value {
    let (kind, code) = match error.status {
        429 => ("requests", Some("rate_limit_exceeded")),
        500.. => ("server_error", None),
        _ => ("invalid_request_error", error.code),
    };
    json!({"error": {"message": error.message, "type": kind, "param": null, "code": code}})
}

pub(super) fn context_too_long() -> HttpError {
    let message = "This model's maximum context length is 128000 tokens. \
        However, your messages resulted in 130000 tokens.";
    HttpError::new(400, message).with_code("context_length_exceeded")
}

/// Checks a function's definition, which has the same fields on Responses.
pub(super) fn read_function(function: &Value, request: &mut ReceivedRequest) -> CheckResult {
    let name = string(&function["name"]);
    check_name("function name", name, "_-", 64)?;
    if !function["parameters"].is_null() {
        schema::check_openai(&function["parameters"], function["strict"] == true)
            .map_err(|error| InvalidRequestError::new(format!("{error} (function '{name}')")))?;
    }
    request.tools.push(name.to_owned());
    Ok(())
}

/// Checks a past call, which has the same fields on Responses.
pub(super) fn check_call(function: &Value) -> CheckResult {
    refuse_if!(!function["arguments"].is_string(), "Invalid type for 'arguments': expected a string");
    check_name("function name", string(&function["name"]), "_-", 64)
}

/// Checks a `json_schema` output format, which has the same fields on Responses.
pub(super) fn check_format(format: &Value) -> CheckResult {
    check_name("format name", string(&format["name"]), "_-", 64)?;
    if format["strict"] == true { schema::check_openai(&format["schema"], true) } else { Ok(()) }
}

pub(super) fn read_request(
    body: &Value,
    issued: &IssuedThinking,
    request: &mut ReceivedRequest,
) -> CheckResult {
    let tools = list(&body["tools"]);
    refuse_if!(body["tools"].is_array() && tools.is_empty(), "Invalid 'tools': empty array");
    refuse_if!(tools.len() > 128, "Invalid 'tools': more than 128");
    refuse_if!(tools.is_empty() && !body["tool_choice"].is_null(), "'tool_choice' needs 'tools'");
    for tool in tools {
        refuse_if!(tool["type"] != "function", "Invalid 'tools': a tool's type must be 'function'");
        read_function(&tool["function"], request)?;
    }
    if body["response_format"]["type"] == "json_schema" {
        check_format(&body["response_format"]["json_schema"])?;
    }

    let messages = list(&body["messages"]);
    refuse_if!(messages.is_empty(), "Invalid 'messages': empty array");
    let mut unanswered: Vec<&str> = Vec::new();
    for (index, message) in messages.iter().enumerate() {
        let role = string(&message["role"]);
        let content = &message["content"];
        let calls = list(&message["tool_calls"]);
        refuse_if!(
            role != "tool" && !unanswered.is_empty(),
            "messages[{index}]: no tool message answers {unanswered:?}"
        );
        let empty = !content.is_string() && list(content).is_empty();
        refuse_if!(empty && calls.is_empty(), "messages[{index}].content: expected a string or some parts");
        refuse_if!(
            message["tool_calls"].is_array() && calls.is_empty(),
            "messages[{index}].tool_calls: empty array"
        );
        match role {
            "system" | "developer" => request.add_system(&content_text(content)),
            "user" => request.add_user(content_text(content)),
            "assistant" => request.turn += 1,
            "tool" => {
                let id = string(&message["tool_call_id"]);
                refuse_if!(
                    !remove_unanswered(&mut unanswered, id),
                    "messages[{index}]: '{id}' answers no preceding tool call"
                );
                request.add_result(content_text(content));
            }
            _ => {
                return Err(InvalidRequestError::new(format!(
                    "messages[{index}].role: invalid value '{role}'"
                )));
            }
        }
        for call in calls {
            let id = string(&call["id"]);
            refuse_if!(
                id.is_empty() || unanswered.contains(&id),
                "messages[{index}]: a call id is missing or repeated"
            );
            refuse_if!(call["type"] != "function", "messages[{index}]: a call's type must be 'function'");
            check_call(&call["function"])?;
            let is_missing =
                issued.is_missing(request, id, |thinking| message["reasoning_content"] == thinking);
            refuse_if!(is_missing, "messages[{index}]: reasoning_content must be passed back unchanged");
            unanswered.push(id);
        }
    }
    refuse_if!(!unanswered.is_empty(), "messages: no tool message answers {unanswered:?}");
    Ok(())
}

pub(super) fn write_frames(exchange: &ImportedTurn) -> Vec<Value> {
    let reply = exchange.reply;
    let id = format!("chatcmpl-{}", exchange.serial);
    let chunk = |choices: Value| {
        json!({"id": id, "object": "chat.completion.chunk", "created": 1, "model": exchange.request.model,
            "choices": choices})
    };
    let delta = |delta: Value| chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]));

    let mut frames = Frames::default();
    frames.push(delta(json!({"role": "assistant", "content": "", "refusal": null})));
    if let Some(thinking) = &reply.thinking {
        frames.push_pieces(thinking, |piece| delta(json!({"content": null, "reasoning_content": piece})));
    }
    frames.push_pieces(&reply.text, |piece| delta(json!({"content": piece})));
    for (index, call) in reply.calls.iter().enumerate() {
        let function = json!({"name": call.name, "arguments": ""});
        let opening =
            json!({"index": index, "id": exchange.call_id(index), "type": "function", "function": function});
        frames.push(delta(json!({"tool_calls": [opening]})));
        frames.push_pieces(&call.args, |piece| {
            delta(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}))
        });
    }
    let reason = match reply.ending {
        Ending::OutOfTokens => "length",
        _ if reply.calls.is_empty() => "stop",
        _ => "tool_calls",
    };
    frames.push(chunk(json!([{"index": 0, "delta": {}, "finish_reason": reason}])));
    let wants_usage = exchange.request.body["stream_options"]["include_usage"] == true;
    if wants_usage && let Some(TokenCounts { input, output }) = exchange.usage() {
        let mut last = chunk(json!([]));
        last["usage"] = json!({"prompt_tokens": input, "completion_tokens": output,
            "total_tokens": input + output, "prompt_tokens_details": {"cached_tokens": reply.cached}});
        frames.push(last);
    }
    frames.finish(reply.ending, error_body(&HttpError::new(503, "The server is overloaded.")))
}
