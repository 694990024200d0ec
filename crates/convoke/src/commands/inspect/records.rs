//! `runs`, `show`, `events`, `audit` and `prune`, which read and delete the runs in the store.

use crate::arguments::AuditArgs;
use crate::context::CommandContext;
use crate::display::{format_usage, items, local_time, tree};
use crate::exit::{CommandError, CommandResult, ExitCode};
use crate::output::{self, counted, one_line};
use convoke_core::data::value::{to_text, variant_name};
use convoke_core::{Millis, State};
use convoke_store::{AuditFilter, Run, RunFilter, Store, TaskRow, now};
use serde::Serialize;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How many of a run's latest warnings `show` prints.
const WARNINGS_SHOWN: u32 = 10;

pub(crate) async fn runs(context: &CommandContext, filter: RunFilter) -> CommandResult<ExitCode> {
    context.note_other_clusters().await?;
    let runs = context.store().await?.runs(&filter).await?;
    print_runs(context, &runs, filter.limit)?;
    Ok(ExitCode::Success)
}

pub(crate) fn print_runs(context: &CommandContext, runs: &[Run], limit: u32) -> CommandResult<()> {
    let row = |run: &Run| {
        [
            run.run.to_string(),
            match run.warnings {
                0 => run.state.to_string(),
                count => format!("{} ({})", run.state, counted(count as usize, "warning")),
            },
            run.to.clone(),
            local_time(run.started),
            format_usage(&run.usage),
            one_line(&to_text(&run.input), 50),
        ]
    };
    match runs.len() {
        _ if context.json => output::json(&runs)?,
        0 => output::note("There are no such runs."),
        _ => output::table(["RUN", "STATE", "TO", "STARTED", "SPENT", "INPUT"], runs.iter().map(row))?,
    }
    if runs.len() == limit as usize {
        output::note("There may be more. Raise `--limit` to see them.");
    }
    Ok(())
}

pub(crate) async fn show(
    context: &CommandContext,
    run: &str,
    out: Option<PathBuf>,
) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let run = store.run(&store.find(run).await?).await?;
    let tasks = store.tasks(&run.run).await?;
    if let Some(folder) = out {
        write_artifacts(store, &run, &folder).await?;
    }
    let advice = if store.is_owned(&run.run).await? {
        None
    } else if store.is_postgres() && store.worker_registry().await?.has_workers() {
        Some("It is left to the workers. If none takes it, their logs and `/readyz` say why".into())
    } else {
        Some(format!(
            "No process is working on it. To resume: {}",
            context.suggest_command(&format!("resume {}", run.run))
        ))
    };
    print_run(context, &run, &tasks, advice)?;
    if run.warnings > 0 && !context.json {
        for warning in store.warnings(&run.run, WARNINGS_SHOWN).await? {
            output::note(&format!("warning: {warning}"));
        }
    }
    Ok(ExitCode::Success)
}

/// Prints a run with its tasks. `advice` is shown only if the run is unfinished and does not wait for a person.
pub(crate) fn print_run(
    context: &CommandContext,
    run: &Run,
    tasks: &[TaskRow],
    advice: Option<String>,
) -> CommandResult<()> {
    #[derive(Serialize)]
    struct RunWithTasks<'a> {
        #[serde(flatten)]
        run: &'a Run,
        tasks: &'a [TaskRow],
    }
    if context.json {
        return output::json(&RunWithTasks { run, tasks });
    }
    let mut parts = vec![
        format!(
            "{} {}: {}. Started {}. {}\nDefinitions: {}\nInput: {}",
            if run.dry_run {
                "Dry run"
            } else if run.test {
                "Test run"
            } else {
                "Run"
            },
            run.run,
            run.state,
            local_time(run.started),
            format_usage(&run.usage),
            run.definitions,
            one_line(&to_text(&run.input), 500)
        ),
        tree::format_stored_tasks(tasks).join("\n"),
    ];
    parts.extend(run.error.as_ref().map(|error| format!("Error: {error}")));
    if run.state == State::Completed {
        parts.push(format!("Output: {}", output::to_pretty_text(&run.output)));
    }
    parts.extend(
        run.artifacts.iter().map(|artifact| format!("Artifact: {} ({} bytes)", artifact.name, artifact.size)),
    );
    parts.extend(items::describe_unsent(run));
    if !run.inbox.is_empty() {
        parts.push(items::describe_with_commands(&run.inbox, context));
    }
    if !run.state.is_final() && run.state != State::InputRequired {
        parts.extend(advice);
    }
    output::line(&parts.join("\n\n"))
}

/// Writes a run's artifacts into `folder`. The core has already checked that no name leads out of it.
pub(crate) async fn write_artifacts(store: &Store, run: &Run, folder: &Path) -> CommandResult<()> {
    for artifact in &run.artifacts {
        let bytes = store.artifact(&run.run, &artifact.name).await?;
        let bytes = bytes.ok_or_else(|| {
            convoke_store::Error::Damaged(format!("the artifact {} is missing", artifact.name))
        })?;
        output::write_file_and_note(&folder.join(&artifact.name), &bytes).map_err(|error| {
            error.with_advice(&format!("It is kept: `convoke show {} --out DIR` writes it", run.run))
        })?;
    }
    Ok(())
}

pub(crate) async fn events(
    context: &CommandContext,
    run: &str,
    mut after: i64,
    follow: bool,
) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let run = store.find(run).await?;
    loop {
        // The state is read before the events, so that events written just before the end are not missed.
        let is_last = if follow {
            let (state, _) = store.poll_state(&run).await?;
            state.is_final()
        } else {
            true
        };
        for record in store.events(&run, after).await? {
            output::line(&serde_json::to_string(&record).map_err(CommandError::setup)?)?;
            after = record.seq;
        }
        if is_last {
            return Ok(ExitCode::Success);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub(crate) async fn audit(
    context: &CommandContext,
    AuditArgs { run, agent, tool, search, approver, since, until }: AuditArgs,
) -> CommandResult<ExitCode> {
    let store = context.store().await?;
    let (run, store) = match run {
        Some(name) => (Some(store.find(&name).await?), store.for_all_clusters()),
        None => (None, store.clone()),
    };
    let calls = store
        .audit(&AuditFilter { run, agent, tool, search, approver, since, until, ..AuditFilter::default() })
        .await?;
    let rows = calls.iter().map(|call| {
        let by = call.decided_by.as_ref().map(|by| format!(" ({})", one_line(by, 40))).unwrap_or_default();
        let outcome = format!("{}{by}", variant_name(&call.outcome));
        let approver = one_line(call.approved_by.as_deref().unwrap_or("-"), 40);
        [
            local_time(call.time),
            call.run.to_string(),
            call.agent.clone(),
            one_line(&call.tool, 80),
            outcome,
            approver,
            call.args.to_string(),
        ]
    });
    match calls.len() {
        _ if context.json => output::json(&calls)?,
        0 => output::note("There are no such calls."),
        _ => output::table(["TIME", "RUN", "AGENT", "TOOL", "OUTCOME", "APPROVED BY", "ARGUMENTS"], rows)?,
    }
    Ok(ExitCode::Success)
}

pub(crate) async fn prune(
    context: &CommandContext,
    older_than: Millis,
    dry_run: bool,
) -> CommandResult<ExitCode> {
    let store = context.store_for_one_cluster().await?;
    let before = now() - older_than;
    let runs = if dry_run { store.prunable(before).await? } else { store.prune(before).await? };
    convoke_runtime::remove_abandoned_copies(&convoke_runtime::StoreLocation::of(&store).workspaces());
    if context.json {
        output::json(&json!({"runs": runs, "dry_run": dry_run}))?;
    } else {
        let verb = if dry_run { "Would remove" } else { "Removed" };
        output::line(&format!(
            "{verb} {} that ended before {}.",
            counted(runs.len(), "run"),
            local_time(before)
        ))?;
    }
    Ok(ExitCode::Success)
}
