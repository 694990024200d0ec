//! `runs`, `show`, `events`, `audit` and `prune`: what the store holds.

use crate::arguments::Audit;
use crate::display::{items, local_time, spent, tree};
use crate::exit::{Exit, Outcome, Trouble};
use crate::output::{self, brief, counted};
use crate::place::Place;
use convoke_core::value::{to_text, word};
use convoke_core::{Millis, State};
use convoke_store::{AuditFilter, Run, RunFilter, Store, TaskRow, now};
use serde::Serialize;
use serde_json::json;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How many of a run's latest warnings `show` prints.
const WARNINGS: u32 = 10;

pub(crate) async fn runs(place: &Place, filter: RunFilter) -> Outcome<Exit> {
    place.note_other_clusters().await?;
    print_runs(place, &place.store().await?.runs(&filter).await?, filter.limit).map(|()| Exit::Done)
}

pub(super) fn print_runs(place: &Place, runs: &[Run], limit: u32) -> Outcome<()> {
    let row = |run: &Run| {
        [
            run.run.to_string(),
            match run.warnings {
                0 => run.state.to_string(),
                count => format!("{} ({})", run.state, counted(count as usize, "warning")),
            },
            run.to.clone(),
            local_time(run.started),
            spent(&run.usage),
            brief(&to_text(&run.input), 50),
        ]
    };
    match runs.len() {
        _ if place.json => output::json(&runs)?,
        0 => output::note("There are no such runs."),
        _ => output::table(["RUN", "STATE", "TO", "STARTED", "SPENT", "INPUT"], runs.iter().map(row))?,
    }
    if runs.len() == limit as usize {
        output::note("There may be more. Raise `--limit` to see them.");
    }
    Ok(())
}

pub(crate) async fn show(place: &Place, run: &str, out: Option<PathBuf>) -> Outcome<Exit> {
    let store = place.store().await?;
    let run = store.run(&store.find(run).await?).await?;
    let tasks = store.tasks(&run.run).await?;
    if let Some(folder) = out {
        write_artifacts(store, &run, &folder).await?;
    }
    let advice = if store.is_owned(&run.run).await? {
        None
    } else if store.is_postgres() && store.roster().await?.is_staffed() {
        Some("It is left to the workers. If none takes it, their logs and `/readyz` say why".into())
    } else {
        Some(format!(
            "No process is working on it. To carry on: {}",
            place.suggest(&format!("resume {}", run.run))
        ))
    };
    print_run(place, &run, &tasks, advice)?;
    if run.warnings > 0 && !place.json {
        store
            .warnings(&run.run, WARNINGS)
            .await?
            .iter()
            .for_each(|it| output::note(&format!("warning: {it}")));
    }
    Ok(Exit::Done)
}

/// `advice` is shown if the run could move on.
pub(super) fn print_run(place: &Place, run: &Run, tasks: &[TaskRow], advice: Option<String>) -> Outcome<()> {
    #[derive(Serialize)]
    struct Shown<'a> {
        #[serde(flatten)]
        run: &'a Run,
        tasks: &'a [TaskRow],
    }
    if place.json {
        return output::json(&Shown { run, tasks });
    }
    let mut parts = vec![
        format!(
            "Run {}: {}. Started {}. {}\nInput: {}",
            run.run,
            run.state,
            local_time(run.started),
            spent(&run.usage),
            brief(&to_text(&run.input), 500)
        ),
        tree::of_rows(tasks).join("\n"),
    ];
    parts.extend(run.error.as_ref().map(|error| format!("Error: {error}")));
    parts.extend(
        (run.state == State::Completed).then(|| format!("Output: {}", output::readable(&run.output))),
    );
    parts.extend(
        run.artifacts.iter().map(|artifact| format!("Artifact: {} ({} bytes)", artifact.name, artifact.size)),
    );
    parts.extend((!run.inbox.is_empty()).then(|| items::with_commands(&run.inbox, place)));
    parts.extend(advice.filter(|_| !run.state.is_final() && run.state != State::InputRequired));
    output::line(&parts.join("\n\n"))
}

/// The core has made sure that each name stays inside `folder`.
pub(crate) async fn write_artifacts(store: &Store, run: &Run, folder: &Path) -> Outcome<()> {
    for artifact in &run.artifacts {
        let bytes = store.artifact(&run.run, &artifact.name).await?;
        let bytes = bytes.ok_or_else(|| {
            convoke_store::Error::Damaged(format!("the artifact {} is missing", artifact.name))
        })?;
        write_file(&folder.join(&artifact.name), &bytes).map_err(|why| {
            Trouble::failed(format!("{why}. It is kept: `convoke show {} --out DIR` writes it", run.run))
        })?;
    }
    Ok(())
}

pub(super) fn write_file(path: &Path, bytes: &[u8]) -> Result<(), String> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes));
    written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    output::note(&format!("Wrote {}", path.display()));
    Ok(())
}

pub(crate) async fn events(place: &Place, run: &str, mut after: i64, follow: bool) -> Outcome<Exit> {
    let store = place.store().await?;
    let run = store.find(run).await?;
    loop {
        let is_last = !follow || store.pulse(&run).await?.0.is_final();
        for record in store.events(&run, after).await? {
            output::line(&serde_json::to_string(&record).map_err(Trouble::failed)?)?;
            after = record.seq;
        }
        if is_last {
            return Ok(Exit::Done);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub(crate) async fn audit(place: &Place, Audit { run, agent, tool, since, until }: Audit) -> Outcome<Exit> {
    let store = place.store().await?;
    let (run, store) = match run {
        Some(name) => (Some(store.find(&name).await?), store.for_all_clusters()),
        None => (None, store.clone()),
    };
    let calls =
        store.audit(&AuditFilter { run, agent, tool, since, until, access: Default::default() }).await?;
    let rows = calls.iter().map(|call| {
        let by = call.decided_by.as_ref().map(|by| format!(" ({})", brief(by, 40))).unwrap_or_default();
        let outcome = format!("{}{by}", word(&call.outcome));
        let approver = brief(call.approved_by.as_deref().unwrap_or("-"), 40);
        [
            local_time(call.time),
            call.run.to_string(),
            call.agent.clone(),
            brief(&call.tool, 80),
            outcome,
            approver,
            call.args.to_string(),
        ]
    });
    match calls.len() {
        _ if place.json => output::json(&calls)?,
        0 => output::note("There are no such calls."),
        _ => output::table(["TIME", "RUN", "AGENT", "TOOL", "OUTCOME", "APPROVED BY", "ARGUMENTS"], rows)?,
    }
    Ok(Exit::Done)
}

pub(crate) async fn prune(place: &Place, older_than: Millis, dry_run: bool) -> Outcome<Exit> {
    let (store, before) = (place.store_of_one_cluster().await?, now() - older_than);
    let runs = if dry_run { store.prunable(before).await? } else { store.prune(before).await? };
    if place.json {
        output::json(&json!({"runs": runs, "dry_run": dry_run}))?;
    } else {
        let verb = if dry_run { "Would remove" } else { "Removed" };
        output::line(&format!(
            "{verb} {} that ended before {}.",
            counted(runs.len(), "run"),
            local_time(before)
        ))?;
    }
    Ok(Exit::Done)
}
