//! Lists a server's tools. Its resources and its prompts are offered as two extra tools, so that they are read only on
//! demand and pass the same rules as any other call.

use crate::connection::{Connection, ListedTools, startup_timeout};
use crate::error::{ConnectError, TransportError};
use crate::lock;
use crate::server_state::ServerState;
use crate::settings::SharedSettings;
use convoke_core::Secrets;
use convoke_core::config::settings::{Server, Transport};
use convoke_core::config::tool::{Rule, Tool, ToolName};
use convoke_core::data::schema::Schema;
use convoke_core::data::value;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};
use std::sync::Arc;

pub(crate) const READ_RESOURCE: &str = "read_resource";
pub(crate) const GET_PROMPT: &str = "get_prompt";
const MAX_PAGES: usize = 100;

/// Returns the connection's tools. They are listed unless the last list is still current.
pub(crate) async fn current_tools(
    connection: &Connection,
    caller: &str,
    server: &ServerState,
    shared: &SharedSettings,
) -> Result<Arc<[Tool]>, ConnectError> {
    let listing = async {
        let mut listed = connection.tools.lock().await;
        let changes = connection.handler().tool_changes();
        if let Some(listed) = &*listed
            && listed.changes == changes
        {
            return Ok(listed.tools.clone());
        }
        let tools = list_tools(connection).await?;
        let secrets = shared.lock().secrets.clone();
        let convert = |tool| convert_tool(&connection.name, &server.settings, tool, &secrets);
        let tools = server.record_tools(tools.into_iter().map(convert).collect());
        *listed = Some(ListedTools { tools: tools.clone(), changes });
        Ok(tools)
    };
    // The wait for another user's listing counts towards the time-out.
    let error = match tokio::time::timeout(startup_timeout(&server.settings), listing).await {
        Ok(Ok(tools)) => return Ok(tools),
        Ok(Err(error)) => {
            let error = TransportError::from_request(&error);
            if error.may_mean_unknown_session() {
                connection.retire();
            }
            error
        }
        Err(_) => TransportError::Other("it said nothing".into()),
    };
    let explanation = connection.explain(&error, caller).await;
    if error.is_refusal() {
        return Err(ConnectError::new(explanation));
    }
    Err(ConnectError::new(format!("did not list its tools. It {explanation}")))
}

/// A read-only tool that the client adds to a server's own.
struct AddedTool {
    name: &'static str,
    description: &'static str,
    properties: Value,
}

async fn list_tools(connection: &Connection) -> Result<Vec<rmcp::model::Tool>, ServiceError> {
    let peer = &connection.peer;
    let capabilities = peer.peer_info().map(|info| info.capabilities.clone()).unwrap_or_default();
    let mut tools = match peer.list_all_tools_with_max_pages(MAX_PAGES).await {
        Err(ServiceError::McpError(_)) if capabilities.tools.is_none() => Vec::new(),
        listed => listed?.items,
    };
    // Many servers declare resources and prompts but have none.
    let has_any =
        |listed: Result<Value, _>| listed.is_ok_and(|listed| value::leaves(&listed).next().is_some());
    let text = json!({"type": "string"});
    let mut added = Vec::new();
    if capabilities.resources.is_some() && has_any(list_resources(peer).await) {
        added.push(AddedTool {
            name: READ_RESOURCE,
            description: "Reads one of this server's resources. Without `uri`, lists them.",
            properties: json!({"uri": text}),
        });
    }
    if capabilities.prompts.is_some() && has_any(list_prompts(peer).await) {
        added.push(AddedTool {
            name: GET_PROMPT,
            description: "Fills in one of this server's prompts. Without `name`, lists them.",
            properties: json!({"name": text, "arguments": {"type": "object", "additionalProperties": text}}),
        });
    }
    let mut added_names = lock(&connection.added_tools);
    added_names.clear();
    for AddedTool { name, description, properties } in added {
        // A tool of the server's own with this name takes precedence.
        if tools.iter().all(|tool| tool.name != name) {
            added_names.insert(name);
            let tool = json!({
                "name": name,
                "description": description,
                "inputSchema": {"type": "object", "properties": properties},
                "annotations": {"readOnlyHint": true},
            });
            tools.extend(serde_json::from_value(tool).ok());
        }
    }
    Ok(tools)
}

/// Keeps only these keys of each item, which are all that a model needs in order to choose one.
fn select_keys(items: Value, keys: &[&str]) -> Value {
    let trim =
        |item: &Value| keys.iter().filter_map(|key| Some((*key, item.get(key)?.clone()))).collect::<Value>();
    items.as_array().into_iter().flatten().map(trim).collect()
}

pub(crate) async fn list_resources(peer: &Peer<RoleClient>) -> Result<Value, ServiceError> {
    let fixed = peer.list_all_resources_with_max_pages(MAX_PAGES).await?.items;
    let templates = peer
        .list_all_resource_templates_with_max_pages(MAX_PAGES)
        .await
        .map(|listed| listed.items)
        .unwrap_or_default();
    Ok(json!({
        "resources": select_keys(json!(fixed), &["uri", "name", "description"]),
        "templates": select_keys(json!(templates), &["uriTemplate", "name", "description"]),
    }))
}

pub(crate) async fn list_prompts(peer: &Peer<RoleClient>) -> Result<Value, ServiceError> {
    Ok(select_keys(
        json!(peer.list_all_prompts_with_max_pages(MAX_PAGES).await?.items),
        &["name", "description", "arguments"],
    ))
}

/// Converts rmcp's description of a tool to Convoke's, and applies the server's settings to it.
fn convert_tool(server: &str, settings: &Server, tool: rmcp::model::Tool, secrets: &Secrets) -> Tool {
    let name = ToolName { server: server.into(), name: tool.name.into_owned() };
    let hints = tool.annotations.unwrap_or_default();
    let parameters = value::check_depth(Arc::unwrap_or_clone(tool.input_schema).into()).unwrap_or(json!({}));
    Tool {
        offered: name.offered(),
        description: secrets.mask(tool.description.as_deref().unwrap_or_default().trim().into()),
        parameters: Schema::new(secrets.mask_value(parameters)),
        rule: Rule::Ask,
        read_only: hints.read_only_hint == Some(true),
        built_in: matches!(settings.transport, Transport::Builtin(_)),
        idempotent: hints.idempotent_hint == Some(true),
        repeats: 0,
        in_workspace: false,
        is_shell: false,
        is_confined: false,
        is_files: false,
        name,
    }
    .with_settings(settings)
}
