//! Formats a run's tasks as a tree, with the state, time and tokens of each.

use super::local_time;
use crate::output::{columns, one_line};
use convoke_core::{State, TaskId, Time};
use convoke_store::{TaskRow, now};
use std::collections::HashMap;

/// What the tree shows about one task.
pub(super) struct TaskNode {
    pub(super) agent: String,
    pub(super) state: State,
    pub(super) started: Time,
    /// When the task entered its state.
    pub(super) since: Time,
    pub(super) tokens: u64,
    pub(super) detail: Detail,
}

/// The last column of a task's line.
pub(super) enum Detail {
    None,
    /// What the task is waiting for. It is cleared when the task's state changes.
    Waiting(String),
    /// The last characters of the reply that the model is streaming.
    ReplyTail(String),
    /// What the task did last, or its error.
    Activity(String),
}

impl Detail {
    fn text(&self) -> String {
        match self {
            Detail::None => String::new(),
            Detail::Waiting(text) | Detail::Activity(text) => text.clone(),
            Detail::ReplyTail(tail) => format!("…{tail}"),
        }
    }
}

impl From<&TaskRow> for TaskNode {
    fn from(task: &TaskRow) -> TaskNode {
        let detail = if let Some(what) = &task.waiting_for {
            Detail::Waiting(format!("waits for {what}, since {}", local_time(task.since)))
        } else if let Some(error) = &task.error {
            Detail::Activity(error.to_string())
        } else {
            Detail::None
        };
        TaskNode {
            agent: task.agent.clone(),
            state: task.state,
            started: task.started,
            since: task.since,
            tokens: task.usage.input_tokens + task.usage.output_tokens,
            detail,
        }
    }
}

/// Formats the tasks of a stored run, one per line.
pub(crate) fn format_stored_tasks(tasks: &[TaskRow]) -> Vec<String> {
    let nodes: Vec<TaskNode> = tasks.iter().map(Into::into).collect();
    format_tree(tasks.iter().map(|task| &task.id).zip(&nodes)).into_iter().map(|(_, line)| line).collect()
}

/// A task whose line is yet to be written.
struct PendingLine<'a> {
    id: &'a TaskId,
    task: &'a TaskNode,
    /// The tree's branches to the left of the task's name.
    prefix: String,
    /// What the prefixes of its children start with.
    indent: String,
}

/// Returns a line for each task, with the task's state. Siblings keep the order in which they are given.
pub(super) fn format_tree<'a>(
    tasks: impl Iterator<Item = (&'a TaskId, &'a TaskNode)>,
) -> Vec<(State, String)> {
    let mut children: HashMap<Option<TaskId>, Vec<_>> = HashMap::new();
    for (id, task) in tasks {
        children.entry(id.parent()).or_default().push((id, task));
    }
    let roots = children.remove(&None).unwrap_or_default();
    let mut stack: Vec<_> = roots
        .into_iter()
        .map(|(id, task)| PendingLine { id, task, prefix: String::new(), indent: String::new() })
        .collect();
    let mut states = Vec::new();
    let mut rows = Vec::new();
    while let Some(PendingLine { id, task, prefix, indent }) = stack.pop() {
        let end = if task.state.is_final() { task.since } else { now() };
        states.push(task.state);
        rows.push([
            format!("{prefix}{}", id.as_str().rsplit('/').next().unwrap_or_default()),
            one_line(&task.agent, 60),
            task.state.to_string(),
            end.since(task.started).to_string(),
            if task.tokens > 0 {
                format!("{} tokens", indicatif::HumanCount(task.tokens))
            } else {
                String::new()
            },
            one_line(&task.detail.text(), 300),
        ]);
        let own_children = children.remove(&Some(id.clone())).unwrap_or_default();
        for (from_last, (id, task)) in own_children.into_iter().rev().enumerate() {
            let (fork, stem) = if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            stack.push(PendingLine {
                id,
                task,
                prefix: format!("{indent}{fork}"),
                indent: format!("{indent}{stem}"),
            });
        }
    }
    states.into_iter().zip(columns(&rows)).collect()
}
