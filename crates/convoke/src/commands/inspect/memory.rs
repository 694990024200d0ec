//! `memory`, which lists, searches and deletes the facts that agents remember.

use crate::arguments::MemoryCommand;
use crate::context::CommandContext;
use crate::display::local_time;
use crate::exit::{CommandResult, ExitCode};
use crate::output::{self, one_line};

pub(crate) async fn memory(context: &CommandContext, command: MemoryCommand) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    match command {
        MemoryCommand::List { query } => {
            let facts = store.recall(&context.account(), None, &query.unwrap_or_default(), u32::MAX).await?;
            let rows = facts.iter().map(|fact| {
                [
                    fact.id.to_string(),
                    one_line(&fact.memory, 40),
                    fact.agent.clone(),
                    local_time(fact.time),
                    one_line(&fact.text, 2_000),
                ]
            });
            if context.json {
                output::json(&facts)?;
            } else {
                output::table(["ID", "MEMORY", "AGENT", "SAVED", "TEXT"], rows)?;
            }
        }
        MemoryCommand::Forget { id } => {
            store.forget(&context.account(), id).await?;
            if context.json {
                output::json(&serde_json::json!({"id": id}))?;
            } else {
                output::line("Forgotten.")?;
            }
        }
    }
    Ok(ExitCode::Success)
}
