//! A run's tasks as a tree of bars. Many tasks of one kind fold into one row, so a large run stays readable.

use convoke_core::{State, TaskId, Time};
use convoke_runtime::outline::state_of;
use convoke_store::{TaskRow, now};
use serde_json::{Value, json};
use std::collections::HashMap;

/// More tasks than this of one step, or in a wide plan of one agent, are folded.
const UNFOLDED: usize = 8;
const WIDE: usize = 30;

struct Timeline<'a> {
    children: HashMap<Option<&'a TaskId>, Vec<&'a TaskRow>>,
    chosen: &'a TaskId,
    span: (Time, Time),
}

fn span(tasks: &[&TaskRow]) -> (Time, Time) {
    let end = |task: &&TaskRow| if task.state.is_final() { task.since } else { now() };
    (
        tasks.iter().map(|task| task.started).min().unwrap_or_default(),
        tasks.iter().map(end).max().unwrap_or_default(),
    )
}

pub(super) fn rows(tasks: &[TaskRow], chosen: &TaskId) -> Value {
    let mut timeline =
        Timeline { children: HashMap::new(), chosen, span: span(&tasks.iter().collect::<Vec<_>>()) };
    tasks.iter().for_each(|task| timeline.children.entry(task.parent.as_ref()).or_default().push(task));
    timeline.under(None, 0).into()
}

impl Timeline<'_> {
    fn under(&self, parent: Option<&TaskId>, depth: usize) -> Vec<Value> {
        let tasks = self.children.get(&parent).map_or(&[][..], Vec::as_slice);
        let kind = |task: &TaskRow| {
            task.step
                .clone()
                .filter(|_| tasks.len() <= WIDE || task.id.as_str().ends_with(']'))
                .unwrap_or(task.agent.clone())
        };
        let mut groups: HashMap<_, Vec<&TaskRow>> = HashMap::new();
        tasks.iter().for_each(|task| groups.entry(kind(task)).or_default().push(task));
        let mut rows = Vec::new();
        for task in tasks {
            match &groups[&kind(task)][..] {
                group if group.len() <= UNFOLDED => rows.extend(self.task(task, depth)),
                group if group[0].id == task.id => {
                    let mut row = self.row(group, depth);
                    let ended = |state| group.iter().filter(|task| task.state == state).count();
                    row["name"] = kind(task).into();
                    row["note"] = format!(
                        "{} of {} completed, {} failed",
                        ended(State::Completed),
                        group.len(),
                        ended(State::Failed)
                    )
                    .into();
                    row["is_open"] = group
                        .iter()
                        .any(|task| self.chosen.lineage().any(|id| id == task.id.as_str()))
                        .into();
                    row["folded"] = group.iter().flat_map(|task| self.task(task, depth + 1)).collect();
                    rows.push(row);
                }
                _ => {}
            }
        }
        rows
    }

    fn task(&self, task: &TaskRow, depth: usize) -> Vec<Value> {
        let mut row = self.row(&[task], depth);
        row["name"] = task.id.as_str().rsplit('/').next().into();
        row["note"] = task.waiting_for.as_ref().map(|what| format!("waits for {what}")).into();
        [vec![row], self.under(Some(&task.id), depth + 1)].concat()
    }

    fn row(&self, tasks: &[&TaskRow], depth: usize) -> Value {
        let ((start, end), whole) = (span(tasks), self.span.1.since(self.span.0).0.max(1) as f64);
        let percent = |length: u64| (length as f64 / whole * 992.0).round() / 10.0;
        let tokens: u64 = tasks.iter().map(|task| task.usage.input_tokens + task.usage.output_tokens).sum();
        json!({
            "id": tasks[0].id,
            "agent": tasks[0].agent,
            "depth": depth.min(6),
            "state": state_of(tasks.iter().map(|task| task.state)),
            "x": percent(start.since(self.span.0).0),
            "width": percent(end.since(start).0) + 0.8,
            "ms": end.since(start),
            "tokens": tokens,
        })
    }
}
