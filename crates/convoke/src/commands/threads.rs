//! `tell` and `threads`.

use crate::context::{CALLER, CommandContext};
use crate::display::local_time;
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::{input, output};
use convoke_core::RunId;
use convoke_core::data::value::to_text;
use convoke_runtime::{MessageRequest, Options, ProcessRole, RunRequest, Runtime};
use convoke_store::{Run, Thread, ThreadKey, ThreadWithRuns};
use serde_json::json;
use std::path::PathBuf;

/// Like a decision, the message is only recorded. Whichever process works on the run reads it.
pub(crate) async fn tell(
    context: &CommandContext,
    run: &str,
    text: &str,
    attach: &[PathBuf],
    key: Option<String>,
) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let run = store.find_own(run).await?;
    let stored = store.run(&run).await?;
    if context.user.is_some() && context.user != stored.user {
        return Err(CommandError::refused(format!(
            "run {run} is not this user's. `convoke runs --user NAME` lists theirs"
        )));
    }
    let cluster = context.load_cluster(stored.model)?;
    // A front end starts no server or model for a run that it submits.
    let runtime =
        Runtime::new(cluster, store.clone(), Options { role: ProcessRole::FrontEnd, ..Options::default() });
    let request = RunRequest {
        input: input::text(text)?.into(),
        attachments: attach.iter().map(|path| input::attachment(path)).collect::<CommandResult<_>>()?,
        caller: CALLER.into(),
        user: context.user.clone(),
        key,
        queued: true,
        ..RunRequest::default()
    };
    let message = MessageRequest {
        run: Some(run.clone()),
        request,
        by: context.user_name.clone(),
        ..MessageRequest::default()
    };
    let sent = runtime.send_message(message).await?.run.run;
    print_told(context, run.as_str(), &store.run(&sent).await?, store.is_owned(&sent).await?)?;
    Ok(ExitCode::Success)
}

/// `run` is where the message went, which is not the run `addressed` if that had ended.
pub(super) fn print_told(
    context: &CommandContext,
    addressed: &str,
    run: &Run,
    is_at_work: bool,
) -> CommandResult<()> {
    if context.json {
        return output::json(run);
    }
    let id = &run.run;
    let resume = context.suggest_command(&format!("resume {id}"));
    output::note(&if run.state == convoke_core::State::Canceled {
        format!("Run {id} is canceled. The message stays in its thread's history, and starts nothing.")
    } else if !id.as_str().eq_ignore_ascii_case(addressed) {
        format!(
            "Run {addressed} has ended, so the message went to its thread's run {id}. To follow that: {resume}"
        )
    } else if is_at_work {
        format!("Sent to run {id}.")
    } else {
        format!("Sent. Unless a server is running, resume the run: {resume}")
    });
    Ok(())
}

pub(crate) async fn list(context: &CommandContext, limit: u32) -> CommandResult<ExitCode> {
    print_threads(context, &context.store().await?.threads(&context.access(), None, None, limit).await?)?;
    Ok(ExitCode::Success)
}

pub(super) fn print_threads(context: &CommandContext, threads: &[Thread]) -> CommandResult<()> {
    if context.json {
        return output::json(&threads);
    }
    if threads.is_empty() {
        output::note("There are no threads.");
        return Ok(());
    }
    let row = |thread: &Thread| {
        [
            output::one_line(&thread.thread, 256),
            output::one_line(&thread.caller, 64),
            output::one_line(thread.user.as_deref().unwrap_or("-"), 64),
            thread.turns.to_string(),
            thread.state.to_string(),
            local_time(thread.updated),
            output::one_line(&thread.title, 50),
        ]
    };
    output::table(["THREAD", "CALLER", "USER", "TURNS", "STATE", "UPDATED", "TITLE"], threads.iter().map(row))
}

fn key(context: &CommandContext, caller: Option<String>, name: String) -> ThreadKey {
    ThreadKey { caller: caller.unwrap_or(CALLER.into()), user: context.user.clone(), name, visible: None }
}

fn no_thread(name: &str) -> CommandError {
    CommandError::refused(format!(
        "there is no thread `{name}`. `convoke threads` lists them. For another person's, give `--caller` and `--user`"
    ))
}

pub(crate) async fn show(
    context: &CommandContext,
    caller: Option<String>,
    name: String,
    limit: u32,
) -> CommandResult<ExitCode> {
    let thread = context.store().await?.thread(key(context, caller, name.clone()), None, limit).await?;
    print_thread(context, &thread.ok_or_else(|| no_thread(&name))?)?;
    Ok(ExitCode::Success)
}

pub(super) fn print_thread(context: &CommandContext, thread: &ThreadWithRuns) -> CommandResult<()> {
    if context.json {
        return output::json(thread);
    }
    let not_shown = thread.thread.turns - thread.runs.len() as i64;
    if not_shown > 0 {
        output::note(&format!(
            "Not shown: {}. `--limit` shows more.",
            output::counted(not_shown as usize, "earlier turn")
        ));
    }
    for run in &thread.runs {
        output::line(&format!("{}  {}  {}  {}", run.run, local_time(run.started), run.to, run.state))?;
        output::line(&format!("> {}", to_text(&run.input).replace('\n', "\n> ")))?;
        for message in thread.messages.get(run.run.as_str()).into_iter().flatten() {
            output::line(&format!("> {}", to_text(message).replace('\n', "\n> ")))?;
        }
        match &run.error {
            Some(error) => output::line(&format!("error: {error}\n"))?,
            None if run.output.is_null() => output::line("")?,
            None => output::line(&format!("{}\n", output::to_pretty_text(&run.output)))?,
        }
    }
    Ok(())
}

pub(crate) async fn delete(
    context: &CommandContext,
    caller: Option<String>,
    name: String,
) -> CommandResult<ExitCode> {
    let store = context.store_for_one_cluster().await?;
    let deleted = store.delete_thread(key(context, caller, name.clone())).await?;
    if deleted.is_empty() {
        return Err(no_thread(&name));
    }
    convoke_runtime::remove_abandoned_copies(&convoke_runtime::StoreLocation::of(&store).workspaces());
    print_deleted(context, &name, &deleted)?;
    Ok(ExitCode::Success)
}

pub(super) fn print_deleted(context: &CommandContext, name: &str, deleted: &[RunId]) -> CommandResult<()> {
    if context.json {
        return output::json(&json!({"thread": name, "deleted": deleted}));
    }
    output::line(&format!("Deleted the thread `{name}` and its {}.", output::counted(deleted.len(), "run")))
}
