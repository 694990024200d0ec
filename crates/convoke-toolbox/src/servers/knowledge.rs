//! The `knowledge` server: ranked search in a folder of documents.

use super::ServerSetup;
use crate::error::{StartError, ToolError};
use convoke_core::config::settings::KnowledgeSettings;
use convoke_core::data::text::clip;
use convoke_knowledge::{Knowledge, Settings};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::{ServerHandler, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

const DEFAULT_LIMIT: usize = 5;
const MAX_LIMIT: usize = 50;

#[derive(Clone)]
pub(super) struct KnowledgeServer(pub(super) Knowledge);

#[derive(Deserialize, JsonSchema)]
struct SearchArgs {
    /// A question, or keywords
    query: String,
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct ReadArgs {
    id: String,
}

/// Opens the index that the server of these settings uses.
pub fn open_knowledge(settings: &KnowledgeSettings, setup: &ServerSetup) -> Result<Knowledge, StartError> {
    let settings = Settings {
        root: settings.root.clone(),
        embeddings: settings.embeddings.clone(),
        indexes: setup.data_folder.join("knowledge"),
        secrets: setup.secrets.clone(),
        private: [&setup.protected.private[..], &setup.protected.read_only].concat(),
    };
    Knowledge::open(settings).map_err(StartError::new)
}

#[tool_router]
impl KnowledgeServer {
    /// Finds the passages of the documents that best answer a query.
    #[tool(annotations(read_only_hint = true))]
    async fn search(
        &self,
        Parameters(SearchArgs { query, limit }): Parameters<SearchArgs>,
    ) -> Result<String, ToolError> {
        if query.trim().is_empty() {
            return Err(ToolError::new("`query` is empty"));
        }
        let found = self.0.search(&query, limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT)).await;
        Ok(json!(found.map_err(ToolError::new)?).to_string())
    }

    /// Returns a passage with those before and after it.
    #[tool(annotations(read_only_hint = true))]
    async fn read(&self, Parameters(ReadArgs { id }): Parameters<ReadArgs>) -> Result<String, ToolError> {
        let passages = self.0.around(id.trim_matches(['[', ']', ' '])).await.map_err(ToolError::new)?;
        if passages.is_empty() {
            return Err(ToolError::new(format!(
                "there is no passage `{}`. Its file may have changed, so search again",
                clip(&id, 40)
            )));
        }
        Ok(json!({"passages": passages}).to_string())
    }
}

#[tool_handler]
impl ServerHandler for KnowledgeServer {
    fn get_info(&self) -> rmcp::model::ServerConfig {
        super::tool_server_info("knowledge")
    }
}
