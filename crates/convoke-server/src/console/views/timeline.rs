//! Shows a run's tasks as a tree of time bars. A large group of similar tasks folds into one row, so that a
//! large run stays readable.

use super::progress::Progress;
use convoke_analysis::outline::combined_state;
use convoke_core::{State, TaskId, Time};
use convoke_store::{TaskRow, now};
use serde_json::{Value, json};
use std::collections::HashMap;

/// A group with more tasks than this is folded.
const MAX_UNFOLDED: usize = 8;
/// Tasks are grouped by step. If there are more siblings than this, they are grouped by agent.
const MAX_SIBLINGS_BY_STEP: usize = 30;
/// The style sheet has no deeper indentation.
const MAX_DEPTH: usize = 6;

struct Timeline<'a> {
    /// The tasks under each parent. The root task is under `None`.
    children: HashMap<Option<&'a TaskId>, Vec<&'a TaskRow>>,
    selected: &'a TaskId,
    run_span: TimeSpan,
    progress: &'a Progress,
    /// The newest task of each step and item.
    newest: HashMap<StepPath<'a>, &'a TaskId>,
}

/// The steps and items that lead to a task. It is the same for each task that a retry gives the step.
type StepPath<'a> = Vec<&'a str>;

pub(super) fn step_path(task: &TaskId) -> StepPath<'_> {
    task.as_str().split('/').filter_map(|name| name.split('~').next()).collect()
}

struct TimeSpan {
    start: Time,
    end: Time,
}

fn time_span(tasks: &[&TaskRow]) -> TimeSpan {
    let end_of = |task: &&TaskRow| if task.state.is_final() { task.since } else { now() };
    TimeSpan {
        start: tasks.iter().map(|task| task.started).min().unwrap_or_default(),
        end: tasks.iter().map(end_of).max().unwrap_or_default(),
    }
}

/// The template values for the timeline's rows, from top to bottom.
pub(super) fn rows(tasks: &[TaskRow], selected: &TaskId, progress: &Progress) -> Value {
    let run_span = time_span(&tasks.iter().collect::<Vec<_>>());
    let newest = tasks.iter().map(|task| (step_path(&task.id), &task.id)).collect();
    let mut timeline = Timeline { children: HashMap::new(), selected, run_span, progress, newest };
    for task in tasks {
        timeline.children.entry(task.parent.as_ref()).or_default().push(task);
    }
    timeline.child_rows(None, 0).into()
}

/// The items of a `for_each` step are always grouped by their step.
fn group_name(task: &TaskRow, sibling_count: usize) -> String {
    match &task.step {
        Some(step) if sibling_count <= MAX_SIBLINGS_BY_STEP || task.id.step().1.is_some() => step.clone(),
        _ => task.agent.clone(),
    }
}

impl Timeline<'_> {
    fn child_rows(&self, parent: Option<&TaskId>, depth: usize) -> Vec<Value> {
        let tasks = self.children.get(&parent).map_or(&[][..], Vec::as_slice);
        let mut groups: HashMap<String, Vec<&TaskRow>> = HashMap::new();
        for task in tasks {
            groups.entry(group_name(task, tasks.len())).or_default().push(task);
        }
        let mut rows = Vec::new();
        for task in tasks {
            let name = group_name(task, tasks.len());
            let group = &groups[&name];
            if group.len() <= MAX_UNFOLDED {
                rows.extend(self.task_rows(task, depth));
            } else if group[0].id == task.id {
                rows.push(self.folded_row(name, group, depth));
            }
        }
        rows
    }

    fn folded_row(&self, name: String, group: &[&TaskRow], depth: usize) -> Value {
        let count_in = |state| group.iter().filter(|task| task.state == state).count();
        let completed = count_in(State::Completed);
        let failed = count_in(State::Failed);
        let holds_selected =
            group.iter().any(|task| self.selected.lineage().any(|id| id == task.id.as_str()));
        let mut row = self.bar(group, depth);
        row["name"] = name.into();
        row["counts"] = json!({"all": group.len(), "completed": completed, "failed": failed});
        row["is_open"] = holds_selected.into();
        row["folded"] = group.iter().flat_map(|task| self.task_rows(task, depth + 1)).collect();
        row
    }

    /// The task's own row, followed by those of its descendants.
    fn task_rows(&self, task: &TaskRow, depth: usize) -> Vec<Value> {
        let mut row = self.bar(&[task], depth);
        row["name"] = task.id.as_str().rsplit('/').next().into();
        row["waiting_for"] = task.waiting_for.clone().into();
        row["is_replaced"] = (self.newest[&step_path(&task.id)] != &task.id).into();
        if self.progress.is_undone(&task.id) {
            row["state"] = "undone".into();
        }
        [vec![row], self.child_rows(Some(&task.id), depth + 1)].concat()
    }

    /// One bar that covers all of `tasks`.
    fn bar(&self, tasks: &[&TaskRow], depth: usize) -> Value {
        let TimeSpan { start, end } = time_span(tasks);
        let run_length = self.run_span.end.since(self.run_span.start).0.max(1) as f64;
        // The run takes 99.2% of the width. The rest is added to every bar, so that even an instant is
        // visible.
        let percent = |length: u64| (length as f64 / run_length * 992.0).round() / 10.0;
        let tokens: u64 = tasks.iter().map(|task| task.usage.input_tokens + task.usage.output_tokens).sum();
        json!({
            "id": tasks[0].id,
            "agent": tasks[0].agent,
            "depth": depth.min(MAX_DEPTH),
            "state": combined_state(tasks.iter().map(|task| task.state)),
            "x": percent(start.since(self.run_span.start).0),
            "width": percent(end.since(start).0) + 0.8,
            "ms": end.since(start),
            "tokens": tokens,
        })
    }
}
