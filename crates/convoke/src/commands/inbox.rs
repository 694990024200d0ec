//! `inbox`, `approve`, `reject`, `answer` and `emit`, which give a waiting run what it is waiting for.

use crate::arguments::ApproveArgs;
use crate::context::{CALLER, CommandContext};
use crate::display::items;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::{input, output};
use convoke_core::journal::changes::Choices;
use convoke_core::journal::inbox::{InboxDecision, InboxRequest};
use convoke_core::{ItemId, Secrets};
use serde_json::{Value, json};

pub(crate) async fn list(context: &CommandContext, run: Option<String>) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let run = match run {
        Some(name) => Some(store.find(&name).await?),
        None => {
            context.note_other_clusters().await?;
            None
        }
    };
    print_items(context, &store.inbox(run.as_ref()).await?)?;
    Ok(ExitCode::Success)
}

pub(super) fn print_items(context: &CommandContext, open: &[convoke_store::InboxItem]) -> CommandResult<()> {
    if context.json {
        output::json(&open)?;
    } else if open.is_empty() {
        output::note("Nothing waits for a person.");
    } else {
        output::line(&items::describe_with_commands(open, context))?;
    }
    Ok(())
}

/// Returns the secrets to mask. Deciding needs only the store, so a cluster file that does not load is no error.
fn secrets(context: &CommandContext) -> Secrets {
    context.load_cluster(None).map(|cluster| cluster.secrets).unwrap_or_default()
}

pub(crate) fn read_approval(
    ApproveArgs { args, drop, edit, note, .. }: &ApproveArgs,
) -> CommandResult<InboxDecision> {
    let mut choices = Choices { drop: drop.clone(), ..Choices::default() };
    for text in edit {
        let parts = text.split_once('=').and_then(|(number, args)| Some((number.trim().parse().ok()?, args)));
        let (number, args) = parts.ok_or_else(|| CommandError::usage("write `--edit` as NUMBER=JSON"))?;
        choices.edit.insert(number, input::json(args, "`--edit`")?);
    }
    let args = match args {
        Some(args) => Some(input::json(args, "`--args`")?),
        None => choices.into_args(),
    };
    Ok(InboxDecision::Approved { args, note: note.clone() })
}

pub(crate) fn item_id(typed: &str) -> ItemId {
    ItemId::new(typed.trim().to_lowercase())
}

/// Any other item would take the choices for a call's arguments.
pub(crate) fn check_choices(args: &ApproveArgs, item: &convoke_store::InboxItem) -> CommandResult<()> {
    if args.drop.is_empty() && args.edit.is_empty() || matches!(*item.ask, InboxRequest::Changes(_)) {
        return Ok(());
    }
    Err(CommandError::usage(format!(
        "`--drop` and `--edit` are for a list of changes, and {} is none",
        item.id
    )))
}

/// Records a decision on an inbox item. `make_decision` is given what the item asks.
pub(crate) async fn decide(
    context: &CommandContext,
    id: &str,
    make_decision: impl FnOnce(&InboxRequest) -> InboxDecision,
) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let id = item_id(id);
    let item = store.item(&id).await?;
    let decision = make_decision(&item.ask).masked(&secrets(context)).map_err(CommandError::refused)?;
    let is_approval = matches!(decision, InboxDecision::Approved { .. });
    let run = store.decide(&id, decision, &context.user_name).await?.run;
    let stored_run = store.run(&run).await?;
    if context.json {
        output::json(&stored_run)?;
    } else if stored_run.state.is_final() && is_approval {
        let retry = context.suggest_command(&format!("retry {run}"));
        output::note(&format!(
            "Recorded, and nothing is sent yet, because run {run} is {}. To send it: {retry}",
            stored_run.state
        ));
    } else if stored_run.state.is_final() {
        output::note(&format!("Recorded. Run {run} is {}.", stored_run.state));
    } else if store.is_owned(&run).await? {
        output::note(&format!("Recorded. The process that is working on run {run} continues."));
    } else {
        output::note(&format!(
            "Recorded. Unless a server is running, resume the run: {}",
            context.suggest_command(&format!("resume {run}"))
        ));
    }
    Ok(ExitCode::Success)
}

pub(crate) async fn emit(context: &CommandContext, name: &str, payload: Value) -> CommandResult<ExitCode> {
    let store = context.store_for_one_cluster().await?;
    let payload = secrets(context).mask_value(payload);
    let (_, runs) = store
        .emit(
            convoke_store::Access { user: context.user.clone(), ..convoke_store::Access::of_caller(CALLER) },
            name.trim(),
            payload,
            None,
        )
        .await?;
    match runs.len() {
        _ if context.json => output::json(&json!({"event": name.trim(), "runs": runs}))?,
        0 => output::note(
            "Recorded. No step waits for it now. Runs under way will hear it when they do, and a server will start any \
             trigger that has this event.",
        ),
        count => output::note(&format!(
            "Received by {}. To resume: {}",
            output::counted(count, "run"),
            context.suggest_command("resume")
        )),
    }
    Ok(ExitCode::Success)
}
