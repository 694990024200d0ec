//! Gemini's `streamGenerateContent`. It follows `google/ai/generativelanguage/v1beta/content.proto` and the
//! Gemini API's "Thought Signatures" guide.

use axum::http::request::Parts;
use serde_json::{Value, json};

use super::{Frames, ImportedTurn, check_name, header};
use crate::error::{CheckResult, HttpError, InvalidRequestError};
use crate::json::{join_text_parts, list, string};
use crate::reply::{Ending, ScriptedToolCall, TokenCounts};
use crate::request::{ReceivedRequest, Wire};
use crate::schema;
use crate::thinking::{IssuedThinking, is_foreign, sign};

/// The values that Gemini accepts in place of a signature, for a call that it did not make.
const PLACEHOLDERS: [&str; 2] = ["skip_thought_signature_validator", "context_engineering_is_the_way_to_go"];

pub(super) fn model_in_path(path: &str) -> Option<&str> {
    let (model, method) = path.strip_prefix("/v1beta/models/")?.rsplit_once(':')?;
    matches!(method, "streamGenerateContent" | "generateContent").then_some(model)
}

pub(super) fn is_streaming(head: &Parts) -> bool {
    head.uri.path().ends_with(":streamGenerateContent") && query(head, "alt=") == Some("sse")
}

fn query<'a>(head: &'a Parts, prefix: &str) -> Option<&'a str> {
    head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(prefix))
}

/// Google answers a missing key with 403 and a wrong one with 400, not 401.
pub(super) fn authorize(head: &Parts, key: &str) -> Result<(), HttpError> {
    match query(head, "key=").unwrap_or(header(head, "x-goog-api-key")) {
        sent if sent == key => Ok(()),
        "" => Err(HttpError::new(403, "Method doesn't allow unregistered callers. Use an API key.")),
        sent => Err(HttpError::new(400, format!("API key not valid: {sent}")).with_code("API_KEY_INVALID")),
    }
}

pub(super) fn error_body(error: &HttpError) -> Value {
    let status = match error.status {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        429 => "RESOURCE_EXHAUSTED",
        503 => "UNAVAILABLE",
        504 => "DEADLINE_EXCEEDED",
        status if status >= 500 => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    let mut fields = json!({"code": error.status, "message": error.message, "status": status});
    if let Some(reason) = error.code {
        fields["details"] = json!([{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}]);
    } else if let Some(seconds) = error.retry_after {
        let delay = format!("{seconds}s");
        fields["details"] =
            json!([{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]);
    }
    json!({"error": fields})
}

pub(super) fn context_too_long() -> HttpError {
    HttpError::new(
        400,
        "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576).",
    )
}

/// Protobuf's JSON takes a field in either camel or snake case.
fn field<'a>(message: &'a Value, camel: &str) -> &'a Value {
    if let Some(value) = message.get(camel) {
        return value;
    }
    let mut snake = String::new();
    for letter in camel.chars() {
        if letter.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    &message[snake.as_str()]
}

/// Identifies a call by its id or, if it has none, by its name and arguments.
pub(super) fn call_key(call: &Value) -> String {
    call["id"].as_str().map_or_else(|| format!("{}{}", call["name"], call["args"]), str::to_owned)
}

pub(super) fn read_request(
    body: &Value,
    issued: &IssuedThinking,
    request: &mut ReceivedRequest,
) -> CheckResult {
    for function in list(&body["tools"]).iter().flat_map(|tool| list(field(tool, "functionDeclarations"))) {
        read_function(function, request)?;
    }
    let format = field(field(body, "generationConfig"), "responseSchema");
    if !format.is_null() {
        schema::check_gemini(format)?;
    }
    request.add_system(&join_text_parts(list(&field(body, "systemInstruction")["parts"])));

    let contents = list(&body["contents"]);
    refuse_if!(contents.is_empty(), "contents is not specified");
    let mut unanswered: Vec<&Value> = Vec::new();
    for (index, content) in contents.iter().enumerate() {
        let role = content["role"].as_str().unwrap_or("user");
        let parts = list(&content["parts"]);
        refuse_if!(!matches!(role, "user" | "model"), "contents[{index}].role: must be user or model");
        refuse_if!(parts.is_empty(), "contents[{index}].parts must not be empty");
        let mut calls: Vec<&Value> = Vec::new();
        for part in parts {
            let signature = string(field(part, "thoughtSignature"));
            let is_exempt = signature.is_empty() || PLACEHOLDERS.contains(&signature);
            refuse_if!(!is_exempt && is_foreign(Wire::Gemini, signature), "Corrupted thought signature");
            let call = field(part, "functionCall");
            let result = field(part, "functionResponse");
            if !call.is_null() {
                refuse_if!(
                    role != "model" || index == 0,
                    "contents[{index}]: a function call must answer a user turn"
                );
                refuse_if!(
                    !call["args"].is_object() && !call["args"].is_null(),
                    "contents[{index}]: args must be an object"
                );
                let is_missing = issued.is_missing(request, &call_key(call), |thinking| {
                    sign(Wire::Gemini, thinking) == signature
                });
                refuse_if!(
                    calls.is_empty() && is_missing,
                    "contents[{index}]: function call is missing its thought_signature"
                );
                calls.push(call);
            } else if !result.is_null() {
                let answered = unanswered
                    .iter()
                    .position(|call| call["name"] == result["name"] && call["id"] == result["id"]);
                unanswered.remove(answered.ok_or_else(|| {
                    InvalidRequestError::new(format!(
                        "contents[{index}]: a function response matches no call"
                    ))
                })?);
                refuse_if!(!result["response"].is_object(), "contents[{index}]: response must be an object");
                request.add_result(result_text(&result["response"]));
            } else {
                let has_media = !field(part, "inlineData").is_null() || !field(part, "fileData").is_null();
                let has_text = part["text"].as_str().is_some_and(|text| !text.is_empty() || role == "model");
                refuse_if!(!has_media && !has_text, "contents[{index}]: a part has no data");
            }
        }
        refuse_if!(
            !unanswered.is_empty(),
            "contents[{index}]: each function call needs a response in the next turn"
        );
        unanswered = calls;
        if role == "model" {
            request.turn += 1;
        } else if parts.last().is_some_and(|part| field(part, "functionResponse").is_null()) {
            request.add_user(join_text_parts(parts));
        }
    }
    refuse_if!(!unanswered.is_empty(), "contents: each function call needs a response in the next turn");
    Ok(())
}

fn read_function(function: &Value, request: &mut ReceivedRequest) -> CheckResult {
    let name = string(&function["name"]);
    check_name("function name", name, "_-.:", 128)?;
    let has_valid_start = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    refuse_if!(!has_valid_start, "Invalid function name '{name}': must start with a letter or an underscore");
    refuse_if!(request.tools.iter().any(|other| other == name), "Duplicate function declaration: {name}");
    request.tools.push(name.to_owned());
    let checked = match (&function["parameters"], field(function, "parametersJsonSchema")) {
        (Value::Null, Value::Null) => Ok(()),
        (parameters, Value::Null) => schema::check_gemini(parameters),
        (Value::Null, parameters) => schema::check_object_root(parameters),
        _ => Err(InvalidRequestError::new("parameters and parametersJsonSchema exclude each other")),
    };
    checked.map_err(|error| InvalidRequestError::new(format!("{error} (function '{name}')")))
}

/// A response is any object. Unwraps the usual wrappers, so that scripts see the same text on every wire.
fn result_text(response: &Value) -> String {
    let wrapped =
        ["output", "content", "result", "error"].into_iter().find_map(|name| response[name].as_str());
    wrapped.map_or_else(|| response.to_string(), str::to_owned)
}

/// `None` if the arguments are not an object. The id is optional on this wire: `gemini-2*` models omit it.
pub(super) fn function_call(exchange: &ImportedTurn, index: usize, call: &ScriptedToolCall) -> Option<Value> {
    let args = serde_json::from_str::<Value>(&call.args).ok().filter(Value::is_object)?;
    let mut function = json!({"name": call.name, "args": args});
    if !exchange.request.model.starts_with("gemini-2") {
        function["id"] = json!(exchange.call_id(index));
    }
    Some(function)
}

pub(super) fn write_frames(exchange: &ImportedTurn) -> Vec<Value> {
    let reply = exchange.reply;
    let id = format!("resp_{}", exchange.serial);
    let chunk = |part: Value| {
        json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0}],
            "modelVersion": exchange.request.model, "responseId": id})
    };
    // The signature goes on the first call, or on the last part if there is no call.
    let mut signature = reply.thinking.as_deref().map(|thinking| sign(Wire::Gemini, thinking));
    let mut signed = |mut part: Value| {
        if let Some(signature) = signature.take() {
            part["thoughtSignature"] = json!(signature);
        }
        part
    };

    let mut frames = Frames::default();
    let config = field(field(&exchange.request.body, "generationConfig"), "thinkingConfig");
    let includes_thoughts = field(config, "includeThoughts").as_bool() == Some(true);
    if includes_thoughts && let Some(thinking) = &reply.thinking {
        frames.push_pieces(thinking, |piece| chunk(json!({"text": piece, "thought": true})));
    }
    frames.push_pieces(&reply.text, |piece| chunk(json!({"text": piece})));
    let calls: Option<Vec<Value>> =
        reply.calls.iter().enumerate().map(|(index, call)| function_call(exchange, index, call)).collect();
    // There is no finish reason for a tool call.
    let reason = match reply.ending {
        Ending::OutOfTokens => "MAX_TOKENS",
        _ if calls.is_none() => "MALFORMED_FUNCTION_CALL",
        _ => "STOP",
    };
    for call in calls.unwrap_or_default() {
        frames.push_piece(chunk(signed(json!({"functionCall": call}))));
    }
    let mut last = chunk(signed(json!({"text": ""})));
    last["candidates"][0]["finishReason"] = json!(reason);
    if let Some(TokenCounts { input, output }) = exchange.usage() {
        last["usageMetadata"] = json!({"promptTokenCount": input, "candidatesTokenCount": output,
            "totalTokenCount": input + output});
        if reply.cached > 0 {
            last["usageMetadata"]["cachedContentTokenCount"] = json!(reply.cached);
        }
    }
    frames.push(last);
    frames.finish(reply.ending, error_body(&HttpError::new(503, "The model is overloaded.")))
}
