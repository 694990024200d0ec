//! Gathers the template values for a run's page, which shows one selected task in detail.

use super::{PageRequest, graph, inbox_card, timeline};
use crate::error::{ApiError, Result};
use crate::http::file_names::{encode_segment, guess_media_type};
use convoke_analysis::outline;
use convoke_core::config::definition::{CheckKind, Definitions};
use convoke_core::data::text::clip;
use convoke_core::{Event, RunId, TaskId};
use convoke_store::{Run, RunHead, Store, TaskRow};
use serde::Deserialize;
use serde_json::{Value, json};

/// Larger files, and those after the first few, are only offered for download.
const MAX_PREVIEW_BYTES: i64 = 256 << 10;
const MAX_PREVIEWS: usize = 12;
/// A task's latest events are shown, and the rest counted.
const MAX_EVENTS: usize = 400;

#[derive(Deserialize)]
struct RunPageQuery {
    task: Option<TaskId>,
    /// The event whose prompt is shown.
    prompt: Option<i64>,
}

pub(super) async fn run_page(request: PageRequest) -> Result<Value> {
    let store = &request.service.store;
    let query = request.query::<RunPageQuery>()?;
    let RunHead { run: id, last_seq, .. } = request
        .service
        .find_run_to_read(&request.caller, request.uri.path().trim_start_matches("/runs/"))
        .await?;
    let run = store.run(&id).await?;
    let tasks = store.tasks(&id).await?;
    let (definitions, _) = store.definitions_of_run(&id).await?;
    let selected_id = query.task.unwrap_or_else(TaskId::root);
    let selected = tasks.iter().find(|task| task.id == selected_id).ok_or_else(|| {
        ApiError::not_found(format!("run {id} has no task `{}`", clip(selected_id.as_str(), 200)))
    })?;
    let mut task = task_details(store, &id, &definitions, selected).await?;
    if let Some(seq) = query.prompt {
        let sent = request.service.current().runtime.prompt(&id, &selected.id, seq).await?;
        task["prompt"] = json!({"seq": seq, "sent": sent});
    }
    Ok(json!({
        "plans": plans(store, &id, &definitions, &tasks, selected).await?,
        "timeline": timeline::rows(&tasks, &selected.id),
        "task_count": tasks.len(),
        "artifacts": artifacts(store, &run).await?,
        "items": run.inbox.iter().map(inbox_card).collect::<Value>(),
        "has_failed_task": tasks.iter().any(|task| task.error.is_some()),
        "task": task,
        "seq": last_seq,
        "run": run,
    }))
}

/// The plans from the root task down to the selected one. It continues below that through plans of a single
/// task.
async fn plans(
    store: &Store,
    run: &RunId,
    definitions: &Definitions,
    tasks: &[TaskRow],
    selected: &TaskRow,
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
                json!({
                    "id": step.id,
                    "needs": step.needs,
                    "state": step.state,
                    "note": count + &step.agent,
                    "link": link,
                    "is_selected": is_selected,
                })
            };
            plans.push(json!({
                "task": parent.id,
                "agent": parent.agent,
                "graph": graph::layout(steps.iter().map(node).collect()),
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

async fn artifacts(store: &Store, run: &Run) -> Result<Vec<Value>> {
    let mut files = Vec::new();
    for file in &run.artifacts {
        let media_type = guess_media_type(&file.name);
        let has_preview = files.len() < MAX_PREVIEWS;
        let is_image = has_preview && media_type.starts_with("image/");
        let bytes = if has_preview && !is_image && file.size <= MAX_PREVIEW_BYTES {
            store.artifact(&run.run, &file.name).await?
        } else {
            None
        };
        let text = bytes
            .and_then(|bytes| convoke_core::data::text::decode(&bytes).ok())
            .filter(|text| !text.contains('\0'));
        files.push(json!({
            "name": file.name,
            "size": file.size,
            "is_image": is_image,
            "is_markdown": media_type.contains("markdown"),
            "text": text,
        }));
    }
    Ok(files)
}
