//! Gathers the template values for a run's page, which shows one selected task in detail.

use super::progress::Progress;
use super::{files, inbox, timeline, turn};
use crate::console::graph::{self, Edge, EdgeKind, Node};
use crate::console::page::PageRequest;
use crate::error::{ApiError, Result};
use crate::http::file_names::encode_segment;
use convoke_analysis::outline;
use convoke_core::config::definition::{CheckKind, Definitions};
use convoke_core::data::text::clip;
use convoke_core::{Event, RunId, TaskId};
use convoke_store::{RunHead, Store, TaskRow};
use serde::Deserialize;
use serde_json::{Value, json};

/// A task's latest events are shown, and the rest counted.
const MAX_EVENTS: usize = 400;

#[derive(Deserialize)]
struct RunPageQuery {
    task: Option<TaskId>,
    /// The event whose prompt is shown.
    prompt: Option<i64>,
    /// The task whose retry is to be confirmed. It is empty for whatever failed.
    retry: Option<String>,
    /// Shows the newest task of `task`'s step.
    #[serde(default)]
    latest: bool,
}

pub(in crate::console) async fn run_page(request: PageRequest) -> Result<Value> {
    let store = &request.service.store;
    let query = request.query::<RunPageQuery>()?;
    let RunHead { run: id, last_seq, state, .. } = request
        .service
        .find_run_to_read(&request.caller, request.uri.path().trim_start_matches("/runs/"))
        .await?;
    // The page of an unfinished run shows the time that has passed.
    let version = if state.is_final() { Some(request.version(json!(last_seq))?) } else { None };
    let run = store.run(&id).await?;
    let events = store.events_of_types(&id, turn::EVENTS).await?;
    let progress = Progress::of(&events);
    let tasks = store.tasks(&id).await?;
    let (definitions, _) = store.definitions_of_run(&id).await?;
    let selected_id = query.task.unwrap_or_else(TaskId::root);
    let selected = tasks.iter().find(|task| task.id == selected_id).ok_or_else(|| {
        ApiError::not_found(format!("run {id} has no task `{}`", clip(selected_id.as_str(), 200)))
    })?;
    let newest = newest_of_step(&tasks, selected);
    let selected = if query.latest { newest } else { selected };
    let mut task = task_details(store, &id, &definitions, selected).await?;
    task["newer"] = json!(Some(&newest.id).filter(|newest| **newest != selected.id));
    task["is_undone"] = progress.is_undone(&selected.id).into();
    let may_change = request.may_change_runs_of(&run.caller);
    let mut retry = Value::Null;
    if let Some(step) = query.retry
        && may_change
        && state.is_final()
    {
        let step = Some(step.as_str()).filter(|step| !step.is_empty());
        retry = match request.service.current().runtime.writes_of_retry(&id, step).await {
            Ok(writes) => json!({"step": step, "writes": writes}),
            Err(error) => json!({"problem": ApiError::from(error).message}),
        };
    }
    if let Some(seq) = query.prompt {
        let sent = request.service.current().runtime.prompt(&id, &selected.id, seq).await?;
        task["prompt"] = json!({"seq": seq, "sent": sent});
    }
    Ok(json!({
        "plans": plans(store, &id, &definitions, &tasks, selected, &progress).await?,
        "timeline": timeline::rows(&tasks, &selected.id, &progress),
        "task_count": tasks.len(),
        "artifacts": files::artifacts(&run),
        "answer": turn::answer(&run, &events),
        "canceling": progress.cancellation(&run),
        "retry": retry,
        "may_change": may_change,
        "version": version,
        "items": run.inbox.iter().map(|item| inbox::card(&request, &run.caller, item)).collect::<Value>(),
        "has_failed_task": tasks.iter().any(|task| task.error.is_some()),
        "task": task,
        "seq": last_seq,
        "run": run,
    }))
}

/// A retry may have given the task's step, or a step above it, a new task.
fn newest_of_step<'a>(tasks: &'a [TaskRow], task: &'a TaskRow) -> &'a TaskRow {
    let path = timeline::step_path(&task.id);
    tasks.iter().rfind(|other| timeline::step_path(&other.id) == path).unwrap_or(task)
}

/// The plans from the root task down to the selected one. It continues below that through plans of a single
/// task.
async fn plans(
    store: &Store,
    run: &RunId,
    definitions: &Definitions,
    tasks: &[TaskRow],
    selected: &TaskRow,
    progress: &Progress,
) -> Result<Vec<Value>> {
    let mut plans = Vec::new();
    let mut next = tasks.first();
    while let Some(parent) = next {
        let steps = outline::steps(store, run, definitions, parent, tasks).await?;
        let leads_to_selected = |id: &&TaskId| selected.id.lineage().any(|other| other == id.as_str());
        let only_child = match &steps[..] {
            [step] if step.tasks.len() == 1 => step.tasks.first(),
            _ => None,
        };
        let child = steps.iter().flat_map(|step| &step.tasks).find(leads_to_selected).or(only_child);
        next = tasks.iter().find(|task| Some(&task.id) == child);
        if !steps.is_empty() {
            let node = |step: &outline::Step| {
                let count = if step.tasks.len() > 1 {
                    format!("{}/{} · ", step.ended, step.tasks.len())
                } else {
                    String::new()
                };
                let link = step.tasks.first().map(|task| format!("?task={}", encode_segment(task.as_str())));
                let is_selected = step.tasks.iter().any(|task| leads_to_selected(&task));
                let state = progress.state_of(step);
                Node {
                    id: step.id.clone(),
                    note: count + &step.agent,
                    values: json!({"state": state, "link": link, "is_selected": is_selected}),
                }
            };
            let edges = steps.iter().flat_map(|step| {
                step.needs.iter().map(|need| Edge {
                    from: need.clone(),
                    to: step.id.clone(),
                    kind: EdgeKind::Work,
                })
            });
            plans.push(json!({
                "task": parent.id,
                "agent": parent.agent,
                "graph": graph::layout(&steps.iter().map(node).collect::<Vec<_>>(), edges.collect()),
            }));
        }
    }
    Ok(plans)
}

async fn task_details(
    store: &Store,
    run: &RunId,
    definitions: &Definitions,
    task: &TaskRow,
) -> Result<Value> {
    let mut events = store.task_events(run, &task.id).await?;
    let assignment = events.iter().rev().find_map(|record| match &record.event {
        Event::TaskCreated { assignment } | Event::Reopened { assignment: Some(assignment), .. } => {
            Some(assignment.clone())
        }
        _ => None,
    });
    let contracts = assignment.iter().flat_map(|assignment| {
        definitions
            .contract(&assignment.work)
            .into_iter()
            .chain(definitions.step(assignment).map(|step| &step.contract))
    });
    let checks = contracts.flat_map(|contract| &contract.checks).map(|check| match &check.test {
        CheckKind::Expr(expression) => expression.0.clone(),
        CheckKind::Grounded(expression) => format!("grounded: {}", expression.0),
        CheckKind::Cited(expression) => format!("cited: {}", expression.0),
        CheckKind::Tool(call) => {
            call.args.0["script"].as_str().map_or_else(|| call.tool.to_string(), Into::into)
        }
    });
    let mut values = json!(task);
    values["checks"] = checks.collect();
    values["asks_model"] =
        definitions.agents.get(&task.agent).is_some_and(|agent| agent.remote.is_none()).into();
    values["next_seq"] = events.last().map_or(0, |record| record.seq + 1).into();
    events.retain(|record| {
        !matches!(
            record.event,
            Event::StateChanged { .. } | Event::ChildStarted { .. } | Event::ChildEnded { .. }
        )
    });
    values["earlier"] = events.drain(..events.len().saturating_sub(MAX_EVENTS)).count().into();
    values["assignment"] = json!(assignment);
    values["events"] = json!(events);
    Ok(values)
}
