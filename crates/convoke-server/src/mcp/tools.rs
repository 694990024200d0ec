//! An agent as an MCP tool: its description, its arguments as a run's input, and a run as its result.

use crate::auth::Caller;
use crate::problem::Result;
use crate::rest::media_type;
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::inbox::Kind;
use convoke_core::schema::{compose, nest};
use convoke_core::value::to_text;
use convoke_core::{State, digest};
use convoke_runtime::Order;
use convoke_spec::Cluster;
use convoke_store::{Run, Store};
use rmcp::model::{CallToolResult, Tool};
use serde_json::{Value, json};

pub(super) const ANSWER: &str = "convoke_answer";
/// For all of a result's files together. The rest are named, and stay in the run.
const FILE_BYTES: i64 = 8 << 20;

/// Hosts take only ASCII in a tool's name.
fn tool_name(agent: &str) -> String {
    if agent.is_ascii() { agent.into() } else { format!("agent_{}", &digest(agent.as_bytes())[..8]) }
}

fn is_object(schema: &Value) -> bool {
    schema["type"] == "object"
}

pub(super) fn offered(cluster: &Cluster, who: &Caller) -> Vec<Tool> {
    let (definitions, names) =
        (&cluster.definitions, cluster.exposed.iter().map(String::as_str).filter(|name| who.may_call(name)));
    let tool = |name: &str| {
        let input = match definitions.input_of(name).map(|schema| schema.json()) {
            Some(schema) if is_object(schema) => Value::clone(schema),
            Some(schema) => compose(|defs| {
                json!({
                    "type": "object",
                    "properties": {"input": nest(schema, defs)},
                    "required": ["input"],
                })
            }),
            None => json!({
                "type": "object",
                "properties": {
                    "request": {"type": "string"},
                    "thread": {
                        "type": "string",
                        "description": "Calls with the same thread follow on from one another.",
                    },
                },
                "required": Vec::from_iter(definitions.agents.contains_key(name).then_some("request")),
            }),
        };
        let output = definitions
            .work(name)
            .and_then(|work| definitions.terms(&work)?.output.as_ref())
            .filter(|schema| is_object(schema.json()));
        json!({
            "name": tool_name(name),
            "title": name,
            "description": definitions.description_of(name),
            "inputSchema": input,
            "outputSchema": output,
        })
    };
    let reach = definitions.reach(names.clone());
    let may_ask =
        !reach.remotes.is_empty() || reach.agents.iter().any(|name| definitions.agents[*name].ask_user);
    let answer = may_ask.then(|| {
        json!({
            "name": ANSWER,
            "description": "Answers a question that one of these agents has asked, and returns that \
                agent's result.",
            "inputSchema": {
                "type": "object",
                "properties": {"id": {"type": "string"}, "answer": {"type": "string"}},
                "required": ["id", "answer"],
            },
        })
    });
    names.map(tool).chain(answer).filter_map(|tool| serde_json::from_value(tool).ok()).collect()
}

/// `None` if no exposed agent is this tool.
pub(super) fn order(cluster: &Cluster, tool: &str, mut args: Value) -> Option<Order> {
    let to = cluster.exposed.iter().find(|name| tool_name(name) == tool)?;
    let (input, thread) = match cluster.definitions.input_of(to) {
        Some(schema) if is_object(schema.json()) => (args, None),
        Some(_) => (args["input"].take(), None),
        None => (args["request"].take(), args["thread"].as_str().map(Into::into)),
    };
    Some(Order { to: Some(to.clone()), input, thread, ..Order::default() })
}

fn blocks(content: Vec<Value>) -> Vec<rmcp::model::ContentBlock> {
    content.into_iter().filter_map(|block| serde_json::from_value(block).ok()).collect()
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

pub(super) fn failure(why: &str) -> CallToolResult {
    CallToolResult::error(blocks(vec![text(why)]))
}

/// A question is marked as an error, so that it is taken neither for the answer nor for a breach of the
/// output schema.
pub(super) async fn result(store: &Store, run: Run) -> Result<CallToolResult> {
    if let Some(item) = run.inbox.iter().find(|item| item.kind == Kind::Question) {
        return Ok(failure(&format!(
            "`{}` asks: {}\nCall {ANSWER} with the id \"{}\" and the answer.",
            item.agent,
            item.ask.wording(),
            item.id
        )));
    }
    if run.state != State::Completed {
        return Ok(failure(&format!(
            "run {} is {}{}",
            run.run,
            run.state,
            run.error.map(|error| format!(": {error}")).unwrap_or_default()
        )));
    }
    let (mut content, mut room) = (vec![text(&to_text(&run.output))], FILE_BYTES);
    for file in &run.artifacts {
        let (uri, kind) = (
            format!("convoke://runs/{}/{}", run.run, crate::rest::escaped(&file.name)),
            media_type(&file.name),
        );
        if file.size > room {
            content.push(text(&format!(
                "{} is too large to send. It is an artifact of run {}.",
                file.name, run.run
            )));
            continue;
        }
        room -= file.size;
        content.push(
            match String::from_utf8(store.artifact(&run.run, &file.name).await?.unwrap_or_default())
                .map_err(|binary| BASE64_STANDARD.encode(binary.as_bytes()))
            {
                Ok(text) => {
                    json!({"type": "resource", "resource": {"uri": uri, "mimeType": kind, "text": text}})
                }
                Err(data) if kind.starts_with("image/") => {
                    json!({"type": "image", "mimeType": kind, "data": data})
                }
                Err(blob) => {
                    json!({"type": "resource", "resource": {"uri": uri, "mimeType": kind, "blob": blob}})
                }
            },
        );
    }
    let mut result = CallToolResult::success(blocks(content));
    result.structured_content = run.output.is_object().then(|| Value::clone(&run.output));
    Ok(result)
}
