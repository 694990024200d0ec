//! Ollama's `/api/chat`. It follows the types in its `api` package.

use serde_json::{Value, json};

use super::{Frames, ImportedTurn, chat};
use crate::error::{CheckResult, InvalidRequestError};
use crate::json::{list, string};
use crate::reply::{Ending, TokenCounts};
use crate::request::ReceivedRequest;
use crate::thinking::IssuedThinking;

pub(super) const CONTEXT_TOO_LONG: &str = "the input length exceeds the context length";

pub(super) fn read_request(
    body: &Value,
    issued: &IssuedThinking,
    request: &mut ReceivedRequest,
) -> CheckResult {
    // The real server accepts such a request, and may then drop part of the prompt.
    refuse_if!(body["truncate"] != false, "the request lets the prompt be cut");
    for tool in list(&body["tools"]) {
        chat::read_function(&tool["function"], request)?;
    }
    for message in list(&body["messages"]) {
        let content = message["content"]
            .as_str()
            .ok_or_else(|| InvalidRequestError::new("a message's content must be a string"))?;
        match string(&message["role"]) {
            "system" => request.add_system(content),
            "user" => request.add_user(content.into()),
            "tool" => request.add_result(content.into()),
            "assistant" => request.turn += 1,
            role => return Err(InvalidRequestError::new(format!("invalid role '{role}'"))),
        }
        for call in list(&message["tool_calls"]) {
            refuse_if!(!call["function"]["arguments"].is_object(), "a call's arguments must be an object");
            let is_missing =
                issued.is_missing(request, string(&call["id"]), |thinking| message["thinking"] == thinking);
            refuse_if!(is_missing, "thinking must be passed back unchanged");
        }
    }
    Ok(())
}

pub(super) fn write_frames(exchange: &ImportedTurn) -> Vec<Value> {
    let reply = exchange.reply;
    let chunk = |message: Value| json!({"model": exchange.request.model, "message": message, "done": false});
    let mut frames = Frames::default();
    frames.push(chunk(json!({"role": "assistant", "content": ""})));
    if let Some(thinking) = &reply.thinking {
        frames.push_pieces(thinking, |piece| chunk(json!({"content": "", "thinking": piece})));
    }
    frames.push_pieces(&reply.text, |piece| chunk(json!({"content": piece})));
    for (index, call) in reply.calls.iter().enumerate() {
        let Ok(arguments) = serde_json::from_str::<Value>(&call.args) else {
            return vec![json!({"error": format!("error parsing tool call: raw='{}'", call.args)})];
        };
        let call =
            json!({"id": exchange.call_id(index), "function": {"name": call.name, "arguments": arguments}});
        frames.push_piece(chunk(json!({"content": "", "tool_calls": [call]})));
    }
    let mut last = chunk(json!({"content": ""}));
    last["done"] = true.into();
    last["done_reason"] = if reply.ending == Ending::OutOfTokens { "length" } else { "stop" }.into();
    if let Some(TokenCounts { input, output }) = exchange.usage() {
        last["prompt_eval_count"] = input.into();
        last["eval_count"] = output.into();
    }
    frames.push(last);
    frames.finish(reply.ending, json!({"error": "an error was encountered while running the model"}))
}
