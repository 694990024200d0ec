//! adk-rust, with its SQLite session service, which stores each event.

use adk_agent::LlmAgentBuilder;
use adk_core::Content;
use adk_model::openai::{OpenAIClient, OpenAIConfig};
use adk_runner::Runner;
use adk_session::{CreateRequest, SessionService, SqliteSessionService};
use adk_tool::McpToolset;
use adk_tool::mcp::rmcp::ServiceExt;
use adk_tool::mcp::rmcp::transport::TokioChildProcess;
use clap::Parser;
use compiled_peers::{Arguments, INSTRUCTIONS, Result, measure};
use futures::TryStreamExt;
use std::sync::Arc;

const NAME: &str = "bench";

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut server = tokio::process::Command::new("node");
    server.args(&arguments.tools);
    let tools = McpToolset::new(().serve(TokioChildProcess::new(server)?).await?);
    let model = OpenAIClient::new(OpenAIConfig::compatible("mock", &arguments.base_url, "mock"))?;
    let agent = LlmAgentBuilder::new(NAME)
        .instruction(INSTRUCTIONS)
        .model(Arc::new(model))
        .toolset(Arc::new(tools))
        .build()?;
    let sessions = Arc::new(SqliteSessionService::new(&format!("sqlite://{}?mode=rwc", arguments.db)).await?);
    sessions.migrate().await?;
    let runner =
        Runner::builder().app_name(NAME).agent(Arc::new(agent)).session_service(sessions.clone()).build()?;

    measure(&arguments, async |task, prompt| {
        let session = CreateRequest {
            app_name: NAME.into(),
            user_id: NAME.into(),
            session_id: Some(task.into()),
            state: Default::default(),
        };
        sessions.create(session).await?;
        let mut events = runner.run_str(NAME, task, Content::new("user").with_text(prompt)).await?;
        let mut answer = String::new();
        while let Some(event) = events.try_next().await? {
            let text: String = event
                .llm_response
                .content
                .iter()
                .flat_map(|content| &content.parts)
                .filter_map(|part| part.text())
                .collect();
            if !text.is_empty() {
                answer = text;
            }
        }
        Ok(answer)
    })
    .await
}
