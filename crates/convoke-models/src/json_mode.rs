//! `tool_mode: json`, for models without tool calling. The tools are described in the system message, and every
//! reply is one JSON object that lists calls.

mod quotes;
mod reply_schema;
mod streamed_answer;

pub(crate) use streamed_answer::StreamedAnswer;

use convoke_core::config::builtin_tool::BuiltinTool;
use convoke_core::data::template::{Scope, render_prompt};
use convoke_core::prompt::{Message, Prompt, Reply, ToolCall, ToolSpec};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::sync::Arc;

/// The made-up tool that stands for a plain reply. It cannot clash, since an MCP tool's name always has `__`.
const REPLY: &str = "reply";

/// Returns the prompt without native tools, and the schema that a reply must fit.
pub(crate) fn rewrite(prompt: &Prompt) -> (Prompt, Value) {
    let mut tools = prompt.tools.clone();
    if tools.iter().all(|tool| tool.name != BuiltinTool::Finish.name()) {
        let parameters =
            json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
        tools.push(ToolSpec {
            name: REPLY.into(),
            description: "Ends the task with your answer.".into(),
            parameters: parameters.into(),
        });
    }
    let messages = prompt.messages.iter().enumerate().map(|(at, message)| match message {
        Message::User(_) | Message::Images(_) => message.clone(),
        Message::Assistant(reply) => {
            Message::Assistant(Arc::new(Reply { text: as_json_text(reply), ..Reply::default() }))
        }
        Message::Results(results) => {
            let results = results.iter().map(|result| {
                format!(
                    "{} of {}:\n{}",
                    if result.is_error { "Error" } else { "Result" },
                    result.name,
                    result.text
                )
            });
            Message::User(results.chain(reminder(&prompt.messages, at)).collect::<Vec<_>>().join("\n\n"))
        }
    });
    let system = render_prompt(
        include_str!("prompts/json_mode.j2"),
        Scope::default().with("system", &prompt.system).with("tools", &tools),
    );
    let rewritten =
        Prompt { system, messages: messages.collect(), blobs: prompt.blobs.clone(), ..Prompt::default() };
    (rewritten, reply_schema::build(&tools, &prompt.facts))
}

/// A small model takes the last thing that it read for its task, so the start of the task is repeated after the
/// last of a series of skills. When another skill follows, the reminder moves, and so an earlier message changes.
fn reminder(messages: &[Message], at: usize) -> Option<String> {
    let loads_skill = |at| match messages.get(at) {
        Some(Message::Results(results)) => {
            results.iter().any(|result| result.name == BuiltinTool::LoadSkill.name())
        }
        _ => false,
    };
    match messages.first()? {
        Message::User(task) if loads_skill(at) && !loads_skill(at + 2) => {
            Some(format!("Now use that for your task:\n{}", task.split("\n\n").next()?))
        }
        _ => None,
    }
}

/// Writes a past reply as JSON, spaced as the embedded model writes it so that its prefix cache still matches.
fn as_json_text(reply: &Reply) -> String {
    let call = |tool: &str, args: &str| format!(r#"{{"tool": {}, "args": {args}}}"#, Value::from(tool));
    let calls = match reply.calls.as_slice() {
        [] if reply.flaw.is_some() => return reply.text.clone(),
        [] => vec![call(REPLY, &format!(r#"{{"text": {}}}"#, Value::from(reply.text.as_str())))],
        calls => calls.iter().map(|each| call(&each.name, &each.arguments)).collect(),
    };
    format!(r#"{{"calls": [{}]}}"#, calls.join(", "))
}

/// Parses the JSON in a reply into tool calls or a plain answer. A reply that does not parse is marked as flawed.
pub(crate) fn read(reply: Reply) -> Reply {
    #[derive(Deserialize)]
    struct Calls {
        calls: Vec<WrittenCall>,
    }
    #[derive(Deserialize)]
    struct WrittenCall {
        tool: String,
        args: Option<Box<RawValue>>,
    }
    #[derive(Deserialize)]
    struct Text {
        text: String,
    }
    let parse = |text: &str| -> serde_json::Result<Reply> {
        let calls = serde_json::from_str::<Calls>(text)?.calls.into_iter();
        let calls = calls.map(|call| ToolCall {
            id: String::new(),
            name: call.tool,
            arguments: call.args.map_or("{}".into(), |args| args.get().into()),
        });
        Ok(match calls.collect::<Vec<_>>() {
            only if only.len() == 1 && only[0].name == REPLY => {
                Reply { text: serde_json::from_str::<Text>(&only[0].arguments)?.text, ..Reply::default() }
            }
            calls => Reply { calls, ..Reply::default() },
        })
    };
    if reply.flaw.is_some() {
        return reply;
    }
    let form = r#"{"calls": [{"tool": NAME, "args": ARGUMENTS}]}"#;
    // A model that is not constrained to the schema often puts its JSON in a code block.
    let text = reply.text.trim();
    let fenced = text.strip_prefix("```").and_then(|text| text.strip_suffix("```"));
    parse(fenced.map_or(text, |text| text.trim_start_matches("json"))).unwrap_or_else(|error| Reply {
        flaw: Some(format!("The reply must be only JSON, of the form {form}: {error}")),
        ..reply
    })
}
