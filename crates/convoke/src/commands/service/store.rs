//! `store move` and `store adopt`, which move runs to another database or to another cluster file.

use crate::arguments::StoreCommand;
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output::{self, counted};
use convoke_store::Address;
use serde_json::{Map, json};

pub(crate) async fn store(context: &CommandContext, command: StoreCommand) -> CommandResult<ExitCode> {
    match command {
        StoreCommand::Move { url } => move_to(context, &url).await,
        StoreCommand::Adopt { cluster } => adopt(context, cluster.unwrap_or_default().trim()).await,
    }
}

async fn adopt(context: &CommandContext, other: &str) -> CommandResult<ExitCode> {
    // The cluster file must load. Without one, the runs would come to belong to every cluster.
    context.load_cluster(None)?;
    let store = context.store().await?;
    let runs = store.adopt(other).await?;
    if context.json {
        output::json(&json!({"cluster": store.cluster(), "runs": runs}))?;
    } else {
        output::line(&format!("`{}` has taken over {}", store.cluster(), counted(runs as usize, "run")))?;
    }
    Ok(ExitCode::Success)
}

async fn move_to(context: &CommandContext, url: &str) -> CommandResult<ExitCode> {
    let from = context.store_address.clone();
    // Later commands look for the key beside the cluster file, wherever the old store was.
    if context.file_was_given && !context.file.exists() {
        let file = context.file.display();
        return Err(CommandError::usage(format!(
            "there is no {file}. Name the cluster file that will use the store"
        )));
    }
    let beside = context.file.exists().then(|| Address::new(None, &context.file));
    let to = Address { url: Some(url.trim().into()), ..beside.unwrap_or_else(|| from.clone()) };
    let shown = to.redacted()?;
    let counts = convoke_store::transfer(from, to).await?;
    let count =
        |name| counts.iter().find(|(table, _)| *table == name).map_or(0, |(_, count)| *count as usize);
    if context.json {
        let rows: Map<_, _> = counts.iter().map(|(table, count)| (table.to_string(), json!(count))).collect();
        output::json(&json!({"store": shown, "rows": rows}))?;
    } else {
        let runs = counted(count("runs"), "run");
        let events = counted(count("events"), "event");
        output::line(&format!("Moved {runs} with {events} to {shown}"))?;
        output::note(
            "From now on, name it with `--store` or CONVOKE_STORE. The old store is kept, and no \
             longer opens.",
        );
    }
    Ok(ExitCode::Success)
}
