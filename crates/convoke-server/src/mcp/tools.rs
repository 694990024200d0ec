//! Maps agents to MCP tools: an agent to a tool's definition, a call's arguments to a run's input, and a run
//! to the call's result.

use crate::error::Result;
use crate::http::file_names::{encode_segment, guess_media_type};
use crate::service::auth::Caller;
use base64::prelude::{BASE64_STANDARD, Engine};
use convoke_core::data::schema::{compose, nest};
use convoke_core::data::value::to_text;
use convoke_core::journal::inbox::InboxItemKind;
use convoke_core::{RunId, State, digest};
use convoke_runtime::RunRequest;
use convoke_spec::Cluster;
use convoke_store::{Run, Store};
use rmcp::model::{CallToolResult, Tool};
use serde_json::{Value, json};

/// The extra tool with which a client answers an agent's question.
pub(super) const ANSWER_TOOL: &str = "convoke_answer";
/// The limit for all of a result's files together. A file that does not fit is only named.
const MAX_FILE_BYTES: i64 = 8 << 20;

/// MCP hosts accept only ASCII in a tool's name.
fn tool_name(agent: &str) -> String {
    if agent.is_ascii() { agent.into() } else { format!("agent_{}", &digest(agent.as_bytes())[..8]) }
}

fn is_object(schema: &Value) -> bool {
    schema["type"] == "object"
}

/// A tool for each exposed agent that the caller may call, and the answer tool if any of them can ask a
/// question.
pub(super) fn list(cluster: &Cluster, caller: &Caller) -> Vec<Tool> {
    let definitions = &cluster.definitions;
    let names = cluster.exposed.iter().map(String::as_str).filter(|name| caller.may_call(name));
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
            .and_then(|work| definitions.contract(&work)?.output.as_ref())
            .filter(|schema| is_object(schema.json()));
        json!({
            "name": tool_name(name),
            "title": name,
            "description": definitions.description_of(name),
            "inputSchema": input,
            "outputSchema": output,
        })
    };
    let reach = definitions.dependencies(names.clone());
    let may_ask =
        !reach.remotes.is_empty() || reach.agents.iter().any(|name| definitions.agents[*name].ask_user);
    let mut tools: Vec<Value> = names.map(tool).collect();
    if may_ask {
        tools.push(json!({
            "name": ANSWER_TOOL,
            "description": "Answers a question that one of these agents has asked, and returns that \
                agent's result.",
            "inputSchema": {
                "type": "object",
                "properties": {"id": {"type": "string"}, "answer": {"type": "string"}},
                "required": ["id", "answer"],
            },
        }));
    }
    tools.into_iter().filter_map(|tool| serde_json::from_value(tool).ok()).collect()
}

/// Turns a tool call into a run request. Returns `None` if the tool is not an exposed agent.
pub(super) fn run_request(cluster: &Cluster, tool: &str, mut args: Value) -> Option<RunRequest> {
    let to = cluster.exposed.iter().find(|name| tool_name(name) == tool)?;
    let (input, thread) = match cluster.definitions.input_of(to) {
        Some(schema) if is_object(schema.json()) => (args, None),
        Some(_) => (args["input"].take(), None),
        None => (args["request"].take(), args["thread"].as_str().map(Into::into)),
    };
    Some(RunRequest { to: Some(to.clone()), input, thread, ..RunRequest::default() })
}

fn content_blocks(content: Vec<Value>) -> Vec<rmcp::model::ContentBlock> {
    content.into_iter().filter_map(|block| serde_json::from_value(block).ok()).collect()
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

pub(super) fn error_result(message: &str) -> CallToolResult {
    CallToolResult::error(content_blocks(vec![text_block(message)]))
}

/// The tool result for a run. A question is marked as an error, so that the client neither takes it for the
/// output nor checks it against the output schema.
pub(super) async fn run_result(store: &Store, run: Run) -> Result<CallToolResult> {
    if let Some(item) = run.inbox.iter().find(|item| item.kind == InboxItemKind::Question) {
        return Ok(error_result(&format!(
            "`{}` asks: {}\nCall {ANSWER_TOOL} with the id \"{}\" and the answer.",
            item.agent,
            item.ask.wording(),
            item.id
        )));
    }
    if run.state != State::Completed {
        return Ok(error_result(&format!(
            "run {} is {}{}",
            run.run,
            run.state,
            run.error.map(|error| format!(": {error}")).unwrap_or_default()
        )));
    }
    let mut content = vec![text_block(&to_text(&run.output))];
    let mut bytes_left = MAX_FILE_BYTES;
    for file in &run.artifacts {
        if file.size > bytes_left {
            let note = format!("{} is too large to send. It is an artifact of run {}.", file.name, run.run);
            content.push(text_block(&note));
            continue;
        }
        bytes_left -= file.size;
        let bytes = store.artifact(&run.run, &file.name).await?.unwrap_or_default();
        let block = file_block(&run.run, &file.name, bytes);
        // MCP's image has no field for a name.
        if block["type"] == "image" {
            content.push(text_block(&format!("The next image is {}.", file.name)));
        }
        content.push(block);
    }
    let mut result = CallToolResult::success(content_blocks(content));
    if run.output.is_object() {
        result.structured_content = Some(Value::clone(&run.output));
    }
    Ok(result)
}

fn file_block(run: &RunId, name: &str, bytes: Vec<u8>) -> Value {
    let uri = format!("convoke://runs/{run}/{}", encode_segment(name));
    let media_type = guess_media_type(name);
    let base64 = match String::from_utf8(bytes) {
        Ok(text) => {
            return json!({"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "text": text}});
        }
        Err(not_text) => BASE64_STANDARD.encode(not_text.as_bytes()),
    };
    if media_type.starts_with("image/") {
        json!({"type": "image", "mimeType": media_type, "data": base64, "_meta": {convoke_toolbox::NAME_META_KEY: name}})
    } else {
        json!({"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "blob": base64}})
    }
}
