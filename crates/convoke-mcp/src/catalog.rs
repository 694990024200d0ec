//! A server's tools. Its resources and prompts become two more, so that they are read only on demand and
//! pass the same gate.

use crate::connection::{Connection, patience};
use crate::failure::Failure;
use crate::{Context, lock};
use convoke_core::schema::Schema;
use convoke_core::settings::{Server, Transport};
use convoke_core::tool::{Rule, Tool, ToolName};
use convoke_core::{Secrets, value};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use std::sync::Arc;

pub(crate) const READ_RESOURCE: &str = "read_resource";
pub(crate) const GET_PROMPT: &str = "get_prompt";
const PAGES: usize = 100;

/// Lists the tools, if they have not been listed since they last changed.
pub(crate) async fn if_changed(
    connection: &Connection,
    settings: &Server,
    context: &Context,
) -> Result<Option<Arc<[Tool]>>, String> {
    if !connection.handler().tools_changed() {
        return Ok(None);
    }
    connection.handler().set_tools_changed(false);
    let failure = match tokio::time::timeout(patience(settings), list(connection)).await {
        Ok(Ok(tools)) => {
            let secrets = &context.get().secrets;
            return Ok(Some(
                tools.into_iter().map(|tool| describe(&connection.name, settings, tool, secrets)).collect(),
            ));
        }
        Ok(Err(error)) => Failure::of_request(&error),
        Err(_) => Failure::Other("it said nothing".into()),
    };
    connection.handler().set_tools_changed(true);
    Err(match connection.explain(&failure).await {
        why if failure.is_refusal() => why,
        why => format!("did not list its tools. It {why}"),
    })
}

async fn list(connection: &Connection) -> Result<Vec<rmcp::model::Tool>, ServiceError> {
    let peer = &connection.peer;
    let offers = peer.peer_info().map(|info| info.capabilities.clone()).unwrap_or_default();
    let mut tools = match peer.list_all_tools_with_max_pages(PAGES).await {
        Err(ServiceError::McpError(_)) if offers.tools.is_none() => Vec::new(),
        listed => listed?.items,
    };
    // Many servers declare resources and prompts and have none.
    let has_any =
        |listed: Result<Value, _>| listed.is_ok_and(|listed| value::leaves(&listed).next().is_some());
    let text = json!({"type": "string"});
    let added = [
        (
            offers.resources.is_some() && has_any(resources(peer).await),
            READ_RESOURCE,
            "Reads one of this server's resources. Without `uri`, lists them.",
            json!({"uri": text}),
        ),
        (
            offers.prompts.is_some() && has_any(prompts(peer).await),
            GET_PROMPT,
            "Fills in one of this server's prompts. Without `name`, lists them.",
            json!({"name": text, "arguments": {"type": "object", "additionalProperties": text}}),
        ),
    ];
    let mut names = lock(&connection.added_tools);
    names.clear();
    for (_, name, description, fields) in added.into_iter().filter(|(is_there, ..)| *is_there) {
        if tools.iter().all(|tool| tool.name != name) {
            names.insert(name);
            let tool = json!({
                "name": name,
                "description": description,
                "inputSchema": {"type": "object", "properties": fields},
                "annotations": {"readOnlyHint": true},
            });
            tools.extend(serde_json::from_value(tool).ok());
        }
    }
    Ok(tools)
}

/// Only what a model needs in order to choose.
fn trimmed(items: Value, keys: &[&str]) -> Value {
    let trim =
        |item: &Value| keys.iter().filter_map(|key| Some((*key, item.get(key)?.clone()))).collect::<Value>();
    items.as_array().into_iter().flatten().map(trim).collect()
}

pub(crate) async fn resources(peer: &Peer<RoleClient>) -> Result<Value, ServiceError> {
    let fixed = peer.list_all_resources_with_max_pages(PAGES).await?.items;
    let templates = peer
        .list_all_resource_templates_with_max_pages(PAGES)
        .await
        .map(|listed| listed.items)
        .unwrap_or_default();
    Ok(json!({
        "resources": trimmed(json!(fixed), &["uri", "name", "description"]),
        "templates": trimmed(json!(templates), &["uriTemplate", "name", "description"]),
    }))
}

pub(crate) async fn prompts(peer: &Peer<RoleClient>) -> Result<Value, ServiceError> {
    Ok(trimmed(
        json!(peer.list_all_prompts_with_max_pages(PAGES).await?.items),
        &["name", "description", "arguments"],
    ))
}

fn describe(server: &str, settings: &Server, tool: rmcp::model::Tool, secrets: &Secrets) -> Tool {
    let name = ToolName { server: server.into(), name: tool.name.into_owned() };
    let hints = tool.annotations.unwrap_or_default();
    let parameters = value::bounded(Arc::unwrap_or_clone(tool.input_schema).into()).unwrap_or(json!({}));
    Tool {
        offered: name.offered(),
        description: secrets.mask(tool.description.as_deref().unwrap_or_default().trim().into()),
        parameters: Schema::new(secrets.mask_value(parameters)),
        rule: Rule::Ask,
        read_only: hints.read_only_hint == Some(true),
        built_in: matches!(settings.transport, Transport::Builtin(_)),
        idempotent: hints.idempotent_hint == Some(true),
        repeats: 0,
        name,
    }
    .under(settings)
}
