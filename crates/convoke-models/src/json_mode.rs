//! `tool_mode: json`: tools are described in the system message, and every reply is one JSON object of calls.

use crate::schema::closed;
use convoke_core::prompt::{Expect, Message, Offer, Prompt, Reply, ToolCall};
use convoke_core::schema::{compose, nest};
use convoke_core::template::{Scope, render_prompt};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::sync::Arc;

/// Stands for a plain reply. No MCP tool is offered under a name without `__`.
const REPLY: &str = "reply";
const FINISH: &str = "finish";
const MOST_CALLS: usize = 8;

/// The prompt without native tools, and the schema of a reply.
pub(crate) fn rewrite(prompt: &Prompt) -> (Prompt, Value) {
    let mut tools = prompt.tools.clone();
    if tools.iter().all(|tool| tool.name != FINISH) {
        let parameters =
            json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
        tools.push(Offer {
            name: REPLY.into(),
            description: "Ends the task with your answer.".into(),
            parameters: parameters.into(),
        });
    }
    let messages = prompt.messages.iter().enumerate().map(|(at, message)| match message {
        Message::User(_) | Message::Images(_) => message.clone(),
        Message::Assistant(reply) => {
            Message::Assistant(Arc::new(Reply { text: written(reply), ..Reply::default() }))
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
        &Scope::default().with("system", &prompt.system).with("tools", &tools),
    );
    (
        Prompt { system, messages: messages.collect(), blobs: prompt.blobs.clone(), ..Prompt::default() },
        schema(&tools, &prompt.expect),
    )
}

/// A small model takes the last thing that it read for its task. So after its skills, it reads the start
/// of its task again. This is the one case in which an earlier message changes: when another skill follows.
fn reminder(messages: &[Message], at: usize) -> Option<String> {
    let loads = |at| match messages.get(at) {
        Some(Message::Results(results)) => results.iter().any(|result| result.name == "load_skill"),
        _ => false,
    };
    match messages.first()? {
        Message::User(task) if loads(at) && !loads(at + 2) => {
            Some(format!("Now use that for your task:\n{}", task.split("\n\n").next()?))
        }
        _ => None,
    }
}

fn schema(tools: &[Offer], expect: &Expect) -> Value {
    compose(|definitions| {
        let mut list = |tools: Vec<&Offer>, most: usize| {
            let calls = tools.iter().map(|tool| {
                let fields = json!({
                    "tool": {"enum": [tool.name]},
                    "args": nest(&closed(&tool.parameters), definitions),
                });
                json!({
                    "type": "object",
                    "properties": fields,
                    "required": ["tool", "args"],
                    "additionalProperties": false,
                })
            });
            let calls: Vec<_> = calls.collect();
            (!calls.is_empty())
                .then(|| json!({"type": "array", "items": {"anyOf": calls}, "minItems": 1, "maxItems": most}))
        };
        let ends = |tool: &&Offer| tool.name == FINISH || tool.name == REPLY;
        let useful = if let Expect::Among(useful) = expect { useful } else { tools };
        let choices = match expect {
            Expect::Only(tool) => [list(vec![tool], 1), None],
            _ => [
                list(useful.iter().filter(|tool| !ends(tool)).collect(), MOST_CALLS),
                list(useful.iter().chain(tools).find(ends).into_iter().collect(), 1),
            ],
        };
        let choices: Vec<_> = choices.into_iter().flatten().collect();
        json!({
            "type": "object",
            "properties": {"calls": {"anyOf": choices}},
            "required": ["calls"],
            "additionalProperties": false,
        })
    })
}

/// A past reply, spaced as the embedded model wrote it so that its cache still matches.
fn written(reply: &Reply) -> String {
    let call = |tool: &str, args: &str| format!(r#"{{"tool": {}, "args": {args}}}"#, Value::from(tool));
    let calls = match reply.calls.as_slice() {
        [] if reply.flaw.is_some() => return reply.text.clone(),
        [] => vec![call(REPLY, &format!(r#"{{"text": {}}}"#, Value::from(reply.text.as_str())))],
        calls => calls.iter().map(|each| call(&each.name, &each.arguments)).collect(),
    };
    format!(r#"{{"calls": [{}]}}"#, calls.join(", "))
}

pub(crate) fn read(reply: Reply) -> Reply {
    #[derive(Deserialize)]
    struct Calls {
        calls: Vec<Call>,
    }
    #[derive(Deserialize)]
    struct Call {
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
    // A model that is not held to the schema often puts its JSON in a code block.
    let text = reply.text.trim();
    let fenced = text.strip_prefix("```").and_then(|text| text.strip_suffix("```"));
    parse(fenced.map_or(text, |text| text.trim_start_matches("json"))).unwrap_or_else(|error| Reply {
        flaw: Some(format!("The reply must be only JSON, of the form {form}: {error}")),
        ..reply
    })
}
