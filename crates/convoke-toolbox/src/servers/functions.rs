//! The `functions` server: the Rust functions of a program that embeds Convoke. Serving them over MCP makes them pass
//! the same rules and approvals as every other tool.

use convoke_core::config::settings::Function;
use convoke_core::data::value::to_text;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ListToolsResult,
    PaginatedRequestParams, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

pub(super) struct FunctionsServer {
    pub(super) functions: Vec<Function>,
}

impl ServerHandler for FunctionsServer {
    fn get_info(&self) -> ServerConfig {
        super::tool_server_info("functions")
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |function: &Function| {
            Tool::new(function.name.clone(), function.description.clone(), function.parameters.clone())
                .annotate(ToolAnnotations::new().read_only(function.read_only))
        };
        Ok(ListToolsResult::with_all_items(self.functions.iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(function) = self.functions.iter().find(|function| function.name == request.name) else {
            return Err(ErrorData::invalid_params("there is no such function", None));
        };
        let call = function.call.clone();
        // A panic becomes a protocol error and not a tool error, so a write that panics counts as uncertain.
        let returned = tokio::spawn(async move { call(request.arguments.unwrap_or_default().into()).await })
            .await
            .map_err(|panic| ErrorData::internal_error(panic.to_string(), None))?;
        let result = match returned {
            Ok(value) if value.is_object() => CallToolResult::structured(value),
            Ok(value) => CallToolResult::success(vec![ContentBlock::text(to_text(&value))]),
            Err(message) => CallToolResult::error(vec![ContentBlock::text(message)]),
        };
        Ok(CallToolResponse::Complete(result))
    }
}
