//! Ollama's `/api/chat`, after the types in its `api` package.

use serde_json::{Value, json};

use super::{Answer, Checked, Frames, chat, list, string};
use crate::Seen;
use crate::reply::Ending;
use crate::thinking::Thoughts;

pub(super) const TOO_LONG: &str = "the input length exceeds the context length";

pub(super) fn read(body: &Value, thoughts: &Thoughts, seen: &mut Seen) -> Checked {
    // The real server takes such a request, and may then drop part of the prompt.
    refuse_if!(body["truncate"] != false, "the request lets the prompt be cut");
    for tool in list(&body["tools"]) {
        chat::read_function(&tool["function"], seen)?;
    }
    for message in list(&body["messages"]) {
        let content = message["content"].as_str().ok_or("a message's content must be a string")?;
        match string(&message["role"]) {
            "system" => seen.add_system(content),
            "user" => seen.add_user(content.into()),
            "tool" => seen.add_result(content.into()),
            "assistant" => seen.turn += 1,
            role => return Err(format!("invalid role '{role}'")),
        }
        for call in list(&message["tool_calls"]) {
            refuse_if!(!call["function"]["arguments"].is_object(), "a call's arguments must be an object");
            let lost = thoughts.lost(seen, string(&call["id"]), |thinking| message["thinking"] == thinking);
            refuse_if!(lost, "thinking must be passed back unchanged");
        }
    }
    Ok(())
}

pub(super) fn write(answer: &Answer) -> Vec<Value> {
    let reply = answer.reply;
    let chunk = |message: Value| json!({"model": answer.seen.model, "message": message, "done": false});
    let mut frames = Frames::default();
    frames.push(chunk(json!({"role": "assistant", "content": ""})));
    if let Some(thinking) = &reply.thinking {
        frames.pieces(thinking, |piece| chunk(json!({"content": "", "thinking": piece})));
    }
    frames.pieces(&reply.text, |piece| chunk(json!({"content": piece})));
    for (index, call) in reply.calls.iter().enumerate() {
        let Ok(arguments) = serde_json::from_str::<Value>(&call.args) else {
            return vec![json!({"error": format!("error parsing tool call: raw='{}'", call.args)})];
        };
        let call =
            json!({"id": answer.call_id(index), "function": {"name": call.name, "arguments": arguments}});
        frames.piece(chunk(json!({"content": "", "tool_calls": [call]})));
    }
    let mut last = chunk(json!({"content": ""}));
    last["done"] = true.into();
    last["done_reason"] = if reply.ending == Ending::OutOfTokens { "length" } else { "stop" }.into();
    if let Some((input, output)) = answer.usage() {
        last["prompt_eval_count"] = input.into();
        last["eval_count"] = output.into();
    }
    frames.push(last);
    frames.end(reply.ending, json!({"error": "an error was encountered while running the model"}))
}
