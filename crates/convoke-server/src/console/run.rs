//! The page of one run, with one of its tasks in full.

use super::{Visit, graph, timeline};
use crate::problem::{Problem, Result};
use crate::rest::media_type;
use convoke_core::definition::{Definitions, Test};
use convoke_core::text::clip;
use convoke_core::{Event, RunId, TaskId};
use convoke_runtime::outline;
use convoke_store::{Head, Run, Store, TaskRow};
use serde::Deserialize;
use serde_json::{Value, json};

/// Larger files, and those after the first few, are only offered for download.
const PREVIEW_BYTES: i64 = 256 << 10;
const PREVIEWS: usize = 12;
/// A task's latest events are shown, and the rest counted.
const EVENTS: usize = 400;

#[derive(Deserialize)]
struct Choice {
    task: Option<TaskId>,
    /// The event whose prompt is shown.
    prompt: Option<i64>,
}

pub(super) async fn run(visit: Visit) -> Result<Value> {
    let (store, choice) = (&visit.service.store, visit.query::<Choice>()?);
    let Head { run: id, last_seq, .. } =
        visit.service.readable(&visit.who, visit.uri.path().trim_start_matches("/runs/")).await?;
    let (run, tasks, (kept, _)) =
        (store.run(&id).await?, store.tasks(&id).await?, store.beginnings(&id).await?);
    let wanted = choice.task.unwrap_or_else(TaskId::root);
    let chosen = tasks.iter().find(|task| task.id == wanted).ok_or_else(|| {
        Problem::not_found(format!("run {id} has no task `{}`", clip(wanted.as_str(), 200)))
    })?;
    let mut task = detail(store, &id, &kept, chosen).await?;
    if let Some(seq) = choice.prompt {
        task["prompt"] =
            json!({"seq": seq, "sent": visit.service.current().runtime.prompt(&id, &chosen.id, seq).await?});
    }
    Ok(json!({
        "plans": plans(store, &id, &kept, &tasks, chosen).await?,
        "timeline": timeline::rows(&tasks, &chosen.id),
        "task_count": tasks.len(),
        "artifacts": artifacts(store, &run).await?,
        "items": run.inbox.iter().map(super::overview::item).collect::<Value>(),
        "has_failed_task": tasks.iter().any(|task| task.error.is_some()),
        "task": task, "seq": last_seq,
        "run": run,
    }))
}

/// The plans that lead down to the chosen task, and on through any that has only one step.
async fn plans(
    store: &Store,
    run: &RunId,
    kept: &Definitions,
    tasks: &[TaskRow],
    chosen: &TaskRow,
) -> Result<Vec<Value>> {
    let (mut plans, mut next) = (Vec::new(), tasks.first());
    while let Some(parent) = next {
        let steps = outline::steps(store, run, kept, parent, tasks).await?;
        let towards = |id: &&TaskId| chosen.id.lineage().any(|other| other == id.as_str());
        let below = steps.iter().flat_map(|step| &step.tasks).find(towards).or(if let [only] = &steps[..] {
            only.tasks.first().filter(|_| only.tasks.len() == 1)
        } else {
            None
        });
        next = tasks.iter().find(|task| Some(&task.id) == below);
        if !steps.is_empty() {
            let node = |step: &outline::Step| {
                let count = if step.tasks.len() > 1 {
                    format!("{}/{} · ", step.ended, step.tasks.len())
                } else {
                    String::new()
                };
                let link =
                    step.tasks.first().map(|task| format!("?task={}", crate::rest::escaped(task.as_str())));
                let is_chosen = step.tasks.iter().any(|task| towards(&task));
                json!({
                    "id": step.id,
                    "needs": step.needs,
                    "state": step.state,
                    "note": count + &step.agent,
                    "link": link,
                    "is_chosen": is_chosen,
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

async fn detail(store: &Store, run: &RunId, kept: &Definitions, task: &TaskRow) -> Result<Value> {
    let mut events = store.task_events(run, &task.id).await?;
    let assignment = events.iter().rev().find_map(|record| match &record.event {
        Event::TaskCreated { assignment } | Event::Reopened { assignment: Some(assignment), .. } => {
            Some(assignment.clone())
        }
        _ => None,
    });
    let terms = assignment.iter().flat_map(|given| {
        kept.terms(&given.work).into_iter().chain(kept.step(given).map(|step| &step.terms))
    });
    let checks = terms.flat_map(|terms| &terms.checks).map(|check| match &check.test {
        Test::Expr(expression) => expression.0.clone(),
        Test::Grounded(expression) => format!("grounded: {}", expression.0),
        Test::Tool(call) => call.args.0["script"].as_str().map_or_else(|| call.tool.to_string(), Into::into),
    });
    let mut page = json!(task);
    page["checks"] = checks.collect();
    page["asks_model"] = kept.agents.get(&task.agent).is_some_and(|agent| agent.remote.is_none()).into();
    page["next_seq"] = events.last().map_or(0, |record| record.seq + 1).into();
    events.retain(|record| {
        !matches!(
            record.event,
            Event::StateChanged { .. } | Event::ChildStarted { .. } | Event::ChildEnded { .. }
        )
    });
    page["earlier"] = events.drain(..events.len().saturating_sub(EVENTS)).count().into();
    (page["assignment"], page["events"]) = (json!(assignment), json!(events));
    Ok(page)
}

async fn artifacts(store: &Store, run: &Run) -> Result<Vec<Value>> {
    let mut shown = Vec::new();
    for file in &run.artifacts {
        let (kind, is_early) = (media_type(&file.name), shown.len() < PREVIEWS);
        let is_image = is_early && kind.starts_with("image/");
        let bytes = if is_early && !is_image && file.size <= PREVIEW_BYTES {
            store.artifact(&run.run, &file.name).await?
        } else {
            None
        };
        let text = bytes
            .and_then(|bytes| convoke_core::text::decode(&bytes).ok())
            .filter(|text| !text.contains('\0'));
        shown.push(json!({
            "name": file.name,
            "size": file.size,
            "is_image": is_image,
            "is_markdown": kind.contains("markdown"),
            "text": text,
        }));
    }
    Ok(shown)
}
